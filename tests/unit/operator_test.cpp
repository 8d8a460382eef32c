#include <gtest/gtest.h>

#include <random>

#include "aggregator/operators/operator_alignment.h"
#include "tests/unit/script.h"
#include "tracer/log/argument_text.h"

namespace oddrank::test {
namespace {

// Each letter is an operator. A capital is the same operator with another result.
OperatorTrace trace_of(std::string_view letters) {
  OperatorTrace trace;
  Nanoseconds time = 0;
  for (const char letter : letters) {
    const auto name = static_cast<NameId>(std::tolower(letter));
    const arguments::TensorHead head{arguments::Tag::kTensor, arguments::tensor_flags::kFingerprinted, 0, name};
    const double norm = 1e6 + letter;
    trace.add({0, event::Name{name, std::string(1, static_cast<char>(name))}});
    trace.add({++time, event::Enter{{.position = {.operation = name}, .thread = 1, .moves_data = 1}, {}}});
    trace.add({++time, event::Leave{{.thread = 1},
                                    {std::bit_cast<std::uint64_t>(head), static_cast<std::uint64_t>(letter),
                                     std::bit_cast<std::uint64_t>(norm), 0, 0}}});
  }
  return trace;
}

std::string parting_of(std::string_view one, std::string_view other, std::optional<double> tolerance = {}) {
  NoSymbols symbolizer;
  SourceMap sources(symbolizer, {});
  const std::array traces{trace_of(one), trace_of(other)};
  const Alignment result = align({{{traces[0], sources, 1}, {traces[1], sources, 1}}}, {.tolerance = tolerance});
  if (!result.first) return "none";
  return std::string(name_in(kPartingNames, result.first->parting)) + " at " + std::to_string(result.first->index) +
         ", " + std::to_string(result.pairs) + " pairs";
}

TEST(Alignment, FindsTheFirstPartingAndMeetsAgain) {
  EXPECT_EQ(parting_of("abcdef", "abcdef"), "none");
  EXPECT_EQ(parting_of("abcdef", "abxdef"), "operator at 2, 5 pairs");
  EXPECT_EQ(parting_of("abxycdef", "abcdef"), "only-in-a at 2, 6 pairs");
  EXPECT_EQ(parting_of("abc", "abcde"), "only-in-b at 3, 3 pairs");
  EXPECT_EQ(parting_of("abbbbbb", "axybbbbbb"), "only-in-b at 1, 7 pairs");
  EXPECT_EQ(parting_of("abcdef", "abcDEf"), "values at 3, 6 pairs");
}

TEST(Alignment, AToleranceComparesNorms) {
  EXPECT_EQ(parting_of("abc", "aBc", 1e-4), "none");
  EXPECT_EQ(parting_of("abc", "aBc", 1e-5), "values at 1, 3 pairs");
}

TEST(Selection, NumbersAndRanges) {
  const NumberSet set = *NumberSet::parse("0,4-7,100-");
  for (const std::uint32_t number : {0U, 4U, 7U, 100U, 1U << 30}) EXPECT_TRUE(set.contains(number));
  for (const std::uint32_t number : {1U, 8U, 99U}) EXPECT_FALSE(set.contains(number));
  for (const char* text : {"-1", "7-4", "1,", "a", "1 2", "99999999999"}) EXPECT_FALSE(NumberSet::parse(text)) << text;
}

TEST(Selection, APatternTakesInTheModulesWithin) {
  EXPECT_TRUE(is_module_selected({"layers.*.attn"}, "Net.layers.3.attn.out"));
  EXPECT_TRUE(is_module_selected({"Net"}, "Net.layers"));
  EXPECT_FALSE(is_module_selected({"layers.1"}, "Net.layers.10"));
  EXPECT_FALSE(is_module_selected({"layers"}, "Net"));
}

TEST(ArgumentText, RealsAreSpeltAsByPython) {
  EXPECT_EQ(arguments::spell_real(2), "2.0");
  EXPECT_EQ(arguments::spell_real(0.0001), "0.0001");
  EXPECT_EQ(arguments::spell_real(1e-5), "1e-05");
  EXPECT_EQ(arguments::spell_real(-1e16), "-1e+16");
}

TEST(ArgumentText, AnyWordsGiveATextOfBoundedLength) {
  std::mt19937_64 random(2);
  for (int round = 0; round < 2000; ++round) {
    std::vector<std::uint64_t> words(random() % 12);
    for (std::uint64_t& word : words) word = random() % 16 | random() >> random() % 64 << 8;
    const auto [positional, keywords] = arguments::Text(words, [](NameId) { return "name"; }).as_arguments();
    EXPECT_LT(positional.size() + keywords.size(), 1000U);
  }
}

}  // namespace
}  // namespace oddrank::test
