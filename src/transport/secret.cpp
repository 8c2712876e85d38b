#include "transport/secret.h"

#include <fmt/format.h>
#include <sodium.h>

#include "base/text.h"
#include "gatherd/error.h"

namespace gatherd::transport {
namespace {

void start_sodium() {
  if (sodium_init() < 0) throw Error("libsodium does not start");
}

unsigned char* bytes_of(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

}  // namespace

std::string random_hex(std::size_t bytes) {
  start_sodium();
  std::string random(bytes, '\0');
  randombytes_buf(random.data(), random.size());
  std::string hex;
  for (const char byte : random) hex += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return hex;
}

std::string checked_token(std::string_view token) {
  token = trimmed(token);
  if (token.size() < shortest_token) {
    throw InvalidArgument(fmt::format(
        "GATHERD_TOKEN has {} characters and needs at least {}; make one with `gatherd token`",
        token.size(), shortest_token));
  }
  return std::string(token);
}

KeyPair derive_keys(std::string_view token, std::string_view role) {
  start_sodium();
  std::string input = fmt::format("gatherd {} {}", role, token);
  KeyPair keys{std::string(crypto_scalarmult_BYTES, '\0'),
               std::string(crypto_scalarmult_SCALARBYTES, '\0')};
  crypto_hash_sha256(bytes_of(keys.secret_key), bytes_of(input), input.size());
  crypto_scalarmult_base(bytes_of(keys.public_key), bytes_of(keys.secret_key));
  return keys;
}

}  // namespace gatherd::transport
