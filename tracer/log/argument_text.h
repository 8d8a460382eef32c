// Spells arguments as PyTorch's DebugMode does. The traced process uses this too, so it needs no library.
#pragma once

#include <charconv>
#include <cmath>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tracer/log/arguments.h"
#include "tracer/log/format.h"

namespace oddrank::arguments {

// As Python's repr.
inline std::string spell_real(double value) {
  if (!std::isfinite(value)) return std::isnan(value) ? "nan" : value < 0 ? "-inf" : "inf";
  const bool is_plain = value == 0 || (std::abs(value) >= 1e-4 && std::abs(value) < 1e16);
  std::array<char, 64> digits{};
  std::to_chars(digits.begin(), digits.end() - 1, value,
                is_plain ? std::chars_format::fixed : std::chars_format::scientific);
  const std::string text = digits.data();
  return is_plain && text.find('.') == std::string::npos ? text + ".0" : text;
}

struct TensorSeen {
  std::string placements;  // empty unless it is a DTensor
  std::string mesh;
  std::optional<format::Fingerprint> fingerprint;
  std::uint64_t ticket = 0;
};

// Words that are cut short or make no sense are spelt as far as they go.
class Text {
 public:
  using Names = std::function<std::string_view(NameId)>;
  enum class Detail : std::uint8_t { kAll, kWithoutDevices };

  Text(std::span<const std::uint64_t> words, Names names, Detail detail = Detail::kAll)
      : words_(words), names_(std::move(names)), detail_(detail) {}

  // "t: f32[4], 2" and ", alpha=0.5".
  std::pair<std::string, std::string> as_arguments() {
    std::pair<std::string, std::string> text;
    for (bool is_first = true; !words_.empty(); is_first = false) {
      if (static_cast<Tag>(words_.front()) == Tag::kKeyword) {
        text.second += ", " + name(take() >> 8) + "=";
        text.second += spell(Quoting::kNone, 0);
      } else {
        text.first += (is_first ? "" : ", ") + spell(Quoting::kNone, 0);
      }
    }
    return text;
  }

  // Empty if there is nothing but None.
  std::string as_result() {
    if (words_.empty()) return "";
    const std::string text = spell(Quoting::kNone, 0, Quoting::kAll);
    return has_value_ ? text : "";
  }

  // Those that have been spelt so far.
  [[nodiscard]] const std::vector<TensorSeen>& tensors() const { return tensors_; }

 private:
  enum class Quoting : std::uint8_t { kNone, kTexts, kAll };

  std::uint64_t take() {
    if (words_.empty()) return 0;
    const std::uint64_t word = words_.front();
    words_ = words_.subspan(1);
    return word;
  }
  double take_real() { return std::bit_cast<double>(take()); }
  std::string name(std::uint64_t id) { return std::string(names_(static_cast<NameId>(id))); }

  std::string spell(Quoting own, int depth, Quoting inner = Quoting::kTexts) {
    constexpr int kMaxDepth = 16;
    const std::uint64_t word = take();
    const auto tag = static_cast<Tag>(word);
    if ((tag == Tag::kList || tag == Tag::kTuple) && depth < kMaxDepth) {
      std::string items;
      for (std::uint64_t index = 0; index < word >> 8 && !words_.empty(); ++index) {
        items += (index != 0 ? ", " : "") + spell(inner, depth + 1, inner);
      }
      return tag == Tag::kList ? "[" + items + "]" : "(" + items + ")";
    }
    has_value_ |= tag != Tag::kNone;
    const bool is_quoted =
        own == Quoting::kAll || (own == Quoting::kTexts && (tag == Tag::kString || tag == Tag::kTensor));
    return is_quoted && tag != Tag::kMore ? "'" + spell_leaf(word) + "'" : spell_leaf(word);
  }

  std::string spell_leaf(std::uint64_t word) {
    switch (static_cast<Tag>(word)) {
      case Tag::kNone: return "None";
      case Tag::kBool: return word >> 8 != 0 ? "True" : "False";
      case Tag::kInteger: return std::to_string(static_cast<std::int64_t>(take()));
      case Tag::kReal: return spell_real(take_real());
      case Tag::kComplex: return spell_complex();
      case Tag::kWord: return name(word >> 8);
      case Tag::kDevice:
        return detail_ == Detail::kAll ? name(word >> 8) : name(word >> 8).substr(0, name(word >> 8).find(':'));
      case Tag::kString:
      case Tag::kBare: return spell_text(std::min<std::size_t>(word >> 8, words_.size_bytes()));
      case Tag::kTensor: return spell_tensor(std::bit_cast<TensorHead>(word));
      default: return "...";
    }
  }

  std::string spell_text(std::size_t bytes) {
    std::string text(reinterpret_cast<const char*>(words_.data()), bytes);
    words_ = words_.subspan((bytes + 7) / 8);
    return text;
  }

  std::string spell_complex() {
    const auto part = [&] {
      const std::string text = spell_real(take_real());
      return text.ends_with(".0") ? text.substr(0, text.size() - 2) : text;
    };
    const std::string real = part();
    const std::string imaginary = part() + "j";
    return real == "0" ? imaginary : "(" + real + (imaginary.starts_with('-') ? "" : "+") + imaginary + ")";
  }

  std::string spell_tensor(TensorHead head) {
    const auto has = [&](std::uint8_t flag) { return (head.flags & flag) != 0; };
    std::string shape = has(tensor_flags::kShapeless) ? "?" : "";
    for (std::size_t index = 0; index < head.dimensions && !words_.empty(); ++index) {
      shape += (index != 0 ? ", " : "") + std::to_string(static_cast<std::int64_t>(take()));
    }
    TensorSeen& seen = tensors_.emplace_back();
    if (has(tensor_flags::kDistributed)) {
      const std::string layout = name(take());
      const std::size_t split = layout.find(kMeshSeparator);
      seen.placements = layout.substr(0, split);
      if (split != std::string::npos) seen.mesh = layout.substr(split + kMeshSeparator.size());
    }
    const std::string number = has(tensor_flags::kNumbered) ? "$" + std::to_string(take()) : "";
    if (has(tensor_flags::kFingerprinted)) seen.fingerprint = {0, take(), take_real(), take(), take()};
    if (has(tensor_flags::kTicketed)) seen.ticket = take();
    const std::string text = number + ": " + name(head.type) + "[" + shape + "]";
    return has(tensor_flags::kDistributed) ? "dt" + text + "| " + seen.placements
                                           : (has(tensor_flags::kFake) ? "ft" : "t") + text;
  }

  std::span<const std::uint64_t> words_;
  Names names_;
  Detail detail_;
  bool has_value_ = false;
  std::vector<TensorSeen> tensors_;
};

}  // namespace oddrank::arguments
