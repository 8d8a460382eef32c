// Compares a run's profile with a baseline, and makes findings of the changes.
#pragma once

#include "launcher/policy/profile.h"

namespace oddrank::baseline {

// One finding for each subject and way in which it changed. What could not be compared goes into `coverage`.
// Sizes within `tolerance`, a ratio, count as equal.
std::vector<Finding> find_changes(const Profile& saved, const Profile& run, double tolerance, Coverage& coverage);

// Merges findings that differ only in the number of a layer.
void fold_layers(std::vector<Finding>& findings);

}  // namespace oddrank::baseline
