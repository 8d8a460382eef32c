// Flight Recorder dumps, from their bytes to the report. The input holds those of successive ranks, between separators.
#include <cstddef>
#include <cstdint>

#include "launcher/flight_recorder/dump_report.h"
#include "report/formats.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace oddrank;
  constexpr std::string_view kSeparator = "\n--next rank--\n";
  constexpr std::size_t kMostEntries = 1000;
  // The time grows with the number of ranks, and a few digits can name a hundred thousand.
  constexpr int kMostRanks = 256;

  std::string_view rest(reinterpret_cast<const char*>(data), size);
  flight::DumpSet dumps;
  std::map<Rank, std::string> unreadable;
  for (Rank rank = 0; !rest.empty() && rank < kMostRanks; ++rank) {
    const std::string_view bytes = rest.substr(0, rest.find(kSeparator));
    rest.remove_prefix(std::min(rest.size(), bytes.size() + kSeparator.size()));
    try {
      dumps.add(rank, bytes, kMostEntries);
      if (dumps.dumps().at(rank).least_world_size > kMostRanks) return 0;
    } catch (const flight::BadDump& error) {
      unreadable[rank] = error.what();
    }
  }
  if (dumps.dumps().empty()) return 0;
  try {
    const Report report = flight::report_on(dumps, unreadable);
    render_text(report);
    render_json(report);
  } catch (const flight::BadDump&) {
    return 0;
  }
  return 0;
}
