// Collectives that fit each other, and so ran, although they were not meant for each other.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <algorithm>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "aggregator/explain/parting.h"
#include "tracer/log/selection.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

// What tells a call from another: its module, or else the user's lines that led to it, innermost first.
using Label = std::vector<std::string>;

Label label_of(const Evidence& evidence, Aspect aspect, const Call& call, bool is_by_text = false) {
  if (aspect == Aspect::kModule) return {served_by(call) != nullptr ? std::string(module_path(*call.module)) : "?"};
  Label lines;
  for (const Frame& frame : evidence.sources.frames(*call.site)) {
    if (!frame.is_user_code || frame.file.starts_with('<')) continue;
    const std::string text = is_by_text && evidence.histories != nullptr ? evidence.histories->source_of(frame) : "";
    lines.push_back(text.empty() ? fmt::format("{}:{}", frame.file, frame.line) : text.substr(0, text.find("  #")));
  }
  return lines;
}

// Whether the user's code made the call. The calls of DistributedDataParallel, Join, FSDP and DTensor do not count,
// since they come from wherever the program happens to be.
bool is_made_directly(const Evidence& evidence, const Call& call) {
  for (const Frame& frame : evidence.sources.frames(*call.site)) {
    if (frame.is_user_code) return call.phase != Phase::kBackward;
    const auto is_in = [&](std::string_view part) { return frame.file.find(part) != std::string::npos; };
    if (is_in("/torch/") && !is_in("distributed_c10d.py") && !is_in("c10d_logger.py") &&
        !is_in("_functional_collectives.py") && !is_in("/_ops.py"))
      return false;
  }
  return false;
}

// The user's outermost function. A forked worker also has its parent's frames, which do not count.
std::string program_of(const Evidence& evidence, const Call& call) {
  std::string program;
  for (const Frame& frame : evidence.sources.frames(*call.site)) {
    if (frame.file.ends_with("/multiprocessing/process.py")) break;
    if (frame.is_user_code) program = frame.file + ":" + frame.function;
  }
  return program;
}

enum class Shift : std::uint8_t { kNone, kSwapped, kOddSkipped, kUsualSkipped };

Shift shift_of(const Evidence& evidence, const Mismatch& crossing) {
  const Call& odd = crossing.odd_call();
  const Call& usual = crossing.usual_call();
  // A branch on the rank has the same statement on two lines. Frames beyond those that tell the two apart say nothing.
  const auto whole = [&](const Call& call) { return label_of(evidence, crossing.difference.aspect, call, true); };
  const std::pair labels(whole(odd), whole(usual));
  if (labels.first == labels.second) return Shift::kNone;
  const auto depth =
      static_cast<std::size_t>(std::ranges::mismatch(labels.first, labels.second).in1 - labels.first.begin());
  const auto label = [&](const Call& call) {
    Label inner = whole(call);
    inner.resize(depth + 1);
    return inner;
  };
  for (const Calls& calls : crossing.after) {
    const auto comes_to = [&](const Call& caller, const Call& model) {
      const auto own = std::ranges::find(calls, caller.rank, &Call::rank);
      return own != calls.end() && (*own)->op == model.op && label(**own) == label(model);
    };
    if (comes_to(usual, odd)) return comes_to(odd, usual) ? Shift::kSwapped : Shift::kOddSkipped;
    if (comes_to(odd, usual)) return Shift::kUsualSkipped;
  }
  return Shift::kNone;
}

// Pipeline stages, or tables that each rank has its own of, go by different names for good reason.
bool are_modules_crossed(const Evidence& evidence, const Crossings& all, const Mismatch& crossing) {
  const Call& odd = crossing.odd_call();
  const Call& usual = crossing.usual_call();
  if (module_path(*odd.module) == module_path(*usual.module)) return false;
  if (odd.service == Service::kModule && usual.service == Service::kModule) return true;
  const auto knows = [&](const Call& caller, const Call& other) {
    return evidence.job.rank(caller.rank).dictionary.has_name(other.module);
  };
  return odd.service == usual.service && knows(odd, usual) && knows(usual, odd) &&
         (!all.agreed_modules().empty() || shift_of(evidence, crossing) != Shift::kNone);
}

