#pragma once

#include "chief/server.h"

namespace gatherd::chief {

/// Gathers, combines, records and acks once. Never waits.
void run_turn(Server& server);

/// Runs turns until the job is done or `health_check` fails.
void run_main_loop(Server& server, const std::function<bool()>& health_check);

}  // namespace gatherd::chief
