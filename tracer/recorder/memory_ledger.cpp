#include "tracer/recorder/memory_ledger.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "tracer/recorder/activity_selection.h"
#include "tracer/recorder/create_once.h"
#include "tracer/recorder/process_recorder.h"
#include "tracer/recorder/thread_state.h"

namespace oddrank {
namespace {

constexpr std::size_t kListedHolders = 8;
constexpr Nanoseconds kSummaryInterval = 10 * kSecond;

std::atomic<MemoryLedger*> ledger{nullptr};

}  // namespace

MemoryLedger& memory_ledger() { return create_once(ledger); }

void summarise_memory() {
  if (MemoryLedger* existing = ledger.load()) existing->summarise();
}

void forget_memory_after_fork() { ledger.store(nullptr); }

MemoryLedger::Account& MemoryLedger::account_of(Pool pool, int device) {
  Account& account = accounts_[{pool, device}];
  account.use.pool = pool;
  account.use.device = static_cast<std::int16_t>(device);
  return account;
}

void MemoryLedger::add(Pool pool, int device, std::uint64_t address, std::uint64_t bytes) {
  const SiteId site = the_recorder.caller_site();
  const std::lock_guard guard(lock_);
  // A block still at this address was released unseen, as when a graph frees it.
  if (const auto stale = blocks_of(pool).extract(address)) release(address, stale.mapped());
  Account& account = account_of(pool, device);
  const Block& block = blocks_of(pool)[address] = {&account, bytes, site};
  format::Holder& holder = account.holders[site];
  holder = {holder.bytes + bytes, holder.blocks + 1, site};
  account.use.in_use += bytes;
  record(address, block, false);

  // Allocators free their caches and try again, perhaps for less. So getting half the size withdraws the refusal.
  if (refused_thread_ == this_thread().id && pool == last_refusal_.pool && bytes >= last_refusal_.requested / 2) {
    refused_thread_ = 0;
    last_refusal_.requested = 0;
    the_recorder.append(format::Lane::kCommunication, last_refusal_);
  }
  if (account.use.in_use > account.use.peak) {
    account.use.peak = account.use.in_use;
    account.use.peak_time = read_clock();
    account.is_at_peak = true;
  }
  // Summaries are written as memory grows, since the rank may be killed before it frees anything.
  const bool has_grown = account.use.peak > account.written_peak + account.written_peak / 16;
  if (has_grown || read_clock(CLOCK_MONOTONIC_COARSE) > last_summary_ + kSummaryInterval) write_summaries();
}

void MemoryLedger::remove(Pool pool, std::uint64_t address) {
  const std::lock_guard guard(lock_);
  if (const auto block = blocks_of(pool).extract(address)) release(address, block.mapped());
}

void MemoryLedger::remove_all_on(int device) {
  const std::lock_guard guard(lock_);
  std::erase_if(blocks_of(Pool::kDriver), [&](const auto& entry) {
    const bool is_gone = entry.second.account->use.device == device;
    if (is_gone) release(entry.first, entry.second);
    return is_gone;
  });
}

void MemoryLedger::release(std::uint64_t address, const Block& block) {
  Account& account = *block.account;
  if (account.is_at_peak) write_summaries();
  format::Holder& holder = account.holders[block.site];
  holder.bytes -= block.bytes;
  --holder.blocks;
  account.use.in_use -= block.bytes;
  record(address, block, true);
}

void MemoryLedger::refuse(Pool pool, int device, std::uint64_t requested) {
  const SiteId site = the_recorder.caller_site();
  const std::lock_guard guard(lock_);
  last_refusal_ = {.requested = std::max<std::uint64_t>(requested, 1),
                   .in_use = account_of(pool, device).use.in_use,
                   .site = site,
                   .device = static_cast<std::int16_t>(device),
                   .pool = pool};
  // Only the driver's refusals can be withdrawn, since PyTorch reports one only after it has given up.
  refused_thread_ = pool == Pool::kDriver ? this_thread().id : 0;
  the_recorder.append(format::Lane::kCommunication, last_refusal_);
  write_summaries();
}

void MemoryLedger::record(std::uint64_t address, const Block& block, bool is_release) {
  const format::MemoryUse& use = block.account->use;
  const auto bytes = static_cast<std::int64_t>(block.bytes);
  if (use.pool == Pool::kTensors) the_recorder.device_tensors().add(is_release ? -bytes : bytes);
  if (!is_activity_selected()) return;
  const ThreadState& thread = this_thread();
  the_recorder.append(format::Lane::kActivity, format::Allocation{.address = address,
                                                                  .bytes = is_release ? -bytes : bytes,
                                                                  .in_use = use.in_use,
                                                                  .thread = thread.id,
                                                                  .site = is_release ? 0 : block.site,
                                                                  .cause = thread.cause,
                                                                  .device = use.device,
                                                                  .pool = use.pool,
                                                                  .position = the_recorder.position_of(thread)});
}

void MemoryLedger::summarise() {
  if (!lock_.lock_or_give_up()) return;
  const std::lock_guard guard(lock_, std::adopt_lock);
  write_summaries();
}

// Writes every account each time, since the ring may have dropped the last summary of an idle device.
void MemoryLedger::write_summaries() {
  last_summary_ = read_clock(CLOCK_MONOTONIC_COARSE);
  for (auto& [key, account] : accounts_) {
    std::vector<format::Holder>& largest = account.at_peak;
    if (std::exchange(account.is_at_peak, false)) {
      largest.clear();
      for (const auto& [site, holder] : account.holders) {
        if (holder.blocks != 0) largest.push_back(holder);
      }
      const std::size_t listed = std::min(largest.size(), kListedHolders);
      std::partial_sort(largest.begin(), largest.begin() + static_cast<std::ptrdiff_t>(listed), largest.end(),
                        [](const auto& one, const auto& other) {
                          return std::pair(one.bytes, other.site) > std::pair(other.bytes, one.site);
                        });
      largest.resize(listed);
    }
    account.use.holders = static_cast<std::uint32_t>(largest.size());
    if (the_recorder.is_recording()) account.written_peak = account.use.peak;
    // A signal handler on this thread gives up on the lane's lock instead of waiting for it.
    the_recorder.append(format::Lane::kLife, account.use, std::as_bytes(std::span(largest)));
  }
}

}  // namespace oddrank
