#include "launcher/supervisor/run_context.h"

#include <fmt/format.h>

#include <cstring>
#include <fstream>

#include "launcher/base/console.h"
#include "launcher/cluster/reach.h"
#include "tracer/base/launcher_variables.h"
#include "tracer/base/node_folder.h"

namespace oddrank {
namespace {

std::string choose_local_folder(const ClusterOptions& options) {
  const char* temporary = std::getenv("TMPDIR");
  const std::string parent =
      options.local_folder.value_or(temporary != nullptr && *temporary != '\0' ? temporary : "/tmp");
  if (parent.empty()) throw UsageError("--local-logs needs the name of a folder");
  return std::filesystem::absolute(parent) / fmt::format("oddrank-{}-", random_word(6));
}

}  // namespace

RunContext::RunContext(const RunOptions& run_options, const RunFolder& prepared,
                       const std::optional<Invitation>& invitation)
    : options(run_options),
      clock(system_clock),
      hub(invitation ? std::optional<int>(invitation->port) : std::nullopt, from_seconds(options.cluster.node_timeout),
          clock),
      folder(prepared),
      job_file(JobFile::read(prepared.job_file()).value_or(JobFile{.host = own_host_name().data()})),
      own_logs(folder.logs()) {
  if (invitation) hub.use_secret(invitation->secret);
  std::error_code ignored;
  if (!job_file.local_folder.empty() && std::filesystem::exists(job_file.local_folder + host_for_file_names(), ignored))
    own_logs = job_file.local_folder + host_for_file_names();
  if (job_file.directory.empty()) job_file.directory = std::filesystem::current_path(ignored);
  job_file.expected_ranks = options.expected_ranks;
  job_file.libraries = options.policy.libraries;
  if (!write_job_file()) throw UsageError("the folder must be writable");
}

RunContext::RunContext(const RunOptions& run_options, Clock run_clock)
    : options(run_options),
      clock(std::move(run_clock)),
      hub(options.cluster.port, from_seconds(options.cluster.node_timeout), clock),
      folder(RunFolder::claim(options.out)),
      own_logs(folder.logs()) {
  try {
    std::error_code ignored;
    job_file = {.command = options.command,
                .directory = std::filesystem::current_path(ignored),
                .level = options.level,
                .host = own_host_name().data(),
                .local_folder = choose_local_folder(options.cluster),
                .expected_ranks = options.expected_ranks,
                .libraries = options.policy.libraries};
    if (options.cluster.local_folder || folder.is_guest() || is_on_network_disk(folder.logs())) {
      own_logs = job_file.local_folder + host_for_file_names();
      if (!make_private_folder(own_logs)) {
        throw UsageError(fmt::format("cannot make the folder {}: {}. Choose another with --local-logs",
                                     own_logs.string(), std::strerror(errno)));
      }
    }
    if (!write_job_file()) throw UsageError("choose another folder with --out");
  } catch (const UsageError&) {
    release();
    throw;
  }
}

std::map<std::string, std::string> RunContext::settings() const {
  return {{settings::kLogFolder, std::filesystem::absolute(own_logs)},
          {settings::kRunLogs, std::filesystem::absolute(folder.logs())},
          {settings::kHomeNode, own_node()},
          {settings::kHomeNetwork, own_network()},
          {settings::kLaunchStep, launcher_step()},
          {settings::kLocalFolder, job_file.local_folder},
          {settings::kInvitation, hub.invitation().to_text()},
          {settings::kNodeTimeout, std::to_string(from_seconds(options.cluster.node_timeout))}};
}

void RunContext::lead() {
  if (std::exchange(job_file.spans_nodes, true)) return;
  hub.open();
  write_job_file();
}

std::optional<Invitation> RunContext::find_role() {
  std::error_code error;
  const auto is_marked = [&](const std::filesystem::path& place) {
    return std::filesystem::exists(place / settings::kSpansNodesFile, error);
  };
  if (!job_file.spans_nodes && (is_marked(own_logs) || (own_logs != folder.logs() && is_marked(folder.logs())))) lead();
  if (has_invitation_) return std::nullopt;
  std::ifstream file(own_logs / settings::kInvitationFile);
  std::string text;
  std::optional<Invitation> invitation = std::getline(file, text) ? Invitation::parse(text) : std::nullopt;
  if (!invitation) return std::nullopt;
  has_invitation_ = true;
  folder.move_in();
  if (invitation->secret != hub.invitation().secret) return invitation;
  job_file.spans_nodes = false;
  lead();
  return std::nullopt;
}

void RunContext::tidy() const {
  unlink((folder.logs() / settings::kSpansNodesFile).c_str());
  for (const char* name : {settings::kSpansNodesFile, settings::kInvitationFile, settings::kClaimsFile})
    unlink((own_logs / name).c_str());
}

void RunContext::release() const {
  if (own_logs != folder.logs()) rmdir(own_logs.c_str());
  folder.release();
}

}  // namespace oddrank
