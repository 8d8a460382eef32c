#include <fmt/format.h>

#include <fmt/ranges.h>
#include <charconv>
#include <cstring>
#include <deque>
#include <fstream>
#include <iostream>
#include <set>

#include "aggregator/result/source_map.h"
#include "launcher/analysis/analysis.h"
#include "launcher/base/console.h"
#include "launcher/base/shell.h"
#include "launcher/commands/command.h"
#include "launcher/inspection/dwarf_symbolizer.h"
#include "launcher/runs/log_set.h"
#include "launcher/runs/log_timeline.h"
#include "launcher/runs/run_folder.h"
#include "launcher/runs/stored_run.h"
#include "report/formats.h"
#include "report/json_text.h"
#include "report/listings/event_listing.h"
#include "tracer/log/selection.h"
#include "tracer/reader/notation.h"

namespace oddrank::cli {
namespace {

struct ShowOptions {
  std::string folder;
  std::optional<int> rank;
  LaunchChoice choice;
  std::string format = "text";
  std::optional<std::string> around;
  std::optional<std::string> per_rank_folder;
  std::string steps;
  std::vector<std::string> modules;
  std::vector<std::string> kinds;
};

namespace fs = std::filesystem;

// Passes on only the events near one collective; or the last ones, if the rank never got to it.
class Window {
 public:
  Window(const std::optional<std::string>& around, std::ostream& output) : output_(output) {
    if (!around) return;
    const std::size_t colon = around->rfind(':');
    const char* end = around->data() + around->size();
    const auto parsed = std::from_chars(colon == std::string::npos ? end : around->data() + colon + 1, end, number_);
    if (parsed.ec != std::errc() || parsed.ptr != end)
      throw UsageError(
          fmt::format("--around takes GROUP:CALL, such as default:58, or a finding's number, not '{}'", *around));
    group_ = around->substr(0, colon);
  }

  void add(std::string line, const Call* call) {
    if (!group_ || (left_ && *left_ > 0)) {
      output_ << line;
      if (left_) --*left_;
    } else if (!left_) {
      if (recent_.size() > kContext) recent_.pop_front();
      recent_.push_back(std::move(line));
      if (is_wanted(call)) flush();
    }
  }

  // A call that is not shown can still be the one that the window is around.
  void pass_over(const Call* call) {
    if (group_ && !left_ && is_wanted(call)) flush();
  }

  void finish(Rank rank) {
    if (!group_ || left_) return;
    if (!group_->empty())
      say(fmt::format("the log of rank {} has no call #{} on {}; these are its last events", rank, number_, *group_));
    flush();
  }

 private:
  static constexpr std::size_t kContext = 20;

  [[nodiscard]] bool is_wanted(const Call* call) const {
    return call != nullptr && call_number(*call) == number_ && bare_group_name(name_group(*call->group)) == *group_;
  }

  void flush() {
    for (const std::string& line : recent_) output_ << line;
    left_ = kContext;
  }

  std::ostream& output_;
  std::optional<std::string> group_;
  std::uint64_t number_ = 0;
  std::deque<std::string> recent_;
  std::optional<std::size_t> left_;
};

class Filter {
 public:
  explicit Filter(const ShowOptions& options) : options_(options), steps_(*NumberSet::parse(options.steps)) {}

  bool passes(const ListedEvent& event) {
    kinds_seen_.insert(event.kind);
    const auto [module, is_new] = modules_.try_emplace(event.module);
    if (is_new) module->second = is_module_selected(options_.modules, event.module);
    const bool passes = module->second &&
                        (steps_.is_everything() || (event.step != kNoStep && steps_.contains(event.step))) &&
                        (options_.kinds.empty() || std::ranges::count(options_.kinds, event.kind) != 0);
    has_passed_any_ |= passes;
    return passes;
  }

  void explain_if_empty(Rank rank) const {
    if (!has_passed_any_)
      say(fmt::format("no event of rank {} passes these filters. Its kinds are: {}", rank,
                      fmt::join(kinds_seen_, ", ")));
  }

