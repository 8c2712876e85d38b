#pragma once

#include <array>
#include <functional>

#include "core/calls/batch_encoder.h"

/// What a worker leaves in its spool, so that its chief can make the batches that it never sent.
///
/// Calls are numbered from 0, and go in as they are logged. One that waited for a GPU comes again
/// once it is whole. Each batch leaves a *mark* before it is sent. Now and then the encoder leaves
/// its *state*, and everything before the first call that it has yet to encode may then go. From
/// the last state the chief encodes the marked batches again, bit for bit, and then the rest.
namespace gatherd::core {

/// Takes what a log queue has to leave in a spool.
class BatchWitness {
 public:
  BatchWitness() = default;
  BatchWitness(const BatchWitness&) = delete;
  BatchWitness& operator=(const BatchWitness&) = delete;
  virtual ~BatchWitness() = default;

  virtual bool wants_state(std::uint64_t first_call) = 0;
  virtual void note_state(std::uint64_t first_call, std::string_view record) = 0;
  virtual void note_mark(std::string_view record) = 0;
};

struct BatchMark {
  std::uint64_t round = 0;
  std::uint64_t first_call = 0;
  std::uint64_t count = 0;
  StepRanges gaps{};
};

/// What goes before a captured call.
std::array<char, 9> call_record_head(std::uint64_t number);
Bytes mark_record(const BatchMark& mark);
Bytes state_record(const BatchEncoder& encoder, std::uint64_t first_call, std::uint64_t next_round);

/// Calls `take` with the round and the payload of each batch from `first_round` on. Throws
/// `Malformed`, and the payloads are no more checked than those from a socket. False if there is no
/// state to start from, as after the spool has overflowed.
bool replay_spool(std::string_view records, std::uint64_t first_round,
                  const std::function<void(std::uint64_t, Bytes)>& take);

}  // namespace gatherd::core
