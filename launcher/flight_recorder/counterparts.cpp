// A dump does not say what its rank was doing. It is taken to wait for those unfinished calls that a peer has not made.
#include <algorithm>

#include "launcher/flight_recorder/imported_job.h"

namespace oddrank::flight {
namespace {

struct Issued {
  Rank rank;
  ImportedCall* call;
};

bool is_whole(const ImportedRank& rank) { return rank.dump != nullptr && rank.dump->damage.empty(); }
bool has_every_call(const ImportedRank& rank) { return is_whole(rank) && !rank.dump->has_wrapped; }

void match_collectives(ImportedJob& job, const ImportedGroup& group, const std::vector<Issued>& calls) {
  std::unordered_map<Rank, std::uint64_t> reached;
  std::uint64_t completed = 0;
  std::uint64_t ended = 0;
  for (const auto& [rank, call] : calls) {
    reached[rank] = std::max(reached[rank], call->entry->sequence);
    if (call->state == State::kCompleted) completed = std::max(completed, call->entry->sequence);
    if (call->state != State::kUnfinished) ended = std::max(ended, call->entry->sequence);
  }
  // Some member surely lacks a call beyond `known_reach`. Beyond `seen_reach`, nothing says that all have made it.
  std::uint64_t known_reach = ~std::uint64_t{0};
  std::uint64_t seen_reach = known_reach;
  for (const Rank member : group.members) {
    ImportedRank& own = job.rank(member);
    const bool is_known = has_every_call(own) || (is_whole(own) && reached.contains(member));
    const std::uint64_t last = reached[member];
    own.is_behind |= is_known && last < completed;
    seen_reach = std::min(seen_reach, last);
    if (is_known) known_reach = std::min(known_reach, last);
  }
  for (const auto& [rank, call] : calls) {
    const std::uint64_t sequence = call->entry->sequence;
    if (sequence <= completed) call->state = State::kCompleted;
    call->is_awaited =
        call->op && sequence > completed && (sequence > known_reach || sequence > std::max(seen_reach, ended));
    if (call->is_awaited || sequence > ended) job.unfinished.insert(rank);
  }
}

struct Link {
  std::vector<ImportedCall*> sends;
  std::vector<ImportedCall*> receives;
};

// Marks as awaited the newest `count` calls that have not completed. Returns whether there were enough.
bool await_newest(const std::vector<ImportedCall*>& calls, std::ptrdiff_t count) {
  for (auto call = calls.rbegin(); call != calls.rend() && count > 0; ++call) {
    if ((*call)->state == State::kCompleted) continue;
    (*call)->is_awaited = (*call)->is_compared = true;
    --count;
  }
  return count <= 0;
}

void match_link(ImportedJob& job, const ImportedGroup& group, std::array<Rank, 2> ends, Link& link, bool is_countable) {
  const auto is_over = [](const ImportedCall* call) { return call->state != State::kUnfinished; };
  for (const auto* side : {&link.sends, &link.receives}) {
    for (ImportedCall* call : *side) call->has_operands = call->is_compared = is_countable && group.pairs_in_order();
  }
  if (is_countable) {
    job.messages += std::min(link.sends.size(), link.receives.size());
  } else {
    job.messages += std::erase_if(link.sends, is_over);
    std::erase_if(link.receives, is_over);
  }
  const std::ptrdiff_t surplus = std::ssize(link.sends) - std::ssize(link.receives);
  job.are_messages_in_doubt |= !is_countable && surplus != 0 && group.pairs_in_order();
  job.rank(ends[1]).is_behind |= !await_newest(link.sends, surplus);
  job.rank(ends[0]).is_behind |= !await_newest(link.receives, -surplus);
}

void match_messages(ImportedJob& job, const ImportedGroup& group, const std::vector<Issued>& calls) {
  std::map<std::array<Rank, 2>, Link> links;
  std::set<Rank> with_wildcards;
  for (const auto& [rank, call] : calls) {
    if (call->peer == kAnyPeer) {
      with_wildcards.insert(rank);
      call->has_operands = false;
      call->is_awaited = call->is_compared = call->state == State::kUnfinished;
    } else if (const Rank peer = group.members[static_cast<std::size_t>(call->peer)]; call->op == Op::kSend) {
      links[{rank, peer}].sends.push_back(call);
    } else {
      links[{peer, rank}].receives.push_back(call);
    }
  }
  for (auto& [ends, link] : links) {
    match_link(
        job, group, ends, link,
        has_every_call(job.rank(ends[0])) && has_every_call(job.rank(ends[1])) && !with_wildcards.contains(ends[1]));
    const auto is_open = [](const ImportedCall* call) {
      return call->state == State::kUnfinished && !call->is_awaited;
    };
    if (std::ranges::any_of(link.sends, is_open) && std::ranges::any_of(link.receives, is_open))
      job.unfinished.insert(ends.begin(), ends.end());
  }
  for (const auto& [rank, call] : calls) {
    if (call->is_awaited) job.unfinished.insert(rank);
  }
}

}  // namespace

void find_counterparts(ImportedJob& job) {
  std::vector<std::vector<Issued>> collectives(job.groups.size());
  std::vector<std::vector<Issued>> messages(job.groups.size());
  for (Rank rank = 0; rank < job.size(); ++rank) {
    for (ImportedCall& call : job.rank(rank).calls) {
      if (!call.entry->is_message || call.op)
        (call.entry->is_message ? messages : collectives)[call.group].push_back({rank, &call});
    }
  }
  for (std::size_t group = 0; group < job.groups.size(); ++group) {
    match_collectives(job, job.groups[group], collectives[group]);
    match_messages(job, job.groups[group], messages[group]);
  }
}

}  // namespace oddrank::flight
