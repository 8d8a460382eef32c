// Counts the calls of one examination that agreed by their digests, and were not read.
#pragma once

#include "aggregator/result/finding.h"

namespace oddrank {

struct Omissions {
  Statistics calls;
  // Collectives in which some member waited. Those that were read are a sample of all.
  std::uint64_t slow_read = 0;
  std::uint64_t slow_unread = 0;

  // How many slow calls each one that was read stands for.
  [[nodiscard]] double weight() const {
    return slow_read != 0 ? static_cast<double>(slow_read + slow_unread) / static_cast<double>(slow_read) : 1;
  }
};

}  // namespace oddrank
