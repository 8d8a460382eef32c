// Describes the log format, so that a log can be read without oddrank's headers.
#pragma once

#include <string>

namespace oddrank::format {

// JSON that names every structure, field and enumerator of the format. Each log carries a copy.
std::string schema_text();

}  // namespace oddrank::format
