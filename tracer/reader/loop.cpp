#include "tracer/reader/loop.h"

#include <tuple>

#include "tracer/log/pace.h"

namespace oddrank {

std::optional<Loop> Loop::parse(Bytes bytes) {
  const Record record = *Records(bytes);
  Loop loop;
  if (record.bytes.empty() || !record.is_intact() || !loop.take_turn(record) ||
      !loop.take_paces(bytes, record.bytes.size()))
    return std::nullopt;
  return loop;
}

bool Loop::take_turn(const Record& record) {
  const auto fixed = record.body<format::Loop>();
  const Bytes tail = record.tail<format::Loop>();
  if (fixed.words == 0 || tail.size() != 2 * format::kWordBytes * fixed.words) return false;
  words_.resize(2 * std::size_t{fixed.words});
  std::memcpy(words_.data(), tail.data(), tail.size());
  marks_.push_back({fixed.first_record, record.header.time});
  for (std::size_t at = 0; at < fixed.words; at += (words_[at] >> 16) - 1) {
    const std::uint64_t words = words_[at] >> 16;
    if (words <= 2 || words - 1 > fixed.words - at) return false;
    starts_.push_back(at);
  }
  return true;
}

bool Loop::take_paces(Bytes bytes, std::size_t offset) {
  using format::Pace;
  format::Checksum checksum;
  for (; offset + sizeof(Pace::Packed) <= bytes.size(); offset += sizeof(Pace::Packed)) {
    const auto packed = load<Pace::Packed>(bytes, offset);
    if (packed == 0) {
      bytes_ = offset + Pace::kEndBytes;
      return bytes_ <= bytes.size() && load<std::uint32_t>(bytes, offset + sizeof packed) == checksum.value();
    }
    const Pace pace = Pace::unpack(packed);
    const Mark last = marks_.back();
    if (last.records + pace.records <= last.records) return false;
    checksum.add(packed);
    marks_.push_back({last.records + pace.records, last.time + pace.time});
  }
  return true;
}

std::vector<Loop::Mark>::const_iterator Loop::mark_after(std::uint64_t record) const {
  return std::ranges::upper_bound(marks_, record, {}, &Mark::records);
}

std::string Loop::expand(std::uint64_t from, std::uint64_t to) const {
  const std::size_t turn_words = words_.size() / 2;
  std::string records(((to - from) / period() + 1) * (turn_words + period()) * format::kWordBytes, '\0');
  char* out = records.data();
  const auto put = [&](std::uint64_t word) {
    out = static_cast<char*>(std::memcpy(out, &word, sizeof word)) + sizeof word;
  };
  std::uint64_t turn = (from - begin()) / period();
  std::size_t place = (from - begin()) % period();
  for (auto mark = mark_after(from); from < to; ++mark) {
    const Mark& before = *std::prev(mark);
    // Records that share a pace are taken to have come evenly.
    const double each =
        static_cast<double>(mark->time - before.time) / static_cast<double>(mark->records - before.records);
    for (; from < std::min(to, mark->records); ++from) {
      const std::uint64_t* first = &words_[starts_[place]];
      put(*first);
      put(mark->time - static_cast<Nanoseconds>(each * static_cast<double>(mark->records - 1 - from)));
      for (std::size_t index = 1; index < (*first >> 16) - 1; ++index)
        put(first[index] + turn * first[turn_words + index]);
      if (++place == period()) std::tie(place, turn) = std::pair(std::size_t{0}, turn + 1);
    }
  }
  records.resize(static_cast<std::size_t>(out - records.data()));
  return records;
}

std::uint64_t Loop::end_at(Nanoseconds time) const {
  const auto later = std::ranges::upper_bound(marks_, time, {}, &Mark::time);
  return later != marks_.begin() ? std::prev(later)->records : begin();
}

std::vector<std::uint64_t> Loop::after_pauses(std::uint64_t from, std::uint64_t to, Nanoseconds pause) const {
  std::vector<std::uint64_t> records;
  for (auto mark = mark_after(from); mark != marks_.end() && mark->records <= to; ++mark) {
    if (mark->time - std::prev(mark)->time >= pause) records.push_back(mark->records - 1);
  }
  return records;
}

}  // namespace oddrank
