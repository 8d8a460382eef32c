// Defines the requests and replies of a log source, which serves the logs that one process can see. That process may be
// this one, a node's collector, or a process of `mpirun oddrank analyze`.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "aggregator/digests/block_digests.h"
#include "aggregator/state/rank_state.h"
#include "launcher/runs/rank_log.h"
#include "tracer/reader/reader.h"

namespace oddrank {

// What the logs of a source have gained since they were last listed.
struct Backlog {
  std::uint64_t records = 0;
  std::uint64_t most_calls = 0;  // the most records of communication in one log
  // The most that a ring has turned, in percent.
  std::uint32_t calls_turn = 0;
  std::uint32_t activity_turn = 0;

  void add(const Backlog& other) {
    *this = {records + other.records, std::max(most_calls, other.most_calls), std::max(calls_turn, other.calls_turn),
             std::max(activity_turn, other.activity_turn)};
  }
  auto fields() { return std::tie(records, most_calls, calls_turn, activity_turn); }
};

struct LogInfo {
  std::string name;
  format::FileHeader header{};
  format::Identity identity{};
  std::string job;
  Observation observation;  // on its host's clock
  bool is_local = false;
  Links links;

  auto fields() { return std::tie(name, header, identity, job, observation, is_local, links); }
};

namespace request {

// Answered by a Listing.
struct List {
  bool with_links = false;

  auto fields() { return std::tie(with_links); }
};

// Answered by a BlockDigests.
struct Scan {
  struct Log {
    std::string name;
    std::uint64_t attempt = 0;
    Nanoseconds cutoff = 0;
    std::optional<ClockId> clock;
    std::uint64_t world = 0;
    Reach from;  // the scan runs from here to where the log ended when it was listed

    auto fields() { return std::tie(name, attempt, cutoff, clock, world, from); }
  };
  std::vector<Log> logs;
  bool takes_digests = true;

  auto fields() { return std::tie(logs, takes_digests); }
};

// Answered by Parts, one for each log.
struct Excerpt {
  std::optional<Plan> plan;         // set in the first request after a scan
  bool is_whole = true;             // otherwise without operators, kernels and tensors
  std::vector<std::uint32_t> logs;  // indices into the logs of the scan
  std::uint64_t bytes_each = 0;

  auto fields() { return std::tie(plan, is_whole, logs, bytes_each); }
};

// Answered by Parts, with the next part of the packed file.
struct Fetch {
  std::string name;
  bool is_from_start = true;

  auto fields() { return std::tie(name, is_from_start); }
};

// Takes the ranks' stacks. Answered by an empty Listing.
struct Sample {
  struct Log {
    std::string name;
    bool samples_itself = false;
    ThreadId leading_thread = 0;

    auto fields() { return std::tie(name, samples_itself, leading_thread); }
  };
  std::vector<Log> logs;

  auto fields() { return std::tie(logs); }
};

}  // namespace request

struct Listing {
  std::vector<LogInfo> logs;
  std::vector<std::string> problems;

  auto fields() { return std::tie(logs, problems); }
};

struct Parts {
  struct Part {
    std::string bytes;
    bool has_more = false;
    std::string defect;

    auto fields() { return std::tie(bytes, has_more, defect); }
  };
  std::vector<Part> parts;

  auto fields() { return std::tie(parts); }
};

struct Refusal {
  std::string reason;

  auto fields() { return std::tie(reason); }
};

using Request = std::variant<request::List, request::Scan, request::Excerpt, request::Fetch, request::Sample>;
using Reply = std::variant<Refusal, Listing, BlockDigests, Parts>;

// All sources are asked before any is waited for, so that they work at the same time.
class LogSource {
 public:
  virtual ~LogSource() = default;
  virtual void ask(Request request) = 0;
  // Waits for the reply, which is a Refusal if the source is out of reach.
  virtual Reply answer() = 0;
  [[nodiscard]] virtual bool is_remote() const { return false; }
  // Spares a Fetch, if the log is in this process's own reach.
  [[nodiscard]] virtual const LogReader* reader(const std::string& /*name*/) const { return nullptr; }
  // What has to be added to the times of its local logs, if that has been measured.
  [[nodiscard]] virtual std::optional<std::int64_t> clock_offset() const { return std::nullopt; }
};

}  // namespace oddrank
