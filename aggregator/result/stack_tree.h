// Merges the stacks of any number of ranks into one tree, in which the odd branch stands out.
#pragma once

#include <string>
#include <vector>

#include "aggregator/result/finding.h"

namespace oddrank {

// The lines of the drawing, outermost frame first and the rarest branch first. Empty if no location has a stack.
std::vector<std::string> draw_stack_tree(const std::vector<Location>& locations);

// The ranks outside the locations' largest group, if that holds more than half of them all.
Ranks minority_of(const std::vector<Location>& locations);

}  // namespace oddrank
