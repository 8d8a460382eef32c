#include "launcher/supervisor/installation.h"

#include <fmt/format.h>
#include <unistd.h>

#include <fmt/ranges.h>
#include <map>

#include <algorithm>
#include "launcher/base/console.h"
#include "tracer/base/environment.h"

namespace oddrank {
namespace {

namespace fs = std::filesystem;

using Variables = std::map<std::string, std::string>;

void append(std::string& list, const std::string& item) { list += (list.empty() ? "" : ":") + item; }
void prepend(std::string& list, const std::string& item) { list = item + (list.empty() ? "" : ":") + list; }

void add_preload(Variables& variables, const fs::path& library) {
  for (const fs::path& needed : {library, library.parent_path() / settings::kPreloadName}) {
    if (!fs::exists(needed))
      throw UsageError(fmt::format("this installation is incomplete: {} is missing", needed.string()));
  }
  // LD_PRELOAD has no way to quote a space, but the search path has no need of one.
  const bool has_space = library.string().find(' ') != std::string::npos;
  if (has_space) append(variables["LD_LIBRARY_PATH"], library.parent_path());
  append(variables["LD_PRELOAD"], has_space ? library.filename() : library);
  // AddressSanitizer otherwise refuses to run behind any preloaded library. The user's options come later, and win.
  prepend(variables["ASAN_OPTIONS"], "verify_asan_link_order=0");
}

// A tool that the user has chosen stays in place.
void add_cupti_client(Variables& variables, const fs::path& library, std::string_view level) {
  if (kCuptiVersion != 0 && level != "comm") variables.emplace(settings::kCudaInjection, library);
}

// Other launchers pass on the whole environment. Only names go into these lists, which reach command lines.
void forward_through_open_mpi(Variables& variables) {
  std::vector<std::string> names;
  for (const auto& [name, value] : variables) {
    const bool is_own = name.starts_with("ODDRANK_") || name == "LD_PRELOAD" || name == "PYTHONPATH" ||
                        name == "ASAN_OPTIONS" || name == settings::kCudaInjection ||
                        (name == "LD_LIBRARY_PATH" &&
                         variables.at("LD_PRELOAD").find("/" + std::string(settings::kFrontName)) == std::string::npos);
    if (is_own) names.push_back(name);
  }
  // For version 4, preload/open_mpi_hook.cpp reads this list.
  variables[settings::kForwarded] = fmt::format("{}", fmt::join(names, ","));
  std::string& version_5 = variables.try_emplace("PMIX_MCA_pmdl_ompi_include_envars", "OMPI_*,OPAL_*").first->second;
  version_5 += fmt::format(",{}", fmt::join(names, ","));
}

}  // namespace

fs::path installation_home() { return fs::read_symlink("/proc/self/exe").parent_path().parent_path(); }

std::vector<std::string> job_environment(const Variables& own_settings, const RunOptions& options) {
  const fs::path home = installation_home();
  if (home.string().find(':') != std::string::npos) {
    throw UsageError(
        fmt::format("oddrank cannot be preloaded from {}: install it in a path without a colon", home.string()));
  }
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (const std::size_t split = text.find('='); split != std::string_view::npos)
      variables.emplace(text.substr(0, split), text.substr(split + 1));
  }
  const std::string level = options.level.value_or("ops");
  add_preload(variables, home / "lib" / settings::kFrontName);
  add_cupti_client(variables, home / "lib" / settings::kPreloadName, level);
  variables[settings::kLevel] = level;
  variables[settings::kModules] = fmt::format("{}", fmt::join(options.modules, "\n"));
  variables[settings::kRanks] = options.ranks;
  variables[settings::kSteps] = options.steps;
  variables[settings::kReplicaInterval] = options.replica_interval ? std::to_string(*options.replica_interval)
                                          : level == "values"      ? "1"
                                                                   : "";
  variables[settings::kKernelTimes] = options.kernel_times;
  variables[settings::kGuards] = options.records_guards ? "1" : "";
  prepend(variables["PYTHONPATH"], home / "boot");
  const auto is_above_one = [](const char* name) {
    return std::getenv(name) != nullptr && std::atoi(std::getenv(name)) > 1;
  };
  variables[settings::kIsTask] =
      std::ranges::any_of(std::array{"WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"},
                          is_above_one)
          ? "1"
          : "";
  variables[settings::kCommand] = home / "bin" / "oddrank";
  variables.emplace("SLURM_TASK_EPILOG", variables[settings::kCommand]);
  for (const auto& [name, value] : own_settings) variables[name] = value;
  variables[settings::kLogLimitBytes] = std::to_string(options.log_limit_mib << 20);
  forward_through_open_mpi(variables);
  std::vector<std::string> environment;
  for (const auto& [name, value] : variables) environment.push_back(fmt::format("{}={}", name, value));
  return environment;
}

}  // namespace oddrank