// Two helpers may each have a local of the same name, so one of the calls must stand where the stacks part.
bool is_same_quantity(const Evidence& evidence, const Call& odd, const Call& usual, const Parting& parting) {
  const auto innermost = [&](const Call& call) { return user_frames(evidence.sources.frames(*call.site)).back(); };
  const auto payload = [&](const Call& call) { return payload_of(evidence, *innermost(call), traits(call.op).name); };
  const bool is_at_parting = parting.sides[0].frame == innermost(odd) || parting.sides[1].frame == innermost(usual);
  return is_at_parting && !payload(odd).empty() && payload(odd) == payload(usual);
}

// A branch may reduce the same quantity in both arms, or give zeros for a rank that has nothing to add.
bool is_stand_in(const Evidence& evidence, const Mismatch& crossing) {
  const Call& odd = crossing.odd_call();
  const Call& usual = crossing.usual_call();
  if (label_of(evidence, Aspect::kSite, odd, true) == label_of(evidence, Aspect::kSite, usual, true)) return true;
  const Parting parting = find_parting(evidence, odd, usual);
  if (is_same_quantity(evidence, odd, usual, parting)) return true;
  return std::ranges::count_if(parting.sides, [&](const Parting::Side& side) {
           return side.frame != nullptr && !parting.is_in_library && passes_placeholder(evidence, *side.frame);
         }) == 1;
}

// Ranks may also enter one function from different lines, and then make all of its calls alike.
bool are_lines_crossed(const Evidence& evidence, const Crossings& all, const Mismatch& crossing) {
  const auto labels = [&](const Mismatch& entry) {
    return std::pair(label_of(evidence, Aspect::kSite, entry.odd_call()),
                     label_of(evidence, Aspect::kSite, entry.usual_call()));
  };
  if (!is_made_directly(evidence, crossing.odd_call()) || !is_made_directly(evidence, crossing.usual_call()))
    return false;
  const auto [odd, usual] = labels(crossing);
  if (odd == usual || odd.empty() || usual.empty()) return false;
  const Shift shift = shift_of(evidence, crossing);
  // In a loop, a call that stands in for another looks like a skip. A true skip breaks the job, and is found then.
  if (shift != Shift::kSwapped && is_stand_in(evidence, crossing)) return false;
  if (shift != Shift::kNone) return true;
  // A trainer and an inference engine, or a survivor and a newcomer, meet from different lines by design.
  if (program_of(evidence, crossing.odd_call()) != program_of(evidence, crossing.usual_call())) return false;
  if (odd.front() != usual.front()) return true;
  const auto fork = [](const Label& one, const Label& other) {
    const auto [own, theirs] = std::mismatch(one.rbegin(), one.rend(), other.rbegin(), other.rend());
    return std::pair(own != one.rend() ? *own : "", theirs != other.rend() ? *theirs : "");
  };
  const auto covers = std::ranges::count_if(all.entries(), [&, place = fork(odd, usual)](const Mismatch& entry) {
    return std::apply(fork, labels(entry)) == place;
  });
  const bool is_in_helper = odd.size() > 1 && usual.size() > 1 && odd[1] != usual[1];
  return is_in_helper && covers == 1 && (all.has_agreed_on_a_line() || crossing.repeats == 0);
}

