// Spells arguments as PyTorch's DebugMode does. The traced process uses this too, so it needs no library.
#pragma once

#include <charconv>
#include <cmath>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tracer/log/argument_reader.h"
#include "tracer/log/arguments.h"
#include "tracer/log/format.h"

namespace oddrank::arguments {

// Spells a number as Python's repr does.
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

// Spells encoded arguments or results. Words that are cut short or make no sense are spelt as far as they go.
class Text {
 public:
  using Names = std::function<std::string_view(NameId)>;
  enum class Detail : std::uint8_t { kAll, kWithoutDevices };

  Text(std::span<const std::uint64_t> words, Names names, Detail detail = Detail::kAll)
      : words_(words), names_(std::move(names)), detail_(detail) {}

  // Returns the positional and the keyword arguments, such as "t: f32[4], 2" and ", alpha=0.5".
  std::pair<std::string, std::string> as_arguments() {
    std::pair<std::string, std::string> text;
    for (bool is_first = true; !words_.empty(); is_first = false) {
      if (words_.next_tag() == Tag::kKeyword) {
        text.second += ", " + name(words_.take() >> 8) + "=";
        text.second += spell(Quoting::kNone, 0);
      } else {
        text.first += (is_first ? "" : ", ") + spell(Quoting::kNone, 0);
      }
    }
    return text;
  }

  // Spells the words as a result. Returns an empty string if they hold nothing but None.
  std::string as_result() {
    if (words_.empty()) return "";
    const std::string text = spell(Quoting::kNone, 0, Quoting::kAll);
    return has_value_ ? text : "";
  }

  // The tensors that have been spelt so far.
  [[nodiscard]] const std::vector<TensorSeen>& tensors() const { return tensors_; }

 private:
  enum class Quoting : std::uint8_t { kNone, kTexts, kAll };

  std::string name(std::uint64_t id) { return std::string(names_(static_cast<NameId>(id))); }

  std::string spell(Quoting own, int depth, Quoting inner = Quoting::kTexts) {
    constexpr int kMaxDepth = 16;
    const std::uint64_t word = words_.take();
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
      case Tag::kInteger: return std::to_string(static_cast<std::int64_t>(words_.take()));
      case Tag::kReal: return spell_real(words_.take_real());
      case Tag::kComplex: return spell_complex();
      case Tag::kWord: return name(word >> 8);
      case Tag::kDevice:
        return detail_ == Detail::kAll ? name(word >> 8) : name(word >> 8).substr(0, name(word >> 8).find(':'));
      case Tag::kString:
      case Tag::kBare: return std::string(words_.take_text(word));
      case Tag::kTensor: return spell_tensor(words_.take_tensor(word));
      default: return "...";
    }
  }

  std::string spell_complex() {
    const auto part = [&] {
      const std::string text = spell_real(words_.take_real());
      return text.ends_with(".0") ? text.substr(0, text.size() - 2) : text;
    };
    const std::string real = part();
    const std::string imaginary = part() + "j";
    return real == "0" ? imaginary : "(" + real + (imaginary.starts_with('-') ? "" : "+") + imaginary + ")";
  }

  std::string spell_tensor(const Tensor& tensor) {
    std::string shape = tensor.has(tensor_flags::kShapeless) ? "?" : "";
    for (const std::uint64_t size : tensor.shape)
      shape += (shape.empty() ? "" : ", ") + std::to_string(static_cast<std::int64_t>(size));
    TensorSeen& seen = tensors_.emplace_back(TensorSeen{.fingerprint = tensor.fingerprint, .ticket = tensor.ticket});
    const std::string number = tensor.has(tensor_flags::kNumbered) ? "$" + std::to_string(tensor.number) : "";
    const std::string text = number + ": " + name(tensor.head.type) + "[" + shape + "]";
    if (!tensor.has(tensor_flags::kDistributed)) return (tensor.has(tensor_flags::kFake) ? "ft" : "t") + text;
    const std::string layout = name(tensor.layout);
    const std::size_t split = layout.find(kMeshSeparator);
    seen.placements = layout.substr(0, split);
    if (split != std::string::npos) seen.mesh = layout.substr(split + kMeshSeparator.size());
    return "dt" + text + "| " + seen.placements;
  }

  Reader words_;
  Names names_;
  Detail detail_;
  bool has_value_ = false;
  std::vector<TensorSeen> tensors_;
};

}  // namespace oddrank::arguments
