#include "launcher/analysis/excerpt_stream.h"

#include <algorithm>
#include <queue>

#include "launcher/analysis/excerpt_queue.h"

namespace oddrank {
namespace {

constexpr std::size_t kBytesInAll = 96U << 20;
constexpr std::size_t kLeastBytesEach = 4U << 10;
constexpr std::size_t kMostBytesEach = 1U << 20;
// An answer may hold a whole chunk of each log, however little was asked for.
constexpr std::size_t kLogsInRequest = 1024;

struct Inflow {
  Assignment::Log target;
  ExcerptQueue records;
  bool has_more = true;
  bool has_begun = false;
  bool has_failed = false;
  std::string defect;

  [[nodiscard]] std::size_t unread() const { return records.size(); }
};

class ExcerptStream {
 public:
  ExcerptStream(const std::vector<Assignment>& assignments, const ExcerptTerms& terms)
      : assignments_(assignments), terms_(terms) {
    for (const Assignment& assignment : assignments) {
      std::vector<Inflow>& inflows = inflows_.emplace_back();
      for (const Assignment::Log& log : assignment.logs) inflows.push_back({log});
      count_ += inflows.size();
    }
    bytes_each_ = std::clamp(kBytesInAll / std::max<std::size_t>(count_, 1), kLeastBytesEach, kMostBytesEach);
  }

  std::uint64_t feed_all() {
    // The logs are read side by side, and all end together, so their count would show nothing.
    if (terms_.progress != nullptr) terms_.progress->begin("comparing calls", std::nullopt);
    // Ties go by rank, so that the order does not depend on the log sources.
    using Turn = std::tuple<Nanoseconds, Rank, Inflow*>;
    std::priority_queue<Turn, std::vector<Turn>, std::greater<>> behind;
    for (std::vector<Inflow>& inflows : inflows_) {
      for (Inflow& inflow : inflows)
        behind.emplace(inflow.target.log->feeder.read_up_to(), inflow.target.log->rank(), &inflow);
    }
    refill(true);
    while (!behind.empty()) {
      Inflow& inflow = *std::get<Inflow*>(behind.top());
      behind.pop();
      RankLog& log = *inflow.target.log;
      if (inflow.unread() == 0 && inflow.has_more) refill(false);
      const Nanoseconds cutoff = log.observation.stopped ? log.observation.stopped->now : terms_.cutoff;
      const Bytes records = inflow.records.front();
      const Bytes rest =
          log.feeder.add_excerpt({*inflow.target.state, log.rank(), log.reader, cutoff}, records, kCallsInTurn);
      if (terms_.progress != nullptr) terms_.progress->advance(records.size() - rest.size());
      inflow.records.pop(rest.size());
      if (inflow.unread() != 0 || inflow.has_more) {
        behind.emplace(log.feeder.read_up_to(), log.rank(), &inflow);
      } else {
        finish(inflow);
      }
    }
    return remote_bytes_;
  }

 private:
  void refill(bool is_first) {
    std::size_t most = 0;
    for (const std::vector<Inflow>& inflows : inflows_) most = std::max(most, inflows.size());
    for (std::size_t first = 0; first < most; first += kLogsInRequest) refill(first, is_first && first == 0);
  }

  void refill(std::size_t first, bool sends_plan) {
    std::vector<std::vector<std::uint32_t>> asked(assignments_.size());
    for (std::size_t source = 0; source < assignments_.size(); ++source) {
      for (std::size_t index = first; index < std::min(first + kLogsInRequest, inflows_[source].size()); ++index) {
        const Inflow& inflow = inflows_[source][index];
        if (inflow.has_more && inflow.unread() < bytes_each_ / 2)
          asked[source].push_back(static_cast<std::uint32_t>(index));
      }
      if (asked[source].empty()) continue;
      assignments_[source].source->ask(
          request::Excerpt{sends_plan ? std::optional(plan_for(assignments_[source])) : std::nullopt, terms_.is_whole,
                           asked[source], bytes_each_});
    }
    for (std::size_t source = 0; source < assignments_.size(); ++source) {
      if (asked[source].empty()) continue;
      const std::uint64_t bytes = take(assignments_[source].source->answer(), asked[source], inflows_[source]);
      remote_bytes_ += assignments_[source].source->is_remote() ? bytes : 0;
    }
  }

  [[nodiscard]] Plan plan_for(const Assignment& assignment) const {
    Plan plan;
    for (const std::uint64_t key : assignment.series) {
      if (const auto ranges = terms_.plan.series.find(key); ranges != terms_.plan.series.end())
        plan.series.insert(*ranges);
    }
    return plan;
  }

  std::uint64_t take(Reply reply, const std::vector<std::uint32_t>& asked, std::vector<Inflow>& inflows) const {
    auto* parts = std::get_if<Parts>(&reply);
    if (parts == nullptr || parts->parts.size() != asked.size()) {
      const auto* refusal = std::get_if<Refusal>(&reply);
      for (Inflow& inflow : inflows) {
        inflow.has_failed |= inflow.has_more;
        if (std::exchange(inflow.has_more, false))
          inflow.defect = "could not be read: " + (refusal != nullptr ? refusal->reason : "the answer made no sense");
      }
      return 0;
    }
    std::uint64_t bytes = 0;
    for (std::size_t index = 0; index < asked.size(); ++index) {
      Inflow& inflow = inflows[asked[index]];
      Parts::Part& part = parts->parts[index];
      bytes += part.bytes.size();
      inflow.has_begun = true;
      inflow.has_more = part.has_more && !part.bytes.empty();
      inflow.defect = std::move(part.defect);
      inflow.records.add(std::move(part.bytes), count_ * format::kChunkBytes > kBytesInAll);
    }
    return bytes;
  }

  // The peers' counterparts of its calls may have been left out, so the window cannot be read again later.
  static void give_up_window(const Inflow& inflow) {
    RankLog& log = *inflow.target.log;
    const Reach before = std::exchange(log.fed, inflow.target.end);
    if (!inflow.has_begun)
      log.fed.records[static_cast<std::size_t>(format::Lane::kDefinitions)] = before.in(format::Lane::kDefinitions);
    const std::uint64_t lost = log.fed.in(format::Lane::kCommunication)-before.in(format::Lane::kCommunication);
    if (lost != 0) inflow.target.state->add(log.rank(), {0, event::Gap{lost}});
  }

  void finish(Inflow& inflow) const {
    RankLog& log = *inflow.target.log;
    if (!inflow.has_failed) {
      log.fed = inflow.target.end;
      if (log.defect.empty()) log.defect = inflow.defect.empty() ? defect_of(log.reader) : inflow.defect;
    } else if (inflow.has_begun || !terms_.plan.series.empty()) {
      give_up_window(inflow);
    }
    log.observation.log_defect = inflow.has_failed ? inflow.defect : log.defect;
    inflow.target.state->observe(log.rank(), log.observation);
  }

  const std::vector<Assignment>& assignments_;
  const ExcerptTerms& terms_;
  std::vector<std::vector<Inflow>> inflows_;
  std::size_t count_ = 0;
  std::size_t bytes_each_ = 0;
  std::uint64_t remote_bytes_ = 0;
};

}  // namespace

std::uint64_t feed_excerpts(const std::vector<Assignment>& assignments, const ExcerptTerms& terms) {
  return ExcerptStream(assignments, terms).feed_all();
}

}  // namespace oddrank