CrossingFinding explain_crossing(const Evidence& evidence, const Crossings& all, const Mismatch& crossing) {
  const Difference& difference = crossing.difference;
  const bool is_module = difference.aspect == Aspect::kModule;
  Shift shift = shift_of(evidence, crossing);
  if (shift == Shift::kNone && is_module && !difference.culprits.empty()) shift = Shift::kOddSkipped;
  const bool has_usual_skipped = shift == Shift::kUsualSkipped;
  const Calls& skippers = has_usual_skipped ? difference.sides.back() : difference.sides.front();
  const Calls& others = has_usual_skipped ? difference.sides.front() : difference.sides.back();
  const auto name = [&](const Call& call, const Call& other) {
    const std::string_view path = is_module ? module_path(*call.module) : "";
    return fmt::format("the {}{}", name_operation(call),
                       !is_module     ? phrase_place(evidence, call.site, other.site)
                       : path.empty() ? " of the outermost module"
                                      : fmt::format(" of {}", path));
  };
  const std::string made = name(*skippers.front(), *others.front());
  const std::string missed = name(*others.front(), *skippers.front());
  Finding finding{.kind = FindingKind::kCollectiveMismatch,
                  .severity = is_module ? Severity::kError : Severity::kWarning,
                  .culprits = difference.culprits};
  place_in_group(finding, *others.front());
  if (shift == Shift::kSwapped) {
    finding.kind = FindingKind::kOrderMismatch;
    finding.message = fmt::format("{} called {} before {}, {} after it", name_ranks(ranks_of(skippers)), made, missed,
                                  name_ranks(ranks_of(others)));
    finding.hint =
        "collectives pair up by their order alone. Issue them in one order on all ranks; sort keys and sets before "
        "looping over them.";
  } else if (shift == Shift::kNone) {
    finding.message = fmt::format("{} of {} paired up with {} of {}", made, name_ranks(ranks_of(skippers)), missed,
                                  name_ranks(ranks_of(others)));
    finding.hint =
        "if these are different quantities, the result mixes them. Let every rank make every call, with zeros where it "
        "has nothing to add.";
  } else {
    // Between equal sides, a call that all have made before was skipped, and a new one is extra.
    if (finding.culprits.empty() && is_module && all.agreed_modules().contains(others.front()->module))
      finding.culprits = ranks_of(skippers);
    finding.kind = FindingKind::kMissingCollective;
    finding.is_skip = !has_usual_skipped || difference.culprits.empty();
    finding.message = !finding.is_skip ? fmt::format("only {} called {}", name_ranks(ranks_of(others)), missed)
                                       : fmt::format("{} skipped {}", name_ranks(ranks_of(skippers)), missed);
    finding.details.push_back(fmt::format("It paired up with {} of {}.", made, name_ranks(ranks_of(skippers))));
    finding.hint =
        is_module
            ? "every rank must run a module that communicates, and reduce every gradient. Decide on one rank and "
              "broadcast the choice."
            : "every rank must make the call. If it is conditional, decide together: all-reduce the condition first.";
  }
  if (skippers.front()->operands == others.front()->operands)
    finding.details.emplace_back("The shapes are equal, so nothing failed at this call.");
  LocationList locations(evidence);
  for (const Calls& side : difference.sides) locations.add(side);
  finding.locations = locations.finish(finding.culprits);
  return {{std::move(finding), crossing.time()}, is_module || shift == Shift::kOddSkipped || has_usual_skipped};
}

}  // namespace

std::optional<CrossingFinding> find_crossing(const Evidence& evidence) {
  std::optional<CrossingFinding> first;
  for (const GroupState* group : evidence.job.groups()) {
    const Crossings all = group->collectives.crossings();
    for (const Mismatch& crossing : all.entries()) {
      if (!(crossing.difference.aspect == Aspect::kModule ? are_modules_crossed : are_lines_crossed)(evidence, all,
                                                                                                     crossing))
        continue;
      CrossingFinding found = explain_crossing(evidence, all, crossing);
      if (!first || std::pair(found.finding.severity, found.time) < std::pair(first->finding.severity, first->time))
        first = std::move(found);
    }
  }
  return first;
}

}  // namespace oddrank
