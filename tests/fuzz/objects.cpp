#include "proto/value_codec.h"
#include "tests/fuzz/targets.h"

namespace gatherd::fuzz {

void objects(std::string_view input) {
  const Bytes encoded{std::string(input)};
  for (const proto::Arrays arrays : {proto::Arrays::copy, proto::Arrays::share}) {
    Value object;
    try {
      object = proto::decode_value(encoded, arrays);
    } catch (const Malformed&) {
      return;
    }
    require(proto::encode_value(object).view() == input, "an object has two encodings");
    require(to_string(object).find('\x1b') == std::string::npos, "an object's text has an escape");
  }
}

}  // namespace gatherd::fuzz
