#include <cstring>

#include "launcher/analysis/analysis.h"
#include "launcher/analysis/examiner.h"
#include "launcher/analysis/log_server.h"
#include "launcher/base/console.h"
#include "launcher/commands/command.h"
#include "launcher/runs/status_exchange.h"

namespace oddrank::cli {
namespace {

struct StatusOptions {
  std::string folder;
  std::string format = "text";
};

JobStatus status_from_logs(const RunFolder& folder) {
  JobFile job_file = JobFile::read(folder.job_file()).value_or(JobFile{});
  const bool is_running = job_file.situation.stop == Stop::kStillRunning;
  if (is_running) say("its `oddrank run` does not answer, so this is from the logs that can be read here");
  LogServer own(folder.log_folders(job_file.local_folder), LogServer::Time::kPostMortem);
  const bool was_cut_short = !is_running && job_file.situation.stop != Stop::kJobEnded;
  LogSet logs =
      load_run({{&own}, job_file, Depth::kCommunication, was_cut_short ? job_file.situation.now : LogSet::kNoLimit});
  if (is_running) job_file.situation.now = present_moment(logs);
  DwarfSymbolizer symbolizer;
  return describe_status(logs, job_file.situation, job_file, symbolizer);
}

int status(const StatusOptions& options) {
  const RunFolder folder = RunFolder::open(options.folder);
  const bool as_json = options.format == "json";
  const std::optional<JobFile> job_file = JobFile::read(folder.job_file());
  std::optional<std::string> text =
      job_file && job_file->situation.stop == Stop::kStillRunning ? request_status(folder, as_json) : std::nullopt;
  if (!text) text = (as_json ? render_status_json : render_status_text)(status_from_logs(folder));
  if (!write_to(stdout, *text)) throw UsageError(std::string("cannot write the status: ") + std::strerror(errno));
  return exit_status::kSuccess;
}

}  // namespace

Command add_status(const CommandLine& line) {
  const auto held = std::make_shared<StatusOptions>();
  StatusOptions& options = *held;
  CLI::App* command = add_command(
      line.app, "status", "Show where the ranks of a running job are, and who waits for whom", {"oddrank status out"});
  command->add_option("folder", options.folder, "The run's folder")->required()->type_name("DIR");
  command->add_option("--format", options.format, "Format of the status")
      ->check(CLI::IsMember({"text", "json"}))
      ->capture_default_str();
  return {command, [held] { return status(*held); }};
}

}  // namespace oddrank::cli
