// Tells from a stack alone whether its thread communicates, and in which call.
#pragma once

#include <string>
#include <vector>

#include "aggregator/result/finding.h"

namespace oddrank {

struct StackReading {
  enum class Kind : std::uint8_t {
    kElsewhere,
    kMayWait,  // for its device or its backward pass, which may in turn wait for other ranks
    kInCall,
  };
  Kind kind = Kind::kElsewhere;
  std::string call;  // "all_reduce", "MPI_Recv", "its device"
};

StackReading read_stack(const std::vector<Frame>& stack);

}  // namespace oddrank
