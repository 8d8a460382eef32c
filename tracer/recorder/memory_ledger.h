// Records device allocations, the peak of each pool, and the sites that held memory at that peak.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "tracer/log/writer.h"

namespace oddrank {

// Keeps count of device memory in the process, because a log that has wrapped no longer says what is live.
class MemoryLedger {
 public:
  void add(Pool pool, int device, std::uint64_t address, std::uint64_t bytes);
  void remove(Pool pool, std::uint64_t address);
  void remove_all_on(int device);
  void refuse(Pool pool, int device, std::uint64_t requested);
  void summarise();

 private:
  struct Account {
    format::MemoryUse use{};
    std::unordered_map<SiteId, format::Holder> holders;
    std::vector<format::Holder> at_peak;
    bool is_at_peak = false;
    std::uint64_t written_peak = 0;
  };
  struct Block {
    Account* account;
    std::uint64_t bytes;
    SiteId site;
  };
  using Blocks = std::unordered_map<std::uint64_t, Block>;

  Account& account_of(Pool pool, int device);
  Blocks& blocks_of(Pool pool) { return blocks_[static_cast<std::size_t>(pool)]; }
  void release(std::uint64_t address, const Block& block);
  static void record(std::uint64_t address, const Block& block, bool is_release);
  void write_summaries();

  SpinLock lock_;
  std::map<std::pair<Pool, int>, Account> accounts_;
  std::array<Blocks, kPoolNames.size()> blocks_;
  format::OutOfMemory last_refusal_{};
  ThreadId refused_thread_ = 0;
  Nanoseconds last_summary_ = 0;
};

MemoryLedger& memory_ledger();
// These do nothing if there is no ledger.
void summarise_memory();
void forget_memory_after_fork();

}  // namespace oddrank
