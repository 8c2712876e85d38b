#include "core/chief/membership/relay_links.h"

#include <fmt/format.h>

#include <cstring>

#include "base/text.h"

namespace gatherd::core {

Peer RelayLinks::peer_of(LinkId link, proto::Route route) {
  std::array<char, relayed_bytes> name{};
  prefix.copy(name.data(), prefix.size());
  std::memcpy(&name[prefix.size()], &link, sizeof(link));
  std::memcpy(&name[prefix.size() + sizeof(link)], &route, sizeof(route));
  return {name.data(), name.size()};
}

std::string RelayLinks::Link::name() const {
  return fmt::format("a relay ({}, pid {})", printable(hello.host), hello.pid);
}

const RelayLinks::Link* RelayLinks::next_parent() {
  for (std::size_t left = parents_.size(); left > 0; --left) {
    const auto link = links_.find(parents_.front());
    parents_.pop_front();
    if (link == links_.end()) continue;
    parents_.push_back(link->first);
    if (!link->second.is_silent) return &link->second;
  }
  return nullptr;
}

void RelayLinks::greet(Time now, const Peer& from, const proto::RelayHello& hello,
                       proto::RelayTerms terms, Effects& out) {
  if (terms.declines) return out.send(from, terms);
  if (!ids_.contains(from)) {
    const bool is_full = !hello.stays && std::ssize(links_) >= terms.most_children;
    if (const Link* parent = is_full ? next_parent() : nullptr) {
      terms.go_to = parent->hello.address;
      terms.token = parent->hello.token;
      return out.send(from, terms);
    }
    ids_.emplace(from, ++last_id_);
    const Link& link = links_.emplace(last_id_, Link{from, hello, now}).first->second;
    if (!hello.address.empty()) parents_.push_back(last_id_);
    arrival_lines_.say(now, Severity::info, link.name() + " joined", out);
  }
  hear(now, from, out);
  out.send(from, terms);
}

std::optional<RelayLinks::LinkId> RelayLinks::hear(Time now, const Peer& from, Effects& out) {
  const auto id = ids_.find(from);
  if (id == ids_.end()) {
    out.send(from, proto::Reintroduce{});
    return std::nullopt;
  }
  Link& link = links_.at(id->second);
  link.last_heard = now;
  link.is_silent = false;
  return id->second;
}

bool RelayLinks::dismiss(const Peer& peer) {
  const auto id = ids_.extract(peer);
  if (id) links_.erase(id.mapped());
  return !id.empty();
}

void RelayLinks::advance(Time now, Duration timeout, Effects& out) {
  for (auto& [id, link] : links_) {
    if (link.reply_due && now >= *link.reply_due) flush(link, out.sends);
  }
  if (now < next_look_) return;
  next_look_ = now + (5 * tick);
  std::vector<Peer> forgotten;
  for (auto& [id, link] : links_) {
    const Duration silence = now - link.last_heard;
    if (silence >= timeout) forgotten.push_back(link.peer);
    if (silence <= relay_patience(timeout) || std::exchange(link.is_silent, true)) continue;
    silence_lines_.say(now, Severity::warning,
                       link.name() + " has fallen silent; its ranks will find another way", out);
  }
  for (const Peer& peer : forgotten) dismiss(peer);
}

void RelayLinks::bundle(std::vector<Effects::Send>& sends) {
  if (last_id_ == 0) return;
  std::vector<Link*> touched;
  LinkId last_id = 0;
  Link* link = nullptr;
  std::erase_if(sends, [&](const Effects::Send& send) {
    if (!is_relayed(send.peer)) return false;
    const auto [id, route] = way_to(send.peer);
    if (std::exchange(last_id, id) != id) {
      const auto found = links_.find(id);
      link = found != links_.end() ? &found->second : nullptr;
    }
    if (link == nullptr) return true;
    const bool may_wait = route == proto::own_route && link->reply_due;
    if (!may_wait && (touched.empty() || touched.back() != link)) touched.push_back(link);
    link->outgoing.add(route, send.frame);
    return true;
  });
  for (Link* each : touched) flush(*each, sends);
}

void RelayLinks::flush(Link& link, std::vector<Effects::Send>& sends) {
  link.reply_due.reset();
  for (Bytes& frame : link.outgoing.take()) sends.push_back({link.peer, std::move(frame)});
}

}  // namespace gatherd::core
