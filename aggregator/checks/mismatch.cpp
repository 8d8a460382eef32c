// Calls that paired up but differ: in the operation, in an argument, or because a rank is out of step.
#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/drift.h"
#include "aggregator/explain/locations.h"
#include "aggregator/explain/parting.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

constexpr const char* kSameCallsHint =
    "all members of a group must call the same collectives in the same order. Look for a branch that depends on the "
    "rank or its data.";

struct Wording {
  std::string_view noun;
  std::string_view hint;
};

Wording wording_of(Aspect aspect, const Call& call) {
  switch (aspect) {
    case Aspect::kRoot: return {"root", "every rank must name the same root."};
    case Aspect::kArgument: return {"topology", "every rank must describe the same topology."};
    case Aspect::kReduction:
      return {"reduce op", "every rank must pass the same reduce op; otherwise the result is undefined."};
    case Aspect::kDevice:
      return {"device",
              "tensors on the CPU and on a GPU go to different backends, which never meet. Move them to one kind of "
              "device."};
    case Aspect::kCapture:
      return {"use of CUDA graphs",
              "all ranks must capture a call, or none. Replaying the graph is itself a collective."};
    case Aspect::kGrouping:
      return {"grouping",
              "NCCL reorders the calls within a group. Put ncclGroupStart and ncclGroupEnd at the same places on all "
              "ranks."};
    case Aspect::kType:
      return {call.library().type_noun, "data is passed on as bytes and never converted. Use one type on both sides."};
    case Aspect::kSplits:
      return {"split sizes",
              "what one rank sends to another must be what that rank expects. Exchange the counts first."};
    case Aspect::kShape:
      return {"shape",
              "the sizes are equal, so this runs, but elements meet by position in memory. Look for a transpose or a "
              "view."};
    case Aspect::kMemoryOrder:
      return {"order in memory",
              "elements meet by position in memory, whatever the strides. Call .contiguous() first."};
    case Aspect::kRawBytes:
      return {"datatype",
              "raw bytes match only raw bytes. This works between like machines; use one type on both sides."};
    case Aspect::kSynonyms:
      return {"datatype",
              "these types have the same bits on this system, so the data arrives intact. MPI asks for one type on "
              "both sides."};
    default:
      if (is_collective(call.op))
        return {"size",
                "every rank must pass as many elements. If sizes depend on the data, agree on one first and pad."};
      return {"size", call.library().hint_on_message_size};
  }
}

std::string value_of(Aspect aspect, const Call& call) {
  switch (aspect) {
    case Aspect::kOperation: return name_operation(call);
    case Aspect::kRoot:
      return fmt::format("root {}", call.library().hides_world_ranks ? name_member(*call.group, call.peer)
                                                                     : std::to_string(call.group->member(call.peer)));
    case Aspect::kReduction: return std::string(name_in(kReductionNames, call.reduction));
    case Aspect::kDevice: return call.has(call_flags::kOnDevice) ? "a device tensor" : "a CPU tensor";
    case Aspect::kCapture:
      return call.has(call_flags::kCaptured)   ? "a capture"
             : call.has(call_flags::kReplayed) ? "a replay"
                                               : "an ordinary call";
    case Aspect::kMemoryOrder: return call.has(call_flags::kPermuted) ? "a transposed tensor" : "a contiguous one";
    case Aspect::kGrouping: return fmt::format("call {} of its group", call.tag + 1);
    default: return describe_operands(call);
  }
}

// Where a process is several members, its rank does not tell them apart.
std::string name_callers(const Calls& calls) {
  if (!calls.front()->group->repeats_ranks()) return name_ranks(ranks_of(calls));
  Ranks places;
  for (const CallPtr& call : calls) places.push_back(call->index);
  return "NCCL " + name_ranks(places);
}

void word_operation(const Mismatch& mismatch, Finding& finding) {
  const std::vector<Calls>& sides = mismatch.difference.sides;
  finding.kind = FindingKind::kCollectiveMismatch;
  finding.message =
      fmt::format("{} called {} where {} called {}", name_callers(sides.front()), name_operation(mismatch.odd_call()),
                  name_callers(sides.back()), name_operation(mismatch.usual_call()));
  finding.hint = kSameCallsHint;
}

void word_argument(const Mismatch& mismatch, Finding& finding) {
  const Difference& difference = mismatch.difference;
  const Call& odd = mismatch.odd_call();
  const Call& usual = mismatch.usual_call();
  const Wording wording = wording_of(difference.aspect, odd);
  finding.kind = FindingKind::kArgumentMismatch;
  finding.hint = wording.hint;
  if (!is_collective(odd.op)) {
    finding.message = fmt::format("rank {} sent {} to rank {}, which expected {}", odd.rank, describe_operands(odd),
                                  usual.rank, describe_operands(usual));
  } else if (!difference.disagreeing_pairs.empty()) {
    finding.message =
        fmt::format("the {} of {} do{} not agree: {}", wording.noun, name_operation(odd),
                    difference.aspect == Aspect::kSplits ? "" : "es", difference.disagreeing_pairs.front());
    for (const std::string& pair : std::span(difference.disagreeing_pairs).subspan(1))
      finding.details.push_back("Also, " + pair + ".");
  } else {
    finding.message = fmt::format(
        "the {0} in {1} differs: {2} {6} {3}, {4} {6} {5}", wording.noun, name_operation(odd),
        name_callers(difference.sides.front()), value_of(difference.aspect, odd), name_callers(difference.sides.back()),
        value_of(difference.aspect, usual),
        difference.aspect == Aspect::kCapture || difference.aspect == Aspect::kGrouping ? "made it" : "passed");
  }
}

