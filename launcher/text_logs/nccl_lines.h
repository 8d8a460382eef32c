// Reads what NCCL prints with NCCL_DEBUG=INFO: who joins which communicator and, with the subsystem COLL, each call.
#pragma once

#include <map>
#include <set>

#include "aggregator/result/finding.h"
#include "launcher/text_logs/lines.h"

namespace oddrank::text {

class NcclLines {
 public:
  void add(const Message& message);

  [[nodiscard]] bool is_empty() const { return communicators_.empty(); }
  // The size of the largest communicator.
  [[nodiscard]] int world_size() const;
  [[nodiscard]] std::optional<Finding> judge() const;
  // The first warning, with its process. Empty if there is none.
  [[nodiscard]] const std::string& warning() const { return warning_; }
  [[nodiscard]] bool has_dropped_calls() const { return calls_ > kMostCalls; }

 private:
  static constexpr std::size_t kMostCalls = 50'000'000;

  struct Member {
    std::string process;  // "host:pid"
    bool has_joined = false;
    std::vector<std::uint32_t> calls;  // indices into `kinds_`
  };
  struct Communicator {
    int size = 0;
    std::size_t order = 0;
    std::map<int, Member> members;
  };

  void add_statement(const std::string& process, std::string_view text);
  [[nodiscard]] std::map<std::string, Rank> number_processes() const;
  [[nodiscard]] std::optional<Finding> judge_calls(const Communicator& communicator,
                                                   const std::map<std::string, Rank>& ranks) const;

  std::map<std::string, Communicator> communicators_;               // by their ids
  std::map<std::pair<std::string, std::string>, Member*> handles_;  // by process and address
  std::map<std::string, std::uint32_t> kind_numbers_;
  std::vector<std::string> kinds_;
  std::size_t calls_ = 0;
  std::string warning_;
};

}  // namespace oddrank::text
