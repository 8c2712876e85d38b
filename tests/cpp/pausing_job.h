#pragma once

#include <random>

#include "core/chief/diagnosis/diagnosis.h"
#include "tests/cpp/mesh_job.h"

namespace gatherd::test {

/// A job on a mesh, in which one rank works alone for a little more than `stall_after`. The chief
/// learns of it as from real ranks: by samples, heartbeats and answers, each at its own time.
class PausingJob {
 public:
  /// The rank `hung` stops for good, some calls after the pause.
  PausingJob(unsigned seed, std::chrono::milliseconds stall_after, std::optional<Rank> hung)
      : stall_after_(stall_after), random_(seed) {
    plan_calls(hung);
    for (const Rank rank : job_.roster.all()) {
      job_.roster[rank].last_call = "log";
      job_.roster[rank].last_call_at = job_.now;
      ranks_[rank].groups = std::exchange(job_.roster[rank].vitals.groups, {}).value_or(Groups());
      job_.roster[rank].note_vitals(job_.now, {.progress = 2});
      ranks_[rank].next_heartbeat = up_to(1000);
    }
  }

  /// The gist of the first fault, or else "busy" if that was found.
  std::string run() {
    std::string found;
    for (; now_ < end_; now_ += step) {
      for (const Rank rank : job_.roster.all()) run_rank(rank);
      if (now_ % core::tick != Ms()) continue;
      diagnosis_.advance(job_.now + now_, false, {});
      pass_on_question();
      for (const core::Finding& finding : diagnosis_.inquiry().causes()) {
        if (finding.is_fault) return gist(diagnosis_.inquiry().causes());
        found = finding.kind_name();
      }
    }
    return found;
  }

 private:
  using Ms = std::chrono::milliseconds;
  using Groups = proto::JobGroups;
  static constexpr Ms step{10};

  struct Call {
    std::size_t axis;
    Ms entered;
    Ms left{};
    /// NCCL's recorder learns of it up to a second later.
    Ms seen_to_end{};
  };

  struct Process {
    std::vector<Call> calls;
    Groups groups;
    proto::Vitals vitals;
    Ms moved{};
    Ms next_sample{};
    Ms next_heartbeat{};
    std::optional<Ms> answer_due;
  };

  Ms up_to(int most) { return Ms(std::uniform_int_distribution(0, most)(random_)); }
  int one_of(std::initializer_list<int> all) { return all.begin()[random_() % all.size()]; }

  void plan_calls(std::optional<Rank> hung) {
    constexpr Ms never = std::chrono::hours(1);
    const std::size_t hang_at = 1 + (random_() % 5);
    const int longest_call = one_of({5, 300, 2500});
    const int longest_gap = one_of({20, 500, 2500});
    const int longest_lag = one_of({0, 1000});
    pause_end_ = stall_after_ + up_to(one_of({1000, 4000}));
    for (std::size_t number = 0; number < 6; ++number) {
      const std::size_t axis = random_() % 3;
      const Ms gap = up_to(longest_gap);
      for (const Rank rank : job_.roster.all()) {
        std::vector<Call>& calls = ranks_[rank].calls;
        const Ms first = rank == worker_ ? pause_end_ : Ms();
        calls.push_back({axis, (calls.empty() ? first : calls.back().left + gap) + up_to(20)});
        if (rank == hung && number == hang_at) calls.back().entered = never;
      }
      const Ms length = up_to(longest_call);
      for (const Rank rank : job_.roster.all()) {
        Call& call = ranks_[rank].calls.back();
        const proto::JobGroup& group = job_.group_of(rank, static_cast<MeshJob::Axis>(axis));
        for (const Rank member : proto::ranks_in(group.members, 4))
          call.left = std::max(call.left, ranks_[member].calls.back().entered);
        call.left += length + up_to(100);
        call.seen_to_end = call.left + up_to(longest_lag);
      }
    }
    for (const Process& process : ranks_) {
      for (const Call& call : process.calls) {
        for (const Ms time : {call.entered, call.seen_to_end})
          end_ = std::max(end_, time < never ? time : Ms());
      }
    }
    // Up to two rounds of the slowest answers.
    if (hung) end_ += stall_after_ + Ms(6000);
  }

  void sample(Process& process) {
    std::uint64_t progress = 2;
    for (const Call& call : process.calls)
      progress += (call.entered <= now_ ? 1 : 0) + (call.seen_to_end <= now_ ? 1 : 0);
    if (std::exchange(process.vitals.progress, progress) != progress) process.moved = now_;
    process.vitals.is_waiting = std::ranges::any_of(process.calls, [&](const Call& call) {
      return call.entered <= now_ && now_ < call.seen_to_end;
    });
    process.next_sample = now_ + Ms(75) + up_to(150);
  }

  [[nodiscard]] Groups groups_of(const Process& process) const {
    Groups groups = process.groups;
    for (const Call& call : process.calls) {
      if (call.entered > now_) break;
      proto::JobGroup& group = groups[call.axis];
      group.calls.push_back(
          {++group.entered, "all_reduce", "", call.seen_to_end <= now_, now_ - call.entered});
    }
    return groups;
  }

  void run_rank(Rank rank) {
    Process& process = ranks_[rank];
    const bool answers = process.answer_due && now_ >= *process.answer_due;
    if (answers || now_ >= process.next_sample) sample(process);
    if (!answers && now_ < process.next_heartbeat) return;
    process.next_heartbeat = now_ + Ms(1000);
    proto::Vitals vitals = process.vitals;
    vitals.idle = now_ - process.moved;
    if (rank == worker_)
      vitals.samples = {.effort = {.since_computing = std::max(now_ - pause_end_, Ms())}};
    if (answers) {
      process.answer_due.reset();
      vitals.groups = groups_of(process);
      diagnosis_.inquiry().take(job_.now + now_, rank, {.survey = survey_});
    }
    job_.roster[rank].last_heard = job_.now + now_;
    diagnosis_.take(job_.now + now_, rank, std::move(vitals));
  }

  void pass_on_question() {
    const auto survey = take_survey(out_);
    if (!survey) return;
    survey_ = *survey;
    const int slowest = one_of({20, 300, 2000});
    for (Process& process : ranks_) process.answer_due = now_ + up_to(slowest);
  }

  Ms stall_after_;
  std::mt19937 random_;
  MeshJob job_{2, 2};
  std::vector<Process> ranks_{4};
  Rank worker_ = static_cast<Rank>(random_() % 4);
  Ms pause_end_{};
  Ms end_{};
  Ms now_{};
  core::Effects out_;
  core::TimeLedger time_{job_.now, job_.roster};
  core::Diagnosis diagnosis_{job_.now, job_.roster, out_, stall_after_, time_, {}};
  std::uint64_t survey_ = 0;
};

}  // namespace gatherd::test
