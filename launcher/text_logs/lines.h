// Takes from a line of a job's output what launchers, loggers and terminals have added to it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tracer/reader/call.h"

namespace oddrank::text {

// What one process wrote. Output that is interleaved puts several on one line.
struct Message {
  std::optional<Rank> rank;  // as a prefix gives it
  std::string_view text;
};

std::string without_colours(std::string_view line);
std::vector<Message> split_messages(std::string_view line);

// The text after the first `key`. Nothing if the key is not there.
std::optional<std::string_view> after(std::string_view text, std::string_view key);
// The number that begins the text, after any spaces.
std::optional<std::int64_t> leading_number(std::string_view text);
std::optional<std::int64_t> number_after(std::string_view text, std::string_view key);
// As `number_after`, but only if the number can be a rank.
std::optional<Rank> rank_after(std::string_view text, std::string_view key);
// The text after the key, up to any of the characters `ends`.
std::string_view word_after(std::string_view text, std::string_view key, std::string_view ends = " ,)]");

}  // namespace oddrank::text
