#pragma once

#include <string>
#include <string_view>

#include "gatherd/value.h"

/// Keeps a job's credentials out of its record; docs/secrets.md says what counts as one. These
/// take linear time and no lock. They read the environment, so call them on a thread of the
/// program's own, and never on one that gatherd runs beside it.
namespace gatherd {

/// With "[redacted]" in place of each credential. `key` is what the text is the value of.
/// Call it before a text is cut or escaped, either of which can disguise a credential.
std::string redacted(std::string_view text, std::string_view key = {});

/// The same for each key and value at any depth. The process also remembers the credentials that
/// it finds, and from now on redacts them wherever they turn up.
Dict redacted_config(const Dict& config);

/// For a row's texts or errors. The keys name curves, and so stay as they are.
Dict redacted_texts(const Dict& texts);

}  // namespace gatherd
