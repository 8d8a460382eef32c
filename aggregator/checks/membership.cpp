// NCCL communicators whose members do not fit together: in size, in their places, or in their devices.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

using Members = std::vector<const Member*>;

Ranks ranks_in(const Members& members) {
  std::set<Rank> ranks;
  for (const Member* member : members) ranks.insert(member->rank);
  return {ranks.begin(), ranks.end()};
}

// Groups the members by their keys, the smallest group first.
template <class Key>
std::vector<Members> divide(const Members& members, Key key) {
  std::map<decltype(key(*members.front())), Members> by_key;
  for (const Member* member : members) by_key[key(*member)].push_back(member);
  std::vector<Members> sides;
  sides.reserve(by_key.size());
  for (auto& [value, side] : by_key) sides.push_back(std::move(side));
  std::ranges::stable_sort(sides, {}, &Members::size);
  return sides;
}

// Several members have taken the same number. Blames the members whose rank is not that number.
template <class Number>
Ranks usurpers(Members members, Number number) {
  const std::size_t all = members.size();
  std::erase_if(members, [&](const Member* member) { return number(*member) == member->rank; });
  return members.size() < all ? ranks_in(members) : Ranks{};
}

TimedFinding conclude(const Evidence& evidence, const Members& members, Finding finding) {
  finding.kind = FindingKind::kArgumentMismatch;
  finding.group = members.front()->membership.name;
  LocationList locations(evidence);
  Nanoseconds time = 0;
  for (const Member* member : members) {
    const event::Membership& place = member->membership;
    const std::string device = place.device != kUnknownDevice ? fmt::format(", on device {}", place.device) : "";
    locations.add(member->rank, fmt::format("joins as NCCL rank {} of {}{}", place.index, place.size, device),
                  member->joining ? member->joining->site : nullptr);
    if (member->joining && (time == 0 || member->joining->time < time)) time = member->joining->time;
  }
  finding.locations = locations.finish(finding.culprits);
  return {std::move(finding), time};
}

Members sorted(const std::vector<Member>& all) {
  Members members;
  for (const Member& member : all) members.push_back(&member);
  std::ranges::stable_sort(members, {}, &Member::rank);
  return members;
}

TimedFinding explain_conflict(const Evidence& evidence, const Group& contested) {
  const Memberships& memberships = evidence.job.memberships();
  Members members = sorted(memberships.members.at(&contested));
  for (const PlaceConflict& conflict : memberships.conflicts) {
    if (conflict.contested == &contested) members.push_back(&memberships.members.at(conflict.own).front());
  }
  std::ranges::stable_sort(members, {}, &Member::rank);

  Finding finding{.hint = "all members must give the same size, and each a rank of its own from 0 up to it."};
  const std::vector<Members> sizes = divide(members, [](const Member& member) { return member.membership.size; });
  if (sizes.size() > 1) {
    if (sizes.front().size() < sizes.back().size()) finding.culprits = ranks_in(sizes.front());
    finding.message = fmt::format("the size of a new communicator differs: {} passed {}, {} passed {}",
                                  name_ranks(ranks_in(sizes.front())), sizes.front().front()->membership.size,
                                  name_ranks(ranks_in(sizes.back())), sizes.back().front()->membership.size);
  } else {
    const auto index = [](const Member& member) { return static_cast<Rank>(member.membership.index); };
    const Members rivals = divide(members, index).back();
    finding.culprits = usurpers(rivals, index);
    finding.message = fmt::format("{} each joined a new communicator as its rank {}", name_ranks(ranks_in(rivals)),
                                  index(*rivals.front()));
  }
  return conclude(evidence, members, std::move(finding));
}

std::optional<TimedFinding> find_shared_device(const Evidence& evidence, const std::vector<Member>& all) {
  Members members = sorted(all);
  std::set<std::uint32_t> places;
  std::erase_if(members, [&](const Member* member) {
    return member->membership.device_identity.empty() ||
           (member->membership.flags & membership_flags::kMayShareDevice) != 0 ||
           !places.insert(member->membership.index).second;
  });
  if (members.size() < 2) return std::nullopt;
  const Members sharers =
      divide(members, [](const Member& member) { return member.membership.device_identity; }).back();
  if (sharers.size() < 2) return std::nullopt;

  const bool has_failed =
      std::ranges::any_of(members, [](const Member* member) { return member->joining && member->joining->has_failed; });
  const Ranks ranks = ranks_in(sharers);
  return conclude(evidence, sharers,
                  {.severity = has_failed ? Severity::kError : Severity::kWarning,
                   .message = fmt::format("{} {} for {} members of one communicator", name_ranks(ranks),
                                          agree_with(ranks, "uses the same device"), sharers.size()),
                   .culprits = usurpers(sharers, [](const Member& member) { return Rank{member.membership.device}; }),
                   .details = {fmt::format("The device is {}.", sharers.front()->membership.device_identity)},
                   .hint = "choose each rank's device by its local rank, with torch.cuda.set_device or cudaSetDevice, "
                           "before it first communicates."});
}

}  // namespace

std::optional<TimedFinding> find_membership_fault(const Evidence& evidence) {
  const Memberships& memberships = evidence.job.memberships();
  if (!memberships.conflicts.empty()) return explain_conflict(evidence, *memberships.conflicts.front().contested);
  std::optional<TimedFinding> first;
  for (const auto& [group, members] : memberships.members) {
    std::optional<TimedFinding> found = find_shared_device(evidence, members);
    if (found &&
        (!first || std::pair(found->finding.severity, found->time) < std::pair(first->finding.severity, first->time)))
      first = std::move(found);
  }
  return first;
}

}  // namespace oddrank
