#include "aggregator/matching/message_matcher.h"

#include <algorithm>
#include <utility>

namespace oddrank {
namespace {

// Beyond this, the other side has no log, or is so far behind that it has to catch up by numbers.
constexpr std::size_t kMaxQueued = 1U << 18;

bool is_wildcard(const Call& receive) { return receive.peer == kAnyPeer || receive.tag == kAnyTag; }

bool compete(const Call& earlier, const Call& later) {
  return (earlier.peer == kAnyPeer || earlier.peer == later.peer) &&
         (earlier.tag == kAnyTag || earlier.tag == later.tag);
}

}  // namespace

bool MessageMatcher::could_take(const Call& receive, const Call& send) {
  return send.peer == receive.index && (receive.peer == kAnyPeer || receive.peer == send.index) &&
         (receive.tag == kAnyTag || receive.tag == send.tag);
}

MessageMatcher::Link& MessageMatcher::link(int sender, int receiver) {
  const auto [entry, is_new] = links_.try_emplace({receiver, sender});
  if (is_new) entry->second.is_exact = !members_with_gaps_.contains(sender) && !members_with_gaps_.contains(receiver);
  return entry->second;
}

bool MessageMatcher::is_exact(int sender, int receiver) const {
  const auto found = links_.find({receiver, sender});
  if (found != links_.end()) return found->second.is_exact;
  return !members_with_gaps_.contains(sender) && !members_with_gaps_.contains(receiver);
}

void MessageMatcher::add(const CallPtr& call) {
  if (is_send(call->op)) {
    offer(link(call->index, call->peer), call);
  } else if (call->op != Op::kProbe) {
    call->posted_as = ++receives_;
    inboxes_[call->index].unfinished.emplace(call->posted_as, call);
  }
}

void MessageMatcher::finish(const CallPtr& call, bool took_place) {
  if (!took_place) meet({&call, 1});
  if (call->op == Op::kProbe) return;
  if (is_send(call->op)) {
    if (!took_place) std::erase(link(call->index, call->peer).sends, call);
    return;
  }
  Inbox& inbox = inboxes_[call->index];
  if (took_place && is_wildcard(*call)) return lose_track_of(call->index);
  if (inbox.unfinished.erase(call->posted_as) == 0) return;
  if (took_place && (call->was_wildcard || inbox.wildcard)) note_wildcards(inbox, call);
  if (took_place) release(inbox, call);
  const auto held = inbox.held_by.extract(call->posted_as);
  if (!held) return;
  for (const auto& [number, receive] : held.mapped()) release(inbox, receive);
}

void MessageMatcher::note_wildcards(Inbox& inbox, const CallPtr& receive) {
  Link& own = link(receive->peer, receive->index);
  const Nanoseconds previous = std::exchange(own.last_receive, receive->time);
  if (receive->was_wildcard) {
    own.wildcard = inbox.wildcard = receive;
    return;
  }
  // A sender's messages do not overtake each other, so only its first since the wildcard was within that one's reach.
  const TrackedCall& wildcard = *inbox.wildcard;
  if (wildcard.has(call_flags::kIgnoresSource) && wildcard.peer != receive->peer && wildcard.tag == receive->tag &&
      wildcard.thread == receive->thread && wildcard.completed <= receive->time && previous < wildcard.time)
    receive->forerunner = inbox.wildcard;
}

CallPtr MessageMatcher::wildcard_that_took(int sender, int receiver) const {
  const auto found = links_.find({receiver, sender});
  return found != links_.end() ? found->second.wildcard : nullptr;
}

void MessageMatcher::release(Inbox& inbox, const CallPtr& receive) {
  for (const auto& [number, earlier] : inbox.unfinished) {
    if (number > receive->posted_as) break;
    if (compete(*earlier, *receive)) return void(inbox.held_by[number].emplace(receive->posted_as, receive));
  }
  offer(link(receive->peer, receive->index), receive);
}

MessageMatcher::Inbox::InOrder MessageMatcher::Inbox::posted() const {
  InOrder all = unfinished;
  for (const auto& [number, held] : held_by) all.insert(held.begin(), held.end());
  return all;
}

void MessageMatcher::offer(Link& link, const CallPtr& call) {
  const bool sends = is_send(call->op);
  std::deque<CallPtr>& own = sends ? link.sends : link.receives;
  std::deque<CallPtr>& other = sends ? link.receives : link.sends;
  const auto partner = link.is_exact ? std::ranges::find(other, call->tag, &Call::tag) : other.end();
  if (partner != other.end()) {
    sends ? pair(call, *partner) : pair(*partner, call);
    other.erase(partner);
    return;
  }
  own.push_back(call);
  if (own.size() > kMaxQueued) {
    own.pop_front();
    link.is_exact = false;
    has_uncompared_calls_ = true;
  }
  if (!link.is_exact) regain_track(link);
}

// Where both sides have counted as many messages, with the same tags, all earlier ones have paired up.
void MessageMatcher::regain_track(Link& link) {
  while (!link.sends.empty() && !link.receives.empty()) {
    const Call& send = *link.sends.front();
    const Call& receive = *link.receives.front();
    const bool is_numbered = !receive.has(call_flags::kUnnumbered);
    if (is_numbered && send.sequence == receive.sequence && send.digest == receive.digest) {
      link.is_exact = true;
      for (const CallPtr& queued : std::exchange(link.receives, {})) offer(link, queued);
      return;
    }
    const bool drops_send = !is_numbered || send.sequence <= receive.sequence;
    const bool drops_receive = !is_numbered || send.sequence >= receive.sequence;
    if (drops_send) link.sends.front()->match = Match::kMatched;
    if (drops_send) link.sends.pop_front();
    if (drops_receive) link.receives.pop_front();
  }
}

void MessageMatcher::pair(const CallPtr& send, const CallPtr& receive) {
  send->match = receive->match = Match::kMatched;
  send->last_partner = {receive->rank, receive->time, receive->site};
  receive->last_partner = {send->rank, send->time, send->site};
  matched_ += send->serves_another ? 0 : 1;
  meet(std::array{send, receive});
  constexpr std::size_t kMostRaces = 16;
  const auto is_known = [&](const Race& race) { return race.receive->site == receive->site; };
  if (receive->forerunner && races_.size() < kMostRaces && std::ranges::none_of(races_, is_known))
    races_.push_back({send, receive});
  if (auto difference = compare_message(send, receive)) mismatches_.add(std::move(*difference));
}

void MessageMatcher::lose_track_of(int member) {
  members_with_gaps_.insert(member);
  inboxes_.erase(member);
  for (auto& [ends, known] : links_) {
    if (ends.first == member) known.receives.clear();
    if (ends.second == member) known.sends.clear();
    if (ends.first == member || ends.second == member) known.is_exact = false;
  }
}

MessageMatcher::Snapshot MessageMatcher::snapshot() const {
  Snapshot open;
  MismatchList mismatches = mismatches_;
  std::map<int, std::list<CallPtr>> sends_to;
  for (const auto& [ends, known] : links_) {
    if (!known.sends.empty())
      sends_to[ends.first].insert(sends_to[ends.first].end(), known.sends.begin(), known.sends.end());
  }
  for (const auto& [receiver, inbox] : inboxes_) {
    std::list<CallPtr>& sends = sends_to[receiver];
    bool is_guesswork = false;
    for (const auto& posted : inbox.posted()) {
      const CallPtr& receive = posted.second;
      const auto fits = [&](const CallPtr& send) { return could_take(*receive, *send); };
      const auto send = std::ranges::find_if(sends, fits);
      if (send == sends.end()) {
        if (!receive->is_finished) open.lone_receives.push_back(receive);
        continue;
      }
      const auto is_rival = [&](const CallPtr& rival) { return rival->index != (*send)->index && fits(rival); };
      is_guesswork |= receive->peer == kAnyPeer && std::any_of(send, sends.end(), is_rival);
      auto difference = compare_message(*send, receive);
      if (difference && !is_guesswork && is_exact((*send)->index, receiver)) mismatches.add(std::move(*difference));
      open.partners.emplace(receive.get(), *send);
      open.partners.emplace(send->get(), receive);
      sends.erase(send);
    }
  }
  for (const auto& [receiver, sends] : sends_to)
    open.lone_sends.insert(open.lone_sends.end(), sends.begin(), sends.end());
  open.mismatches = std::move(mismatches.entries());
  return open;
}

bool MessageMatcher::is_awaited(int member) const {
  return std::ranges::any_of(links_, [&](const auto& entry) {
    const auto [receiver, sender] = entry.first;
    return (receiver == member && !entry.second.sends.empty()) || (sender == member && !entry.second.receives.empty());
  });
}

bool MessageMatcher::is_idle() const {
  return mismatches_.empty() && !has_uncompared_calls_ &&
         std::ranges::all_of(links_, [](const auto& entry) { return entry.second.sends.empty(); }) &&
         std::ranges::all_of(inboxes_, [](const auto& entry) { return entry.second.unfinished.empty(); });
}

}  // namespace oddrank
