#include "launcher/commands/build_steps.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "launcher/base/console.h"
#include "launcher/base/shell.h"

namespace oddrank {
namespace {

namespace fs = std::filesystem;

// A step, and the files that its command names.
struct Rule {
  BuildStep step;
  std::set<fs::path> inputs;
  bool compiles = false;
};

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

std::string cache_entry(const std::vector<std::string>& cache, std::string_view name) {
  const auto found = std::ranges::find_if(
      cache, [&](const std::string& line) { return line.starts_with(name) && line[name.size()] == ':'; });
  return found != cache.end() ? found->substr(found->find('=') + 1) : "";
}

fs::path resolve(const fs::path& folder, const fs::path& name) {
  std::error_code error;
  return fs::weakly_canonical(folder / name, error);
}

// `output` may be empty; it is then the word after -o, or after ar's flags.
Rule parse_rule(const fs::path& folder, const std::string& command, const std::string& output = "") {
  Rule rule{{folder, command, output.empty() ? fs::path() : resolve(folder, output)}};
  std::vector<std::string> words = split_words(command);
  const fs::path base = words.size() > 1 && words[0] == "cd" ? folder / words[1] : folder;
  for (std::size_t index = 0; index < words.size(); ++index) {
    const std::string word = words[index];
    const bool is_output = index > 0 && (words[index - 1] == "-o" || words[index - 1] == "qc");
    rule.compiles |= word == "-c";
    if (word.starts_with('@'))
      std::ranges::move(split_words(read_file(base / word.substr(1))), std::back_inserter(words));
    if (is_output && rule.step.output.empty()) rule.step.output = resolve(base, word);
    if (!word.starts_with('-') && word.find('.') != std::string::npos) rule.inputs.insert(resolve(base, word));
  }
  rule.inputs.erase(rule.step.output);
  return rule;
}

std::string ask(const fs::path& folder, const std::string& command) {
  const std::optional<std::string> answer = output_of(folder, command);
  if (!answer) throw UsageError(fmt::format("`{}` failed in {}", command, folder.string()));
  return *answer;
}

std::vector<Rule> ninja_rules(const fs::path& build, const std::string& ninja) {
  std::vector<Rule> rules;
  for (const auto& edge : nlohmann::json::parse(ask(build, ninja + " -t compdb"))) {
    const std::string command = edge.at("command");
    if (!command.empty()) rules.push_back(parse_rule(build, command, edge.at("output")));
  }
  return rules;
}

// Each target has a folder with its rules in build.make, and its link commands in link.txt.
void add_make_rules(const fs::path& build, const std::string& make, const fs::path& target,
                    const std::vector<fs::path>& sources, std::vector<Rule>& rules) {
  std::set<std::string> objects;
  for (const std::string& line : lines_of(read_file(target / "build.make"))) {
    const std::vector<std::string> words =
        line.find(".o: ") != std::string::npos ? split_words(line) : std::vector<std::string>{};
    if (words.size() == 2 && std::ranges::count(sources, resolve(build, words[1])) != 0)
      objects.insert(words[0].substr(0, words[0].size() - 1));
  }
  for (const std::string& object : objects) {
    const std::string question =
        fmt::format("{} -s -n -B -f {} {}", make, shell_word((target / "build.make").string()), shell_word(object));
    for (const std::string& line : lines_of(ask(build, question))) {
      if (Rule rule = parse_rule(build, line); rule.compiles && rule.step.output == resolve(build, object))
        rules.push_back(std::move(rule));
    }
  }
  std::string command;
  for (const std::string& line : lines_of(read_file(target / "link.txt"))) {
    if (!line.empty()) command += (command.empty() ? "" : " && ") + line;
  }
  if (!command.empty()) rules.push_back(parse_rule(target.parent_path().parent_path(), command));
}

std::vector<Rule> read_rules(const fs::path& build, const std::vector<fs::path>& sources) {
  const std::vector<std::string> cache = lines_of(read_file(build / "CMakeCache.txt"));
  const std::string generator = cache_entry(cache, "CMAKE_GENERATOR");
  const std::string tool = shell_word(cache_entry(cache, "CMAKE_MAKE_PROGRAM"));
  if (generator.empty())
    throw UsageError(fmt::format("{} is not a CMake build folder: it has no CMakeCache.txt", build.string()));
  if (generator == "Ninja") return ninja_rules(build, tool);
  if (generator != "Unix Makefiles")
    throw UsageError(fmt::format("the generator '{}' is not supported; Ninja and Unix Makefiles are", generator));
  std::vector<Rule> rules;
  for (const std::string& target : lines_of(read_file(build / "CMakeFiles" / "TargetDirectories.txt"))) {
    add_make_rules(build, tool, target, sources, rules);
  }
  return rules;
}

// Ninja compiles Fortran from a preprocessed copy.
bool is_made_from(const Rule& rule, const fs::path& source, const std::vector<Rule>& rules) {
  const auto is_preprocessed = [&](const Rule& earlier) {
    return earlier.inputs.contains(source) && rule.inputs.contains(earlier.step.output) &&
           earlier.step.output.filename().string().find("-pp.") != std::string::npos;
  };
  const bool is_fortran = source.extension().string().find_first_of("fF") == 1;
  return rule.inputs.contains(source) || (is_fortran && std::ranges::any_of(rules, is_preprocessed));
}

// A shared library's users need no relinking, but an archive's do.
void add_links(const std::vector<Rule>& rules, const fs::path& changed, std::vector<BuildStep>& links) {
  for (const Rule& rule : rules) {
    if (rule.compiles || !rule.inputs.contains(changed) || !fs::is_regular_file(rule.step.output)) continue;
    std::erase_if(links, [&](const BuildStep& earlier) { return earlier.output == rule.step.output; });
    links.push_back(rule.step);
    if (rule.step.output.extension() == ".a") add_links(rules, rule.step.output, links);
  }
}

}  // namespace

BuildPlan plan_rebuild(const fs::path& build_folder, const std::vector<fs::path>& sources) {
  const std::vector<Rule> rules = read_rules(build_folder, sources);
  BuildPlan plan;
  for (const fs::path& source : std::set(sources.begin(), sources.end())) {
    bool is_known = false;
    const std::size_t before = plan.compilations.size();
    for (const Rule& rule : rules) {
      if (!rule.compiles || rule.step.output.extension() != ".o" || !is_made_from(rule, source, rules)) continue;
      is_known = true;
      if (fs::exists(rule.step.output)) plan.compilations.push_back(rule.step);
    }
    if (!is_known)
      throw UsageError(
          fmt::format("the build does not compile {}. For a header, name a file that includes it", source.string()));
    if (plan.compilations.size() == before)
      throw UsageError(fmt::format("{} has not been compiled yet. Finish the build first", source.string()));
  }
  for (const BuildStep& compilation : plan.compilations) add_links(rules, compilation.output, plan.links);
  return plan;
}

}  // namespace oddrank
