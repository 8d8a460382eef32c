// Holds one rank's claims until their fingerprints have come, since a device delivers fingerprints late.
#pragma once

#include <functional>
#include <map>

#include "aggregator/tensors/claims.h"

namespace oddrank {

class ClaimInbox {
 public:
  using Wanted = std::vector<std::pair<std::uint64_t, Values*>>;

  // Fills in each place with its ticket's fingerprint, and then calls `release`, which must keep the places alive.
  void hold(const Wanted& wanted, std::function<void()> release) {
    const auto waiter = std::make_shared<Waiter>(Waiter{std::move(release)});
    for (const auto& [ticket, place] : wanted) {
      if (const auto early = early_.extract(ticket)) {
        fill(*place, early.mapped());
      } else if ((ticket & ticket_flags::kForClaim) != 0 && awaited_.emplace(ticket, Slot{waiter, place}).second) {
        ++waiter->missing;
      }
    }
    if (waiter->missing == 0) waiter->release();
    while (awaited_.size() > kMaxTickets)
      add({.ticket = awaited_.begin()->first, .nans = format::Fingerprint::kNotTaken});
  }

  void add(const format::Fingerprint& fingerprint) {
    const auto slot = awaited_.extract(fingerprint.ticket);
    if (!slot) {
      early_.emplace(fingerprint.ticket, fingerprint);
      if (early_.size() > kMaxTickets) early_.erase(early_.begin());
      return;
    }
    fill(*slot.mapped().place, fingerprint);
    if (--slot.mapped().waiter->missing == 0) slot.mapped().waiter->release();
  }

 private:
  static constexpr std::size_t kMaxTickets = 1U << 15;

  struct Waiter {
    std::function<void()> release;
    std::size_t missing = 0;
  };
  struct Slot {
    std::shared_ptr<Waiter> waiter;
    Values* place;
  };

  static void fill(Values& place, const format::Fingerprint& fingerprint) {
    if (fingerprint.is_taken()) place = fingerprint;
  }

  std::map<std::uint64_t, Slot> awaited_;
  std::map<std::uint64_t, format::Fingerprint> early_;
};

}  // namespace oddrank
