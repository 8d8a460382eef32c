#include <fmt/format.h>

#include "launcher/base/console.h"
#include "launcher/base/shell.h"
#include "launcher/commands/policy_options.h"
#include "launcher/commands/run_options.h"
#include "launcher/job/watched_job.h"
#include "launcher/supervisor/supervise.h"

namespace oddrank::cli {
namespace {

struct WatchOptions {
  RunOptions run{.stop = "never", .is_watching = true};
  std::string folder;
  WatchedJob::End end;
};

int watch(const WatchOptions& options) {
  const RunFolder folder = RunFolder::open(options.folder);
  const std::optional<JobFile> job_file = JobFile::read(folder.job_file());
  if (job_file && (job_file->situation.stop != Stop::kStillRunning || !job_file->command.empty()))
    throw UsageError(
        fmt::format("{0} is not waiting to be watched. For a report, use: oddrank analyze {0}", options.folder));
  const std::filesystem::path secret = folder.path() / kWatchInvitationFile;
  const std::optional<Invitation> invitation = Invitation::parse(read_file(secret));
  Publisher publisher(options.run);
  RunContext context(options.run, folder, invitation);
  WatchedJob job(options.end);
  if (invitation) context.lead();
  const int status = supervise(context, job, publisher);
  unlink(secret.c_str());
  return status;
}

}  // namespace

Command add_watch(const CommandLine& line) {
  const auto held = std::make_shared<WatchOptions>();
  CLI::App* command =
      add_command(line.app, "watch", "Follow a job that has the variables of `oddrank env`, and report on it",
                  {"oddrank watch out", "oddrank watch out --stop stuck --until finished"});
  command->add_option("folder", held->folder, "The folder that `oddrank env` was given")->required()->type_name("DIR");
  command->add_option("--until", held->end.file, "Go on until this file exists (default: until all ranks have ended)")
      ->type_name("FILE");
  command->add_option("--until-exit", held->end.process, "Go on until this process has exited")->type_name("PID");
  add_supervision_options(command, held->run);
  add_policy_options(command, held->run.policy);
  const auto perform = [held, command, run_parser = line.app.get_subcommand("run")] {
    // Only the command line may let it end processes that it has not started.
    const std::string stop = held->run.stop;
    apply_settings(*command, *run_parser, held->run.policy);
    held->run.stop = stop;
    return watch(*held);
  };
  return {command, perform};
}

}  // namespace oddrank::cli
