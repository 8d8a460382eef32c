#include "launcher/flight_recorder/flight_recorder.h"

#include <fmt/format.h>

#include "launcher/base/console.h"
#include "launcher/flight_recorder/dump_files.h"
#include "launcher/flight_recorder/dump_report.h"

namespace oddrank {

std::optional<Report> analyze_flight_recorder_dumps(const std::string& path) {
  constexpr std::size_t kMostEntries = 4'000'000;
  const std::map<Rank, std::filesystem::path> files = flight::find_dumps(path);
  if (files.empty()) return std::nullopt;
  flight::DumpSet dumps;
  std::map<Rank, std::string> unreadable;
  for (const auto& [rank, file] : files) {
    try {
      dumps.add(rank, flight::read_dump_file(file), kMostEntries / files.size());
    } catch (const flight::BadDump& error) {
      unreadable[rank] = error.what();
    }
  }
  if (dumps.dumps().empty()) {
    throw UsageError(fmt::format("{} cannot be read as a Flight Recorder dump: {}", files.begin()->second.string(),
                                 unreadable.begin()->second));
  }
  try {
    return flight::report_on(dumps, unreadable);
  } catch (const flight::BadDump& error) {
    throw UsageError(fmt::format("the dumps in {} cannot be analysed: {}", path, error.what()));
  }
}

}  // namespace oddrank
