#include "chief/main_loop.h"

#include "core/chief/rounds/combine.h"

namespace gatherd::chief {

void run_turn(Server& server) {
  server.gather();         // A rank's part of a round, a batch of its logged calls, or a heartbeat.
  server.combine_steps();  // A step that every rank has finished becomes a row.
  while (auto round = server.take_round()) server.decide(*round, core::combine(*round));
  server.record();       // Rows go to the record's thread. A round with a row waits for that.
  server.acknowledge();  // Only now may a worker enter its next round, or send its next batch.
}

void run_main_loop(Server& server, const std::function<bool()>& health_check) {
  while (server.goes_on(health_check)) {
    run_turn(server);
    server.wait_if_idle();
  }
}

}  // namespace gatherd::chief
