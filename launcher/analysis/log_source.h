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

    auto fields() { return std::tie(name, attempt, cutoff, clock, world); }
  };
  std::vector<Log> logs;

  auto fields() { return std::tie(logs); }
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
  // Spares a Fetch, if the log is in this process's own reach.
  [[nodiscard]] virtual const LogReader* reader(const std::string& /*name*/) const { return nullptr; }
  // What has to be added to the times of its local logs, if that has been measured.
  [[nodiscard]] virtual std::optional<std::int64_t> clock_offset() const { return std::nullopt; }
};

}  // namespace oddrank
