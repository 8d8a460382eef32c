// Recognises and describes ranks that have chosen to make no further call on a group.
#pragma once

#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {

inline bool has_departed(const Evidence& evidence, const GroupState& group, Rank rank) {
  const RankStatus status = evidence.outcome(rank).status;
  if (status == RankStatus::kUnknown) return false;
  // A victim tidies up only because its communication has failed.
  const auto& failure = evidence.job.rank(rank).failed_wait;
  if (status == RankStatus::kVictim || failure) return false;
  return evidence.graph.has_left(rank) || group.departures.contains(rank);
}

// Returns what the rank did instead, as in "rank 1 ...". It is empty if that is unknown.
inline std::string add_departure(const Evidence& evidence, const GroupState& group, Rank rank,
                                 LocationList& locations) {
  const auto departure = group.departures.find(rank);
  if (departure == group.departures.end()) {
    locations.add_whereabouts(rank);
    const CallPtr& last = evidence.job.rank(rank).last_call;
    if (evidence.graph.is_stuck(rank) && last) return "called " + name_operation(*last);
    if (evidence.job.is_from_dumps()) return "";
    return evidence.job.rank(rank).finalize ? "called MPI_Finalize" : evidence.outcome(rank).describe();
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
