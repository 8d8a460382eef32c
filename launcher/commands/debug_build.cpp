// Originals are renamed aside rather than copied. Renaming them back restores their times too, so the
// build tool finds nothing to do.
#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <map>

#include "launcher/base/console.h"
#include "launcher/base/shell.h"
#include "launcher/commands/build_steps.h"
#include "launcher/commands/command.h"
#include "launcher/runs/run_folder.h"
#include "report/json_text.h"

namespace oddrank::cli {
namespace {

struct DebugBuildOptions {
  std::string folder;
  std::vector<std::string> sources;
  bool is_dry_run = false;
  bool restores = false;
};

namespace fs = std::filesystem;

constexpr int kBuildFailed = 1;
// Stands for the time of an output while it is being replaced. Any file there is then oddrank's, and unfinished.
constexpr std::int64_t kUnfinished = 0;

volatile std::sig_atomic_t is_interrupted = 0;

fs::path original_of(const fs::path& output) { return output.string() + ".oddrank-original"; }
fs::path previous_of(const fs::path& output) { return output.string() + ".oddrank-previous"; }

std::int64_t time_of(const fs::path& file) {
  std::error_code error;
  return fs::last_write_time(file, error).time_since_epoch().count();
}

// The outputs that have been replaced, with the time of each replacement.
class Replacements {
 public:
  explicit Replacements(const fs::path& build) : file_(build / "oddrank-debug-build.json") {
    const Json stored = fs::exists(file_) ? Json::parse(read_file(file_), nullptr, false) : Json::object();
    if (!stored.is_object()) throw UsageError(fmt::format("{} is damaged. Remove it, and rebuild", file_.string()));
    for (const auto& [output, time] : stored.items()) times[output] = time;
  }

  // False once the build tool has made one of them anew: the other originals may then be out of date.
  [[nodiscard]] bool are_current() const {
    return std::ranges::all_of(
        times, [](const auto& entry) { return entry.second == kUnfinished || entry.second == time_of(entry.first); });
  }

  void save() const {
    if (times.empty()) {
      fs::remove(file_);
    } else if (!RunFolder::write(file_, dump(Json(times), 1))) {
      throw UsageError("the build folder must be writable");
    }
  }

  std::map<std::string, std::int64_t> times;

 private:
  fs::path file_;
};

int restore(const fs::path& build, bool is_dry_run) {
  Replacements replaced(build);
  const bool are_current = replaced.are_current();
  if (replaced.times.empty()) say("nothing to restore");
  for (const auto& [output, time] : replaced.times) {
    const bool is_ours = time == kUnfinished || time == time_of(output);
    if (is_ours) write_to(stdout, fmt::format("{} {}\n", are_current ? "restore" : "remove", shell_word(output)));
    if (is_dry_run) continue;
    if (are_current && fs::exists(original_of(output))) fs::rename(original_of(output), output);
    if (!are_current && is_ours) fs::remove(output);
    fs::remove(original_of(output));
    fs::remove(previous_of(output));
  }
  if (!are_current) say("the project has been built since, so the originals are out of date. Build it again to finish");
  replaced.times.clear();
  if (!is_dry_run) replaced.save();
  return exit_status::kSuccess;
}

// Later flags win. The build tool's record of included headers is left as it is.
std::string with_debug_flags(const std::string& command) {
  const auto has = [&](std::string_view flag) { return command.find(flag) != std::string::npos; };
  return command + " -O0 -g" + (has(" -flto") ? " -fno-lto" : "") + (has(" -MF ") ? " -MF /dev/null" : "") +
         (has("_FORTIFY_SOURCE") ? " -U_FORTIFY_SOURCE" : "");
}

int rebuild(const fs::path& build, const std::vector<BuildStep>& steps) {
  Replacements replaced(build);
  if (!replaced.are_current()) {
    throw UsageError(
        "the project has been built since the last debug-build. Run debug-build --restore, and build it again");
  }
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) std::signal(signal, [](int) { is_interrupted = 1; });
  const auto before = replaced.times;
  const auto place_aside = [&](const fs::path& output) {
    return before.contains(output) ? previous_of(output) : original_of(output);
  };
  for (const BuildStep& step : steps) replaced.times[step.output] = kUnfinished;
  replaced.save();

  std::vector<fs::path> moved;
  const bool has_succeeded = std::ranges::all_of(steps, [&](const BuildStep& step) {
    say("making " + step.output.string());
    std::error_code error;
    fs::rename(step.output, place_aside(step.output), error);
    if (!error) moved.push_back(step.output);
    return !error && run_in(step.folder, step.command) && is_interrupted == 0;
  });
  for (const fs::path& output : moved) {
    if (!has_succeeded) fs::rename(place_aside(output), output);
    fs::remove(previous_of(output));
    replaced.times[output] = time_of(output);
  }
  if (!has_succeeded) replaced.times = before;
  replaced.save();
  say(has_succeeded ? fmt::format("done. To undo it: oddrank debug-build {} --restore", shell_word(build.string()))
                    : "that failed, and the build is as it was");
  return has_succeeded ? exit_status::kSuccess : kBuildFailed;
}

fs::path existing(const std::string& name) {
  std::error_code error;
  fs::path path = fs::canonical(name, error);
  if (error) throw UsageError(fmt::format("cannot find {}: {}", name, error.message()));
  return path;
}

int debug_build(const DebugBuildOptions& options) {
  const fs::path build = existing(options.folder);
  if (options.restores) return restore(build, options.is_dry_run);
  if (options.sources.empty()) throw UsageError("name the source files to recompile, or pass --restore");
  std::vector<fs::path> sources;
  std::ranges::transform(options.sources, std::back_inserter(sources), existing);
  BuildPlan plan = plan_rebuild(build, sources);
  std::vector<BuildStep>& steps = plan.compilations;
  for (BuildStep& step : steps) step.command = with_debug_flags(step.command);
  steps.insert(steps.end(), plan.links.begin(), plan.links.end());
  if (!options.is_dry_run) return rebuild(build, steps);
  for (const BuildStep& step : steps)
    write_to(stdout, fmt::format("cd {} && {}\n", shell_word(step.folder.string()), printable(step.command)));
  return exit_status::kSuccess;
}

}  // namespace

Command add_debug_build(const CommandLine& line) {
  const auto held = std::make_shared<DebugBuildOptions>();
  DebugBuildOptions& options = *held;
  CLI::App* command =
      add_command(line.app, "debug-build", "Recompile some files of a CMake build with -g -O0, and relink",
                  {"oddrank debug-build build src/halo.cpp", "oddrank debug-build build --restore"});
  command->add_option("folder", options.folder, "A finished Ninja or Make build")->required()->type_name("BUILD_DIR");
  CLI::Option* sources = command->add_option("files", options.sources, "The source files")->type_name("FILE");
  command->add_flag("--dry-run", options.is_dry_run, "Only print what would be done");
  command->add_flag("--restore", options.restores, "Put the optimised files back")->excludes(sources);
  return {command, [held] { return debug_build(*held); }};
}

}  // namespace oddrank::cli
