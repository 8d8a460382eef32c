// Defines the messages between collectors and the aggregator.
#pragma once

#include "aggregator/digests/heartbeat.h"
#include "launcher/analysis/log_source.h"

namespace oddrank::message {

// The first message on every connection.
struct Hello {
  std::string node;  // random, and the same after reconnecting
  std::string host;
  bool has_own_job = false;  // it is an `oddrank run`, and not a collector that a rank started

  auto fields() { return std::tie(node, host, has_own_job); }
};

// The ranks of the node's latest launch.
struct RankList {
  std::string job;
  int world_size = 0;
  Ranks ranks;

  auto fields() { return std::tie(job, world_size, ranks); }
};

// A node's regular sign of life. Its times are on the node's clock.
struct Heartbeat {
  Nanoseconds now = 0;
  Nanoseconds last_progress = 0;
  Nanoseconds waiting_since = 0;  // of the rank that has waited longest; 0 if none waits
  std::uint32_t living = 0;
  std::uint32_t busy = 0;
  std::vector<DigestSample> samples;
  std::optional<RankList> rank_list;  // set only when the list has changed
  std::optional<int> exit_status;
  Nanoseconds last_movement = 0;  // which includes computing, reading and writing
  Backlog backlog;

  auto fields() {
    return std::tie(now, last_progress, waiting_since, living, busy, samples, rank_list, exit_status, last_movement,
                    backlog);
  }
};

// Measures a node's clock: the node sends the ping back with its own time filled in.
struct Ping {
  Nanoseconds sent = 0;
  Nanoseconds answered = 0;

  auto fields() { return std::tie(sent, answered); }
};

// Asks for the end of the ranks of these logs.
struct Stop {
  std::vector<std::string> logs;

  auto fields() { return std::tie(logs); }
};

// The aggregator will now be busy with the report.
struct Gathered {
  bool has_all_logs = false;

  auto fields() { return std::tie(has_all_logs); }
};

struct Farewell {
  std::string text;                // the whole report
  std::string verdict;             // its closing lines
  std::optional<int> exit_status;  // none if the job goes on without this node

  auto fields() { return std::tie(text, verdict, exit_status); }
};

using ToAggregator = std::variant<Hello, Heartbeat, Ping, Reply>;
using ToCollector = std::variant<Ping, Request, Stop, Gathered, Farewell>;

}  // namespace oddrank::message
