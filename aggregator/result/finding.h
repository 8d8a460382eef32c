// Defines what the aggregator concludes, which is all that the report formats know of it.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tracer/reader/call.h"

namespace oddrank {

enum class Severity : std::uint8_t { kError, kWarning, kNote };
inline constexpr std::array<std::string_view, 3> kSeverityNames{"error", "warning", "note"};

enum class FindingKind : std::uint8_t {
#define KIND(id, name, is_lasting, summary) id,
#include "aggregator/result/finding_kinds.def"
#undef KIND
};

struct FindingKindTraits {
  std::string_view name;
  bool is_lasting;
  std::string_view summary;
};

inline constexpr std::array kFindingKinds{
#define KIND(id, name, is_lasting, summary) FindingKindTraits{name, is_lasting, summary},
#include "aggregator/result/finding_kinds.def"
#undef KIND
};

constexpr const FindingKindTraits& traits(FindingKind kind) { return kFindingKinds[static_cast<std::size_t>(kind)]; }

enum class Verdict : std::uint8_t { kClean, kFault, kInconclusive };
inline constexpr std::array<std::string_view, 3> kVerdictNames{"clean", "fault", "inconclusive"};

struct Frame {
  std::string file;  // empty for native code with no line information
  int line = 0;
  std::string function;
  std::string binary;  // empty for Python
  std::uint64_t offset = 0;
  bool is_user_code = false;

  bool operator==(const Frame&) const = default;
};

// Turns recorded frames into source positions, innermost first. Inlining can make more of them.
class Symbolizer {
 public:
  virtual ~Symbolizer() = default;
  virtual std::vector<Frame> resolve(const RawFrame& native_frame) = 0;
};

// What a location's line is to the finding.
enum class LineRole : std::uint8_t {
  kActivity,  // where the ranks are, or what they called
  kParting,   // the outermost line at which their stack differs from the other ranks'
  kBranch,    // the condition that sent them there
};
inline constexpr std::array<std::string_view, 3> kLineRoleNames{"activity", "parting", "branch"};

// Ranks that behaved alike.
struct Location {
  Ranks ranks;
  std::string activity;
  std::vector<Frame> stack;
  std::optional<std::size_t> focus;  // the innermost frame in the user's own code
  std::string source;                // that frame's line of text
  bool is_stack_essential = false;
  std::string module;  // as named_modules() has it; empty for the root, or outside any
  Phase phase = Phase::kForward;
  Nanoseconds time = 0;           // when the first of its ranks was there; 0 for the end of its log
  std::string subject;            // the call or the layout that `activity` is about, without what was added to it
  Nanoseconds previous_call = 0;  // when that rank had made the call before this one
  LineRole role = LineRole::kActivity;

  [[nodiscard]] const Frame* focused() const { return focus ? &stack[*focus] : nullptr; }
};

// The GPU that a rank communicates from.
struct DevicePlace {
  int index = kUnknownDevice;  // as the process numbers it
  std::string identity;        // as its host does
};

struct Finding {
  FindingKind kind = FindingKind::kStall;
  Severity severity = Severity::kError;
  std::string message;
  Ranks culprits;
  std::optional<std::string> module;
  std::optional<std::string> tensor;  // a parameter's name
  std::optional<std::uint32_t> step;
  std::optional<std::string> group;
  std::optional<std::uint64_t> call_number;
  int launch = 1;
  std::vector<Location> locations;
  Ranks cycle;
  std::vector<std::string> details;
  std::vector<std::string> consequences;
  std::string hint;
  // A missing call shows in the call that took its place, so no later event can undo the finding.
  bool is_skip = false;
  // The ranks may have parted long before the steps that their locations are in.
  bool may_have_old_cause = false;
  bool is_on_default_group = false;
  bool is_of_stopped_world = false;
  std::map<Rank, std::string> hosts;  // of the culprits
  std::map<Rank, DevicePlace> devices;

  void put_culprits_first() {
    std::stable_partition(locations.begin(), locations.end(),
                          [&](const Location& row) { return std::ranges::binary_search(culprits, row.ranks.front()); });
  }
};

struct Coverage {
  std::vector<std::string> notes;
  // False when something that the notes name could hide a fault.
  bool is_complete = true;

  void add_gap(std::string note) {
    notes.push_back(std::move(note));
    is_complete = false;
  }
};

struct Statistics {
  std::uint64_t collectives = 0;
  std::uint64_t messages = 0;
  std::uint64_t operators = 0;
};

struct MemorySummary {
  struct Holder {
    std::uint64_t bytes;
    std::uint32_t blocks;
    Frame place;
  };

  Pool pool;
  std::uint64_t in_use;
  std::uint64_t peak;
  std::vector<Holder> live_at_peak;
};

struct KernelSummary {
  std::string name;
  std::uint64_t runs = 0;
  Nanoseconds duration = 0;
};

struct DeviceSummary {
  Rank rank = 0;
  int device = kUnknownDevice;
  int launch = 1;
  std::array<std::uint64_t, kWorkKindNames.size()> launches{};
  std::vector<MemorySummary> memory;
  Nanoseconds kernel_time = 0;
  std::vector<KernelSummary> kernels;  // the kernels that took longest
};

struct Diagnosis {
  std::vector<Finding> findings;
  Coverage coverage;
  Statistics statistics;
  std::vector<DeviceSummary> devices;
};

}  // namespace oddrank
