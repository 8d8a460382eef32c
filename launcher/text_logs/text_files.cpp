// Reads the files that hold a job's output.
#include <fmt/format.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "launcher/base/console.h"
#include "launcher/text_logs/text_report.h"

namespace oddrank::text {
namespace {

constexpr std::uintmax_t kLargestText = 1U << 30;

[[noreturn]] void refuse_size() {
  throw UsageError("the text is larger than 1 GiB. Its end is what matters: tail -c 100M FILE | oddrank analyze -");
}

// Files such as worker_3.log or rank3/stderr. A job's id in a name is no rank.
std::optional<Rank> rank_in_name(const std::string& path, std::size_t files) {
  const std::size_t end = path.find_last_of("0123456789");
  if (files == 1 || end == std::string::npos) return std::nullopt;
  const std::optional<Rank> rank = rank_after(path.substr(path.find_last_not_of("0123456789", end) + 1), "");
  return rank && static_cast<std::size_t>(*rank) < files ? rank : std::nullopt;
}

// Returns whether the stream has bytes that no text has.
bool read_lines(std::istream& stream, std::optional<Rank> rank, JobOutput& output, std::uintmax_t& total) {
  // A longer line, as a progress bar makes, is read in pieces.
  constexpr std::size_t kLongestLine = 1U << 16;
  std::string line(kLongestLine, '\0');
  bool is_binary = false;
  while (stream.getline(line.data(), std::ssize(line)).gcount() != 0) {
    const auto count = static_cast<std::size_t>(stream.gcount());
    if ((total += count) > kLargestText) refuse_size();
    const std::string_view text(line.data(), count - (stream.good() ? 1 : 0));
    is_binary |= text.find('\0') != std::string_view::npos;
    output.add_line(text, rank);
    if (!stream.eof()) stream.clear();
  }
  return is_binary;
}

}  // namespace

Report analyze_files(const std::vector<std::string>& paths, int expected_ranks,
                     const std::vector<std::string>& libraries) {
  std::uintmax_t total = 0;
  for (const std::string& path : paths) {
    std::error_code error;
    const std::uintmax_t size = std::filesystem::file_size(path, error);
    if (!error && (total += size) > kLargestText) refuse_size();
  }
  JobOutput output;
  bool is_binary = false;
  total = 0;
  for (const std::string& path : paths) {
    std::ifstream file(path == "-" ? "/dev/stdin" : path, std::ios::binary);
    if (!file) throw UsageError(fmt::format("cannot read {}: {}", path, std::strerror(errno)));
    is_binary |= read_lines(file, rank_in_name(path, paths.size()), output, total);
  }
  if (std::optional<Report> report = output.report(expected_ranks, libraries)) return std::move(*report);
  const std::string name = paths.size() > 1 ? "the text" : paths.front() == "-" ? "the input" : paths.front();
  if (is_binary)
    throw UsageError(name + " is not plain text. If it is compressed, unpack it; if it is UTF-16, save it as UTF-8");
  throw UsageError(name +
                   " has nothing that oddrank can use: no message of PyTorch's NCCL watchdog, no line of "
                   "NCCL_DEBUG=INFO, no rank's traceback, and no stack from "
                   "py-spy or faulthandler. If the job still hangs, try `oddrank attach`");
}

}  // namespace oddrank::text
