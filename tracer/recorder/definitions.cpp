#include "tracer/recorder/definitions.h"

#include <algorithm>
#include <span>

namespace oddrank {
namespace {

std::vector<format::RankRun> runs_of(std::span<const int> members) {
  std::vector<format::RankRun> runs;
  for (const int member : members) {
    format::RankRun* run = runs.empty() ? nullptr : &runs.back();
    if (run != nullptr && run->count == 1) run->stride = member - run->first;
    if (run != nullptr && member == run->first + static_cast<int>(run->count) * run->stride) {
      ++run->count;
    } else {
      runs.push_back({member, 0, 1});
    }
  }
  return runs;
}

}  // namespace

void Definitions::identity(const RankIdentity& identity) {
  const auto held = log_.hold(kLane);
  TailBuilder tail(storage_);
  tail.add_text(identity.job);
  log_.append(kLane,
              format::Identity{.rank = static_cast<std::uint32_t>(identity.rank),
                               .world_size = static_cast<std::uint32_t>(identity.world_size),
                               .flags = identity.flags},
              tail.finish());
}

void Definitions::note(NoteKind kind, std::string_view text) {
  const auto held = log_.hold(kLane);
  if (!notes_.insert(mix(0, text)).second) return;
  TailBuilder tail(storage_);
  tail.add_text(text);
  log_.append(kLane, format::Note{.kind = kind}, tail.finish());
}

std::unique_ptr<PassingDefinition> Definitions::describe(GroupId id, const GroupSpec& group) {
  const std::vector<format::RankRun> runs = runs_of(group.members);
  const auto held = log_.hold(kLane);
  TailBuilder tail(storage_);
  tail.add_all(std::span(runs));
  tail.add_text(group.name);
  tail.add_text(group.description);
  if (tail.overflowed()) return nullptr;
  const format::Group body{.key = group.key,
                           .id = id,
                           .first_side = group.first_side,
                           .runs = static_cast<std::uint32_t>(runs.size()),
                           .api = group.api,
                           .timeout = group.timeout};
  const std::span<const std::byte> bytes = tail.finish();
  return std::make_unique<PassingDefinition>(PassingDefinition{body, {bytes.begin(), bytes.end()}});
}

void Definitions::group(const PassingDefinition& group) {
  const auto held = log_.hold(kLane);
  log_.append(kLane, group.body, group.tail);
}

void Definitions::hazard(const format::Hazard& record, std::string_view text) {
  const auto held = log_.hold(kLane);
  if (!notes_.insert(mix(mix(static_cast<std::uint64_t>(record.kind), record.call_site), record.site)).second) return;
  TailBuilder tail(storage_);
  tail.add_text(text);
  log_.append(kLane, record, tail.finish());
}

void Definitions::membership(const format::Membership& record, std::string_view name,
                             std::string_view device_identity) {
  const auto held = log_.hold(kLane);
  TailBuilder tail(storage_);
  tail.add_text(name);
  tail.add_text(device_identity);
  log_.append(kLane, record, tail.finish());
}

void Definitions::names(NameTable& table) {
  const auto held = log_.hold(kLane);
  while (const std::string* text = has_room_for_detail() ? table.find(written_names_ + 1) : nullptr) {
    TailBuilder tail(storage_);
    tail.add_text(*text);
    log_.append(kLane, format::Name{.id = ++written_names_}, tail.finish());
  }
}

TypeId Definitions::type(const TypeSpec& type) {
  std::uint64_t key = mix(mix(mix(type.flags, type.name), type.bytes), type.repeat);
  for (const format::TypeRun& run : type.runs) key = mix(mix(key, run.basic), run.count);
  const auto held = log_.hold(kLane);
  const auto [entry, is_new] = types_.emplace(key, static_cast<TypeId>(types_.size() + 1));
  if (is_new) {
    TailBuilder tail(storage_);
    tail.add_all(type.runs);
    tail.add_text(type.name);
    log_.append(kLane,
                format::Type{.id = entry->second,
                             .flags = type.flags,
                             .bytes = type.bytes,
                             .repeat = type.repeat,
                             .runs = static_cast<std::uint32_t>(type.runs.size())},
                tail.finish());
  }
  return entry->second;
}

SiteId Definitions::find_site(std::uint64_t key) {
  const auto held = log_.hold(kLane);
  const auto found = sites_.find(key);
  return found == sites_.end() ? 0 : found->second;
}

SiteId Definitions::site(std::uint64_t key, std::span<const FrameView> frames) {
  constexpr std::size_t kMaxFrames = 1024;
  frames = frames.first(std::min(frames.size(), kMaxFrames));
  const auto held = log_.hold(kLane);
  const auto [entry, is_new] = sites_.emplace(key, static_cast<SiteId>(sites_.size() + 1));
  if (!is_new) return entry->second;
  std::vector<std::array<std::uint32_t, 2>> texts;
  for (const FrameView& frame : frames) texts.push_back({intern(frame.file), intern(frame.function)});
  TailBuilder tail(storage_);
  for (std::size_t index = 0; index < frames.size(); ++index) {
    tail.add(format::Frame{.position = frames[index].position, .kind = frames[index].kind});
    tail.add(texts[index]);
  }
  log_.append(kLane, format::Site{entry->second, static_cast<std::uint32_t>(frames.size())}, tail.finish());
  return entry->second;
}

std::uint32_t Definitions::intern(std::string_view text) {
  const auto [entry, is_new] = strings_.emplace(mix(0, text), static_cast<std::uint32_t>(strings_.size()));
  if (is_new) {
    TailBuilder tail(storage_);
    tail.add_text(text);
    log_.append(kLane, format::String{.id = entry->second}, tail.finish());
  }
  return entry->second | format::kInternedText;
}

}  // namespace oddrank
