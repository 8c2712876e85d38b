#include "chief/excerpt_service.h"

#include "os/process.h"
#include "proto/value_codec.h"
#include "record/reading/excerpt.h"

namespace gatherd::chief {

ExcerptService::~ExcerptService() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  asked_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void ExcerptService::ask(const core::Peer& viewer, const proto::ExcerptQuery& query) {
  constexpr std::size_t most_waiting = 16;
  last_asked_ = os::now();
  if (!thread_.joinable()) thread_ = os::start_thread("gatherd-viewers", [this] { run(); });
  const std::lock_guard lock(mutex_);
  if (queries_.size() + answers_.size() < most_waiting) queries_.emplace_back(viewer, query);
  asked_.notify_one();
}

std::vector<core::Effects::Send> ExcerptService::take_answers() {
  const std::lock_guard lock(mutex_);
  return std::exchange(answers_, {});
}

bool ExcerptService::announce_end() {
  run_has_ended_ = true;
  return last_asked_ && os::now() - *last_asked_ < std::chrono::seconds(2);
}

void ExcerptService::run() {
  std::unique_lock lock(mutex_);
  while (true) {
    asked_.wait(lock, [&] { return stopping_ || !queries_.empty(); });
    if (stopping_) return;
    const auto [viewer, query] = queries_.front();
    queries_.pop_front();
    lock.unlock();
    proto::Message answer;
    try {
      const bool ended_before = run_has_ended_;
      record::Excerpt excerpt = record::read_excerpt(dir_, query);
      excerpt.run_has_ended = ended_before;
      answer = proto::Report{query.id, proto::encode_dict(excerpt.to_dict())};
    } catch (const std::exception& error) {
      answer = proto::Refusal{error.what()};
    }
    Bytes frame = proto::encode(answer);
    lock.lock();
    answers_.push_back({viewer, std::move(frame)});
    answered_.ring();
  }
}

}  // namespace gatherd::chief
