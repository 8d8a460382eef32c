#include "launcher/base/shell.h"

#include <array>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <utility>

#include "report/escaping.h"

namespace oddrank {
namespace {

std::string within(const std::filesystem::path& folder, const std::string& command) {
  return "cd " + shell_word(folder.string()) + " && " + command;
}

}  // namespace

std::vector<std::string> split_words(std::string_view command) {
  std::vector<std::string> words;
  bool is_in_word = false;
  char quote = '\0';
  for (std::size_t index = 0; index < command.size(); ++index) {
    const char letter = command[index];
    if (quote == '\0' && std::isspace(static_cast<unsigned char>(letter)) != 0) {
      is_in_word = false;
      continue;
    }
    if (!std::exchange(is_in_word, true)) words.emplace_back();
    if (letter == '\\' && quote != '\'' && index + 1 < command.size()) {
      words.back() += command[++index];
    } else if (letter == quote || (quote == '\0' && (letter == '"' || letter == '\''))) {
      quote = letter == quote ? '\0' : letter;
    } else {
      words.back() += letter;
    }
  }
  return words;
}

// While it waits, std::system ignores Ctrl-C, so an interrupted command is just one that failed.
bool run_in(const std::filesystem::path& folder, const std::string& command) {
  return std::system(within(folder, command).c_str()) == 0;
}

std::optional<std::string> output_of(const std::filesystem::path& folder, const std::string& command) {
  std::FILE* pipe = popen(within(folder, command).c_str(), "re");
  if (pipe == nullptr) return std::nullopt;
  std::string output;
  std::array<char, 1U << 16> block{};
  while (const std::size_t length = std::fread(block.data(), 1, block.size(), pipe))
    output.append(block.data(), length);
  return pclose(pipe) == 0 ? std::optional(output) : std::nullopt;
}

std::string read_file(const std::filesystem::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

}  // namespace oddrank
