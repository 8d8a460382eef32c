#include "aggregator/digests/id_hashes.h"

namespace oddrank {
namespace {

std::uint64_t hash_words(Bytes bytes) {
  std::uint64_t hash = 0;
  for (std::size_t offset = 0; offset < bytes.size(); offset += sizeof(std::uint32_t))
    hash = mix(hash, load<std::uint32_t>(bytes, offset));
  return hash;
}

// Writers count ids up from 1, so one far beyond the others is damage.
template <class T>
void set_entry(std::vector<T>& entries, std::uint32_t id, const T& value) {
  constexpr std::size_t kLongestLeap = 1024;
  if (id > entries.size() + kLongestLeap) return;
  if (id >= entries.size()) entries.resize(id + 1);
  entries[id] = value;
}

}  // namespace

void IdHashes::define(const Record& record) {
  switch (record.kind()) {
    case format::Kind::kString:
      return set_entry(strings_, record.body<format::String>().id, hash_words(record.tail<format::String>()));
    case format::Kind::kName:
      return set_entry(names_, record.body<format::Name>().id, hash_words(record.tail<format::Name>()));
    case format::Kind::kSite: return set_entry(sites_, record.body<format::Site>().id, hash_stack(record));
    case format::Kind::kGroup: return set_place(record.body<format::Group>().id, place_in(record));
    case format::Kind::kType: {
      const auto type = record.body<format::Type>();
      const std::uint64_t hash =
          mix(mix(mix(hash_words(record.tail<format::Type>()), type.flags), type.bytes), type.repeat);
      return set_entry(types_, type.id, hash);
    }
    case format::Kind::kMembership: {
      const auto member = record.body<format::Membership>();
      if (member.index >= member.size || member.size > kMaxWorldSize) return;
      return set_place(member.id, {mix(mix(attempt_, member.key), "NCCL"), static_cast<int>(member.size),
                                   static_cast<int>(member.index),
                                   (member.flags & membership_flags::kOfFramework) != 0 ? Api::kC10d : Api::kNccl});
    }
    default: return;
  }
}

void IdHashes::set_place(GroupId id, const GroupPlace& place) {
  constexpr std::size_t kLongestLeap = 64;
  id < places_.size() + (late_places_.empty() ? kLongestLeap : 0) ? set_entry(places_, id, place)
                                                                  : void(late_places_[id] = place);
}

std::uint64_t IdHashes::hash_stack(const Record& site) const {
  const Bytes tail = site.tail<format::Site>();
  std::uint64_t hash = 0;
  std::size_t offset = 0;
  for (std::uint32_t frames = site.body<format::Site>().frames; frames != 0 && offset < tail.size(); --frames) {
    hash = mix(hash, load<format::Frame>(tail, offset).position);
    offset += sizeof(format::Frame);
    for (int text = 0; text < 2; ++text) {
      const auto length = load<std::uint32_t>(tail, offset);
      offset += sizeof length;
      if ((length & format::kInternedText) != 0) {
        hash = mix(hash, look_up(strings_, length & ~format::kInternedText));
      } else if (const std::size_t padded = (std::size_t{length} + 3) / 4 * 4; offset + padded <= tail.size()) {
        hash = mix(hash, hash_words(tail.subspan(offset, padded)));
        offset += padded;
      }
    }
  }
  return hash;
}

IdHashes::GroupPlace IdHashes::place_in(const Record& group) const {
  const auto fixed = group.body<format::Group>();
  const Bytes tail = group.tail<format::Group>();
  std::int64_t size = 0;
  std::int64_t index = -1;
  for (std::size_t number = 0; number < std::min<std::size_t>(fixed.runs, tail.size() / sizeof(format::RankRun));
       ++number) {
    const auto run = load<format::RankRun>(tail, number * sizeof(format::RankRun));
    const std::int64_t distance = std::int64_t{rank_} - run.first;
    const std::int64_t steps = run.stride != 0 ? distance / run.stride : 0;
    if (steps >= 0 && steps < run.count && steps * run.stride == distance) index = size + steps;
    size += run.count;
  }
  if (index < 0 || size > kMaxWorldSize) return {};
  return {mix(attempt_, fixed.key) + world_, static_cast<int>(size), static_cast<int>(index), fixed.api,
          fixed.first_side != 0};
}

}  // namespace oddrank
