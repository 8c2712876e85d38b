#include "relay/relay.h"

#include <fmt/format.h>

#include <future>

#include "base/text.h"
#include "launch/host_relay.h"
#include "launch/ways.h"
#include "os/process.h"
#include "relay/node.h"
#include "transport/secret.h"

namespace gatherd::relay {
namespace {

using namespace std::chrono_literals;

/// Looks for the parent on a thread of its own, as the ranks go around a relay that stops to wait.
class ParentSearch {
 public:
  explicit ParentSearch(const Options& options) : options_(options) {
    if (!options.address.empty()) ways_.emplace(launch::chief_address(options.address));
  }

  void serve(Node& node) {
    if (!running_.valid() && node.take_search_due()) {
      running_ = std::async(std::launch::async, [this, setback = node.take_setback()] {
        return ways_ ? ways_->search(search_, setback) : search_.in_directory(options_.dir);
      });
    }
    // Most answers come at once, and at the start the ranks wait for this one.
    if (running_.valid() &&
        running_.wait_for(node.has_connection() ? 0ms : 20ms) == std::future_status::ready)
      hand_to(node);
  }

 private:
  void hand_to(Node& node) try {
    const launch::Search search = running_.get();
    node.found(search);
    if (!search.endpoint) complain("waiting for " + search.awaited);
  } catch (const Error& error) {
    if (!node.has_connection()) throw;
    complain(error.what());
  }

  void complain(const std::string& text) {
    if (std::exchange(last_complaint_, text) != text) options_.report("warning", text);
  }

  const Options& options_;
  launch::ChiefSearch search_;
  std::optional<launch::Ways> ways_;
  std::string last_complaint_;
  std::future<launch::Search> running_;
};

std::string token_for_children(const Options& options) {
  if (!options.bind || !options.bind->is_tcp || options.insecure) return {};
  // The chief hands this one to the relays that it sends here.
  if (!options.home.empty()) return transport::make_token();
  if (const auto token = os::variable("GATHERD_TOKEN")) return transport::checked_token(*token);
  throw InvalidArgument(
      "a relay that binds a TCP address needs GATHERD_TOKEN, the same as its workers have, or "
      "--insecure");
}

void run(Node& node, const Options& options, const launch::Hooks& hooks) {
  core::RelayMachine& machine = node.machine();
  ParentSearch search(options);
  const bool is_by_hand = options.home.empty();
  for (core::Time next_look;;) {
    if (const core::Time now = os::now(); now >= next_look) {
      next_look = now + core::tick;
      search.serve(node);
      for (const core::Event& event : std::exchange(machine.below().events, {}))
        options.report(event.severity == core::Severity::info ? "info" : "warning", event.text);
      if (const auto& refusal = machine.refusal(); refusal && is_by_hand)
        throw Error("the relay's parent has refused it: " + *refusal);
      if (!hooks.reason_to_stop(machine.has_ranks()).empty() ||
          (!is_by_hand && machine.is_unused(now)))
        return node.leave();
    }
    if (!node.run_turn()) node.wait();
  }
}

}  // namespace

void serve(const Options& options, const launch::Hooks& hooks) {
  std::optional<launch::RelayHome> home;
  if (!options.home.empty()) home.emplace(options.home);
  os::raise_descriptor_limit();
  const std::string token = token_for_children(options);
  const transport::Listening listening =
      transport::listen({options.bind, token, options.shared_memory});
  const proto::Process process = os::this_process();
  proto::RelayHello hello{.host = process.host, .pid = process.pid, .stays = !home};
  if (home && listening.bound_address) {
    hello.address = listening.bound_address->text();
    hello.token = token;
  }
  Node node({.hello = hello}, *listening.listener);
  if (home) home->announce(listening.private_address);
  options.report(
      "info",
      fmt::format("a relay (pid {}) listens at {}", process.pid,
                  printable(listening.bound_address.value_or(listening.private_address).text())));
  hooks.on_ready();
  run(node, options, hooks);
}

}  // namespace gatherd::relay
