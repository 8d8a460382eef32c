#include "tracer/log/loop_predictor.h"

#include <algorithm>

namespace oddrank {

// The header counts as one word.
std::size_t LoopPredictor::words_of(std::size_t record) const {
  return (starts_[record + 1] - starts_[record]) / format::kWordBytes - 1;
}

std::uint64_t LoopPredictor::word_of(std::size_t record, std::size_t index) const {
  std::uint64_t word = 0;
  std::memcpy(&word, records_ + starts_[record] + (index != 0 ? index + 1 : 0) * sizeof word, sizeof word);
  return index != 0 ? word : static_cast<std::uint32_t>(word);
}

format::Kind LoopPredictor::kind_of(std::size_t record) const { return static_cast<format::Kind>(word_of(record, 0)); }

bool LoopPredictor::continues(std::size_t record, std::size_t period) const {
  if (word_of(record, 0) != word_of(record - period, 0) || word_of(record, 0) != word_of(record - 2 * period, 0))
    return false;
  for (std::size_t index = 1; index < words_of(record); ++index) {
    if (word_of(record, index) != 2 * word_of(record - period, index) - word_of(record - 2 * period, index))
      return false;
  }
  return true;
}

bool LoopPredictor::learn(std::span<const std::byte> records) {
  records_ = records.data();
  std::size_t count = 0;
  for (std::size_t offset = 0; offset < records.size();) {
    const std::size_t bytes = (word_of(count, 0) >> 16) * format::kWordBytes;
    // The records lie in the file, which others can write over.
    if (bytes <= sizeof(format::RecordHeader) || bytes > records.size() - offset) return false;
    starts_[++count] = static_cast<std::uint16_t>(offset += bytes);
  }
  const std::size_t first = count / 4;
  // What refutes one period mostly refutes its multiples, so it is tried first.
  std::size_t objection = count - 1;
  for (std::size_t period = 1; first + 3 * period <= count; ++period) {
    if ((starts_[count] - starts_[count - period]) / format::kWordBytes - period > kMaxWords) break;
    if (objection >= first + 2 * period && !continues(objection, period)) continue;
    std::size_t end = count;
    while (end > first + 2 * period && continues(end - 1, period)) --end;
    objection = end - 1;
    if (end != first + 2 * period) continue;
    adopt(count, period);
    return true;
  }
  return false;
}

void LoopPredictor::adopt(std::size_t end, std::size_t period) {
  words_ = (starts_[end] - starts_[end - period]) / format::kWordBytes - period;
  cursor_ = 0;
  period_ = period;
  bool has_only_pairs = true;
  for (std::size_t record = end - period, at = 0; record < end; ++record) {
    const auto kinds = std::minmax({kind_of(record - 1), kind_of(record)});
    has_only_pairs &= kinds == std::pair(format::Kind::kCall, format::Kind::kDone);
    for (std::size_t index = 0; index < words_of(record); ++index, ++at) {
      next_[words_ + at] = word_of(record, index) - word_of(record - period, index);
      next_[at] = word_of(record, index) + next_[words_ + at];
    }
  }
  calls_in_turn_.store(has_only_pairs ? period / 2 : 0, std::memory_order_relaxed);
}

void LoopPredictor::catch_up() {
  const std::uint64_t turns = skipped_ / period_;
  for (std::size_t at = 0; at < words_; ++at) next_[at] += turns * next_[words_ + at];
  for (skipped_ %= period_; skipped_ != 0; --skipped_) {
    const std::size_t end = cursor_ + (next_[cursor_] >> 16) - 1;
    for (; cursor_ < end; ++cursor_) next_[cursor_] += next_[words_ + cursor_];
    if (cursor_ == words_) cursor_ = 0;
  }
}

std::span<const std::byte> LoopPredictor::describe() {
  catch_up();
  for (std::uint64_t* half : {next_.data(), next_.data() + words_}) std::rotate(half, half + cursor_, half + words_);
  cursor_ = 0;
  return std::as_bytes(std::span(next_).first(2 * words_));
}

}  // namespace oddrank
