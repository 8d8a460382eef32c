// Words the error for an unknown name, and suggests the nearest known name.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace oddrank {

// "unknown key 'fail_on'. Did you mean 'fail-on'?", or the whole list if none is near.
std::string describe_unknown(std::string_view noun, std::string_view word, const std::vector<std::string>& known);

}  // namespace oddrank
