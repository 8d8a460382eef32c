// The part of JobState that takes in a rank's life cycle: its threads, their stacks, its exceptions and its end.
#include <utility>

#include "aggregator/state/job_state.h"

namespace oddrank {
namespace {

// Returns false if the record is about something other than the rank's threads.
bool note_threads(RankState& own, Nanoseconds time, event::Life& life) {
  switch (life.stage) {
    case LifeStage::kThreadExit: own.threads.erase(life.thread); break;
    case LifeStage::kWorksFor: own.works_for[life.thread] = static_cast<ThreadId>(life.code); break;
    case LifeStage::kStack:
      if (std::exchange(own.sample_number, life.code) != life.code) own.own_sample = {time, {}};
      own.own_sample.threads[life.thread] = std::move(life.stack);
      break;
    case LifeStage::kHoldsGil: own.own_sample.gil_holder = life.thread; break;
    case LifeStage::kAwaits:
      own.blockages.erase(life.thread);
      if (!life.text.empty() && static_cast<std::size_t>(life.code) < kAwaitedNames.size())
        own.blockages[life.thread] = {static_cast<Awaited>(life.code), std::move(life.text)};
      break;
    default: return false;
  }
  return true;
}

}  // namespace

void JobState::on(Rank rank, Nanoseconds time, event::Life&& life) {
  RankState& own = state(rank);
  if (note_threads(own, time, life)) return;
  LifeEvent happening{time, life.code, life.origin, life.thread, life.text, catalog_.intern(std::move(life.stack))};
  if (const std::optional<LifeEvent> position = std::exchange(own.raised_in, std::nullopt)) {
    happening.step = static_cast<std::uint32_t>(position->code);
    happening.module = position->text;
  }
  const auto keep_first = [&](std::optional<LifeEvent>& slot) { slot = slot.value_or(happening); };
  switch (life.stage) {
    case LifeStage::kRaisedIn: own.raised_in = happening; break;
    case LifeStage::kCaught:
      own.caught = happening;
      ++own.caught_count;
      break;
    case LifeStage::kException: keep_first(own.exception); break;
    case LifeStage::kAbort: keep_first(own.abort); break;
    case LifeStage::kBadArgument: own.bad_argument = happening; break;
    case LifeStage::kExitRequest:
      // multiprocessing catches the request, and repeats it with less to say.
      if (!own.exit_request || own.exit_request->code != life.code || own.last_progress > own.exit_request->time)
        own.exit_request = happening;
      break;
    case LifeStage::kLeftWorld:
      own.left_world = happening;
      movers_.insert(rank);
      break;
    case LifeStage::kShutdown: own.shutdown = happening; break;
    case LifeStage::kExit: own.exit = happening; break;
    case LifeStage::kSignal:
      // A handler for a fault may itself abort, or raise the signal again.
      if (!own.signal || time - own.signal->time > kSecond) own.signal = happening;
      break;
    default: break;
  }
}

}  // namespace oddrank
