// Keeps the numbering of each group that a rank is in, and no more than that, however many it has freed.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "tracer/recorder/numbering.h"

namespace oddrank {

// A definition that goes into the communication lane, since nothing ever leaves the lane for definitions.
struct PassingDefinition {
  format::Group body;
  std::vector<std::byte> tail;
  std::uint64_t chunk = 0;  // the last that has it
  std::uint32_t calls = 0;
  // With one member, its collectives have nothing to agree with. It is defined only if it has other calls.
  bool is_alone = false;
};

struct GroupEntry {
  GroupNumbering numbering;
  std::unique_ptr<PassingDefinition> passing;
};

// The communication lane's lock guards it.
class GroupTable {
 public:
  // Any program's long-lived groups are likely to be among this many.
  static constexpr GroupId kEarlyGroups = 1024;

  GroupId add() {
    (++count_ <= kEarlyGroups ? early_[count_ - 1] : late_[count_]) = std::make_unique<GroupEntry>();
    return count_;
  }
  [[nodiscard]] GroupEntry* find(GroupId id) const {
    if (id - 1 < kEarlyGroups) return early_[id - 1].get();
    const auto found = late_.find(id);
    return found != late_.end() ? found->second.get() : nullptr;
  }
  void remove(GroupId id) { id - 1 < kEarlyGroups ? early_[id - 1].reset() : void(late_.erase(id)); }
  [[nodiscard]] GroupId count() const { return count_; }
  void count_on_from(GroupId count) { count_ = count; }

 private:
  std::array<std::unique_ptr<GroupEntry>, kEarlyGroups> early_;
  std::unordered_map<GroupId, std::unique_ptr<GroupEntry>> late_;
  GroupId count_ = 0;
};

}  // namespace oddrank
