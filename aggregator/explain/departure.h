// Ranks that will make no further call on a group, of their own will.
#pragma once

#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {

inline bool has_departed(const Evidence& evidence, const GroupState& group, Rank rank) {
  const Standing standing = evidence.fate(rank).standing;
  if (standing == Standing::kUnknown) return false;
  // A victim tidies up only because its communication has failed.
  const auto& failure = evidence.world.rank(rank).failed_wait;
  if (standing == Standing::kVictim || failure) return false;
  return evidence.graph.has_left(rank) || group.departures.contains(rank);
}

// Returns what the rank did instead, as in "rank 1 ...". It is empty if that is unknown.
inline std::string add_departure(const Evidence& evidence, const GroupState& group, Rank rank,
                                 LocationList& locations) {
  const auto departure = group.departures.find(rank);
  if (departure == group.departures.end()) {
    locations.add_whereabouts(rank);
    const CallPtr& last = evidence.world.rank(rank).last_call;
    if (evidence.graph.is_stuck(rank) && last) return "called " + name_operation(*last);
    if (evidence.world.is_from_dumps()) return "";
    return evidence.world.rank(rank).finalize ? "called MPI_Finalize" : evidence.fate(rank).describe();
  }
  const std::string exception = locations.add_handled_exception(rank, *departure->second.site);
  const Library& library = group.group.library();
  locations.add(rank, std::string(library.call_that_leaves_group), departure->second.site);
  return std::string(library.having_left_group) + (exception.empty() ? "" : " while handling " + exception);
}

// ", and exited instead", to end a sentence about these ranks.
inline std::string phrase_instead(const Ranks& ranks, const std::string& deed) {
  return deed.empty() ? "" : ", and " + agree_with(ranks, deed) + " instead";
}

}  // namespace oddrank
