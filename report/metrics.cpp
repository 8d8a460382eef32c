#include "report/metrics.h"

#include <fmt/format.h>

#include <set>

#include "report/escaping.h"

namespace oddrank {
namespace {

// `printable` leaves valid UTF-8 with no line break.
std::string metric_label(std::string_view name, std::string_view value) {
  std::string quoted;
  for (const char letter : printable(value)) {
    if (letter == '\\' || letter == '"') quoted += '\\';
    quoted += letter;
  }
  return fmt::format(R"({}="{}")", name, quoted);
}

std::string labels_of_rank(Rank rank, std::string_view host, const std::optional<DevicePlace>& device) {
  return fmt::format(R"(rank="{}",{},{},{})", rank, metric_label("host", host),
                     metric_label("device", device ? std::to_string(device->index) : ""),
                     metric_label("device_id", device ? device->identity : ""));
}

class MetricsText {
 public:
  explicit MetricsText(const Report& report) : run_(metric_label("run", report.folder)) {}

  MetricsText& begin(std::string_view name, std::string_view help) {
    name_ = fmt::format("oddrank_{}", name);
    text +=
        fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help, name.ends_with("_total") ? "counter" : "gauge");
    return *this;
  }
  template <class Number>
  void add(Number value, std::string_view labels = "") {
    text += fmt::format("{}{{{}{}{}}} {}\n", name_, run_, labels.empty() ? "" : ",", labels, value);
  }

  std::string text;

 private:
  std::string run_;
  std::string name_;
};

void add_finding_metrics(const Report& report, MetricsText& metrics) {
  // Each rank is a series of its own, and a scraper copes with only so many.
  constexpr std::size_t kMostCulprits = 64;
  metrics.begin("findings", "Findings so far.");
  for (const Severity severity : {Severity::kError, Severity::kWarning, Severity::kNote})
    metrics.add(report.count(severity), metric_label("severity", name_in(kSeverityNames, severity)));
  std::set<std::string> culprits;
  for (const Finding& finding : report.findings) {
    for (const Rank rank : finding.culprits) {
      if (culprits.size() == kMostCulprits) break;
      const auto device = finding.devices.contains(rank) ? std::optional(finding.devices.at(rank)) : std::nullopt;
      culprits.insert(
          fmt::format("{},{},{}", metric_label("kind", traits(finding.kind).name),
                      metric_label("severity", name_in(kSeverityNames, finding.severity)),
                      labels_of_rank(rank, finding.hosts.contains(rank) ? finding.hosts.at(rank) : "", device)));
    }
  }
  metrics.begin("culprit", "A rank that a finding blames.");
  for (const std::string& labels : culprits) metrics.add(1, labels);
}

}  // namespace

std::string render_metrics(const Report& report, const Vitals& vitals) {
  const auto in_seconds = [](Nanoseconds time) { return static_cast<double>(time) / kSecond; };
  MetricsText metrics(report);
  metrics.begin("updated_timestamp_seconds", "When this file was written.").add(vitals.unix_time);
  metrics.begin("running", "1 until the job has ended.").add(vitals.is_running ? 1 : 0);
  metrics.begin("ranks", "The ranks of the largest launch.").add(report.job.ranks);
  if (vitals.step) metrics.begin("step", "The latest step in which a rank has communicated.").add(*vitals.step);
  metrics.begin("collectives_total", "Collectives that have been compared.").add(report.statistics.collectives);
  metrics.begin("messages_total", "Messages that have been compared.").add(report.statistics.messages);
  metrics.begin("longest_wait_seconds", "The longest that a rank is now waiting for others.")
      .add(in_seconds(vitals.longest_wait));
  if (const auto& slowest = vitals.slowest) {
    metrics.begin("slowest_rank_delay_seconds", "How long the rank that is waited for most has kept its peers waiting.")
        .add(in_seconds(slowest->delay), labels_of_rank(slowest->rank, slowest->host, slowest->device));
  }
  add_finding_metrics(report, metrics);
  return std::move(metrics.text);
}

}  // namespace oddrank
