#include "aggregator/matching/type_signature.h"

#include <algorithm>
#include <array>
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

// Basic types that hold the same values in the same bits, on the 64-bit systems that oddrank runs on.
constexpr std::array<std::array<std::string_view, 8>, 12> kSynonyms{{
    {"MPI_INT8_T", "MPI_SIGNED_CHAR", "MPI_CHAR", "MPI_CHARACTER", "MPI_INTEGER1"},
    {"MPI_INT16_T", "MPI_SHORT", "MPI_INTEGER2"},
    {"MPI_INT32_T", "MPI_INT", "MPI_INTEGER", "MPI_INTEGER4"},
    {"MPI_INT64_T", "MPI_LONG", "MPI_LONG_LONG", "MPI_LONG_LONG_INT", "MPI_INTEGER8", "MPI_AINT", "MPI_OFFSET",
     "MPI_COUNT"},
    {"MPI_UINT8_T", "MPI_UNSIGNED_CHAR"},
    {"MPI_UINT16_T", "MPI_UNSIGNED_SHORT"},
    {"MPI_UINT32_T", "MPI_UNSIGNED"},
    {"MPI_UINT64_T", "MPI_UNSIGNED_LONG", "MPI_UNSIGNED_LONG_LONG"},
    {"MPI_FLOAT", "MPI_REAL", "MPI_REAL4"},
    {"MPI_DOUBLE", "MPI_DOUBLE_PRECISION", "MPI_REAL8"},
    {"MPI_C_FLOAT_COMPLEX", "MPI_C_COMPLEX", "MPI_CXX_FLOAT_COMPLEX", "MPI_COMPLEX", "MPI_COMPLEX8"},
    {"MPI_C_DOUBLE_COMPLEX", "MPI_CXX_DOUBLE_COMPLEX", "MPI_DOUBLE_COMPLEX", "MPI_COMPLEX16"},
}};

bool are_synonyms(std::uint64_t one, std::uint64_t other) {
  return std::ranges::any_of(kSynonyms, [&](const auto& names) {
    const auto holds = [&](std::uint64_t basic) {
      return std::ranges::any_of(names, [&](std::string_view name) { return mix(0, name) == basic; });
    };
    return holds(one) && holds(other);
  });
}

// Periodic sequences that agree for the sum of their periods agree for ever (Fine and Wilf).
Fit compare_prefixes(Payload first, Payload second) {
  Fit fit = Fit::kSame;
  constexpr int kMaxSteps = 1 << 16;
  std::uint64_t left =
      std::min({elements_of(first), elements_of(second), period_of(*first.type) + period_of(*second.type)});
  RunWalker one(*first.type);
  RunWalker other(*second.type);
  for (int steps = 0; left > 0 && steps < kMaxSteps; ++steps) {
    if (one.basic() != other.basic()) {
      if (!are_synonyms(one.basic(), other.basic())) return Fit::kOtherType;
      fit = Fit::kSynonyms;
    }
    const std::uint64_t step = std::min({left, one.left(), other.left()});
    one.advance(step);
    other.advance(step);
    left -= step;
  }
  return fit;
}

}  // namespace

Fit compare_payloads(Payload sent, Payload expected, bool may_be_shorter) {
  if (sent == expected) return Fit::kSame;
  const bool does_size_fit = may_be_shorter ? sent.bytes() <= expected.bytes() : sent.bytes() == expected.bytes();
  const std::uint32_t flags = sent.type->flags | expected.type->flags;
  const bool is_comparable =
      sent.bytes() != 0 && expected.bytes() != 0 && (flags & (type_flags::kPacked | type_flags::kOpaque)) == 0;
  const Fit types = is_comparable ? compare_prefixes(sent, expected) : Fit::kSame;
  if (types != Fit::kOtherType) return does_size_fit ? types : Fit::kOtherCount;
  // Python's buffers, among others, call their bytes unsigned chars.
  const bool is_buffer = sent.type->name == "MPI_UNSIGNED_CHAR" || expected.type->name == "MPI_UNSIGNED_CHAR";
  if (is_buffer && sent.bytes() == expected.bytes()) return Fit::kRawBytes;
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
