#include "launcher/supervisor/notices.h"

#include <fmt/format.h>

#include <algorithm>

#include "launcher/base/console.h"
#include "report/formats.h"

namespace oddrank {
namespace {

bool is_settled(const Finding& finding) {
  return traits(finding.kind).is_lasting || finding.is_skip || finding.is_of_stopped_world ||
         finding.kind == FindingKind::kStraggler;
}

// A hang that was shown while it lasted is shown again once it has been ended.
std::string notice_key(const Finding& finding) {
  return fmt::format("{} {}", identity_of(finding), finding.is_of_stopped_world && !traits(finding.kind).is_lasting);
}

}  // namespace

bool Notices::is_new(const Finding& finding) const {
  return is_settled(finding) && !shown_.contains(notice_key(finding));
}

void Notices::show(const Report& report, bool with_stalls, bool repeat_stalls) {
  for (const Finding& finding : report.findings) {
    const bool is_final = is_settled(finding);
    if (!is_final && !with_stalls) continue;
    alerts_.announce(report, finding);
    const bool is_stall = finding.kind == FindingKind::kStall;
    if (!shown_.insert(notice_key(finding)).second && !(is_stall && repeat_stalls)) continue;
    write_to(stderr, fmt::format("\noddrank: notice, while the job runs on{}:\n{}\n",
                                 is_stall && !is_final ? " (--hang-timeout would stop it)" : "",
                                 render_finding(report, finding, wants_colour(stderr))));
  }
}

void Notices::show_doubtful(Report report) {
  for (Finding& finding : report.findings) {
    if (is_settled(finding) || finding.kind == FindingKind::kRankFailure) continue;
    finding.severity = Severity::kNote;
    finding.consequences.clear();
  }
  show(report, true, false);
}

void Notices::show_later(Report report, Nanoseconds time) {
  if (std::ranges::none_of(report.findings, [&](const Finding& finding) { return is_new(finding); }))
    return held_.reset();
  if (!held_) due_ = time;
  held_ = std::move(report);
}

void Notices::show_due(Nanoseconds now) {
  if (!held_ || now < due_) return;
  show(*held_, false, false);
  held_.reset();
}

}  // namespace oddrank
