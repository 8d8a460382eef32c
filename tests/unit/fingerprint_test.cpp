#include "tracer/values/fingerprint.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <random>
#include <vector>

namespace oddrank::values {
namespace {

// What the device's threads compute between them.
Sums element_by_element(const TensorView& view) {
  Sums sums{};
  for (U64 index = 0; index < view.count(); ++index) add_element(sums, view, index);
  sums.hash = finish_hash(sums.hash, view.count() * bytes_of(view.element));
  return sums;
}

template <class T>
Sums fingerprint_of(const std::vector<T>& values, Element element) {
  return fingerprint({values.data(), element, 1, {std::ssize(values)}, {1}}, available_instructions());
}

TEST(Fingerprint, EveryTypeLayoutAndInstructionSetAgreesWithTheKernelsCore) {
  std::mt19937_64 random(1);
  std::vector<U64> memory(1U << 15);
  for (int round = 0; round < 400; ++round) {
    // Any bits have NaNs in every block, which would leave the fast path untried.
    const U64 mask = round % 3 == 0 ? ~0ULL : 0xBBFFBBFFBBFFBBFFULL;
    if (round % 100 < 3) std::ranges::generate(memory, [&] { return random() & mask; });
    TensorView view{memory.data() + random() % 8, static_cast<Element>(round % 16), static_cast<int>(random() % 4)};
    long long extent = 1;
    for (int axis = view.dimensions - 1; axis >= 0; --axis) {
      view.sizes[axis] = static_cast<long long>(random() % (view.dimensions == 1 ? 5000 : 15));
      view.strides[axis] = extent * static_cast<long long>(random() % 2 == 0 ? 1 : random() % 3);
      extent = std::max(extent, view.sizes[axis] * view.strides[axis]);
    }
    if (view.dimensions > 1 && random() % 2 == 0) {
      std::swap(view.sizes[0], view.sizes[1]);
      std::swap(view.strides[0], view.strides[1]);
    }
    const Sums expected = element_by_element(view);
    const Sums baseline = fingerprint(view, Instructions::kBaseline);
    SCOPED_TRACE(round);
    EXPECT_EQ(std::tie(baseline.hash, baseline.nans, baseline.infinities),
              std::tie(expected.hash, expected.nans, expected.infinities));
    EXPECT_TRUE(std::isinf(expected.norm) || std::abs(baseline.norm - expected.norm) <= 1e-5 * expected.norm);
    for (const Instructions instructions : {Instructions::kAvx2, Instructions::kAvx512}) {
      if (instructions > available_instructions()) continue;
      const Sums wide = fingerprint(view, instructions);
      EXPECT_EQ(std::tie(wide.hash, wide.norm), std::tie(baseline.hash, baseline.norm));
    }
  }
}

TEST(Fingerprint, CountsWhatIsNotFiniteAndLeavesItOutOfTheNorm) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const Sums sums = fingerprint_of<float>({1.5F, -2, kInfinity, -kInfinity, std::nanf("")}, Element::kF32);
  EXPECT_EQ(std::tuple(sums.norm, sums.nans, sums.infinities), std::tuple(3.5, 1ULL, 2ULL));
  const Sums large = fingerprint_of(std::vector(1000, std::numeric_limits<float>::max()), Element::kF32);
  EXPECT_TRUE(std::isfinite(large.norm));
  EXPECT_EQ(large.infinities, 0U);
}

TEST(Fingerprint, SeesOneBitAnOrderAndALength) {
  std::vector<U32> words(3000, 7);
  words[5] = 8;
  const U64 hash = fingerprint_of(words, Element::kU32).hash;
  for (std::size_t index = 6; index < words.size(); index += 97) {
    std::vector<U32> flipped = words;
    std::vector<U32> swapped = words;
    flipped[index] ^= 1U << index % 32;
    std::swap(swapped[5], swapped[index]);
    EXPECT_NE(fingerprint_of(flipped, Element::kU32).hash, hash);
    EXPECT_NE(fingerprint_of(swapped, Element::kU32).hash, hash);
  }
  EXPECT_NE(fingerprint_of<U32>({0}, Element::kU32).hash, fingerprint_of<U32>({0, 0}, Element::kU32).hash);
}

}  // namespace
}  // namespace oddrank::values
