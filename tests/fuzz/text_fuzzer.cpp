// A job's output, from its bytes to the report.
#include <cstddef>
#include <cstdint>

#include "launcher/text_logs/text_report.h"
#include "report/formats.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace oddrank;
  text::JobOutput output;
  for (std::string_view rest(reinterpret_cast<const char*>(data), size); !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    output.add_line(line);
  }
  const std::optional<Report> report = output.report(0, {});
  // The time grows with the number of ranks, and a few digits can name a million.
  constexpr int kMostRanks = 4096;
  if (!report || report->job.ranks > kMostRanks) return 0;
  render_text(*report);
  render_json(*report);
  return 0;
}
