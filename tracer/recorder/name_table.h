// Interns the names that records refer to by id.
#pragma once

#include <deque>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

#include "tracer/base/spin_lock.h"
#include "tracer/log/vocabulary.h"

namespace oddrank {

// The names of kernels, operators and modules. They belong to the process, not to a log, so that their ids can be
// cached anywhere and outlast a change of log.
class NameTable {
 public:
  // Returns the name's id, or 0 for a new name once the table is full.
  NameId intern(std::string_view text) {
    constexpr std::size_t kMaxBytes = 64U << 20;
    const std::lock_guard guard(lock);
    if (const auto known = ids_.find(text); known != ids_.end()) return known->second;
    if (bytes_ > kMaxBytes) return 0;
    bytes_ += text.size() + sizeof(std::string);
    const std::string& kept = texts_.emplace_back(text);
    return ids_[kept] = static_cast<NameId>(texts_.size());
  }

  // The name's text, which is never freed, or null if the id is unknown.
  const std::string* find(NameId id) {
    const std::lock_guard guard(lock);
    return id - 1 < texts_.size() ? &texts_[id - 1] : nullptr;
  }

  SpinLock lock;

 private:
  std::deque<std::string> texts_;
  std::unordered_map<std::string_view, NameId> ids_;
  std::size_t bytes_ = 0;
};

}  // namespace oddrank
