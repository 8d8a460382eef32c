#include "launcher/policy/policy.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstring>

#include "launcher/base/console.h"
#include "launcher/base/shell.h"
#include "launcher/policy/baseline_file.h"
#include "launcher/policy/changes.h"
#include "launcher/policy/measure.h"
#include "launcher/policy/suppressions.h"
#include "launcher/runs/run_folder.h"

namespace oddrank {
namespace {

// A baseline with a merge conflict in it no longer parses, and saving it anew is just the cure.
void require_replaceable(const std::filesystem::path& file) {
  std::error_code ignored;
  if (std::filesystem::exists(file, ignored) && (!std::filesystem::is_regular_file(file, ignored) ||
                                                 (!std::filesystem::is_empty(file, ignored) &&
                                                  read_file(file).find("oddrank-baseline = ") == std::string::npos))) {
    throw UsageError(fmt::format("{} is not a baseline, so --save-baseline does not replace it", file.string()));
  }
  if (access((file.parent_path() / ".").c_str(), W_OK) != 0)
    throw UsageError(fmt::format("cannot write the baseline {}: {}", file.string(), std::strerror(errno)));
}

// What a broken run lacks is a consequence, and no change of its own.
void require_whole(const Report& report) {
  if (report.verdict() == Verdict::kFault) throw std::runtime_error("the run has an error");
  if (report.job.exit_status.value_or(0) != 0) throw std::runtime_error("the job failed");
  if (report.job.stop != Stop::kJobEnded) throw std::runtime_error("the job did not run to its end");
  if (!report.coverage.is_complete) throw std::runtime_error("the run was not recorded in full");
}

}  // namespace

Policy::Policy(PolicyOptions options) : options_(std::move(options)) {
  std::error_code ignored;
  if (!options_.save_baseline.empty()) {
    require_replaceable(options_.save_baseline);
  } else if (!options_.baseline.empty()) {
    if (!std::filesystem::exists(options_.baseline, ignored)) {
      throw UsageError(fmt::format("there is no baseline {}. Make it with --save-baseline {}", options_.baseline,
                                   shell_word(options_.baseline)));
    }
    baseline_ = baseline::read(options_.baseline);
  }
}

void Policy::review(Report& report) const {
  report.fail_on = options_.fail_on == "warning" ? Severity::kWarning : Severity::kError;
  apply_suppressions(options_, report);
}

void Policy::check_baseline(Report& report) const {
  if (!baseline_ && options_.save_baseline.empty()) return;
  try {
    require_whole(report);
    const baseline::Measurement run = baseline::measure(report);
    if (run.attempts_with_collectives > 1)
      report.coverage.notes.push_back(
          fmt::format("the baseline concerns {} only", report.job.name_launch(run.attempt)));
    if (!baseline_) return save_baseline(run.profile);
    for (Finding& finding :
         baseline::find_changes(*baseline_, run.profile, options_.baseline_tolerance, report.coverage))
      report.findings.emplace_back(std::move(finding)).launch = run.attempt;
  } catch (const std::runtime_error& obstacle) {
    return report.coverage.add_gap(
        fmt::format("the baseline was not {}: {}", baseline_ ? "compared" : "saved", obstacle.what()));
  }
  // Suppressions apply before layers are folded, so that suppressing one layer does not hide the others.
  apply_suppressions(options_, report);
  baseline::fold_layers(report.findings);
  std::ranges::stable_sort(report.findings, {}, &Finding::severity);
}

void Policy::save_baseline(const baseline::Profile& profile) const {
  std::error_code ignored;
  // A link is followed, rather than replaced.
  if (!RunFolder::write(std::filesystem::weakly_canonical(options_.save_baseline, ignored), baseline::to_text(profile)))
    throw std::runtime_error(fmt::format("{} cannot be written", options_.save_baseline));
  say(fmt::format("saved the baseline {}", options_.save_baseline));
}

}  // namespace oddrank
