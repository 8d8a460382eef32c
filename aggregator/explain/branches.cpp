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

bool has_any(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return text.find(word) != std::string::npos; });
}

// The parts of a condition, between `and` and `or`, that speak of a rank. In lower case.
std::vector<std::string> clauses_on_rank(std::string text) {
  text.resize(std::min({text.size(), text.find('#'), text.find("//")}));
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const bool is_negated = has_any(text, {"not (", "!("});
  std::vector<std::string> clauses;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min({text.find(" and ", start), text.find(" or ", start), text.find("&&", start),
                                      text.find("||", start), text.size()});
    const std::string clause = text.substr(start, end - start);
    if (has_any(clause, {"rank", "main_process", "is_main", "master", "global_zero", "process_zero", "process_index",
                         "is_chief"}) &&
        !has_any(clause, {"ranks"}))
      clauses.push_back(is_negated ? "not " + clause : clause);
    start = end + 2;
  }
  return clauses;
}

}  // namespace

bool Condition::is_on_rank() const { return !clauses_on_rank(text).empty(); }

bool Condition::singles_out_a_rank() const {
  const auto is_for_one = [](const std::string& clause) { return !has_any(clause, {"not ", "!", " > ", "<", ">="}); };
  return arm == line && std::ranges::any_of(clauses_on_rank(text), is_for_one);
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
    const bool is_if = statement.begins_with("if") || statement.begins_with("elif") || statement.begins_with("else if");
    if (is_if) conditions.push_back({statement.line, arm != 0 ? arm : statement.line, statement.text});
    arm = !is_if && statement.begins_with("else") ? statement.line : 0;
  }
  return conditions;
}

std::vector<std::string> payload_of(const Evidence& evidence, const Frame& frame, std::string_view function) {
  std::string line = evidence.histories != nullptr ? evidence.histories->source_of(frame) : "";
  std::erase(line, ' ');
  const std::size_t open = line.find('(', line.find(function));
  std::vector<std::string> payload;
  int depth = 0;
  for (std::size_t at = open, start = open + 1; at < line.size(); ++at) {
    depth += std::string_view("([{").find(line[at]) != std::string_view::npos ? 1 : 0;
    depth -= std::string_view(")]}").find(line[at]) != std::string_view::npos ? 1 : 0;
    if (depth > 1 || (depth == 1 && line[at] != ',')) continue;
    const std::string argument = line.substr(start, at - start);
    const std::string keyword = argument.substr(0, argument.find('=') + 1);
    if (!argument.empty() && keyword != "async_op=" && keyword != "group=" && keyword != "op=")
      payload.push_back(argument);
    if (depth == 0) return payload;
    start = at + 1;
  }
  return {};
}

bool passes_placeholder(const Evidence& evidence, const Frame& frame) {
  const std::vector<Statement> statements = statements_back_from(evidence, frame);
  if (statements.empty()) return false;
  const auto code_of = [](const Statement& statement) { return statement.text.substr(0, statement.text.find('#')); };
  const auto is_nothing = [](std::string_view text) {
    const std::size_t literal = text.find("tensor(");
    const std::size_t first = text.find_first_not_of("([", literal != std::string::npos ? text.find('(', literal) : 0);
    const std::size_t end = text.find_first_not_of("0.", first);
    const bool is_zero =
        end != std::string::npos && end != first && std::string_view(")],").find(text[end]) != std::string::npos;
    return is_zero || has_any(text, {"zeros(", "zeros_like("});
  };
  const std::string call = code_of(statements[0]);
  const std::string arguments = call.substr(std::min(call.find('('), call.size()));
  if (is_nothing(arguments) || has_any(arguments, {"dummy", "placeholder", "(zero"})) return true;
  const std::string before = statements.size() > 1 ? code_of(statements[1]) : "";
  const std::size_t equals = before.find(" = ");
  return equals != std::string::npos && statements[1].depth == statements[0].depth && is_nothing(before) &&
         arguments.starts_with("(" + before.substr(0, equals));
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
