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
#include "launcher/log_timeline.h"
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

struct Seating {
  Rank rank;
  event::Membership membership;
};

// A rank's log does not say who its peers in an NCCL communicator are. Theirs do.
std::vector<Seating> read_seating(const Attempt& attempt) {
  std::vector<Seating> seating;
  for (const auto& [rank, log] : attempt.logs) {
    scan_lane(log.reader, format::Lane::kDefinitions, [&, rank = rank](Event&& event) {
      if (const auto* membership = std::get_if<event::Membership>(&event.body)) seating.push_back({rank, *membership});
    });
  }
  return seating;
}

// Returns whether the log is whole.
bool list_events(const LogReader& unread, const std::vector<Seating>& seating, const ShowOptions& options,
                 DwarfSymbolizer& symbolizer, std::ostream& output) {
  std::vector<std::string> library_roots;
  scan_lane(unread, format::Lane::kDefinitions, [&](Event&& event) {
    const auto* note = std::get_if<event::Note>(&event.body);
    if (note != nullptr && note->kind == NoteKind::kLibraryRoot) library_roots.push_back(note->text);
  });
  const auto rank = static_cast<Rank>(unread.identity().rank);
  SourceMap sources(symbolizer, library_roots);
  EventListing listing(rank, static_cast<int>(unread.identity().world_size), unread.header().created,
                       [&](const RawStack& stack) {
                         const std::vector<Frame>& frames = sources.frames(stack);
                         return Location{.stack = frames, .focus = sources.focus_of(frames)};
                       });
  for (const Seating& seat : seating) listing.seat(seat.rank, seat.membership);
  scan_lane(unread, format::Lane::kActivity, [&](Event&& event) {
    if (const auto* work = std::get_if<event::DeviceWork>(&event.body)) listing.expect(*work);
    if (const auto* execution = std::get_if<event::Execution>(&event.body)) listing.expect(*execution);
  });

  Window window(options.around, output);
  LogTimeline timeline(unread);
  for (std::optional<Event> event; output && (event = timeline.next());) {
    if (auto listed = listing.describe(std::move(*event)))
      window.add(options.format == "jsonl" ? dump(listed->fields) : listed->text, listed->call);
  }
  window.finish(rank);
  if (!output.flush()) throw UsageError(fmt::format("cannot write the listing: {}", std::strerror(errno)));
  const std::string& damage = timeline.reader().damage();
  if (!damage.empty()) say(fmt::format("the log of rank {} is damaged: {}. What is intact is shown", rank, damage));
  return damage.empty();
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
  const std::vector<Seating> seating = read_seating(attempt);
  for (const auto& [rank, log] : attempt.logs) {
    if (options.rank.value_or(rank) != rank) continue;
    std::ofstream file(folder / fmt::format("rank-{}.{}", rank, options.format == "jsonl" ? "jsonl" : "txt"));
    is_whole &= list_events(log.reader, seating, options, symbolizer, file);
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
  const bool is_whole = options.per_rank_folder ? write_per_rank(attempt, options, symbolizer)
                                                : list_events(attempt.logs.at(*options.rank).reader,
                                                              read_seating(attempt), options, symbolizer, std::cout);
  return is_whole ? exit_status::kSuccess : exit_status::kInconclusive;
}

}  // namespace oddrank
