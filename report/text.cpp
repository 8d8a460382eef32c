#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <span>

#include "report/escaping.h"
#include "report/formats.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

constexpr std::size_t kMaxRows = 8;
constexpr std::size_t kMaxFrames = 16;
constexpr std::size_t kWidestColumn = 64;

constexpr std::string_view kBold = "1";
constexpr std::string_view kDim = "2";
constexpr std::string_view kGreen = "1;32";
constexpr std::array<std::string_view, 3> kSeverityColours{"1;31", "1;33", "1;36"};

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

class FindingText {
 public:
  FindingText(const Report& report, const Finding& finding, bool use_colour)
      : report_(report), finding_(finding), shown_(choose_rows(finding)), use_colour_(use_colour) {}

  std::string render() {
    add_heading();
    add_rows();
    for (const Location& location : shown_) {
      if (location.is_stack_essential && location.stack.size() > 1 && stacks_shown_++ < 2) add_stack(location);
    }
    text_ += '\n';
    for (const std::string& detail : finding_.details) add_line(printable(detail));
    for (const std::string& consequence : finding_.consequences)
      add_line("Consequence: " + printable(consequence) + ".");
    if (!finding_.hint.empty()) add_line(paint(kBold, "Hint: ") + printable(finding_.hint));
    add_command();
    return std::move(text_);
  }

 private:
  [[nodiscard]] std::string paint(std::string_view colour, const std::string& text) const {
    return use_colour_ && !text.empty() ? fmt::format("\x1b[{}m{}\x1b[0m", colour, text) : text;
  }

  void add_line(std::string line) {
    line.erase(line.find_last_not_of(' ') + 1);
    text_ += "  " + line + "\n";
  }

  // The lines where the ranks parted are shown however many rows come before them.
  static std::vector<Location> choose_rows(const Finding& finding) {
    std::vector<Location> rows;
    for (const Location& row : finding.locations) {
      if (rows.size() < kMaxRows || row.role != LineRole::kActivity) rows.push_back(row);
    }
    return rows;
  }

  [[nodiscard]] std::string place_of(const Frame& frame) const { return describe_place(report_, frame); }

  void add_heading() {
    const std::string context = describe_context(report_, finding_);
    const std::string label =
        fmt::format("{}[{}]", name_in(kSeverityNames, finding_.severity), traits(finding_.kind).name);
    text_ +=
        paint(name_in(kSeverityColours, finding_.severity), label) + paint(kBold, ": " + printable(finding_.message));
    if (!context.empty()) text_ += paint(kDim, "    " + context);
    text_ += "\n\n";
  }

