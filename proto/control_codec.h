#pragma once

#include <string>
#include <string_view>

#include "base/json.h"
#include "proto/messages.h"

/// The rare messages, whose body is a JSON object.
namespace gatherd::proto {

/// Both do nothing with any other message. Reading throws `Malformed`.
std::string to_json_text(const Message& message);
void from_json_text(std::string_view text, Message& message);

void from_json_text(std::string_view text, Goodbye& message);

/// A process's members stand among those of the object that it belongs to.
void append_process(Dict& object, const Process& process);
Process read_process(const JsonFields& fields);
/// Those members of an object that `Hello::program` may have.
Dict read_program(const JsonFields& fields);

}  // namespace gatherd::proto
