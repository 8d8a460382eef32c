#include "aggregator/explain/branches.h"

#include <algorithm>
#include <cctype>
#include <utility>

namespace oddrank {
namespace {

struct Statement {
  int line;
  std::size_t depth;
  std::string text;

  [[nodiscard]] bool begins_with(std::string_view word) const {
    return text.starts_with(word) &&
           (text.size() == word.size() || text.find_first_of(" (:;{", word.size()) == word.size());
  }
};

// From the frame's own line backwards, without blank lines, comments, and the ends of statements that span lines.
std::vector<Statement> statements_back_from(const Evidence& evidence, const Frame& frame) {
  if (evidence.histories == nullptr) return {};
  const std::vector<std::string> lines = evidence.histories->source_up_to(frame);
  std::vector<Statement> statements;
  int number = frame.line;
  for (auto line = lines.rbegin(); line != lines.rend(); ++line, --number) {
    const std::size_t depth = line->find_first_not_of(" \t");
    const std::size_t start = line->find_first_not_of(" \t{}");
    if (start == std::string::npos || std::string_view("#/)]").find((*line)[start]) != std::string_view::npos) continue;
    statements.push_back({number, depth, line->substr(start)});
  }
  return statements;
}

bool has_any(std::string text, std::initializer_list<std::string_view> words) {
  text.resize(std::min({text.size(), text.find('#'), text.find("//")}));
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return std::ranges::any_of(words, [&](std::string_view word) { return text.find(word) != std::string::npos; });
}

}  // namespace

bool Condition::is_on_rank() const {
  return has_any(
      text, {"rank", "main_process", "is_main", "master", "global_zero", "process_zero", "process_index", "is_chief"});
}

bool Condition::singles_out_a_rank() const {
  return arm == line && is_on_rank() && !has_any(text, {"not ", "!", ">", "<"});
}

std::vector<Condition> conditions_around(const Evidence& evidence, const Frame& frame) {
  const std::vector<Statement> statements = statements_back_from(evidence, frame);
  std::vector<Condition> conditions;
  std::size_t depth = statements.empty() ? 0 : statements.front().depth;
  int arm = 0;  // set while the `if` of an `else` is looked for
  for (const Statement& statement : statements) {
    if (statement.depth > depth || (statement.depth == depth && arm == 0)) continue;
    if (statement.depth < depth) arm = 0;
    depth = statement.depth;
    if (statement.begins_with("def") || statement.begins_with("async def")) break;
    const bool is_if = statement.begins_with("if");
    if (is_if) conditions.push_back({statement.line, arm != 0 ? arm : statement.line, statement.text});
    const bool is_else = statement.begins_with("else") || statement.begins_with("elif");
    arm = !is_else ? 0 : arm != 0 ? arm : statement.line;
  }
  return conditions;
}

std::optional<Condition> guard_before(const Evidence& evidence, const Frame& frame) {
  const std::vector<Statement> statements = statements_back_from(evidence, frame);
  std::vector<Condition> guards;
  bool is_left = false;
  for (const Statement& statement : statements) {
    if (statement.depth < statements.front().depth) break;
    if (statement.depth > statements.front().depth) {
      is_left |= statement.begins_with("continue") || statement.begins_with("break") || statement.begins_with("return");
    } else if (std::exchange(is_left, false) && statement.begins_with("if")) {
      guards.push_back({statement.line, statement.line, statement.text});
    }
  }
  return guards.size() == 1 ? std::optional(guards.front()) : std::nullopt;
}

}  // namespace oddrank
