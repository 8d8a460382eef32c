#include "launcher/runs/stored_run.h"

#include <fmt/format.h>

#include "launcher/base/console.h"
#include "launcher/runs/run_folder.h"

namespace oddrank {

StoredRun::StoredRun(const std::string& folder, LaunchChoice choice)
    : job_(JobFile::read(RunFolder::open(folder).job_file()).value_or(JobFile{})),
      logs_(RunFolder::open(folder).log_folders(job_.local_folder)) {
  logs_.discover();
  const auto count = static_cast<int>(logs_.attempts().size());
  if (count == 0) give_up(fmt::format("{} holds no log that can be read", folder));
  // Scripts that were written when every launch counted as an attempt still get the launch that they mean.
  const auto restart = std::ranges::find(logs_.attempts(), choice.attempt, &Attempt::number);
  const std::optional<int> number = restart != logs_.attempts().end()
                                        ? static_cast<int>(std::distance(logs_.attempts().begin(), restart)) + 1
                                    : choice.attempt ? choice.attempt
                                                     : choice.launch;
  const char* noun =
      choice.attempt || (!choice.launch && logs_.attempts().back().number == count) ? "attempt" : "launch";
  if (number && (*number < 1 || *number > count))
    throw UsageError(fmt::format("there is no {} {}: the run has {}", noun, *number, count));
  if (!number && count > 1) say(fmt::format("this is {0} {1}, the last; --{0} chooses another", noun, count));
  attempt_ = &*std::next(logs_.attempts().begin(), number.value_or(count) - 1);
}

const LogReader& StoredRun::log(Rank rank) const {
  if (rank < 0 || rank >= attempt_->state.size()) {
    throw UsageError(fmt::format("there is no rank {}: the job has ranks 0 to {}", rank, attempt_->state.size() - 1));
  }
  if (!attempt_->logs.contains(rank)) give_up(fmt::format("rank {} has no log that can be read", rank));
  return attempt_->logs.at(rank).reader;
}

void StoredRun::give_up(const std::string& message) const {
  for (const std::string& problem : logs_.problems()) say(problem);
  throw NothingRecorded(message);
}

RankTrace::RankTrace(const LogReader& unread, Symbolizer& symbolizer, const LogReader::Sink& also) {
  std::vector<std::string> library_roots;
  LogReader reader = unread;
  while (reader.read_some([&](Event&& event) {
    const auto* note = std::get_if<event::Note>(&event.body);
    if (note != nullptr && note->kind == NoteKind::kLibraryRoot) library_roots.push_back(note->text);
    const bool is_scope =
        std::holds_alternative<event::Enter>(event.body) || std::holds_alternative<event::Leave>(event.body);
    if (also && !is_scope) also(Event(event));
    operators.add(std::move(event));
  })) {
  }
  sources = std::make_unique<SourceMap>(symbolizer, std::move(library_roots));
  damage = reader.damage();
}

}  // namespace oddrank
