#include "launcher/supervisor/notices.h"

#include <fmt/format.h>

#include "launcher/base/console.h"
#include "report/formats.h"

namespace oddrank {
namespace {

// A rank that saves a model is somewhere else each time, but the others wait at the same line.
std::string identity_of(const Finding& finding) {
  const Frame* frame = nullptr;
  for (const Location& row : finding.locations) frame = row.role == LineRole::kActivity ? row.focused() : frame;
  return fmt::format("{} {} {} {}:{}", finding.launch, finding.is_of_stopped_world && !traits(finding.kind).is_lasting,
                     traits(finding.kind).name, frame != nullptr ? frame->file : "",
                     frame != nullptr ? frame->line : 0);
}

}  // namespace

void Notices::show(const Report& report, bool with_stalls, bool repeat_stalls) {
  for (const Finding& finding : report.findings) {
    const bool is_final = traits(finding.kind).is_lasting || finding.is_of_stopped_world;
    if ((!is_final && !with_stalls) || finding.kind == FindingKind::kStraggler) continue;
    const bool is_stall = finding.kind == FindingKind::kStall;
    if (!shown_.insert(identity_of(finding)).second && !(is_stall && repeat_stalls)) continue;
    write_to(stderr, fmt::format("\noddrank: notice, while the job runs on{}:\n{}\n",
                                 is_stall && !is_final ? " (--hang-timeout would stop it)" : "",
                                 render_finding(report, finding, wants_colour(stderr))));
  }
}

void Notices::show_doubtful(Report report) {
  for (Finding& finding : report.findings) {
    if (traits(finding.kind).is_lasting || finding.is_skip || finding.is_of_stopped_world ||
        finding.kind == FindingKind::kRankFailure)
      continue;
    finding.severity = Severity::kNote;
    finding.consequences.clear();
  }
  show(report, true, false);
}

void Notices::show_later(Report report, Nanoseconds time) {
  if (!held_) due_ = time;
  held_ = std::move(report);
}

void Notices::show_due(Nanoseconds now) {
  if (!held_ || now < due_) return;
  show(*held_, false, false);
  held_.reset();
}

}  // namespace oddrank
