#include <fmt/core.h>

#include <charconv>
#include <cstring>
#include <deque>
#include <fstream>
#include <iostream>

#include "aggregator/source_map.h"
#include "launcher/commands.h"
#include "launcher/console.h"
#include "launcher/dwarf_symbolizer.h"
#include "launcher/log_set.h"
#include "launcher/run_folder.h"
#include "report/event_listing.h"
#include "tracer/log/notation.h"

namespace oddrank {
namespace {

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
      throw UsageError(fmt::format("--around takes GROUP:CALL, such as default:58, not '{}'", *around));
    group_ = around->substr(0, colon);
  }

  void add(std::string line, const Call* call) {
    if (!group_ || (left_ && *left_ > 0)) {
      output_ << line;
      if (left_) --*left_;
    } else if (!left_) {
      if (recent_.size() > kContext) recent_.pop_front();
      recent_.push_back(std::move(line));
      if (call != nullptr && call_number(*call) == number_ && bare_group_name(name_group(*call->group)) == *group_)
        flush();
    }
  }

  void finish(Rank rank) {
    if (!group_ || left_) return;
    say(fmt::format("the log of rank {} has no call #{} on {}; these are its last events", rank, number_, *group_));
    flush();
  }

 private:
  static constexpr std::size_t kContext = 20;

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

bool is_rare(const Event& event) {
  return std::holds_alternative<event::Life>(event.body) || std::holds_alternative<event::Identity>(event.body) ||
         std::holds_alternative<event::Note>(event.body);
}

// Returns whether the log is whole. It is read twice, because its lanes have to be merged by time.
bool list_events(const LogReader& unread, const ShowOptions& options, DwarfSymbolizer& symbolizer,
                 std::ostream& output) {
  std::multimap<Nanoseconds, Event> rare;
  std::vector<std::string> library_roots;
  for (LogReader reader = unread; reader.read_some([&](Event&& event) {
         const auto* note = std::get_if<event::Note>(&event.body);
         if (note != nullptr && note->kind == NoteKind::kLibraryRoot) library_roots.push_back(note->text);
         if (is_rare(event)) rare.emplace(event.time, std::move(event));
       });) {
  }
  const auto rank = static_cast<Rank>(unread.identity().rank);
  SourceMap sources(symbolizer, library_roots);
  EventListing listing(rank, static_cast<int>(unread.identity().world_size), unread.header().created,
                       [&](const RawStack& stack) {
                         const std::vector<Frame>& frames = sources.frames(stack);
                         return Location{.stack = frames, .focus = sources.focus_of(frames)};
                       });
  Window window(options.around, output);
  const auto print = [&](Event&& event) {
    if (auto listed = listing.describe(std::move(event)))
      window.add(options.format == "jsonl" ? dump(listed->fields) : listed->text, listed->call);
  };
  const auto print_rare_before = [&](Nanoseconds time) {
    while (!rare.empty() && rare.begin()->first <= time) print(std::move(rare.extract(rare.begin()).mapped()));
  };
  LogReader reader = unread;
  while (output && reader.read_some([&](Event&& event) {
    const bool is_definition = std::holds_alternative<event::Site>(event.body) ||
                               std::holds_alternative<event::Type>(event.body) ||
                               std::holds_alternative<event::Group>(event.body);
    if (is_rare(event)) return;
    if (!is_definition) print_rare_before(event.time);
    print(std::move(event));
  })) {
  }
  print_rare_before(LogSet::kNoLimit);
  window.finish(rank);
  if (!output.flush()) throw UsageError(fmt::format("cannot write the listing: {}", std::strerror(errno)));
  if (!reader.damage().empty())
    say(fmt::format("the log of rank {} is damaged: {}. What is intact is shown", rank, reader.damage()));
  return reader.damage().empty();
}

Attempt& choose_attempt(LogSet& logs, std::optional<int> number) {
  const auto count = static_cast<int>(logs.attempts().size());
  if (number && (*number < 1 || *number > count))
    throw UsageError(fmt::format("there is no attempt {}: the run has {}", *number, count));
  if (!number && count > 1) say(fmt::format("this is the last of {} attempts; --attempt chooses another", count));
  return *std::next(logs.attempts().begin(), number.value_or(count) - 1);
}

bool write_per_rank(const Attempt& attempt, const ShowOptions& options, DwarfSymbolizer& symbolizer) {
  const fs::path folder = *options.per_rank_folder;
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw UsageError(fmt::format("cannot write to the folder {}: {}", folder.string(), error.message()));
  bool is_whole = options.rank || std::ssize(attempt.logs) == attempt.world.size();
  if (!is_whole) say(fmt::format("only {} of {} ranks have a log", attempt.logs.size(), attempt.world.size()));
  for (const auto& [rank, log] : attempt.logs) {
    if (options.rank.value_or(rank) != rank) continue;
    std::ofstream file(folder / fmt::format("rank-{}.{}", rank, options.format == "jsonl" ? "jsonl" : "txt"));
    is_whole &= list_events(log.reader, options, symbolizer, file);
  }
  return is_whole;
}

}  // namespace

int show(const ShowOptions& options) {
  if (!options.rank && !options.per_rank_folder)
    throw UsageError("say which rank to show with --rank N, or write all with --per-rank DIR");
  LogSet logs(RunFolder::open(options.folder).logs());
  logs.discover();
  const auto give_up = [&](const std::string& message) {
    for (const std::string& problem : logs.problems()) say(problem);
    say(message);
    return exit_status::kInconclusive;
  };
  if (logs.attempts().empty()) return give_up(fmt::format("{} holds no log that can be read", options.folder));
  const Attempt& attempt = choose_attempt(logs, options.attempt);
  if (options.rank && (*options.rank < 0 || *options.rank >= attempt.world.size())) {
    throw UsageError(
        fmt::format("there is no rank {}: the job has ranks 0 to {}", *options.rank, attempt.world.size() - 1));
  }
  if (options.rank && !attempt.logs.contains(*options.rank))
    return give_up(fmt::format("rank {} has no log that can be read", *options.rank));
  DwarfSymbolizer symbolizer;
  const bool is_whole = options.per_rank_folder
                            ? write_per_rank(attempt, options, symbolizer)
                            : list_events(attempt.logs.at(*options.rank).reader, options, symbolizer, std::cout);
  return is_whole ? exit_status::kSuccess : exit_status::kInconclusive;
}

}  // namespace oddrank
