// What a stuck rank waits for, where that can be seen.
#include <fmt/format.h>

#include "aggregator/explain/blockage_wording.h"
#include "aggregator/explain/explanations.h"
#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

// Empty unless the thread waits for the lock, and another thread holds it.
std::string describe_gil(const Evidence& evidence, const RankState& rank, ThreadId thread) {
  const StackSample* own = rank.current_sample();
  const StackSample* native = rank.current_native_sample();
  if (own == nullptr || native == nullptr || own->gil_holder == thread || !own->threads.contains(own->gil_holder) ||
      !native->threads.contains(thread) ||
      !waits_for_gil(evidence.sources.frames_beneath_python(native->threads.at(thread))))
    return "";
  return "waits for Python's GIL, which another thread holds at " +
         name_place(evidence, &own->threads.at(own->gil_holder));
}

}  // namespace

void describe_blockages(const Evidence& evidence, const Ranks& ranks, Finding& finding) {
  constexpr std::size_t kMostSentences = 4;
  std::map<std::string, Ranks> phrases;
  std::string hint;
  for (const Rank rank : ranks) {
    const RankState& state = evidence.job.rank(rank);
    if (evidence.outcome(rank).has_left()) continue;
    const ThreadId thread = thread_to_show(state, evidence.sources);
    const StackSample* native = state.current_native_sample();
    std::vector<Blockage> blockages = native != nullptr ? native->blockages : std::vector<Blockage>{};
    if (state.blockages.contains(thread)) blockages = {state.blockages.at(thread)};
    for (const Blockage& blockage : blockages) phrases[describe_blockage(blockage)].push_back(rank);
    if (hint.empty() && !blockages.empty()) hint = hint_on_blockage(blockages.front().what);
    if (const std::string gil = describe_gil(evidence, state, thread); !gil.empty()) {
      phrases[gil].push_back(rank);
      if (hint.empty()) hint = "native code that runs or blocks for long must release the GIL.";
    }
  }
  for (std::size_t count = 0; const auto& [phrase, alike] : phrases) {
    if (++count > kMostSentences) break;
    finding.details.push_back(fmt::format("R{} {}.", name_ranks(alike).substr(1), agree_with(alike, phrase)));
  }
  if (!hint.empty()) finding.hint = std::move(hint);
}

}  // namespace oddrank
