#include "launcher/log_set.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <queue>

#include "tracer/log/clock.h"
#include "tracer/recorder/settings.h"

namespace oddrank {
namespace {

namespace fs = std::filesystem;

std::string read_explanation(const fs::path& file) {
  constexpr std::size_t kLongest = 4096;
  std::string text(kLongest, '\0');
  std::ifstream stream(file);
  stream.read(text.data(), std::ssize(text));
  text.resize(static_cast<std::size_t>(stream.gcount()));
  return text;
}

std::string defect_of(const LogReader& reader) {
  if (!reader.damage().empty()) return "is damaged: " + reader.damage();
  const auto error = static_cast<int>(reader.header().stop_errno);
  if (error == 0) return "";
  return error == EOVERFLOW ? "ends early: its stacks, groups and types filled a quarter of --log-limit"
                            : fmt::format("ends early: {}", std::strerror(error));
}

bool is_same_process(const format::FileHeader& one, const format::FileHeader& other) {
  return one.pid == other.pid && one.process_start == other.process_start && one.host == other.host;
}

}  // namespace

void LogSet::discover(Nanoseconds cutoff) {
  std::error_code error;
  std::vector<fs::path> fresh;
  for (fs::directory_iterator entry(folder_, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (!seen_.contains(entry->path().filename())) fresh.push_back(entry->path());
  }
  std::ranges::sort(fresh);
  std::vector<LogReader> readers;
  for (const fs::path& path : fresh) {
    if (path.extension() == settings::kExplanationSuffix && fs::is_regular_file(path, error)) {
      const std::string text = read_explanation(path);
      if (text.empty()) continue;  // It is still being written.
      problems_.push_back(text);
    } else if (path.extension() == format::kFileSuffix) {
      try {
        readers.emplace_back(path);
      } catch (const UnreadableLog& complaint) {
        problems_.push_back(fmt::format("the log {} cannot be read: {}", path.filename().string(), complaint.what()));
      }
    }
    seen_.insert(path.filename());
  }
  std::ranges::stable_sort(readers, {}, [](const LogReader& reader) { return reader.header().created_unix; });
  for (LogReader& reader : readers) {
    if (reader.header().created <= cutoff) adopt(std::move(reader));
  }
}

// A second log for one rank of one job begins the job's next attempt.
void LogSet::adopt(LogReader reader) {
  const event::Identity identity = reader.identity();
  // A process that only starts the ranks, or that was about to become one, has nothing to add to them.
  const auto is_alone = [](const Attempt& known) {
    return (known.logs.begin()->second.reader.identity().flags & identity_flags::kAlone) != 0;
  };
  if ((identity.flags & identity_flags::kAlone) == 0) attempts_.remove_if(is_alone);
  if ((identity.flags & identity_flags::kAlone) != 0 && !std::ranges::all_of(attempts_, is_alone)) return;

  const auto rank = static_cast<Rank>(identity.rank);
  const auto size = static_cast<int>(identity.world_size);
  Attempt* attempt = nullptr;
  for (Attempt& known : attempts_) {
    if (known.job == identity.job && known.world.size() == size) attempt = &known;
  }
  if (attempt != nullptr && attempt->logs.contains(rank)) {
    const format::FileHeader& earlier = attempt->logs.at(rank).reader.header();
    const bool has_communicated = earlier.lanes[static_cast<std::size_t>(format::Lane::kCommunication)].written != 0;
    // The program has replaced itself with exec, as some do to change their environment.
    if (is_same_process(earlier, reader.header()) && !has_communicated) {
      attempt->logs.erase(rank);
      attempt->world.restart(rank);
    } else {
      attempt = nullptr;
    }
  }
  if (attempt == nullptr) attempt = &attempts_.emplace_back(Attempt{identity.job, World(size), {}});
  attempt->logs.emplace(rank, RankLog{std::move(reader), {}});
}

bool LogSet::feed(Nanoseconds cutoff, Nanoseconds deadline) {
  struct Source {
    World* world;
    Rank rank;
    RankLog* log;

    bool operator<(const Source& other) const { return log->read_up_to > other.log->read_up_to; }
  };
  // The log that is furthest behind goes first, so that few calls wait for their counterparts.
  std::priority_queue<Source> behind;
  for (Attempt& attempt : attempts_) {
    for (auto& [rank, log] : attempt.logs) behind.push({&attempt.world, rank, &log});
  }
  while (!behind.empty() && (deadline == kNoLimit || read_clock() < deadline)) {
    const Source source = behind.top();
    RankLog* log = source.log;
    behind.pop();
    const bool has_more = log->reader.read_some([&](Event&& event) {
      if (std::holds_alternative<event::Call>(event.body)) log->read_up_to = event.time;
      if ((event.time != 0 ? event.time : log->read_up_to) <= cutoff) source.world->add(source.rank, std::move(event));
    });
    log->observation.main_thread = log->reader.header().pid;
    log->observation.log_defect = defect_of(log->reader);
    if (has_more) {
      behind.push(source);
    } else {
      source.world->observe(source.rank, log->observation);
    }
  }
  return behind.empty();
}

}  // namespace oddrank
