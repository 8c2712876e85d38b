#pragma once

#include <concepts>
#include <string>
#include <string_view>

#include "base/json.h"
#include "proto/messages.h"

namespace gatherd::proto {

/// The rare messages, whose body is a JSON object.
template <class T>
concept ControlMessage =
    std::same_as<T, Hello> || std::same_as<T, Welcome> || std::same_as<T, Refusal> ||
    std::same_as<T, Reintroduce> || std::same_as<T, Notice> || std::same_as<T, Goodbye> ||
    std::same_as<T, Farewell> || std::same_as<T, Config> || std::same_as<T, RelayHello> ||
    std::same_as<T, RelayTerms>;

/// A process's members stand among those of the object that it belongs to.
void append_process(Dict& object, const Process& process);
Process read_process(const JsonFields& fields);
/// Those members of an object that `Hello::program` may have.
Dict read_program(const JsonFields& fields);

std::string to_json_text(const Hello& message);
std::string to_json_text(const Welcome& message);
std::string to_json_text(const Refusal& message);
std::string to_json_text(const Reintroduce& message);
std::string to_json_text(const Notice& message);
std::string to_json_text(const Goodbye& message);
std::string to_json_text(const Farewell& message);
std::string to_json_text(const Config& message);
std::string to_json_text(const RelayHello& message);
std::string to_json_text(const RelayTerms& message);

void from_json_text(std::string_view text, Hello& message);
void from_json_text(std::string_view text, Welcome& message);
void from_json_text(std::string_view text, Refusal& message);
void from_json_text(std::string_view text, Reintroduce& message);
void from_json_text(std::string_view text, Notice& message);
void from_json_text(std::string_view text, Goodbye& message);
void from_json_text(std::string_view text, Farewell& message);
void from_json_text(std::string_view text, Config& message);
void from_json_text(std::string_view text, RelayHello& message);
void from_json_text(std::string_view text, RelayTerms& message);

}  // namespace gatherd::proto