  void add_rows() {
    std::vector<std::array<std::string, 3>> rows;
    std::array<std::size_t, 3> widths{};
    const bool has_plural = std::ranges::any_of(shown_, [](const Location& row) { return row.ranks.size() > 1; });
    for (const Location& location : shown_) {
      const std::string_view noun = location.ranks.size() > 1 ? "ranks" : has_plural ? "rank " : "rank";
      rows.push_back(
          {fmt::format("{} {}", noun, fold_ranks(location.ranks)),
           printable(location.activity + (location.module.empty() ? ""
                                                                  : fmt::format("   {} ({})", location.module,
                                                                                name_in(kPhaseNames, location.phase)))),
           location.focus ? place_of(*location.focused()) : ""});
      for (std::size_t column = 0; column < widths.size(); ++column) {
        widths[column] = std::max(
            widths[column], std::min(rows.back()[column].size(), column == 0 ? std::string::npos : kWidestColumn));
      }
    }
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const Location& location = shown_[row];
      const Frame* frame = location.focused();
      const bool is_culprit = std::ranges::count(finding_.culprits, location.ranks.front()) != 0;
      const std::string ranks = fmt::format("{:{}}", rows[row][0], widths[0]);
      const std::string source = frame != nullptr && frame->file.empty() && !frame->function.empty()
                                     ? "in " + frame->function
                                     : location.source;
      add_line(fmt::format("{}  {:{}}   {:{}}   {}",
                           is_culprit ? paint(name_in(kSeverityColours, finding_.severity), ranks) : ranks,
                           rows[row][1], widths[1], rows[row][2], widths[2], paint(kDim, printable(source))));
    }
    if (finding_.locations.size() > shown_.size()) {
      add_line(
          fmt::format("... and {} in report.json", counted(finding_.locations.size() - shown_.size(), "more row")));
    }
  }

  // What lies outside the user's outermost frame only starts the program.
  void add_stack(const Location& location) {
    std::span<const Frame> frames = location.stack;
    const auto is_program = [](const Frame& frame) { return frame.is_user_code && !frame.file.starts_with('<'); };
    while (std::ranges::any_of(frames, is_program) && !is_program(frames.back()))
      frames = frames.first(frames.size() - 1);
    if (frames.size() < 2) return;
    text_ += '\n';
    add_line(fmt::format("Stack of {}, innermost first:", name_ranks(location.ranks)));
    // The innermost frames say what it is doing. Further out, only the user's own are of interest.
    const bool has_python = std::ranges::any_of(frames, [](const Frame& frame) { return frame.binary.empty(); });
    const auto native =
        has_python
            ? std::ranges::find_if(frames, [](const Frame& frame) { return frame.binary.empty(); }) - frames.begin()
            : 0;
    const std::size_t innermost = 4 + std::min<std::size_t>(static_cast<std::size_t>(native), 4);
    for (std::size_t shown = 0; !frames.empty(); ++shown) {
      if (shown == kMaxFrames) return add_line(fmt::format("  ... {}", counted(frames.size(), "more frame")));
      const bool may_skip =
          shown >= std::min(innermost, location.focus.value_or(kMaxFrames)) && is_program(frames.back());
      const auto libraries = static_cast<std::size_t>(std::ranges::find_if(frames, is_program) - frames.begin());
      if (may_skip && libraries > 1) {
        add_line(paint(kDim, fmt::format("  ... {}", counted(libraries, "library frame"))));
        frames = frames.subspan(libraries);
        continue;
      }
      const Frame& frame = frames.front();
      const std::string line =
          fmt::format("  {}{}", place_of(frame), frame.function.empty() ? "" : " in " + printable(frame.function));
      const auto repeats = static_cast<std::size_t>(
          std::ranges::find_if(frames, [&](const Frame& other) { return other != frame; }) - frames.begin());
      add_line((frame.is_user_code ? line : paint(kDim, line)) +
               (repeats > 1 ? fmt::format(", {} times", repeats) : ""));
      frames = frames.subspan(repeats);
    }
  }

  void add_command() {
    if (finding_.locations.empty() || report_.folder.empty()) return;
    const std::string folder = report_.folder.starts_with('-') ? "./" + report_.folder : report_.folder;
    // A rank with no stack may have no log either.
    auto shown = std::ranges::find_if(finding_.locations, [](const Location& place) { return !place.stack.empty(); });
    if (shown == finding_.locations.end()) shown = finding_.locations.begin();
    std::string command = fmt::format("oddrank show {} --rank {}", shell_word(folder), shown->ranks.front());
    if (report_.job.launches.size() > 1) command += " --" + report_.job.name_launch(finding_.launch);
    if (finding_.group && finding_.call_number) {
      command +=
          " --around " + shell_word(fmt::format("{}:{}", bare_group_name(*finding_.group), *finding_.call_number));
    }
    add_line(paint(kDim, "More: " + command));
  }

  const Report& report_;
  const Finding& finding_;
  std::vector<Location> shown_;
  bool use_colour_;
  std::string text_;
  int stacks_shown_ = 0;
};

std::string describe_devices(const std::vector<DeviceSummary>& devices) {
  std::uint64_t kernels = 0;
  std::uint64_t peak = 0;
  const DeviceSummary* fullest = nullptr;
  for (const DeviceSummary& device : devices) {
    kernels += device.launches[static_cast<std::size_t>(WorkKind::kKernel)];
    for (const MemorySummary& memory : device.memory) {
      if (memory.peak > peak) std::tie(peak, fullest) = std::pair(memory.peak, &device);
    }
  }
  const std::string memory = fullest != nullptr ? fmt::format("; the most memory was {}, on device {} of rank {}",
                                                              describe_bytes(peak), fullest->device, fullest->rank)
                                                : "";
  return fmt::format("  Devices: {} launched{}.\n", counted(kernels, "kernel"), memory);
}

std::string describe_ending(const JobSummary& job) {
  switch (job.stop) {
    case Stop::kCannotGoOn: return " The job could not go on, and was stopped.";
    case Stop::kHangTimeout: return " The job was stopped at the hang timeout.";
    case Stop::kInterrupted: return " The job was interrupted.";
    case Stop::kStillRunning: return " The job's end was not seen.";
    case Stop::kJobEnded: break;
  }
  return job.exit_status.value_or(0) != 0 ? fmt::format(" The job failed with status {}.", *job.exit_status) : "";
}

}  // namespace

