#include "launcher/attach/rank_watch.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <sstream>
#include <thread>

#include <deque>
#include "aggregator/result/source_map.h"
#include "launcher/attach/python_reader.h"
#include "launcher/base/console.h"
#include "launcher/base/parallel.h"
#include "launcher/inspection/blockages.h"
#include "launcher/inspection/dwarf_symbolizer.h"
#include "launcher/inspection/effort.h"
#include "launcher/inspection/native_stacks.h"
#include "launcher/snapshots/stack_reading.h"
#include "tracer/log/clock.h"

namespace oddrank {
namespace {

// All looks at one rank. Taking them needs no symbols, so ranks are looked at in parallel.
class WatchedRank {
 public:
  WatchedRank(Rank rank, const Process& process)
      : rank_(rank),
        process_(process),
        is_python_(runs_python(process)),
        uses_mpi_(process.read("maps").find("/libmpi") != std::string::npos),
        native_(process.pid) {}

  void look_at_python() {
    try {
      if (is_python_) python_looks_.push_back(read_python_threads(process_));
    } catch (const UsageError&) {
      throw;
    } catch (const std::exception& error) {
      failure_ = error.what();
    }
  }

  // A rank that waits in MPI spins, so only many looks tell it from one that makes short calls.
  void look_at_native(bool is_first) {
    if (!is_python_) {
      native_looks_.push_back(native_.take(is_first ? 0 : main_thread()));
    } else if ((is_first || uses_mpi_) && !system_call_of(process_, main_thread()).notices_pause()) {
      native_looks_.push_back(native_.take(main_thread()));
    }
  }

  // Whether its lines or its call have changed, by the looks since the last time.
  bool has_moved(SourceMap& sources) {
    for (; compared_.first < python_looks_.size(); ++compared_.first) {
      std::string places;
      for (const PythonThread& thread : python_looks_[compared_.first])
        places += user_path_of(sources.frames(thread.stack));
      python_places_.insert(places);
    }
    for (; compared_.second < native_looks_.size(); ++compared_.second) {
      const auto& look = native_looks_[compared_.second];
      if (!look.contains(main_thread())) continue;
      const std::vector<Frame> stack =
          is_python_ ? sources.frames_beneath_python(look.at(main_thread())) : sources.frames(look.at(main_thread()));
      native_places_.insert(user_path_of(stack) + read_stack(stack).call);
    }
    return python_places_.size() > 1 || native_places_.size() > 1;
  }

  RankSnapshot conclude(SourceMap& sources, const Processes& all, Snapshot& snapshot) {
    RankSnapshot rank{.rank = rank_,
                      .process = process_.pid,
                      .host = own_host_name().data(),
                      .has_moved = has_moved(sources),
                      .is_suspended = process_.info.is_suspended(),
                      .blockages = find_blockages(process_, main_thread(), all)};
    if (!python_looks_.empty()) {
      add_python_threads(sources, rank);
    } else if (!native_looks_.empty()) {
      for (const auto& [id, stack] : native_looks_.front())
        rank.threads.insert(id == main_thread() ? rank.threads.begin() : rank.threads.end(), sources.frames(stack));
    }
    if (is_python_ && python_looks_.empty())
      snapshot.notes.push_back(fmt::format("py-spy could not read rank {}: {}", rank_, failure_));
    if (!is_python_ && rank.threads.empty())
      snapshot.notes.push_back(
          fmt::format("rank {} could not be paused. A debugger may hold it, or ptrace may be forbidden", rank_));
    return rank;
  }

 private:
  [[nodiscard]] ThreadId main_thread() const { return static_cast<ThreadId>(process_.pid); }

