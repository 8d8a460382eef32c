// Takes apart the words that arguments.h lays out. Past their end, every word is 0.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "tracer/log/arguments.h"
#include "tracer/log/format.h"

namespace oddrank::arguments {

struct Tensor {
  TensorHead head;
  std::span<const std::uint64_t> shape;
  NameId layout = 0;
  std::uint64_t number = 0;
  std::uint64_t storage = 0;
  std::uint64_t offset = 0;
  std::optional<format::Fingerprint> fingerprint;
  std::uint64_t ticket = 0;

  [[nodiscard]] bool has(std::uint8_t flag) const { return (head.flags & flag) != 0; }
};

class Reader {
 public:
  explicit Reader(std::span<const std::uint64_t> words) : words_(words) {}

  [[nodiscard]] bool empty() const { return words_.empty(); }
  [[nodiscard]] Tag next_tag() const { return static_cast<Tag>(words_.front()); }

  std::span<const std::uint64_t> take(std::size_t count) {
    const auto taken = words_.first(std::min(count, words_.size()));
    words_ = words_.subspan(taken.size());
    return taken;
  }
  std::uint64_t take() { return empty() ? 0 : take(1).front(); }
  double take_real() { return std::bit_cast<double>(take()); }

  // take_text and take_tensor are given a value's first word, and read the words that follow it.
  std::string_view take_text(std::uint64_t word) {
    const std::size_t bytes = std::min<std::size_t>(word >> 8, words_.size_bytes());
    return {reinterpret_cast<const char*>(take((bytes + 7) / 8).data()), bytes};
  }

  Tensor take_tensor(std::uint64_t word) {
    Tensor tensor{std::bit_cast<TensorHead>(word)};
    tensor.shape = take(tensor.head.dimensions);
    if (tensor.has(tensor_flags::kDistributed)) tensor.layout = static_cast<NameId>(take());
    if (tensor.has(tensor_flags::kNumbered)) tensor.number = take();
    if (tensor.has(tensor_flags::kPlaced)) {
      tensor.storage = take();
      tensor.offset = take();
    }
    if (tensor.has(tensor_flags::kFingerprinted)) tensor.fingerprint = {0, take(), take_real(), take(), take()};
    if (tensor.has(tensor_flags::kTicketed)) tensor.ticket = take();
    return tensor;
  }

  // Visits every tensor and every real number, however they are nested.
  template <class OnTensor, class OnReal>
  void scan(OnTensor on_tensor, OnReal on_real) {
    while (!empty()) {
      const std::uint64_t word = take();
      switch (static_cast<Tag>(word)) {
        case Tag::kTensor: on_tensor(take_tensor(word)); break;
        case Tag::kReal: on_real(take_real()); break;
        case Tag::kInteger: take(); break;
        case Tag::kComplex: take(2); break;
        case Tag::kString:
        case Tag::kBare: take_text(word); break;
        default: break;
      }
    }
  }

 private:
  std::span<const std::uint64_t> words_;
};

}  // namespace oddrank::arguments