std::string describe_place(const Report& report, const Frame& frame) {
  if (frame.file.empty()) {
    return printable(fmt::format("{}+{:#x}", std::filesystem::path(frame.binary).filename().string(), frame.offset));
  }
  std::string_view file = frame.file;
  constexpr std::string_view kPackages = "-packages/";
  if (const std::size_t found = file.rfind(kPackages); found != std::string_view::npos) {
    file.remove_prefix(found + kPackages.size());
  } else if (const std::size_t library = file.rfind("/lib/python3."); library != std::string_view::npos) {
    file.remove_prefix(library + std::string_view("/lib/").size());
  } else if (!report.job.directory.empty() && file.starts_with(report.job.directory + "/")) {
    file.remove_prefix(report.job.directory.size() + 1);
  }
  return printable(fmt::format("{}:{}", file, frame.line));
}

std::string describe_context(const Report& report, const Finding& finding) {
  std::vector<std::string> context;
  if (report.job.launches.size() > 1) context.push_back(report.job.name_launch(finding.launch));
  if (finding.step) context.push_back(fmt::format("step {}", *finding.step));
  if (finding.module && finding.message.find(*finding.module) == std::string::npos)
    context.push_back((finding.module->starts_with("module") ? "in " : "module ") + *finding.module);
  if (finding.group) context.push_back(*finding.group);
  if (finding.call_number) context.push_back(fmt::format("call #{}", *finding.call_number));
  return printable(fmt::format("{}", fmt::join(context, ", ")));
}

std::string describe_location(const Location& location) {
  return printable(fmt::format("{}: {}", name_ranks(location.ranks), location.activity));
}

std::string render_finding(const Report& report, const Finding& finding, bool use_colour) {
  return FindingText(report, finding, use_colour).render();
}

std::string summarise(const Report& report) {
  std::vector<std::string> parts;
  for (const Severity severity : {Severity::kError, Severity::kWarning}) {
    if (report.count(severity) != 0)
      parts.push_back(counted(report.count(severity), name_in(kSeverityNames, severity)));
  }
  if (report.job.ranks == 0) return "nothing was recorded." + describe_ending(report.job);
  if (!report.suppressed.empty()) parts.push_back(counted(report.suppressed.size(), "suppressed finding"));
  if (report.job.basis != Basis::kCalls) {
    if (report.count(Severity::kNote) != 0) parts.push_back(counted(report.count(Severity::kNote), "note"));
    return fmt::format("{} in the {} of {}.",
                       parts.empty() ? "no findings" : fmt::format("{}", fmt::join(parts, " and ")),
                       report.job.basis == Basis::kStacks ? "stacks" : "output",
                       counted(static_cast<std::size_t>(report.job.ranks), "rank"));
  }
  const std::string findings = parts.empty() ? "no findings" : fmt::format("{}", fmt::join(parts, " and "));
  const Statistics& counts = report.statistics;
  if (counts.collectives + counts.messages == 0 && counts.operators != 0) {
    return fmt::format("{} in {} on {}.{}", findings, counted(counts.operators, "operator"),
                       counted(static_cast<std::size_t>(report.job.ranks), "rank"), describe_ending(report.job));
  }
  return fmt::format("{} in {} and {} on {}.{}", findings, counted(report.statistics.collectives, "collective"),
                     counted(report.statistics.messages, "message"),
                     counted(static_cast<std::size_t>(report.job.ranks), "rank"), describe_ending(report.job));
}

std::string render_text(const Report& report, const RenderOptions& options) {
  std::string text;
  for (const Finding& finding : report.findings) text += render_finding(report, finding, options.use_colour) + "\n";
  return text + render_verdict(report, options.use_colour);
}

std::string render_verdict(const Report& report, bool use_colour) {
  const Verdict verdict = report.verdict();
  const std::string_view name = name_in(kVerdictNames, verdict);
  const std::string_view colour =
      verdict == Verdict::kClean ? kGreen : kSeverityColours[verdict == Verdict::kFault ? 0 : 1];
  std::string text =
      fmt::format("oddrank: {}: {}\n", use_colour ? fmt::format("\x1b[{}m{}\x1b[0m", colour, name) : std::string(name),
                  summarise(report));
  if (verdict != Verdict::kFault && report.has_failing_finding())
    text += "  The run fails, because --fail-on is set to warning.\n";
  for (const auto& [finding, reason] : report.suppressed) {
    text += fmt::format("  Suppressed: {}[{}]: {}. Reason: {}\n", name_in(kSeverityNames, finding.severity),
                        traits(finding.kind).name, printable(finding.message), printable(reason));
  }
  if (!report.devices.empty()) text += describe_devices(report.devices);
  for (const std::string& note : report.coverage.notes) text += "  Coverage: " + printable(note) + ".\n";
  return text;
}

}  // namespace oddrank
