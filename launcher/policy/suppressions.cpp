#include "launcher/policy/suppressions.h"

#include <fnmatch.h>

#include <filesystem>
#include <utility>

#include "tracer/log/selection.h"

namespace oddrank {
namespace {

// Without the folders above the project, so that a pattern such as "src" does not match all of /usr/src/app.
std::string path_in_project(const std::string& file, const PolicyOptions& policy, const Report& report) {
  const std::filesystem::path job_directory = report.job.directory;
  const std::filesystem::path path = (job_directory / file).lexically_normal();
  for (const std::filesystem::path& root : {std::filesystem::path(policy.settings_file).parent_path(), job_directory}) {
    const std::filesystem::path within = path.lexically_relative(root);
    if (!within.empty() && *within.begin() != "..") return within;
  }
  return path;
}

// As in .gitignore, a pattern may begin at any folder, and one that names a folder takes in all within.
bool matches_path(std::string pattern, const std::string& path) {
  if (pattern.starts_with("./")) pattern.erase(0, 2);
  if (pattern.ends_with('/')) pattern.pop_back();
  return fnmatch(pattern.c_str(), path.c_str(), FNM_LEADING_DIR) == 0 ||
         fnmatch(("*/" + pattern).c_str(), path.c_str(), FNM_LEADING_DIR) == 0;
}

bool matches_finding(const Suppression& rule, const Finding& finding, const PolicyOptions& policy,
                     const Report& report) {
  const auto is_in_file = [&](const Location& location) {
    const Frame* frame = location.focused();
    return frame != nullptr && !frame->file.empty() && location.role == LineRole::kActivity &&
           std::ranges::any_of(rule.files, [&](const std::string& pattern) {
             return matches_path(pattern,
                                 pattern.starts_with('/') ? frame->file : path_in_project(frame->file, policy, report));
           });
  };
  return (rule.kinds.empty() || std::ranges::count(rule.kinds, traits(finding.kind).name) != 0) &&
         (rule.files.empty() || std::ranges::any_of(finding.locations, is_in_file)) &&
         is_module_selected(rule.modules, finding.module ? "." + *finding.module : "");
}

}  // namespace

void apply_suppressions(const PolicyOptions& policy, Report& report) {
  const bool was_stopped = report.job.stop == Stop::kCannotGoOn || report.job.stop == Stop::kHangTimeout;
  for (Finding& finding : std::exchange(report.findings, {})) {
    const auto rule = std::ranges::find_if(
        policy.suppressions, [&](const Suppression& each) { return matches_finding(each, finding, policy, report); });
    const bool is_error = finding.severity == Severity::kError;
    if (rule == policy.suppressions.end()) {
      report.findings.push_back(std::move(finding));
    } else if (is_error && (was_stopped || finding.is_of_stopped_world)) {
      finding.details.emplace_back("A suppression matches this, but does not apply: the job had to be stopped.");
      report.findings.push_back(std::move(finding));
    } else {
      const std::string caveat = "only a first cause is reported, so a suppressed error may hide later ones";
      if (is_error && finding.kind != FindingKind::kBaselineChange &&
          std::ranges::count(report.coverage.notes, caveat) == 0)
        report.coverage.notes.push_back(caveat);
      report.suppressed.push_back({std::move(finding), rule->reason});
    }
  }
}

}  // namespace oddrank
