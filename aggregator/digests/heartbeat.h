// Gathers a rank's heartbeat, all that is sent while nothing is wrong: whether it moves, and a few digest samples.
#pragma once

#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "aggregator/digests/id_hashes.h"

namespace oddrank {

// A group's rolling digest, which covers all of its collectives up to number `sequence`.
struct DigestSample {
  std::uint64_t group;
  std::uint64_t sequence;
  std::uint32_t digest;

  auto fields() { return std::tie(group, sequence, digest); }
};

// Follows one log, and keeps what its next heartbeat needs.
class HeartbeatTaker {
 public:
  HeartbeatTaker(std::uint64_t attempt, int rank) : ids_(attempt, rank) {}

  void add(const Stretch& stretch);

  // Samples each group that has moved on, at its latest call and at the roundest call number since the last time.
  // Members never report at the same call, but they all pass the same round numbers.
  std::vector<DigestSample> take_samples(std::size_t most);

  [[nodiscard]] Nanoseconds last_progress() const { return last_progress_; }
  // This is only a guess, which decides no more than when the logs are examined.
  [[nodiscard]] bool is_waiting() const { return !waits_.empty() || unfinished_on_device_ != 0; }
  [[nodiscard]] bool has_finalized() const { return has_finalized_; }

 private:
  struct Progress {
    DigestSample latest;
    DigestSample roundest;
    Nanoseconds since;
  };

  void add_call(const format::Call& call, Nanoseconds time);
  void end_waits_for(CallId call);
  void set_wait(ThreadId thread, CallId call);

  IdHashes ids_;
  std::unordered_map<GroupId, Progress> unreported_;
  std::vector<std::pair<ThreadId, CallId>> waits_;  // 0 for a wait that ends with a Resume
  CallId unfinished_on_device_ = 0;
  Nanoseconds last_progress_ = 0;
  bool has_finalized_ = false;
};

// Compares the members' digest samples. It keeps a fixed number for each group, however long the job runs.
class DigestSampleBook {
 public:
  // Returns false if the sample tells nothing new.
  bool add(const DigestSample& sample);
  // How many groups' members have been found to differ.
  [[nodiscard]] std::size_t conflicts() const { return conflicting_.size(); }

 private:
  std::unordered_map<std::uint64_t, std::map<std::uint64_t, std::uint32_t>> groups_;
  std::set<std::uint64_t> conflicting_;
};

}  // namespace oddrank