 private:
  const ShowOptions& options_;
  NumberSet steps_;
  std::map<std::string_view, bool> modules_;
  std::set<std::string_view> kinds_seen_;
  bool has_passed_any_ = false;
};

// The stored report is the one that the user has read: suppressions and the baseline have changed its numbering.
Json reported_findings(const RunFolder& folder) {
  const Json stored = Json::parse(read_file(folder.path() / "report.json"), nullptr, false);
  if (stored.contains("findings")) return stored.at("findings");
  return Json::parse(render_json(analyze_folder(folder))).at("findings");
}

// Turns `--around 2` into the call and, unless they are given, the rank and the attempt of that finding.
void aim_at_finding(ShowOptions& options) {
  std::size_t number = 0;
  const std::string text = options.around.value_or("");
  if (text.empty() || std::from_chars(text.data(), text.data() + text.size(), number).ptr != text.data() + text.size())
    return;
  const Json findings = reported_findings(RunFolder::open(options.folder));
  if (number < 1 || number > findings.size())
    throw UsageError(fmt::format("there is no finding {}: the run has {}", text, findings.size()));
  const Json& finding = findings.at(number - 1);
  const Json& group = finding.at("group");
  const Json& call = finding.at("call");
  // A finding with no call of its own is about how the log ends.
  options.around = group.is_null() || call.is_null()
                       ? ":0"
                       : fmt::format("{}:{}", bare_group_name(group.get<std::string>()), call.get<std::uint64_t>());
  if (!options.choice.attempt)
    options.choice.launch = options.choice.launch.value_or(finding.value("launch", finding.at("attempt").get<int>()));
  if (!options.rank && !options.per_rank_folder && !finding.at("locations").empty())
    options.rank = finding.at("locations").at(0).at("ranks").at(0).get<int>();
}

struct RankMembership {
  Rank rank;
  event::Membership membership;
};

// A rank's log does not say who its peers in an NCCL communicator are. Theirs do.
std::vector<RankMembership> read_memberships(const Attempt& attempt) {
  std::vector<RankMembership> memberships;
  for (const auto& [rank, log] : attempt.logs) {
    scan_lane(log.reader, format::Lane::kDefinitions, [&, rank = rank](Event&& event) {
      if (const auto* membership = std::get_if<event::Membership>(&event.body))
        memberships.push_back({rank, *membership});
    });
  }
  return memberships;
}

// Returns whether the log is whole.
bool list_events(const LogReader& unread, const std::vector<RankMembership>& memberships, const ShowOptions& options,
                 DwarfSymbolizer& symbolizer, std::ostream& output) {
  std::vector<Event> device_work;
  const RankTrace trace(unread, symbolizer, [&](Event&& event) {
    if (std::holds_alternative<event::DeviceWork>(event.body) || std::holds_alternative<event::Execution>(event.body))
      device_work.push_back(std::move(event));
  });
  const auto rank = static_cast<Rank>(unread.identity().rank);
  const auto locate = [&](const RawStack& stack) {
    const std::vector<Frame>& frames = trace.sources->frames(stack);
    return Location{.stack = frames, .focus = trace.sources->focus_of(frames)};
  };
  EventListing listing(rank, static_cast<int>(unread.identity().world_size), unread.header().created, locate,
                       trace.operators);
  for (const RankMembership& member : memberships) listing.add_member(member.rank, member.membership);
  for (const Event& event : std::exchange(device_work, {})) {
    if (const auto* work = std::get_if<event::DeviceWork>(&event.body)) listing.expect(*work);
    if (const auto* execution = std::get_if<event::Execution>(&event.body)) listing.expect(*execution);
  }

  Filter filter(options);
  Window window(options.around, output);
  LogTimeline timeline(unread);
  for (std::optional<Event> event; output && (event = timeline.next());) {
    const std::optional<ListedEvent> listed = listing.describe(std::move(*event));
    if (listed && !filter.passes(*listed))
      window.pass_over(listed->call);
    else if (listed)
      window.add(options.format == "jsonl" ? dump(listed->fields) : listed->text, listed->call);
  }
  window.finish(rank);
  filter.explain_if_empty(rank);
  if (!output.flush()) throw UsageError(fmt::format("cannot write the listing: {}", std::strerror(errno)));
  const std::string& damage = timeline.reader().damage();
  if (!damage.empty()) say(fmt::format("the log of rank {} is damaged: {}. What is intact is shown", rank, damage));
  return damage.empty();
}

bool write_per_rank(const Attempt& attempt, const ShowOptions& options, DwarfSymbolizer& symbolizer) {
  const fs::path folder = *options.per_rank_folder;
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw UsageError(fmt::format("cannot write to the folder {}: {}", folder.string(), error.message()));
  bool is_whole = options.rank || std::ssize(attempt.logs) == attempt.state.size();
  if (!is_whole) say(fmt::format("only {} of {} ranks have a log", attempt.logs.size(), attempt.state.size()));
  const std::vector<RankMembership> memberships = read_memberships(attempt);
  for (const auto& [rank, log] : attempt.logs) {
    if (options.rank.value_or(rank) != rank) continue;
    std::ofstream file(folder / fmt::format("rank-{}.{}", rank, options.format == "jsonl" ? "jsonl" : "txt"));
    is_whole &= list_events(log.reader, memberships, options, symbolizer, file);
  }
  return is_whole;
}

int show(const ShowOptions& given) {
  ShowOptions options = given;
  aim_at_finding(options);
  if (!options.rank && !options.per_rank_folder)
    throw UsageError("say which rank to show with --rank N, or write all with --per-rank DIR");
  const StoredRun run(options.folder, options.choice);
  const LogReader* log = options.rank ? &run.log(*options.rank) : nullptr;
  DwarfSymbolizer symbolizer;
  const bool is_whole = options.per_rank_folder
                            ? write_per_rank(run.attempt(), options, symbolizer)
                            : list_events(*log, read_memberships(run.attempt()), options, symbolizer, std::cout);
  return is_whole ? exit_status::kSuccess : exit_status::kInconclusive;
}

}  // namespace

Command add_show(const CommandLine& line) {
  const auto held = std::make_shared<ShowOptions>();
  ShowOptions& options = *held;
  CLI::App* command =
      add_command(line.app, "show", "Print one rank's log",
                  {"oddrank show out --rank 1 --around default:58", "oddrank show out --per-rank texts"});
  command->add_option("folder", options.folder, "The run's folder")->required()->type_name("DIR");
  command->add_option("--rank", options.rank, "The rank")->type_name("N");
  add_launch_choice(command, options.choice);
  command->add_option("--format", options.format, "Text, or one JSON object a line")
      ->check(CLI::IsMember({"text", "jsonl"}))
      ->capture_default_str();
  command
      ->add_option("--around", options.around,
                   "Only the events near this collective, or near the report's N-th finding")
      ->type_name("GROUP:CALL|N");
  add_numbers(command, "--steps,--step", options.steps, "Only these steps");
  add_modules(command, options.modules, "Only what happened within these modules");
  command->add_option("--kinds,--kind", options.kinds, "Only these kinds of event, such as op,module,call,kernel")
      ->delimiter(',')
      ->type_name("LIST")
      ->allow_extra_args(false);
  command->add_option("--per-rank", options.per_rank_folder, "Write one file for each rank into this folder")
      ->type_name("DIR");
  return {command, [held] { return show(*held); }};
}

}  // namespace oddrank::cli
