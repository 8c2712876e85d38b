#include "base/secrets.h"

#include "base/json.h"
#include "base/malformed.h"
#include "base/text.h"
#include "tests/fuzz/targets.h"

namespace gatherd::fuzz {

void secrets(std::string_view input) {
  const std::string safe = redacted(input);
  require(!is_utf8(input) || is_utf8(safe), "redacting has split a character");
  require(safe == input || safe.find("[redacted]") != std::string::npos,
          "a text has changed, and nothing in it is redacted");

  // No text, however broken, may hide a credential on a later line.
  const std::string planted = "Planted4Credential";
  if (input.find("Planted") != std::string_view::npos) return;
  for (const std::string_view before : {"password=", "run --api-key ", "db://svc:"}) {
    const std::string text = std::string(input) + "\n\n" + std::string(before) + planted + "@db/x";
    require(redacted(text).find(planted) == std::string::npos, "a credential is still there");
  }

  try {
    const Dict config{{"given", parse_json(input)}, {"hub_token", "kept-2-itself"}};
    require(redacted_config(config).at("hub_token") == "[redacted]", "a token is still there");
  } catch (const Malformed&) {
    return;
  }
}

}  // namespace gatherd::fuzz
