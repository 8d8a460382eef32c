#include "launcher/text_logs/lines.h"

#include <charconv>

namespace oddrank::text {
namespace {

constexpr std::string_view kDigits = "0123456789";

std::optional<Rank> as_rank(std::optional<std::int64_t> number) {
  return number && *number >= 0 && *number < kMaxWorldSize ? std::optional(static_cast<Rank>(*number)) : std::nullopt;
}

// Reads "OPEN123CLOSE" at the start of the text, and removes it.
std::optional<Rank> take_tag(std::string_view& text, std::string_view open, std::string_view close) {
  if (!text.starts_with(open)) return std::nullopt;
  const std::size_t end = text.find_first_not_of(kDigits, open.size());
  if (end == open.size() || end == std::string_view::npos || !text.substr(end).starts_with(close)) return std::nullopt;
  const std::optional<Rank> rank = as_rank(leading_number(text.substr(open.size())));
  text.remove_prefix(end + close.size());
  return rank;
}

// The tags of `torchrun --tee`, `mpirun --tag-output`, `srun --label` and `mpiexec -prepend-rank`. A time or a host's
// name may come before them.
Message take_launcher_tag(std::string_view line) {
  constexpr std::size_t kLongestPrefix = 64;
  for (std::size_t start = 0; start < std::min(line.size(), kLongestPrefix); ++start) {
    if (start != 0 && line[start - 1] != ' ' && line[start - 1] != '\t') continue;
    std::string_view rest = line.substr(start);
    if (rest.starts_with("File \"")) break;
    std::optional<Rank> rank = take_tag(rest, "[default", "]:");
    if (!rank) rank = take_tag(rest, "[", "] ");
    if (!rank && line.substr(0, start).find_first_not_of(" \t0123456789-:.,TZ+[]") == std::string_view::npos)
      rank = take_tag(rest, "", ": ");
    if (const std::size_t stream = rest.find("]<std"); !rank && rest.starts_with('[') && stream < kLongestPrefix) {
      rank = rank_after(rest.substr(0, stream), ",");
      rest = after(rest.substr(stream), ">:").value_or(rest);
    }
    // NCCL's lines begin with the host, the process and, in brackets, the device.
    if (rank && !rest.starts_with("NCCL ") && rest.find(" NCCL WARN") > kLongestPrefix) return {rank, rest};
  }
  return {std::nullopt, line};
}

}  // namespace

std::string without_colours(std::string_view line) {
  std::string plain;
  for (std::size_t index = 0; index < line.size(); ++index) {
    if (line[index] == '\x1b') {
      index = std::min(line.find_first_not_of("[0123456789;?", index + 1), line.size());
    } else if (line[index] != '\r') {
      plain += line[index];
    }
  }
  return plain;
}

std::vector<Message> split_messages(std::string_view line) {
  // PyTorch's own tag is the world rank, which a launcher's need not be.
  constexpr std::string_view kOpen = "[rank";
  std::vector<Message> messages{take_launcher_tag(line)};
  for (std::size_t start = line.find(kOpen); start != std::string_view::npos; start = line.find(kOpen, start + 1)) {
    std::string_view rest = line.substr(start);
    const std::optional<Rank> rank = take_tag(rest, kOpen, "]:");
    if (!rank) continue;
    std::string_view& before = messages.back().text;
    before.remove_suffix(std::min(before.size(), line.size() - start));
    if (before.find_first_not_of(' ') == std::string_view::npos) messages.pop_back();
    messages.push_back({rank, rest});
  }
  return messages;
}

std::optional<std::string_view> after(std::string_view text, std::string_view key) {
  const std::size_t found = text.find(key);
  return found != std::string_view::npos ? std::optional(text.substr(found + key.size())) : std::nullopt;
}

std::optional<std::int64_t> leading_number(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  std::int64_t number = 0;
  return std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc() ? std::optional(number)
                                                                                           : std::nullopt;
}

std::optional<std::int64_t> number_after(std::string_view text, std::string_view key) {
  return leading_number(after(text, key).value_or(""));
}

std::optional<Rank> rank_after(std::string_view text, std::string_view key) { return as_rank(number_after(text, key)); }

std::string_view word_after(std::string_view text, std::string_view key, std::string_view ends) {
  constexpr std::size_t kLongestWord = 200;
  const std::string_view rest = after(text, key).value_or("").substr(0, kLongestWord);
  return rest.substr(0, rest.find_first_of(ends));
}

}  // namespace oddrank::text
