#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace gatherd::core {

/// The setting `relays`.
enum class RelayUse : std::uint8_t { automatic, on, off };

inline constexpr std::array<std::string_view, 3> relay_use_names = {"auto", "on", "off"};

inline std::optional<RelayUse> relay_use_named(std::string_view name) {
  for (std::size_t use = 0; use < relay_use_names.size(); ++use) {
    if (relay_use_names[use] == name) return static_cast<RelayUse>(use);
  }
  return std::nullopt;
}

}  // namespace gatherd::core
