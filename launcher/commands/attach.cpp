#include <fmt/format.h>

#include <cstring>

#include "launcher/analysis/inputs.h"
#include "launcher/attach/dump_request.h"
#include "launcher/attach/rank_watch.h"
#include "launcher/base/clock.h"
#include "launcher/base/console.h"
#include "launcher/commands/command.h"
#include "launcher/commands/policy_options.h"
#include "launcher/commands/report_output.h"
#include "launcher/snapshots/snapshot_file.h"
#include "launcher/supervisor/installation.h"

namespace oddrank::cli {
namespace {

struct AttachOptions {
  std::optional<int> process;
  std::optional<std::string> out;
  std::optional<double> hang_timeout;
  bool asks_for_dumps = false;
  std::string format = "text";
  PolicyOptions policy;
};

// The folder of --out, or a temporary one for the dumps.
class WorkFolder {
 public:
  explicit WorkFolder(const AttachOptions& options) : is_temporary_(!options.out && options.asks_for_dumps) {
    std::error_code error;
    path_ = options.out.value_or(is_temporary_ ? std::filesystem::temp_directory_path(error) / "oddrank-XXXXXX" : "");
    if (is_temporary_ && mkdtemp(path_.data()) == nullptr) error = {errno, std::generic_category()};
    if (options.out) std::filesystem::create_directories(path_, error);
    if (error)
      throw UsageError(fmt::format("cannot make the folder {}: {}. Choose another with --out", path_, error.message()));
  }
  WorkFolder(const WorkFolder&) = delete;
  WorkFolder& operator=(const WorkFolder&) = delete;
  ~WorkFolder() {
    std::error_code ignored;
    if (is_temporary_) std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
  bool is_temporary_;
};

int attach(const AttachOptions& options) {
  const Policy policy(options.policy);
  const Processes all = list_processes();
  const FoundJob job = find_job(all, options.process);
  const WorkFolder folder(options);
  Snapshot snapshot =
      watch_ranks(job, all, options.hang_timeout ? std::optional(from_seconds(*options.hang_timeout)) : std::nullopt);
  if (options.asks_for_dumps)
    std::ranges::move(request_dumps(job, folder.path(), installation_home()), std::back_inserter(snapshot.notes));
  if (options.out) store_snapshot(snapshot, folder.path());
  const bool is_part = std::ssize(job.ranks) + std::ssize(job.gone) < job.world_size;
  if (is_part && options.out)
    say("when every node's stacks are in the folder, merge them: oddrank analyze " + shell_word(folder.path()));
  if (is_part && !options.out)
    say("the job has ranks on other nodes. Run this on each with --out DIR, and then `oddrank analyze DIR`");
  // Other nodes may still be writing their dumps.
  const bool reads_dumps = options.asks_for_dumps && !is_part;
  return print_report(analyze_snapshot(std::move(snapshot), reads_dumps ? folder.path() : "", options.policy.libraries),
                      policy, options.format);
}

}  // namespace

Command add_attach(const CommandLine& line) {
  const auto held = std::make_shared<AttachOptions>();
  AttachOptions& options = *held;
  CLI::App* command = add_command(line.app, "attach", "Report on a running job that was started without oddrank",
                                  {"oddrank attach 4711", "oddrank attach 4711 --flight-recorder --out stacks"});
  command->add_option("process", options.process, "The id of the launcher or of a rank (default: this host's only job)")
      ->check(CLI::Range(1, 1 << 30).description(""))
      ->type_name("PID");
  command
      ->add_option("--out", options.out,
                   "Also store the stacks here, so that `analyze` can merge those of several nodes")
      ->type_name("DIR");
  command
      ->add_option("--hang-timeout", options.hang_timeout, "Watch for this long, and make a wait that lasts an error")
      ->check(seconds())
      ->type_name("SECONDS");
  command->add_flag(
      "--flight-recorder", options.asks_for_dumps,
      "Also ask each rank for its Flight Recorder buffer. This runs code in the ranks, and may crash them");
  add_format_option(command, options.format);
  add_policy_options(command, options.policy, false);
  const auto perform = [held, command, run_parser = line.app.get_subcommand("run")] {
    // The settings file's timeout is meant for `run`, and may be an hour.
    const std::optional<double> own_timeout = held->hang_timeout;
    apply_settings(*command, *run_parser, held->policy);
    held->hang_timeout = own_timeout;
    return attach(*held);
  };
  return {command, perform};
}

}  // namespace oddrank::cli
