// Finds and reads the files of Flight Recorder dumps.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "tracer/reader/call.h"

namespace oddrank::flight {

// The dumps of one job, by the rank that ends each name. The path is a folder, a file, or the beginning of the files'
// names. Empty if there are none. Throws UsageError if a rank has several.
std::map<Rank, std::filesystem::path> find_dumps(const std::filesystem::path& path);

// Throws BadDump.
std::string read_dump_file(const std::filesystem::path& file);

}  // namespace oddrank::flight