  void add_python_threads(SourceMap& sources, RankSnapshot& rank) {
    const std::vector<PythonThread>& threads = python_looks_.back();
    for (const PythonThread& thread : threads) rank.threads.push_back(sources.frames(thread.stack));
    if (threads.empty() || native_looks_.empty() || !native_looks_.back().contains(main_thread()) || rank.has_moved)
      return;
    const std::vector<Frame> beneath = sources.frames_beneath_python(native_looks_.back().at(main_thread()));
    rank.threads.front().insert(rank.threads.front().begin(), beneath.begin(), beneath.end());
    const auto holder =
        std::find_if(threads.begin() + 1, threads.end(), [](const PythonThread& thread) { return thread.holds_gil; });
    if (holder == threads.end() || !waits_for_gil(beneath)) return;
    const std::vector<Frame>& frames = sources.frames(holder->stack);
    if (!frames.empty()) rank.gil_holder = short_place(frames[sources.focus_of(frames).value_or(0)]);
  }

  Rank rank_;
  Process process_;
  bool is_python_;
  bool uses_mpi_;
  NativeStacks native_;
  // SourceMap knows stacks by their addresses, which a deque keeps.
  std::deque<std::vector<PythonThread>> python_looks_;
  std::deque<std::map<ThreadId, RawStack>> native_looks_;
  std::pair<std::size_t, std::size_t> compared_;
  std::set<std::string> python_places_;
  std::set<std::string> native_places_;
  std::string failure_;
};

void describe_launcher(const Process& launcher, const Process& rank, Snapshot& snapshot) {
  std::istringstream words(launcher.read("cmdline"));
  for (std::string word; std::getline(words, word, '\0');) snapshot.command.push_back(word);
  std::error_code ignored;
  snapshot.directory = std::filesystem::read_symlink(fmt::format("/proc/{}/cwd", rank.pid), ignored);
}

}  // namespace

Snapshot watch_ranks(const FoundJob& job, const Processes& all, std::optional<Nanoseconds> timeout) {
  constexpr auto kTimeBetweenLooks = std::chrono::milliseconds(40);
  std::deque<WatchedRank> watched;
  Processes processes;
  for (const auto& [rank, process] : job.ranks) {
    require_access(process);
    watched.emplace_back(rank, process);
    processes.push_back(process);
  }
  const auto with_each = [&](auto look) {
    in_parallel(watched.size(), [&](std::size_t index) { look(watched[index]); });
  };
  DwarfSymbolizer symbolizer;
  SourceMap sources(symbolizer, {});

  const Nanoseconds start = read_clock();
  const Effort before(processes, {}, start);
  with_each([](WatchedRank& rank) {
    rank.look_at_python();
    rank.look_at_native(true);
  });
  const auto is_still = [&](WatchedRank& rank) { return !rank.has_moved(sources); };
  for (Nanoseconds until = start + kSecond;;
       until = std::min(read_clock() + (read_clock() - start) / 2, start + timeout.value_or(0))) {
    for (int looks = 0; looks == 0 || read_clock() < until; ++looks) {
      constexpr int kLooksInRound = 25;
      std::this_thread::sleep_for(kTimeBetweenLooks);
      if (looks < kLooksInRound) with_each([](WatchedRank& rank) { rank.look_at_native(false); });
    }
    with_each([](WatchedRank& rank) { rank.look_at_python(); });
    if (read_clock() >= start + timeout.value_or(0) || std::ranges::none_of(watched, is_still)) break;
  }
  const Nanoseconds end = read_clock();
  const Effort after(processes, {}, end);

  Snapshot snapshot{.world_size = job.world_size,
                    .gone = job.gone,
                    .watched = end - start,
                    .has_timed_out = timeout && end >= start + *timeout};
  describe_launcher(job.launcher, processes.front(), snapshot);
  const std::set<pid_t> at_work = after.at_work_since(before);
  for (WatchedRank& one : watched) {
    RankSnapshot& rank = snapshot.ranks.emplace_back(one.conclude(sources, all, snapshot));
    rank.is_at_work = at_work.contains(rank.process);
    rank.has_moved |= after.has_moved_data_since(before, rank.process);
  }
  return snapshot;
}

}  // namespace oddrank
