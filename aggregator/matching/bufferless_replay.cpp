#include "aggregator/matching/bufferless_replay.h"

#include <algorithm>
#include <span>
#include <unordered_map>
#include <utility>

namespace oddrank {
namespace {

constexpr std::size_t kStepsBetweenAdvances = 4096;
// A rank this far ahead of a message that is never received, or of a rank with no log, is not followed.
constexpr std::size_t kMaxLead = 1U << 18;

bool is_replayed(const Call& call) {
  return call.library().may_buffer && call.op != Op::kInit && call.op != Op::kFinalize;
}

// An empty message is a signal, which no library holds back for want of room.
bool is_signal(const Call& call) {
  return call.op == Op::kSend && !call.operands.empty() && call.operands.front().count == 0;
}

bool can_block(const Call& call) {
  return is_replayed(call) && call.op != Op::kBufferedSend && call.op != Op::kProbe && !is_signal(call);
}

}  // namespace

void BufferlessReplay::add_call(const CallPtr& call) {
  if (is_over_ || !is_replayed(*call)) return;
  Course& course = ranks_[static_cast<std::size_t>(call->rank)];
  // Calls of different threads have no order to replay.
  if (course.thread != 0 && course.thread != call->thread) return give_up();
  course.thread = call->thread;
  if (is_receive(call->op)) {
    call->depends_on_timing =
        std::exchange(course.has_probed, call->op == Op::kProbe) || call->peer == kAnyPeer || is_probe(call->op);
  }
  if (call->op == Op::kProbe) return;
  call->awaits_replay = true;
  push(call, Action::kIssue);
  if (call->has(call_flags::kBlocking)) add_wait({&call, 1});
}

void BufferlessReplay::add_wait(std::span<const CallPtr> calls) {
  for (const CallPtr& call : calls) {
    if (can_block(*call)) push(call, call->depends_on_timing ? Action::kFind : Action::kWait);
    call->was_awaited = true;
  }
}

// A send that a test found complete is taken to be buffered, which is as legal as the opposite.
void BufferlessReplay::add_completion(const CallPtr& call, bool has_failed) {
  if (has_failed) return give_up();
  if (!call->was_awaited && can_block(*call) && !is_send(call->op)) push(call, Action::kFind);
}

void BufferlessReplay::push(const CallPtr& call, Action action) {
  if (is_over_) return;
  ranks_[static_cast<std::size_t>(call->rank)].steps.push_back({call, action});
  if (++steps_since_advance_ >= kStepsBetweenAdvances + ranks_.size()) advance();
}

void BufferlessReplay::give_up() {
  if (!std::exchange(is_over_, true)) std::ranges::fill(ranks_, Course{});
}

bool BufferlessReplay::advance(Course& course) {
  const std::size_t before = course.steps.size();
  for (; !course.steps.empty(); course.steps.pop_front()) {
    TrackedCall& call = *course.steps.front().call;
    if (course.steps.front().action == Action::kIssue) {
      call.awaits_replay = false;
      if (call.rendezvous) --call.rendezvous->missing;
    } else if (!call.rendezvous || call.rendezvous->missing > 0) {
      break;
    }
  }
  return course.steps.size() != before;
}

void BufferlessReplay::advance() {
  steps_since_advance_ = 0;
  for (bool has_moved = !is_over_; has_moved;) {
    has_moved = false;
    for (Course& course : ranks_) has_moved |= advance(course);
  }
  if (!is_over_) look_for_cycle();
  if (std::ranges::any_of(ranks_, [](const Course& course) { return course.steps.size() > kMaxLead; })) give_up();
}

void BufferlessReplay::look_for_cycle() {
  // Only a call whose partners are known can be in a cycle: others may just be waiting for a log to be read.
  const auto blocked_call = [&](Rank rank) -> const CallPtr* {
    const std::deque<Step>& steps = ranks_[static_cast<std::size_t>(rank)].steps;
    return !steps.empty() && steps.front().call->rendezvous ? &steps.front().call : nullptr;
  };
  std::unordered_map<const Rendezvous*, Rank> held_up_by;
  for (Rank rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (const CallPtr* call = blocked_call(rank)) held_up_by.emplace((*call)->rendezvous.get(), -1);
  }
  for (Rank rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (blocked_call(rank) == nullptr) continue;
    for (const Step& step : ranks_[static_cast<std::size_t>(rank)].steps) {
      const auto awaited =
          step.action == Action::kIssue ? held_up_by.find(step.call->rendezvous.get()) : held_up_by.end();
      if (awaited != held_up_by.end()) awaited->second = rank;
    }
  }
  std::vector<Rank> reached_from(ranks_.size(), -1);
  for (Rank start = 0; start < std::ssize(ranks_); ++start) {
    Calls path;
    Rank rank = start;
    for (; rank >= 0 && blocked_call(rank) != nullptr && reached_from[static_cast<std::size_t>(rank)] < 0;
         rank = held_up_by.at(path.back()->rendezvous.get())) {
      reached_from[static_cast<std::size_t>(rank)] = start;
      path.push_back(*blocked_call(rank));
    }
    if (rank < 0 || reached_from[static_cast<std::size_t>(rank)] != start) continue;
    path.erase(path.begin(), std::ranges::find(path, rank, &Call::rank));
    const auto is_by_chance = [&](const CallPtr& call) {
      return ranks_[static_cast<std::size_t>(call->rank)].steps.front().action == Action::kFind;
    };
    if (std::ranges::none_of(path, is_by_chance)) cycle_ = std::move(path);
    return give_up();
  }
}

}  // namespace oddrank
