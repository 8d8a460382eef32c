#include "aggregator/matching/type_signature.h"

#include <algorithm>
#include <span>

namespace oddrank {
namespace {

std::uint64_t period_of(const DataType& type) {
  std::uint64_t elements = 0;
  for (const format::TypeRun& run : type.runs) elements += run.count;
  return elements;
}

std::uint64_t elements_of(Payload payload) {
  return period_of(*payload.type) * payload.type->repeat * static_cast<std::uint64_t>(payload.count);
}

class RunWalker {
 public:
  explicit RunWalker(const DataType& type) : runs_(type.runs) {}

  [[nodiscard]] std::uint64_t basic() const { return runs_[index_].basic; }
  [[nodiscard]] std::uint64_t left() const {
    return runs_.size() == 1 ? ~std::uint64_t{0} : runs_[index_].count - used_;
  }

  void advance(std::uint64_t elements) {
    if (elements < left()) {
      used_ += elements;
    } else {
      used_ = 0;
      index_ = (index_ + 1) % runs_.size();
    }
  }

 private:
  const std::vector<format::TypeRun>& runs_;
  std::size_t index_ = 0;
  std::uint64_t used_ = 0;
};

// Periodic sequences that agree for the sum of their periods agree for ever (Fine and Wilf).
bool have_common_prefix(Payload first, Payload second) {
  constexpr int kMaxSteps = 1 << 16;
  std::uint64_t left =
      std::min({elements_of(first), elements_of(second), period_of(*first.type) + period_of(*second.type)});
  RunWalker one(*first.type);
  RunWalker other(*second.type);
  for (int steps = 0; left > 0 && steps < kMaxSteps; ++steps) {
    if (one.basic() != other.basic()) return false;
    const std::uint64_t step = std::min({left, one.left(), other.left()});
    one.advance(step);
    other.advance(step);
    left -= step;
  }
  return true;
}

}  // namespace

Fit compare_payloads(Payload sent, Payload expected, bool may_be_shorter) {
  if (sent == expected) return Fit::kSame;
  const bool does_size_fit = may_be_shorter ? sent.bytes() <= expected.bytes() : sent.bytes() == expected.bytes();
  const std::uint32_t flags = sent.type->flags | expected.type->flags;
  const bool is_comparable =
      sent.bytes() != 0 && expected.bytes() != 0 && (flags & (type_flags::kPacked | type_flags::kOpaque)) == 0;
  if (!is_comparable || have_common_prefix(sent, expected)) return does_size_fit ? Fit::kSame : Fit::kOtherCount;
  return (flags & type_flags::kBytes) != 0 && does_size_fit ? Fit::kRawBytes : Fit::kOtherType;
}

Fit compare_payloads(std::span<const Payload> sent, std::span<const Payload> expected) {
  Fit worst = sent.size() == expected.size() ? Fit::kSame : Fit::kOtherCount;
  for (std::size_t index = 0; index < std::min(sent.size(), expected.size()); ++index) {
    worst = std::max(worst, compare_payloads(sent[index], expected[index]));
  }
  return worst;
}

}  // namespace oddrank
