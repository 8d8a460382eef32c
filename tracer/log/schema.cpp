#include "tracer/log/schema.h"

#include <initializer_list>

#include "tracer/log/format.h"

namespace oddrank::format {
namespace {

struct Field {
  const char* name;
  std::size_t offset;
  std::size_t bytes;
};

std::string quoted(std::string_view text) { return '"' + std::string(text) + '"'; }

template <class Range, class Describe>
std::string joined(const Range& items, Describe describe) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ",") + describe(item);
  return text;
}

template <class Struct>
std::string layout(const char* name, std::initializer_list<Field> fields, std::string_view tail = "") {
  std::string text = quoted(name) + ":{";
  if constexpr (requires { Struct::kKind; }) {
    text += "\"kind\":" + std::to_string(static_cast<int>(Struct::kKind)) + ",";
  }
  text += "\"bytes\":" + std::to_string(sizeof(Struct)) + ",\"fields\":{";
  text += joined(fields, [](const Field& field) {
    return quoted(field.name) + ":[" + std::to_string(field.offset) + "," + std::to_string(field.bytes) + "]";
  });
  return text + "},\"tail\":" + quoted(tail) + "}";
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are type and member names.
#define FIELD(name) \
  Field { #name, offsetof(Self, name), sizeof(Self::name) }
#define LAYOUT(Struct, tail, ...)                      \
  [] {                                                 \
    using Self = Struct;                               \
    return layout<Self>(#Struct, {__VA_ARGS__}, tail); \
  }()
// NOLINTEND(bugprone-macro-parentheses)

std::string structures() {
  const std::array all{
      LAYOUT(FileHeader, "this text", FIELD(magic), FIELD(version), FIELD(header_bytes), FIELD(chunk_bytes), FIELD(pid),
             FIELD(process_start), FIELD(pid_namespace), FIELD(created), FIELD(created_unix), FIELD(host), FIELD(check),
             FIELD(chunk_count), FIELD(stop_errno), FIELD(stack_requests), FIELD(stack_answers), FIELD(lanes),
             FIELD(rings)),
      LAYOUT(RingUse, "", FIELD(serial), FIELD(chunks)),
      LAYOUT(LaneCounts, "", FIELD(written), FIELD(overwritten)),
      LAYOUT(ChunkHeader, "records", FIELD(serial), FIELD(first_record), FIELD(lane), FIELD(used_bytes),
             FIELD(next_chunk), FIELD(is_pinned)),
      LAYOUT(RecordHeader, "the structure of that kind", FIELD(kind), FIELD(words), FIELD(check), FIELD(time)),
      LAYOUT(Identity, "Text job", FIELD(rank), FIELD(world_size), FIELD(flags)),
      LAYOUT(String, "Text", FIELD(id)),
      LAYOUT(Frame, "Text file, Text function", FIELD(position), FIELD(kind)),
      LAYOUT(Site, "Frame[frames]", FIELD(id), FIELD(frames)),
      LAYOUT(TypeRun, "", FIELD(basic), FIELD(count)),
      LAYOUT(Type, "TypeRun[runs], Text name", FIELD(id), FIELD(flags), FIELD(bytes), FIELD(repeat), FIELD(runs)),
      LAYOUT(RankRun, "", FIELD(first), FIELD(stride), FIELD(count)),
      LAYOUT(Group, "RankRun[runs], Text name, Text description", FIELD(key), FIELD(id), FIELD(first_side), FIELD(runs),
             FIELD(api), FIELD(timeout)),
      LAYOUT(Note, "Text", FIELD(kind)),
      LAYOUT(Operand, "i64[extents]", FIELD(type), FIELD(extents), FIELD(role), FIELD(count)),
      LAYOUT(Call, "Operand...", FIELD(sequence), FIELD(digest), FIELD(id), FIELD(thread), FIELD(group), FIELD(site),
             FIELD(peer), FIELD(tag), FIELD(parent), FIELD(flags), FIELD(op), FIELD(reduction), FIELD(position)),
      LAYOUT(Position, "", FIELD(module), FIELD(step), FIELD(operation), FIELD(depth), FIELD(phase), FIELD(service)),
      LAYOUT(Done, "optional Text error", FIELD(id), FIELD(peer), FIELD(tag), FIELD(outcome)),
      LAYOUT(Wait, "u32[calls]", FIELD(thread), FIELD(site), FIELD(calls), FIELD(mode)),
      LAYOUT(Resume, "", FIELD(thread), FIELD(failed)),
      LAYOUT(LeaveGroup, "", FIELD(group), FIELD(site)),
      LAYOUT(Life, "Text, Frame[frames]", FIELD(thread), FIELD(code), FIELD(frames), FIELD(stage), FIELD(origin)),
      LAYOUT(Name, "Text", FIELD(id)),
      LAYOUT(Membership, "Text name, Text device identity", FIELD(key), FIELD(alias), FIELD(id), FIELD(size),
             FIELD(index), FIELD(device), FIELD(flags)),
      LAYOUT(Launch, "u32[predecessors]", FIELD(first), FIELD(calls), FIELD(predecessors), FIELD(device), FIELD(watch),
             FIELD(is_joint)),
      LAYOUT(Synchronize, "u32[launches]", FIELD(thread), FIELD(site), FIELD(launches), FIELD(mode)),
      LAYOUT(Abandon, "", FIELD(group), FIELD(site)),
      LAYOUT(OutOfMemory, "", FIELD(requested), FIELD(in_use), FIELD(site), FIELD(device), FIELD(pool)),
      LAYOUT(DeviceWork, "", FIELD(stream), FIELD(bytes), FIELD(grid), FIELD(name), FIELD(thread), FIELD(correlation),
             FIELD(cause), FIELD(block), FIELD(device), FIELD(kind), FIELD(position)),
      LAYOUT(Execution, "", FIELD(start), FIELD(duration), FIELD(bytes), FIELD(grid), FIELD(name), FIELD(correlation),
             FIELD(block), FIELD(device), FIELD(kind), FIELD(is_in_graph)),
      LAYOUT(Allocation, "", FIELD(address), FIELD(bytes), FIELD(in_use), FIELD(thread), FIELD(site), FIELD(cause),
             FIELD(device), FIELD(pool), FIELD(position)),
      LAYOUT(Enter, "u64[] arguments", FIELD(position), FIELD(thread), FIELD(site), FIELD(kind), FIELD(moves_data),
             FIELD(has_values)),
      LAYOUT(Leave, "u64[] results", FIELD(allocated), FIELD(peak), FIELD(thread), FIELD(depth), FIELD(has_failed)),
      LAYOUT(Fingerprint, "", FIELD(ticket), FIELD(hash), FIELD(norm), FIELD(nans), FIELD(infinities)),
      LAYOUT(Compilation, "Text function, Text detail", FIELD(thread), FIELD(site), FIELD(step), FIELD(stage)),
      LAYOUT(Axis, "", FIELD(size), FIELD(local_size), FIELD(offset)),
      LAYOUT(Layout, "Axis...", FIELD(ranks_key), FIELD(moment), FIELD(mesh_key), FIELD(replica_key), FIELD(ticket),
             FIELD(position), FIELD(site), FIELD(members), FIELD(copies), FIELD(name), FIELD(type), FIELD(mesh),
             FIELD(placements), FIELD(target), FIELD(flags)),
      LAYOUT(Replica, "", FIELD(ticket), FIELD(gradient_ticket), FIELD(name)),
      LAYOUT(Training, "", FIELD(raw_gradient_ticket), FIELD(elements), FIELD(shape), FIELD(flags)),
      LAYOUT(Hazard, "Text", FIELD(position), FIELD(call_site), FIELD(site), FIELD(op), FIELD(kind)),
      LAYOUT(Loop, "u64[words] first turn, u64[words] steps; paces follow", FIELD(first_record), FIELD(words)),
      LAYOUT(Replicas, "Replica[count], Text settings, optional Training[count]", FIELD(key), FIELD(moment),
             FIELD(position), FIELD(site), FIELD(thread), FIELD(members), FIELD(count), FIELD(bond), FIELD(flags)),
      LAYOUT(Holder, "", FIELD(bytes), FIELD(blocks), FIELD(site)),
      LAYOUT(MemoryUse, "Holder[holders]", FIELD(in_use), FIELD(peak), FIELD(peak_time), FIELD(holders), FIELD(device),
             FIELD(pool)),
  };
  return joined(all, [](const std::string& text) { return "\n" + text; });
}

}  // namespace

std::string schema_text() {
  const auto names = [](std::string_view title, const auto& list) {
    return ",\n" + quoted(title) + ":[" + joined(list, quoted) + "]";
  };
  return R"({"byte_order":"little","field":"[offset,bytes]",)"
         R"("Text":"u32 length, then bytes padded to 4; with the top bit set, a String id","structures":{)" +
         structures() + "},\n\"op\":[" + joined(kOpTraits, [](const OpTraits& op) { return quoted(op.name); }) + "]" +
         names("reduction", kReductionNames) + names("role", kRoleNames) + names("outcome", kOutcomeNames) +
         names("mode", kWaitModeNames) + names("stage", kLifeStageNames) + names("watch", kWatchNames) +
         names("work", kWorkKindNames) + names("pool", kPoolNames) + names("scope", kScopeKindNames) +
         names("phase", kPhaseNames) + names("service", kServiceNames) + names("bond", kBondNames) +
         names("hazard", kHazardNames) + names("compilation", kCompilationStageNames) + "}\n";
}

}  // namespace oddrank::format
