#include "launcher/supervisor/alerts.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>

#include <cstring>
#include <span>

#include "launcher/base/console.h"
#include "launcher/runs/run_folder.h"
#include "report/formats.h"
#include "tracer/log/clock.h"

namespace oddrank {
namespace {

double unix_time() {
  const Nanoseconds milliseconds = read_clock(CLOCK_REALTIME) / kMillisecond;
  return static_cast<double>(milliseconds) / 1000;
}

// The lists have one item for each culprit, up to a number that an environment can hold.
std::map<std::string, std::string> variables_of(const Report& report, const Finding& finding) {
  constexpr std::size_t kMostListed = 1024;
  const std::span culprits = std::span(finding.culprits).first(std::min(finding.culprits.size(), kMostListed));
  std::vector<std::string> hosts;
  std::vector<std::string> devices;
  for (const Rank rank : culprits) {
    hosts.push_back(finding.hosts.contains(rank) ? printable(finding.hosts.at(rank)) : "");
    devices.push_back(finding.devices.contains(rank) ? printable(finding.devices.at(rank).identity) : "");
  }
  return {{"ODDRANK_FINDING_KIND", std::string(traits(finding.kind).name)},
          {"ODDRANK_FINDING_SEVERITY", std::string(name_in(kSeverityNames, finding.severity))},
          {"ODDRANK_FINDING_MESSAGE", printable(finding.message)},
          {"ODDRANK_FINDING_RANKS", fmt::format("{}", fmt::join(culprits, ","))},
          {"ODDRANK_FINDING_HOSTS", fmt::format("{}", fmt::join(hosts, ","))},
          {"ODDRANK_FINDING_DEVICES", fmt::format("{}", fmt::join(devices, ","))},
          {"ODDRANK_FINDING_FOLDER", report.folder}};
}

}  // namespace

std::string identity_of(const Finding& finding) {
  const Frame* frame = nullptr;
  for (const Location& row : finding.locations) frame = row.role == LineRole::kActivity ? row.focused() : frame;
  if (finding.kind == FindingKind::kStraggler)
    return fmt::format("{} straggler {}", finding.launch, fmt::join(finding.culprits, ","));
  return fmt::format("{} {} {}:{}", finding.launch, traits(finding.kind).name, frame != nullptr ? frame->file : "",
                     frame != nullptr ? frame->line : 0);
}

// A pipe that nobody reads must not hold up the supervision.
Alerts::Alerts(const AlertOptions& options) : options_(options) {
  if (!options.command.empty()) command_.emplace(options.command);
  if (wants_metrics() && access((std::filesystem::path(options.metrics).parent_path() / ".").c_str(), W_OK) != 0)
    throw UsageError(fmt::format("cannot write the metrics {}: {}", options.metrics, std::strerror(errno)));
  if (options.stream.empty()) return;
  constexpr mode_t kAsUmaskSays = 0666;
  stream_ = FileDescriptor(
      open(options.stream.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_CLOEXEC, kAsUmaskSays));
  if (!stream_) {
    throw UsageError(fmt::format("cannot write the stream {}: {}", options.stream,
                                 errno == ENXIO ? "nothing reads from it" : std::strerror(errno)));
  }
}

void Alerts::announce(const Report& report, const Finding& finding) {
  const std::string identity = fmt::format("{} {} {}", identity_of(finding), name_in(kSeverityNames, finding.severity),
                                           fmt::join(finding.culprits, ","));
  if ((!stream_ && !command_) || !announced_.insert(identity).second) return;
  const std::string line = render_json_line(report, finding, unix_time());
  if (stream_) append_to_stream(line);
  if (command_) command_->start(line, variables_of(report, finding));
}

void Alerts::append_to_stream(std::string_view line) {
  constexpr int kPatienceMs = 1000;
  while (!line.empty()) {
    pollfd ready{stream_.get(), POLLOUT, 0};
    const bool is_read = poll(&ready, 1, kPatienceMs) == 1;
    const ssize_t written = is_read ? write(stream_.get(), line.data(), line.size()) : -1;
    if (written < 0) {
      say(fmt::format("no more findings go to {}: {}", options_.stream,
                      is_read ? std::strerror(errno) : "it is not being read"));
      stream_ = FileDescriptor();
      return;
    }
    line.remove_prefix(static_cast<std::size_t>(written));
  }
}

// A full disk is complained of once, and tried again at the end.
void Alerts::write_metrics(const Report& report, Vitals vitals) {
  vitals.unix_time = unix_time();
  if (wants_metrics() && (can_write_metrics_ || !vitals.is_running))
    can_write_metrics_ = RunFolder::write(options_.metrics, render_metrics(report, vitals));
}

void Alerts::await_commands() {
  if (command_) command_->await_all();
}

}  // namespace oddrank
