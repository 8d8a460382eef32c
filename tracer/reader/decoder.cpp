#include "tracer/reader/decoder.h"

#include <algorithm>
#include <cstring>
#include <span>

namespace oddrank {
namespace {

void require(bool condition, const char* complaint) {
  if (!condition) throw MalformedRecord(complaint);
}

template <class Enum>
void require_below(Enum value, std::size_t limit) {
  require(static_cast<std::size_t>(value) < limit, "a record holds an unknown code");
}

template <class Body>
Body with_known_code(const Body& body) {
  if constexpr (requires { body.pool; }) {
    require_below(body.pool, kPoolNames.size());
  } else {
    require_below(body.kind, kWorkKindNames.size());
  }
  return body;
}

}  // namespace

class RecordDecoder::Cursor {
 public:
  explicit Cursor(std::span<const std::byte> bytes) : bytes_(bytes) {}

  std::span<const std::byte> take(std::size_t count) {
    require(count <= bytes_.size(), "a record is cut short");
    const auto taken = bytes_.first(count);
    bytes_ = bytes_.subspan(count);
    return taken;
  }

  template <class T>
  T read() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  template <class T>
  std::vector<T> read_all(std::size_t count) {
    const auto bytes = take(count * sizeof(T));
    std::vector<T> values(count);
    if (count != 0) std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }

  [[nodiscard]] bool empty() const { return bytes_.empty(); }
  std::vector<std::uint64_t> read_words() { return read_all<std::uint64_t>(bytes_.size() / format::kWordBytes); }

