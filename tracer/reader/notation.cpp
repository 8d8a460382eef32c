#include "tracer/reader/notation.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cstring>
#include <span>

namespace oddrank {
namespace {

constexpr std::size_t kShownItems = 8;

std::string bracketed(std::span<const std::int64_t> numbers) {
  const auto shown = numbers.first(std::min(numbers.size(), kShownItems));
  return fmt::format("[{}{}]", fmt::join(shown, ", "), shown.size() < numbers.size() ? ", ..." : "");
}

bool is_outgoing(Role role) {
  return role == Role::kSend || role == Role::kSendSplit || role == Role::kSendEach || role == Role::kSendTo;
}

std::string describe_operand(const Call& call, const Operand& operand) {
  if (operand.role == Role::kArgument) return operand.type->name + "=" + bracketed(operand.extents);
  if (operand.role == Role::kSendEach || operand.role == Role::kReceiveEach) {
    const bool is_list_of_equals =
        !operand.extents.empty() &&
        std::ranges::count(operand.extents, operand.extents.front()) == std::ssize(operand.extents);
    if (is_list_of_equals && call.library().is_framework)
      return fmt::format("{} x {}", operand.extents.size(),
                         describe_data(call, *operand.type, operand.extents.front()));
    return fmt::format("{} per rank {}", operand.type->name, bracketed(operand.extents));
  }
  if (operand.role == Role::kSendTo || operand.role == Role::kReceiveFrom) {
    return fmt::format("{} {} {}", describe_data(call, *operand.type, operand.count),
                       is_outgoing(operand.role) ? "to" : "from",
                       call.group->member(static_cast<int>(operand.extents.front())));
  }
  if (call.library().is_framework) return operand.type->name + bracketed(operand.extents);
  return describe_data(call, *operand.type, operand.count);
}

std::string_view nccl_name(Op op) {
  switch (op) {
    case Op::kSend: return "ncclSend";
    case Op::kReceive: return "ncclRecv";
    case Op::kBroadcast: return "ncclBroadcast";
    case Op::kReduce: return "ncclReduce";
    case Op::kAllReduce: return "ncclAllReduce";
    case Op::kGather: return "ncclGather";
    case Op::kScatter: return "ncclScatter";
    case Op::kAllGather: return "ncclAllGather";
    case Op::kAllToAll: return "ncclAlltoAll";
    case Op::kReduceScatter: return "ncclReduceScatter";
    case Op::kInitGroup: return "ncclCommInitRank";
    case Op::kSplitGroup: return "ncclCommSplit";
    case Op::kShrinkGroup: return "ncclCommShrink";
    case Op::kGrowGroup: return "ncclCommGrow";
    case Op::kWinCreate: return "ncclCommWindowRegister";
    case Op::kCreateDeviceGroup: return "ncclDevCommCreate";
    case Op::kSuspendGroup: return "ncclCommSuspend";
    case Op::kResumeGroup: return "ncclCommResume";
    case Op::kFinalizeGroup: return "ncclCommFinalize";
    case Op::kDestroyGroup: return "ncclCommDestroy";
    default: return traits(op).name;
  }
}

std::string describe_side(const Call& call, bool outgoing) {
  constexpr std::size_t kShownOperands = 3;
  std::vector<std::string> parts;
  std::size_t count = 0;
  for (const Operand& operand : call.operands) {
    if (is_outgoing(operand.role) == outgoing && ++count <= kShownOperands)
      parts.push_back(describe_operand(call, operand));
  }
  if (count > kShownOperands) parts.push_back(fmt::format("and {} more", count - kShownOperands));
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace

std::string fold_ranks(Ranks ranks) {
  constexpr std::size_t kShortestStride = 5;
  constexpr std::size_t kLongestText = 48;
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  std::string text;
  for (std::size_t first = 0; first < ranks.size();) {
    if (text.size() > kLongestText) return fmt::format("{} and {} more", text, ranks.size() - first);
    const int stride = first + 1 < ranks.size() ? ranks[first + 1] - ranks[first] : 0;
    std::size_t end = first + 1;
    while (end < ranks.size() && ranks[end] - ranks[end - 1] == stride) ++end;
    text += fmt::format("{}{}", text.empty() ? "" : ",", ranks[first]);
    if (stride == 1) {
      text += fmt::format("-{}", ranks[end - 1]);
    } else if (end - first >= kShortestStride) {
      text += fmt::format(",{},...,{}", ranks[first + 1], ranks[end - 1]);
    } else {
      end = first + 1;
    }
    first = end;
  }
  return text;
}

std::string name_ranks(const Ranks& ranks) { return (ranks.size() == 1 ? "rank " : "ranks ") + fold_ranks(ranks); }

std::string agree_with(const Ranks& ranks, std::string_view phrase) {
  const std::string_view verb = phrase.substr(0, phrase.find(' '));
  const std::string rest(phrase.substr(verb.size()));
  if (ranks.size() == 1 || !verb.ends_with('s')) return std::string(phrase);
  if (verb == "was" || verb == "is" || verb == "has")
    return (verb == "was" ? "were" : verb == "is" ? "are" : "have") + rest;
  return std::string(verb.substr(0, verb.size() - 1)) + rest;
}

std::string name_group(const Group& group) {
  if (!library_of(group.api).is_framework) return group.name;
  return "group " + (group.description.empty() ? group.name : group.description);
}

std::string name_member(const Group& group, int index) {
  if (group.member(index) == kUnknownRank) return fmt::format("NCCL rank {}", index);
  return fmt::format("rank {}{}", group.member(index),
                     group.repeats_ranks() ? fmt::format(" (NCCL rank {})", index) : "");
}

std::string_view bare_group_name(std::string_view name) {
  constexpr std::string_view kWord = "group ";
  return name.starts_with(kWord) ? name.substr(kWord.size()) : name;
}

std::string name_operation(const Call& call) {
  const OpTraits& op = traits(call.op);
  if (call.group->api == Api::kNccl) return std::string(nccl_name(call.op));
  if (call.group->api == Api::kC10d) return std::string(op.name);
  if (!is_collective(call.op) && !call.has(call_flags::kBlocking | call_flags::kImmediate)) return "MPI_Sendrecv";
  std::string name(op.mpi_name);
  if (call.has(call_flags::kPersistent))
    return fmt::format("MPI_{}_init{}", name, call.has(call_flags::kImmediate) ? " (started)" : "");
  if (call.has(call_flags::kImmediate) && !name.empty()) {
    if (name.starts_with("Comm_") || name.starts_with("File_")) return "MPI_" + name.insert(name.find('_') + 1, "i");
    name[0] = static_cast<char>(std::tolower(name[0]));
    name.insert(0, "I");
  }
  return "MPI_" + name;
}

std::string describe_data(const Call& call, const DataType& type, std::int64_t count) {
  return call.library().writes_count_before_type ? fmt::format("{} x {}", count, type.name)
                                                 : fmt::format("{}[{}]", type.name, count);
}

std::string describe_operands(const Call& call) {
  const std::string outgoing = describe_side(call, true);
  const std::string rest = describe_side(call, false);
  return outgoing.empty() || rest.empty() ? outgoing + rest : outgoing + " -> " + rest;
}

std::string describe_call(const Call& call) {
  std::string text = name_operation(call);
  if (const std::string operands = describe_operands(call); !operands.empty()) text += " " + operands;
  const Group* created = call.op == Op::kConnectGroup ? call.group : call.created;
  if (created != nullptr && created->is_complete()) text += " of " + name_ranks(created->members);
  if (call.created != nullptr && !created->description.empty()) text += fmt::format(" ({})", created->description);
  if (call.reduction != Reduction::kNone) text += fmt::format(" op={}", name_in(kReductionNames, call.reduction));
  if (call.has(call_flags::kCaptured | call_flags::kReplayed))
    text += call.has(call_flags::kCaptured) ? " (captured)" : " (replayed)";
  if (is_collective(call.op)) {
    if (call.peer < 0) return text;
    const bool is_plain = call.group->member(call.peer) != kUnknownRank && !call.group->repeats_ranks();
    return is_plain ? fmt::format("{} root={}", text, call.group->member(call.peer))
                    : fmt::format("{} root={}", text, name_member(*call.group, call.peer));
  }
  text += is_send(call.op) ? " to " : " from ";
  text += call.peer >= 0 ? name_member(*call.group, call.peer) : "any rank";
  if (call.tag != 0) text += call.tag == kAnyTag ? " tag=any" : fmt::format(" tag={}", call.tag);
  return text;
}

std::uint64_t call_number(const Call& call) {
  return call.sequence + (call.library().numbers_creation && call.op != Op::kDeclareGroup ? 0 : 1);
}

std::string name_signal(int signal) {
  // glibc has the names only from 2.32 on. x86-64 and AArch64 number them alike.
  constexpr std::array kNames{"HUP",  "INT",    "QUIT", "ILL",   "TRAP", "ABRT", "BUS",  "FPE",
                              "KILL", "USR1",   "SEGV", "USR2",  "PIPE", "ALRM", "TERM", "STKFLT",
                              "CHLD", "CONT",   "STOP", "TSTP",  "TTIN", "TTOU", "URG",  "XCPU",
                              "XFSZ", "VTALRM", "PROF", "WINCH", "POLL", "PWR",  "SYS"};
  const auto index = static_cast<std::size_t>(signal) - 1;
  return index < kNames.size() ? fmt::format("SIG{}", kNames[index]) : fmt::format("signal {}", signal);
}

std::string describe_short_duration(Nanoseconds duration) {
  const auto value = static_cast<double>(duration);
  if (duration < kMillisecond) return fmt::format("{:.1f} us", value / 1000);
  return duration < kSecond ? fmt::format("{:.1f} ms", value / kMillisecond) : fmt::format("{:.2f} s", value / kSecond);
}

std::string describe_bytes(std::uint64_t bytes) {
  constexpr std::array<std::string_view, 7> kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  if (bytes < 1024) return fmt::format("{} B", bytes);
  const auto unit = static_cast<std::size_t>(63 - __builtin_clzll(bytes)) / 10;
  return fmt::format("{:.1f} {}", static_cast<double>(bytes) / static_cast<double>(1ULL << (10 * unit)), kUnits[unit]);
}

std::string describe_duration(Nanoseconds duration) {
  const double seconds = static_cast<double>(duration) / kSecond;
  if (seconds < 10) return fmt::format("{:.1f} s", seconds);
  return seconds < 600 ? fmt::format("{:.0f} s", seconds) : fmt::format("{:.0f} min", seconds / 60);
}

}  // namespace oddrank
