// What a chief makes of the memory that a worker shares: its rings, and its spool.
#include <array>

#include "core/calls/spool_records.h"
#include "tests/fuzz/targets.h"
#include "transport/local/channel.h"
#include "transport/local/spool.h"

namespace gatherd::fuzz {
namespace {

using transport::Channel;

/// Each three bytes change one of the memory, and the chief goes on between them.
void as_scribbles(std::string_view input) {
  constexpr std::size_t ring_bytes = 64;
  alignas(64) std::array<char, Channel::memory_for(ring_bytes)> memory{};
  Channel worker(memory, Channel::End::worker);
  Channel chief(memory, Channel::End::chief);
  for (; input.size() >= 3; input.remove_prefix(3)) {
    const auto action = static_cast<unsigned char>(input[0]);
    const auto place = static_cast<unsigned char>(input[1]);
    const Bytes frame{std::string(place, input[2])};
    if (action % 8 < 2) memory.at(place + (action % 8 * 256U)) = input[2];
    if (action % 8 == 2) memory.at(Channel::head_bytes + (place % (2 * ring_bytes))) = input[2];
    if (action % 8 == 3) worker.send(frame);
    if (action % 8 == 4) chief.send(frame);
    if (action % 8 == 5) worker.receive();
    if (action % 8 < 6) continue;
    for (std::size_t turns = 0; !chief.prepare_to_sleep(); chief.receive())
      require(++turns < 1000, "a lane keeps the chief awake");
  }
}

void as_spool_memory(std::string_view input) {
  const os::Descriptor memory = os::make_shared_memory();
  os::write_fully(memory.get(), input);
  require(transport::Spool::read(memory).size() <= input.size(), "a spool holds more than it has");
}

}  // namespace

void lanes(std::string_view input) {
  as_scribbles(input);
  as_spool_memory(input);
  try {
    core::replay_spool(input, 1, [](std::uint64_t /*round*/, Bytes batch) {
      static_cast<void>(proto::decode_log_batch(std::move(batch)));
    });
  } catch (const Malformed&) {
    return;
  }
}

}  // namespace gatherd::fuzz
