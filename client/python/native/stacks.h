#pragma once

#include <functional>
#include <string>

#include "worker/vitals/profile.h"

namespace gatherd::python {

/// Makes a function that any native thread may call for the stacks of the calling thread and the
/// others that are no daemons. That function waits for the GIL.
std::function<proto::Stack()> stack_describer();

/// The same for a glance at the calling thread, which one native thread may take again and again.
std::function<worker::Glance()> glancer();

/// Before the interpreter ends, and without the GIL: a thread that asked for it later would be
/// killed. Waits for one that is under way.
void stop_describing_stacks();

}  // namespace gatherd::python
