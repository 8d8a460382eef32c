#include "report/formats.h"
#include "report/json_text.h"

namespace oddrank {
namespace {

constexpr int kSchemaVersion = 1;

Json to_json(const Location& location) {
  const Frame* frame = location.focused();
  const bool has_line = frame != nullptr && !frame->file.empty();
  return {{"ranks", location.ranks},
          {"file", has_line ? Json(frame->file) : Json()},
          {"line", has_line ? Json(frame->line) : Json()},
          {"function", frame != nullptr ? Json(frame->function) : Json()},
          {"source", location.source.empty() ? Json() : Json(location.source)},
          {"activity", location.activity},
          {"role", name_in(kLineRoleNames, location.role)},
          {"module", location.module.empty() ? Json() : Json(location.module)},
          {"phase", location.module.empty() ? Json() : Json(name_in(kPhaseNames, location.phase))},
          {"stack_essential", location.is_stack_essential},
          {"stack", stack_to_json(location.stack)}};
}

Json to_json(const LaunchSummary& launch) {
  Json worlds = Json::array();
  for (const WorldSummary& world : launch.worlds)
    worlds.push_back({{"name", world.name}, {"first_rank", world.first_rank}, {"ranks", world.ranks}});
  return {{"attempt", launch.attempt}, {"worlds", worlds}};
}

Json culprits_of(const Finding& finding, const LaunchSummary& launch) {
  Json culprits = Json::array();
  for (const Rank rank : finding.culprits) {
    const auto world =
        std::ranges::find_if(launch.worlds, [&](const WorldSummary& one) { return rank < one.first_rank + one.ranks; });
    const bool has_device = finding.devices.contains(rank);
    const bool is_known = world != launch.worlds.end();
    culprits.push_back({{"world", is_known ? Json(world->name) : Json()},
                        {"rank", rank - (is_known ? world->first_rank : 0)},
                        {"host", finding.hosts.contains(rank) ? Json(finding.hosts.at(rank)) : Json()},
                        {"device", has_device ? Json(finding.devices.at(rank).index) : Json()},
                        {"device_id", has_device ? Json(finding.devices.at(rank).identity) : Json()}});
  }
  return culprits;
}

Json to_json(const Finding& finding, const JobSummary& job) {
  Json locations = Json::array();
  for (const Location& location : finding.locations) locations.push_back(to_json(location));
  return {{"kind", traits(finding.kind).name},
          {"severity", name_in(kSeverityNames, finding.severity)},
          {"message", finding.message},
          {"culprit_ranks", finding.culprits},
          {"module", or_null(finding.module)},
          {"tensor", or_null(finding.tensor)},
          {"step", or_null(finding.step)},
          {"group", or_null(finding.group)},
          {"call", or_null(finding.call_number)},
          {"attempt", job.launch(finding.launch).attempt},
          {"launch", finding.launch},
          {"culprits", culprits_of(finding, job.launch(finding.launch))},
          {"cycle", finding.cycle},
          {"details", finding.details},
          {"consequences", finding.consequences},
          {"hint", finding.hint},
          {"locations", locations}};
}

Json to_json(const MemorySummary& memory) {
  Json holders = Json::array();
  for (const MemorySummary::Holder& holder : memory.live_at_peak) {
    const bool has_line = !holder.place.file.empty();
    holders.push_back({{"bytes", holder.bytes},
                       {"blocks", holder.blocks},
                       {"file", has_line ? Json(holder.place.file) : Json()},
                       {"line", has_line ? Json(holder.place.line) : Json()},
                       {"function", holder.place.function}});
  }
  return {{"bytes", memory.in_use}, {"peak_bytes", memory.peak}, {"live_at_peak", holders}};
}

Json to_json(const DeviceSummary& device, const JobSummary& job) {
  Json launches = Json::object();
  for (std::size_t kind = 0; kind < kWorkKindNames.size(); ++kind) {
    if (static_cast<WorkKind>(kind) != WorkKind::kFill) launches[kWorkKindNames[kind]] = device.launches[kind];
  }
  Json memory = Json::object();
  for (const MemorySummary& pool : device.memory) memory[name_in(kPoolNames, pool.pool)] = to_json(pool);
  Json kernels = Json::array();
  for (const KernelSummary& kernel : device.kernels) {
    kernels.push_back({{"name", kernel.name}, {"runs", kernel.runs}, {"nanoseconds", kernel.duration}});
  }
  return {{"rank", device.rank},     {"device", device.device}, {"attempt", job.launch(device.launch).attempt},
          {"launch", device.launch}, {"launches", launches},    {"kernel_nanoseconds", device.kernel_time},
          {"kernels", kernels},      {"memory", memory}};
}

}  // namespace

std::string render_json_line(const Report& report, const Finding& finding, double unix_time) {
  Json line{{"schema_version", kSchemaVersion}, {"time", unix_time}, {"folder", report.folder}};
  line.update(to_json(finding, report.job));
  return dump(line);
}

std::string render_json(const Report& report, const RenderOptions& /*options*/) {
  Json findings = Json::array();
  for (const Finding& finding : report.findings) findings.push_back(to_json(finding, report.job));
  Json suppressed = Json::array();
  for (const auto& [finding, reason] : report.suppressed)
    suppressed.emplace_back(to_json(finding, report.job))["reason"] = reason;
  Json devices = Json::array();
  for (const DeviceSummary& device : report.devices) devices.push_back(to_json(device, report.job));
  const JobSummary& job = report.job;
  Json launches = Json::array();
  for (const LaunchSummary& launch : job.launches) launches.push_back(to_json(launch));
  return dump({{"schema_version", kSchemaVersion},
               {"verdict", name_in(kVerdictNames, report.verdict())},
               {"fail_on", name_in(kSeverityNames, report.fail_on)},
               {"job",
                {{"command", job.command},
                 {"directory", job.directory},
                 {"ranks", job.ranks},
                 {"attempts", job.attempts},
                 {"launches", launches},
                 {"exit_status", or_null(job.exit_status)},
                 {"end", name_in(kStopNames, job.stop)},
                 {"basis", name_in(kBasisNames, job.basis)}}},
               {"findings", findings},
               {"suppressed", suppressed},
               {"devices", devices},
               {"coverage",
                {{"complete", report.coverage.is_complete},
                 {"collectives", report.statistics.collectives},
                 {"messages", report.statistics.messages},
                 {"operators", report.statistics.operators},
                 {"notes", report.coverage.notes}}}},
              2);
}

}  // namespace oddrank
