#pragma once

#include <string>
#include <vector>

/// What the processes above this one say about how it was launched.
namespace gatherd::launch {

/// Such as "4411-657104": the pid and the start of the process that started all of this host's
/// ranks. It looks past a rank's own wrappers, which have its `variables`, as "RANK=1", or are a
/// shell that runs just this.
std::string launcher_name(const std::vector<std::string>& variables);

/// Whether this was typed into the shell of `srun --pty`, which has the variables of a whole step.
bool is_in_a_slurm_shell();

}  // namespace gatherd::launch
