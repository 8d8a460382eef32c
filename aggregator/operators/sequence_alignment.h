// Lines up two sequences that mostly agree.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace oddrank {

// Where they part, and how many items of each are passed over before they agree again.
struct Detour {
  std::array<std::size_t, 2> start;
  std::array<std::size_t, 2> length;
};

std::vector<Detour> find_detours(std::span<const std::uint64_t> one, std::span<const std::uint64_t> other);

}  // namespace oddrank