void word_history(const Mismatch& mismatch, Finding& finding) {
  finding.kind = FindingKind::kCollectiveMismatch;
  finding.message = fmt::format("{} and {} differed in an earlier collective, which has been overwritten in the logs",
                                name_ranks(ranks_of(mismatch.difference.sides.front())),
                                name_ranks(ranks_of(mismatch.difference.sides.back())));
  finding.details.emplace_back(
      "The calls shown are the first that could be compared. They agree, but the digests of all before them do not.");
  finding.hint = "see the report that `oddrank run` wrote while the job ran, or run again with a larger --log-limit.";
}

void word_drift(const Evidence& evidence, const Mismatch& mismatch, Drift drift, Finding& finding) {
  const std::string odd_ranks = name_ranks(ranks_of(mismatch.difference.sides.front()));
  const auto name = [&](const Call& call, const Call& other) {
    return fmt::format("the {}{}", name_operation(call), phrase_place(evidence, call.site, other.site));
  };
  const std::string odd = name(mismatch.odd_call(), mismatch.usual_call());
  const std::string usual = name(mismatch.usual_call(), mismatch.odd_call());
  switch (drift) {
    case Drift::kSwapped:
      finding.kind = FindingKind::kOrderMismatch;
      finding.message = fmt::format("{} called {} before {}, {} after it", odd_ranks, odd, usual,
                                    name_ranks(ranks_of(mismatch.difference.sides.back())));
      finding.hint =
          "collectives pair up by their order alone. Issue them in one order on all ranks; sort keys and sets before "
          "looping over them.";
      break;
    case Drift::kSkipped:
      finding.kind = FindingKind::kMissingCollective;
      finding.is_skip = true;
      finding.message = fmt::format("{} skipped {}", odd_ranks, usual);
      place_in_model(finding, mismatch.usual_call());
      finding.details.push_back(fmt::format("It went straight on to {}, which comes next for the others.", odd));
      finding.hint =
          "every rank must make the call. If it is conditional, decide together: all-reduce the condition first.";
      break;
    case Drift::kRepeated:
      finding.details.push_back(
          fmt::format("So far all ranks had run {} together. The others have moved on, and {} came round to it again.",
                      odd, odd_ranks));
      finding.hint =
          "all ranks must run this call equally often. Look for uneven batches, or for code that only some ranks run.";
      break;
    case Drift::kUnknown: break;
  }
}

// Padding is no cure for the sizes of calls that have nothing to do with each other.
void word_unrelated_calls(const Evidence& evidence, const Mismatch& mismatch, Finding& finding) {
  const Call& odd = mismatch.odd_call();
  const Call& usual = mismatch.usual_call();
  if (!odd.library().is_framework) return;
  const Parting parting = find_parting(evidence, odd, usual);
  const bool has_strayed =
      parting.chosen_side() || (!is_rooted(odd.op) && mismatch.is_familiar(odd) != mismatch.is_familiar(usual));
  if (parting.is_in_library || parting.is_by_design() || !has_strayed) return;
  finding.details.emplace_back("The calls come from different places, so they were hardly meant for each other.");
  finding.hint = kSameCallsHint;
}

// A rank that meets an exception often runs into a barrier in a `finally` block.
void add_handled_exceptions(const Mismatch& mismatch, LocationList& locations, Finding& finding) {
  const auto is_handling = [](const Calls& side) {
    return std::ranges::count(*side.front()->site, FrameKind::kRaised, &RawFrame::kind) != 0;
  };
  const std::vector<Calls>& sides = mismatch.difference.sides;
  if (std::ranges::count_if(sides, is_handling) != 1) return;
  const Calls& side = *std::ranges::find_if(sides, is_handling);
  std::string type;
  for (const CallPtr& call : side) type = locations.add_handled_exception(call->rank, *call->site);
  finding.culprits = ranks_of(side);
  std::ranges::sort(finding.culprits);
  finding.details.push_back(
      fmt::format("On {}, the call was made while handling {}.", name_ranks(finding.culprits), type));
  finding.hint =
      "the exception is the cause. Do not call collectives in `except` or `finally` blocks that only some ranks enter.";
}

}  // namespace

std::optional<Finding> explain_mismatch(const Evidence& evidence, const Mismatch& mismatch) {
  const Difference& difference = mismatch.difference;
  if (mismatch.odd_call().op == Op::kDeclareGroup) return explain_group_order(evidence, mismatch);
  Finding finding{.severity = difference.severity, .culprits = difference.culprits};
  place_in_group(finding, mismatch.odd_call());
  LocationList locations(evidence);
  if (difference.aspect == Aspect::kHistory) {
    word_history(mismatch, finding);
  } else {
    difference.aspect == Aspect::kOperation ? word_operation(mismatch, finding) : word_argument(mismatch, finding);
    if (!mismatch.is_in_step()) {
      const Drift drift = drift_of(mismatch);
      if (drift == Drift::kUnknown && finding.kind == FindingKind::kArgumentMismatch)
        word_unrelated_calls(evidence, mismatch, finding);
      word_drift(evidence, mismatch, drift, finding);
      add_handled_exceptions(mismatch, locations, finding);
    }
  }
  for (const Calls& side : difference.sides) locations.add(side);
  finding.locations = locations.finish(finding.culprits);
  if (mismatch.repeats != 0 && mismatch.is_in_step()) {
    finding.details.push_back(
        fmt::format("The same happened in {} later call{}.", mismatch.repeats, mismatch.repeats == 1 ? "" : "s"));
  }
  return finding;
}

}  // namespace oddrank
