#include "launcher/supervisor/supervise.h"

#include <fmt/format.h>

#include "launcher/runs/status_exchange.h"
#include "launcher/supervisor/collector_node.h"
#include "launcher/supervisor/supervisor.h"
#include "report/escaping.h"
#include "report/formats.h"

namespace oddrank {

int supervise(RunContext& context, Job& job, Publisher& publisher) {
  auto supervisor = std::make_unique<Supervisor>(context, job, publisher);
  std::variant<Report, Invitation> outcome = supervisor->watch();
  Vitals vitals = std::exchange(supervisor, nullptr)->vitals();
  vitals.is_running = false;
  vitals.longest_wait = 0;
  if (const auto* aggregator = std::get_if<Invitation>(&outcome)) {
    const int status = serve_as_collector(*aggregator, context, job);
    context.tidy();
    return status;
  }
  context.tidy();
  remove_status_files(context.folder);
  const Report& report = std::get<Report>(outcome);
  const int status = publisher.conclude(report, context.folder, vitals);
  if (!context.hub.nodes().empty()) {
    const std::string place = fmt::format("  Logs and reports: {} on {}\n", printable(context.folder.path().string()),
                                          printable(context.job_file.host));
    context.hub.tell_all(message::Farewell{render_text(report) + place, render_verdict(report) + place, status});
  }
  return status;
}

}  // namespace oddrank
