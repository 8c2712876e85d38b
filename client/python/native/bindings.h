#pragma once

#include "client/cpp/session.h"
#include "client/cpp/values/rereading.h"
#include "client/python/native/call_site.h"

namespace gatherd::python {

/// Python's reference to a session. The last one closes it, which waits, and so without the GIL.
struct SessionHandle {
  std::shared_ptr<client::Session> session;
  /// The GIL guards it.
  mutable std::map<std::string, client::Rereading> rereading_by_phase;

  explicit SessionHandle(std::shared_ptr<client::Session> shared) : session(std::move(shared)) {}
  SessionHandle(SessionHandle&&) noexcept = default;
  ~SessionHandle() {
    const Unlocked unlocked(session.use_count() == 1);
    session.reset();
  }
};

struct GroupHandle {
  std::shared_ptr<const client::Members> members;
};

inline std::string path_of(const nb::bytes& dir) { return {dir.c_str(), dir.size()}; }

void bind_cache(nb::module_& module);
void bind_record(nb::module_& module);
nb::class_<SessionHandle> bind_session(nb::module_& module);
void bind_collectives(nb::module_& module, nb::class_<SessionHandle>& session);

}  // namespace gatherd::python
