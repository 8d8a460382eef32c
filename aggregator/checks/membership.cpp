// NCCL communicators whose members do not fit together: in size, in their places, or in their devices.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

using Seats = std::vector<const Seat*>;

Ranks ranks_in(const Seats& seats) {
  std::set<Rank> ranks;
  for (const Seat* seat : seats) ranks.insert(seat->rank);
  return {ranks.begin(), ranks.end()};
}

// The smallest first.
template <class Key>
std::vector<Seats> divide(const Seats& seats, Key key) {
  std::map<decltype(key(*seats.front())), Seats> by_key;
  for (const Seat* seat : seats) by_key[key(*seat)].push_back(seat);
  std::vector<Seats> sides;
  sides.reserve(by_key.size());
  for (auto& [value, side] : by_key) sides.push_back(std::move(side));
  std::ranges::stable_sort(sides, {}, &Seats::size);
  return sides;
}

// Of members that have taken the same number, those for which it is not their own are to blame.
template <class Number>
Ranks usurpers(Seats seats, Number number) {
  const std::size_t all = seats.size();
  std::erase_if(seats, [&](const Seat* seat) { return number(*seat) == seat->rank; });
  return seats.size() < all ? ranks_in(seats) : Ranks{};
}

TimedFinding conclude(const Evidence& evidence, const Seats& seats, Finding finding) {
  finding.kind = FindingKind::kArgumentMismatch;
  finding.group = seats.front()->membership.name;
  LocationList locations(evidence);
  Nanoseconds time = 0;
  for (const Seat* seat : seats) {
    const event::Membership& place = seat->membership;
    const std::string device = place.device != kUnknownDevice ? fmt::format(", on device {}", place.device) : "";
    locations.add(seat->rank, fmt::format("joins as NCCL rank {} of {}{}", place.index, place.size, device),
                  seat->joining ? seat->joining->site : nullptr);
    if (seat->joining && (time == 0 || seat->joining->time < time)) time = seat->joining->time;
  }
  finding.locations = locations.finish(finding.culprits);
  return {std::move(finding), time};
}

Seats sorted(const std::vector<Seat>& all) {
  Seats seats;
  for (const Seat& seat : all) seats.push_back(&seat);
  std::ranges::stable_sort(seats, {}, &Seat::rank);
  return seats;
}

TimedFinding explain_conflict(const Evidence& evidence, const Group& contested) {
  const Rosters& rosters = evidence.world.rosters();
  Seats seats = sorted(rosters.seats.at(&contested));
  for (const SeatConflict& conflict : rosters.conflicts) {
    if (conflict.contested == &contested) seats.push_back(&rosters.seats.at(conflict.own).front());
  }
  std::ranges::stable_sort(seats, {}, &Seat::rank);

  Finding finding{.hint = "all members must give the same size, and each a rank of its own from 0 up to it."};
  const std::vector<Seats> sizes = divide(seats, [](const Seat& seat) { return seat.membership.size; });
  if (sizes.size() > 1) {
    if (sizes.front().size() < sizes.back().size()) finding.culprits = ranks_in(sizes.front());
    finding.message = fmt::format("the size of a new communicator differs: {} passed {}, {} passed {}",
                                  name_ranks(ranks_in(sizes.front())), sizes.front().front()->membership.size,
                                  name_ranks(ranks_in(sizes.back())), sizes.back().front()->membership.size);
  } else {
    const auto index = [](const Seat& seat) { return static_cast<Rank>(seat.membership.index); };
    const Seats rivals = divide(seats, index).back();
    finding.culprits = usurpers(rivals, index);
    finding.message = fmt::format("{} each joined a new communicator as its rank {}", name_ranks(ranks_in(rivals)),
                                  index(*rivals.front()));
  }
  return conclude(evidence, seats, std::move(finding));
}

std::optional<TimedFinding> find_shared_device(const Evidence& evidence, const std::vector<Seat>& all) {
  Seats seats = sorted(all);
  std::set<std::uint32_t> places;
  std::erase_if(seats, [&](const Seat* seat) {
    return seat->membership.device_identity.empty() ||
           (seat->membership.flags & membership_flags::kMayShareDevice) != 0 ||
           !places.insert(seat->membership.index).second;
  });
  if (seats.size() < 2) return std::nullopt;
  const Seats sharers = divide(seats, [](const Seat& seat) { return seat.membership.device_identity; }).back();
  if (sharers.size() < 2) return std::nullopt;

  const bool has_failed =
      std::ranges::any_of(seats, [](const Seat* seat) { return seat->joining && seat->joining->has_failed; });
  const Ranks ranks = ranks_in(sharers);
  return conclude(evidence, sharers,
                  {.severity = has_failed ? Severity::kError : Severity::kWarning,
                   .message = fmt::format("{} {} for {} members of one communicator", name_ranks(ranks),
                                          agree_with(ranks, "uses the same device"), sharers.size()),
                   .culprits = usurpers(sharers, [](const Seat& seat) { return Rank{seat.membership.device}; }),
                   .details = {fmt::format("The device is {}.", sharers.front()->membership.device_identity)},
                   .hint = "choose each rank's device by its local rank, with torch.cuda.set_device or cudaSetDevice, "
                           "before it first communicates."});
}

}  // namespace

std::optional<TimedFinding> find_roster_fault(const Evidence& evidence) {
  const Rosters& rosters = evidence.world.rosters();
  if (!rosters.conflicts.empty()) return explain_conflict(evidence, *rosters.conflicts.front().contested);
  std::optional<TimedFinding> first;
  for (const auto& [group, seats] : rosters.seats) {
    std::optional<TimedFinding> found = find_shared_device(evidence, seats);
    if (found &&
        (!first || std::pair(found->finding.severity, found->time) < std::pair(first->finding.severity, first->time)))
      first = std::move(found);
  }
  return first;
}

}  // namespace oddrank
