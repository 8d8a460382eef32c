#include <gtest/gtest.h>

#include "aggregator/matching/type_signature.h"

namespace oddrank {
namespace {

constexpr std::uint64_t kInt = 1;
constexpr std::uint64_t kDouble = 2;

const DataType integer{"int", 4, {{kInt, 1}}};
const DataType real{"double", 8, {{kDouble, 1}}};
const DataType vector{"vector", 16, {{kInt, 1}}, 4};
const DataType record{"struct", 16, {{kInt, 2}, {kDouble, 1}}};
const DataType two_records{"structs", 32, {{kInt, 2}, {kDouble, 1}, {kInt, 2}, {kDouble, 1}}};
const DataType reversed{"reversed", 16, {{kDouble, 1}, {kInt, 2}}};
const DataType byte{"byte", 1, {{3, 1}}, 1, type_flags::kBytes};
const DataType packed{"packed", 1, {{4, 1}}, 1, type_flags::kPacked};

TEST(Signature, DerivedTypesAreFlattened) {
  EXPECT_EQ(compare_payloads({&vector, 1}, {&integer, 4}), Fit::kSame);
  EXPECT_EQ(compare_payloads({&record, 2'000'000'000}, {&two_records, 1'000'000'000}), Fit::kSame);
  EXPECT_EQ(compare_payloads({&vector, 1}, {&integer, 5}), Fit::kOtherCount);
}

TEST(Signature, EqualSizesDoNotExcuseOtherTypes) {
  EXPECT_EQ(compare_payloads({&real, 2}, {&integer, 4}), Fit::kOtherType);
  EXPECT_EQ(compare_payloads({&record, 1}, {&reversed, 1}), Fit::kOtherType);
  EXPECT_EQ(compare_payloads({&record, 1}, {&vector, 1}), Fit::kOtherType);
}

TEST(Signature, AMessageMayBeAPrefix) {
  EXPECT_EQ(compare_payloads({&integer, 2}, {&record, 1}, true), Fit::kSame);
  EXPECT_EQ(compare_payloads({&integer, 3}, {&record, 1}, true), Fit::kOtherType);
  EXPECT_EQ(compare_payloads({&record, 1}, {&integer, 2}, true), Fit::kOtherCount);
}

TEST(Signature, OtherNamesForTheSameBitsFitInPractice) {
  const auto named = [](const char* name, std::uint64_t bytes) { return DataType{name, bytes, {{mix(0, name), 1}}}; };
  const DataType one = named("MPI_LONG", 8);
  const DataType same = named("MPI_INT64_T", 8);
  const DataType other = named("MPI_UNSIGNED_LONG", 8);
  const DataType buffer = named("MPI_UNSIGNED_CHAR", 1);
  EXPECT_EQ(compare_payloads({&one, 2}, {&same, 2}), Fit::kSynonyms);
  EXPECT_EQ(compare_payloads({&one, 2}, {&same, 3}), Fit::kOtherCount);
  EXPECT_EQ(compare_payloads({&one, 2}, {&other, 2}), Fit::kOtherType);
  EXPECT_EQ(compare_payloads({&buffer, 16}, {&one, 2}), Fit::kRawBytes);
  EXPECT_EQ(compare_payloads({&buffer, 2}, {&one, 2}, true), Fit::kOtherType);
}

TEST(Signature, NothingMatchesNothing) {
  EXPECT_EQ(compare_payloads({&real, 0}, {&integer, 0}), Fit::kSame);
  EXPECT_EQ(compare_payloads({&real, 0}, {&integer, 1}), Fit::kOtherCount);
}

TEST(Signature, PackedMatchesAnythingAndBytesOnlyInPractice) {
  EXPECT_EQ(compare_payloads({&packed, 16}, {&record, 1}), Fit::kSame);
  EXPECT_EQ(compare_payloads({&byte, 16}, {&record, 1}), Fit::kRawBytes);
  EXPECT_EQ(compare_payloads({&byte, 15}, {&record, 1}), Fit::kOtherType);
}

}  // namespace
}  // namespace oddrank
