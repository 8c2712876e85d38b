#include "gatherd/worker.h"

#include "client/cpp/access.h"
#include "client/cpp/collectives/operations.h"
#include "gatherd/guest.h"

namespace gatherd {

using detail::Access;

Worker Worker::connect(const ConnectOptions& options) {
  return Worker(client::Session::connect(options, {}));
}

Guest Guest::connect(const GuestOptions& options) {
  return Guest(Worker(client::Session::connect(
      {.dir = options.dir, .address = options.address, .connect_timeout = options.connect_timeout},
      {.guest = options.name})));
}

Worker::Worker(std::shared_ptr<client::Session> session)
    : session_(std::move(session)), exceptions_at_start_(std::uncaught_exceptions()) {}

Worker::Worker(Worker&& other) noexcept = default;

Worker& Worker::operator=(Worker&& other) noexcept {
  const Worker replaced(std::exchange(session_, std::move(other.session_)));
  return *this;
}

Worker::~Worker() {
  if (!session_) return;
  const bool unwinding = std::uncaught_exceptions() > exceptions_at_start_;
  try {
    session_->runtime().close({unwinding ? "a C++ exception destroyed its worker" : ""});
  } catch (const std::exception& error) {
    session_->runtime().warn(error.what());
  }
}

const std::shared_ptr<client::Session>& Worker::session() const {
  if (!session_) throw Error("this worker was moved from");
  return session_;
}

Rank Worker::rank() const { return session()->rank(); }
std::int32_t Worker::world_size() const { return session()->world_size(); }
const std::string& Worker::dir() const { return session()->runtime().dir(); }
bool Worker::flush() { return session()->runtime().flush(); }
void Worker::close(const std::string& error) { session()->runtime().close({error}); }

void Worker::log(MetricsView metrics, std::int64_t step, const LogOptions& options, CallSite site) {
  if (!session()->begin_log(step, options)) return;
  const client::BorrowedCapture capture(limits::log_call_bytes);
  const auto or_skip = [&](auto add) {
    try {
      add();
    } catch (const Error& error) {
      session_->skip_values(error);
    }
  };
  if (auto* accumulation = Access::accumulation(metrics)) {
    or_skip([&] { accumulation->copy_into(*capture); });
  }
  for (const NamedMetric& metric : Access::metrics(metrics)) {
    or_skip([&] { detail::capture_metric(*capture, metric); });
  }
  session_->finish_log(*capture, step, options, site);
}

Timer Worker::timer(std::string name, CallSite site) {
  return {session(), std::move(name), {}, site};
}

struct Timer::Running {
  std::shared_ptr<client::Session> session;
  std::string name;
  client::Section section{};
};

Timer::Timer(std::shared_ptr<client::Session> session, std::string name,
             const TimerOptions& options, CallSite site)
    : running_(std::make_unique<Running>(Running{std::move(session), std::move(name)})) {
  running_->section = running_->session->begin_section(running_->name, options, site);
}

Timer::Timer(Timer&& other) noexcept = default;

Timer::~Timer() {
  if (running_) running_->session->end_section(running_->name, std::move(running_->section));
}

InCollective Worker::in_collective(std::string_view name, const InCollectiveOptions& options) {
  return {session(), name, options};
}

InCollective::InCollective(std::shared_ptr<client::Session> session, std::string_view name,
                           const InCollectiveOptions& options)
    : session_(std::move(session)), exceptions_at_start_(std::uncaught_exceptions()) {
  const auto entry = session_->enter_collective(name, Access::members(options.group), options.size);
  group_ = entry.group;
  number_ = entry.number;
}

InCollective::~InCollective() {
  session_->leave_collective({group_, number_}, std::uncaught_exceptions() > exceptions_at_start_);
}

void Worker::add_config(const Dict& config) { session()->add_config(config); }

std::optional<Dict> Worker::latest(std::string_view phase) const {
  const auto row = session()->latest(phase);
  return row ? std::optional(row->as<Dict>()) : std::nullopt;
}

Group Worker::group(Ranks ranks, const std::string& name) const {
  return Access::group(session()->group(std::move(ranks), name));
}

Group Worker::local_group(std::optional<Seconds> timeout, CallSite site) {
  return Access::group(session()->local_group(timeout, site));
}

const Ranks& Group::ranks() const { return members_->ranks; }
const std::string& Group::name() const { return members_->spec.name; }

Array to_array(const TensorView& view) {
  return client::copy_to_host(view, client::default_gpu_wait(nullptr));
}

const Value& detail::wait_for(client::PendingRound& round) {
  const Value& result = round.wait();
  if (const std::string warning = round.take_warning(); !warning.empty()) {
    round.session().runtime().warn(warning);
  }
  return result;
}

bool detail::is_done(client::PendingRound& round) { return round.done(); }

}  // namespace gatherd
