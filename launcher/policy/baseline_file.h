// Stores a profile as TOML, with one sorted line for each subject and volume, so that a change is a small diff.
#pragma once

#include <filesystem>

#include "launcher/policy/profile.h"

namespace oddrank::baseline {

std::string to_text(const Profile& profile);
// Throws UsageError.
Profile read(const std::filesystem::path& file);

}  // namespace oddrank::baseline
