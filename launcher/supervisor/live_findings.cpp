#include "launcher/supervisor/live_findings.h"

#include <algorithm>

namespace oddrank {
namespace {

bool is_mismatch(const Finding& finding) {
  return finding.kind == FindingKind::kCollectiveMismatch || finding.kind == FindingKind::kArgumentMismatch ||
         finding.kind == FindingKind::kOrderMismatch;
}

bool is_of_same_calls(const Finding& one, const Finding& other) {
  return one.launch == other.launch && one.group == other.group &&
         one.call_number.has_value() == other.call_number.has_value();
}

}  // namespace

void LiveFindings::remember(const Report& report) {
  constexpr std::size_t kMost = 32;
  for (const Finding& finding : report.findings) {
    const bool is_known =
        std::ranges::any_of(findings_, [&](const Finding& known) { return is_of_same_calls(known, finding); });
    if (finding.severity == Severity::kError && (traits(finding.kind).is_lasting || finding.is_skip) && !is_known &&
        findings_.size() < kMost)
      findings_.push_back(finding);
  }
}

void LiveFindings::restore(Report& report) const {
  for (auto entry = findings_.rbegin(); entry != findings_.rend(); ++entry) {
    const Finding& live = *entry;
    // The last analysis has seen more, and may have traced the live finding to an earlier cause.
    const auto is_as_early = [&](const Finding& finding) {
      const bool is_later = is_of_same_calls(finding, live) && finding.call_number > live.call_number;
      return finding.severity == Severity::kError && finding.launch == live.launch && !is_later &&
             finding.kind != FindingKind::kRankFailure && finding.kind != FindingKind::kStall;
    };
    if (std::ranges::any_of(report.findings, is_as_early)) continue;
    std::erase_if(report.findings,
                  [&](const Finding& finding) { return is_mismatch(finding) && is_of_same_calls(finding, live); });
    report.findings.insert(report.findings.begin(), live);
  }
}

}  // namespace oddrank