 private:
  std::span<const std::byte> bytes_;
};

std::optional<Event> RecordDecoder::decode(const Record& record) {
  Cursor cursor(record.contents());
  return decode_body(record.header, cursor);
}

std::string RecordDecoder::read_text(Cursor& cursor) const {
  const auto length = cursor.read<std::uint32_t>();
  if ((length & format::kInternedText) != 0) {
    const auto found = strings_.find(length & ~format::kInternedText);
    require(found != strings_.end(), "a record names an unknown string");
    return found->second;
  }
  const auto padded = cursor.take((std::size_t{length} + 3) / 4 * 4);
  return {reinterpret_cast<const char*>(padded.data()), length};
}

RawStack RecordDecoder::read_stack(Cursor& cursor, std::uint32_t frames) const {
  RawStack stack;
  for (std::uint32_t index = 0; index < frames; ++index) {
    const auto frame = cursor.read<format::Frame>();
    require(frame.kind <= FrameKind::kRaised, "a frame is of an unknown kind");
    stack.push_back({frame.kind, read_text(cursor), read_text(cursor), frame.position});
  }
  return stack;
}

event::Group RecordDecoder::decode_group(Cursor& cursor) const {
  const auto fixed = cursor.read<format::Group>();
  event::Group group{fixed, cursor.read_all<format::RankRun>(fixed.runs), read_text(cursor), read_text(cursor)};
  std::uint64_t size = 0;
  for (const format::RankRun& run : group.members) {
    const std::int64_t last = run.first + (std::int64_t{run.count} - 1) * run.stride;
    require(run.count != 0 && std::min<std::int64_t>(run.first, last) >= 0 &&
                std::max<std::int64_t>(run.first, last) < kMaxWorldSize,
            "a group has impossible members");
    size += run.count;
  }
  require(size <= kMaxWorldSize && group.first_side < size && group.api <= Api::kNccl, "a group is impossible");
  return group;
}

std::optional<Event> RecordDecoder::decode_body(const format::RecordHeader& header, Cursor& cursor) {
  const auto stamped = [&](auto&& body) { return Event{header.time, std::forward<decltype(body)>(body)}; };
  switch (header.kind) {
    case format::Kind::kIdentity: {
      const auto fixed = cursor.read<format::Identity>();
      require(fixed.rank < fixed.world_size && fixed.world_size <= kMaxWorldSize, "the rank is impossible");
      return stamped(event::Identity{fixed, read_text(cursor)});
    }
    case format::Kind::kString: {
      const auto fixed = cursor.read<format::String>();
      strings_[fixed.id] = read_text(cursor);
      return std::nullopt;
    }
    case format::Kind::kSite: {
      const auto fixed = cursor.read<format::Site>();
      return stamped(event::Site{fixed.id, read_stack(cursor, fixed.frames)});
    }
    case format::Kind::kType: {
      const auto fixed = cursor.read<format::Type>();
      return stamped(event::Type{fixed, cursor.read_all<format::TypeRun>(fixed.runs), read_text(cursor)});
    }
    case format::Kind::kGroup: return stamped(decode_group(cursor));
    case format::Kind::kNote: return stamped(event::Note{cursor.read<format::Note>().kind, read_text(cursor)});
    case format::Kind::kCall: {
      event::Call call{cursor.read<format::Call>(), {}};
      require_below(call.op, kOpTraits.size());
      require_below(call.reduction, kReductionNames.size());
      require_below(call.position.phase, kPhaseNames.size());
      while (!cursor.empty()) {
        const auto operand = cursor.read<format::Operand>();
        require_below(operand.role, kRoleNames.size());
        call.operands.push_back(
            {operand.role, operand.type, operand.count, cursor.read_all<std::int64_t>(operand.extents)});
      }
      return stamped(std::move(call));
    }
    case format::Kind::kDone: {
      const auto fixed = cursor.read<format::Done>();
      require_below(fixed.outcome, kOutcomeNames.size());
      return stamped(event::Done{fixed, cursor.empty() ? "" : read_text(cursor)});
    }
    case format::Kind::kWait: {
      const auto fixed = cursor.read<format::Wait>();
      require_below(fixed.mode, kWaitModeNames.size());
      return stamped(event::Wait{fixed, cursor.read_all<CallId>(fixed.calls)});
    }
    case format::Kind::kResume: return stamped(cursor.read<format::Resume>());
    case format::Kind::kLeaveGroup: return stamped(cursor.read<format::LeaveGroup>());
    case format::Kind::kLife: {
      const auto fixed = cursor.read<format::Life>();
      require_below(fixed.stage, kLifeStageNames.size());
      return stamped(event::Life{fixed, read_text(cursor), read_stack(cursor, fixed.frames)});
    }
    case format::Kind::kName: return stamped(event::Name{cursor.read<format::Name>().id, read_text(cursor)});
    case format::Kind::kMembership: {
      const auto fixed = cursor.read<format::Membership>();
      require(fixed.index < fixed.size && fixed.size <= kMaxWorldSize, "a communicator is impossible");
      return stamped(event::Membership{fixed, read_text(cursor), read_text(cursor)});
    }
    case format::Kind::kLaunch: {
      const auto fixed = cursor.read<format::Launch>();
      require_below(fixed.watch, kWatchNames.size());
      require(fixed.calls != 0 && fixed.calls <= 2 * kMaxWorldSize, "a launch is impossible");
      return stamped(event::Launch{fixed, cursor.read_all<CallId>(fixed.predecessors)});
    }
    case format::Kind::kSynchronize: {
      const auto fixed = cursor.read<format::Synchronize>();
      require_below(fixed.mode, kWaitModeNames.size());
      return stamped(event::Synchronize{fixed, cursor.read_all<CallId>(fixed.launches)});
    }
    case format::Kind::kAbandon: return stamped(cursor.read<format::Abandon>());
    case format::Kind::kOutOfMemory: return stamped(with_known_code(cursor.read<format::OutOfMemory>()));
    case format::Kind::kDeviceWork: return stamped(with_known_code(cursor.read<format::DeviceWork>()));
    case format::Kind::kExecution: return stamped(with_known_code(cursor.read<format::Execution>()));
    case format::Kind::kAllocation: return stamped(with_known_code(cursor.read<format::Allocation>()));
    case format::Kind::kEnter: {
      const auto fixed = cursor.read<format::Enter>();
      require_below(fixed.kind, kScopeKindNames.size());
      require_below(fixed.position.phase, kPhaseNames.size());
      return stamped(event::Enter{fixed, cursor.read_words()});
    }
    case format::Kind::kLeave: return stamped(event::Leave{cursor.read<format::Leave>(), cursor.read_words()});
    case format::Kind::kFingerprint: return stamped(cursor.read<format::Fingerprint>());
    case format::Kind::kCompilation: {
      const auto fixed = cursor.read<format::Compilation>();
      require_below(fixed.stage, kCompilationStageNames.size());
      return stamped(event::Compilation{fixed, read_text(cursor), read_text(cursor)});
    }
    case format::Kind::kLayout: {
      event::Layout layout{cursor.read<format::Layout>(), {}};
      require_below(layout.position.phase, kPhaseNames.size());
      while (!cursor.empty()) layout.axes.push_back(cursor.read<format::Axis>());
      return stamped(std::move(layout));
    }
    case format::Kind::kReplicas: {
      const auto fixed = cursor.read<format::Replicas>();
      require_below(fixed.position.phase, kPhaseNames.size());
      require_below(fixed.bond, kBondNames.size());
      const std::size_t trained = (fixed.flags & claim_flags::kHasTraining) != 0 ? fixed.count : 0;
      return stamped(event::Replicas{fixed, cursor.read_all<format::Replica>(fixed.count), read_text(cursor),
                                     cursor.read_all<format::Training>(trained)});
    }
    case format::Kind::kHazard: {
      const auto fixed = cursor.read<format::Hazard>();
      require_below(fixed.position.phase, kPhaseNames.size());
      require_below(fixed.op, kOpTraits.size());
      require_below(fixed.kind, kHazardNames.size());
      return stamped(event::Hazard{fixed, read_text(cursor)});
    }
    case format::Kind::kLoop: break;
    case format::Kind::kMemoryUse: {
      const auto fixed = with_known_code(cursor.read<format::MemoryUse>());
      return stamped(event::MemoryUse{fixed, cursor.read_all<format::Holder>(fixed.holders)});
    }
  }
  throw MalformedRecord("a record is of an unknown kind");
}

}  // namespace oddrank
