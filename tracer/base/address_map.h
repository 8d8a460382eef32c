// A map from addresses or handles to small values. It uses open addressing, so adding an entry seldom allocates.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace oddrank {

// The key 0 is never stored, and an unknown key gives Value{}. It is not thread-safe.
template <class Value>
class AddressMap {
 public:
  [[nodiscard]] const Value& find(std::uintptr_t key) const { return slots_[index_of(key)].value; }

  // Returns the value that the key had before.
  Value exchange(std::uintptr_t key, const Value& value) {
    if (key == 0) return {};
    if (2 * used_ >= slots_.size()) grow();
    Slot& slot = slots_[index_of(key)];
    if (slot.key == 0) ++used_;
    slot.key = key;
    return std::exchange(slot.value, value);
  }

  Value take(std::uintptr_t key) {
    return take_if(key, [](const Value&) { return true; });
  }

  template <class Predicate>
  Value take_if(std::uintptr_t key, Predicate is_wanted) {
    std::size_t hole = index_of(key);
    if (slots_[hole].key == 0 || !is_wanted(slots_[hole].value)) return {};
    Value value = std::exchange(slots_[hole], {}).value;
    --used_;
    // Entries that had probed past the hole are placed again.
    for (hole = next(hole); slots_[hole].key != 0; hole = next(hole)) {
      Slot moved = std::exchange(slots_[hole], {});
      slots_[index_of(moved.key)] = std::move(moved);
    }
    return value;
  }

 private:
  struct Slot {
    std::uintptr_t key = 0;
    Value value{};
  };

  [[nodiscard]] std::size_t next(std::size_t index) const { return (index + 1) & (slots_.size() - 1); }

  [[nodiscard]] std::size_t index_of(std::uintptr_t key) const {
    std::size_t index = (key * 0x9E3779B97F4A7C15ULL >> 32) & (slots_.size() - 1);
    while (slots_[index].key != key && slots_[index].key != 0) index = next(index);
    return index;
  }

  void grow() {
    for (Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.key != 0) slots_[index_of(slot.key)] = std::move(slot);
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(64);
  std::size_t used_ = 0;
};

}  // namespace oddrank
