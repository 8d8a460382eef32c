// Turns PyTorch's values into the words of tracer/log/arguments.h.
#pragma once

#include <ATen/core/ivalue.h>
#include <ATen/core/jit_type.h>

#include <ATen/core/class_type.h>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "tracer/log/arguments.h"
#include "tracer/torch/fingerprints.h"

namespace oddrank::ops {

// What an integer argument stands for. The dispatcher passes dtypes, layouts and memory formats as integers.
enum class Meaning : std::uint8_t { kPlain, kType, kLayout, kMemoryFormat };

// Numbers tensors in the order that they are first seen.
class TensorNumbers {
 public:
  std::uint64_t of(const at::Tensor& tensor) {
    // The weak reference keeps the address from being reused, and nothing else alive.
    if (known_.size() > 2 * size_after_purge_) {
      std::erase_if(known_, [](const auto& entry) { return entry.second.first.expired(); });
      size_after_purge_ = std::max(known_.size(), size_after_purge_);
    }
    const auto [entry, is_new] =
        known_.try_emplace(tensor.unsafeGetTensorImpl(), Weak(tensor.getIntrusivePtr()), next_);
    next_ += is_new ? 1 : 0;
    return entry->second.second;
  }

  void forget() { known_.clear(); }

 private:
  using Weak = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

  std::unordered_map<const void*, std::pair<Weak, std::uint64_t>> known_;
  std::size_t size_after_purge_ = 1024;
  std::uint64_t next_ = 0;
};

class Encoder {
 public:
  enum class Values : std::uint8_t { kNone, kPlaces, kNow, kOnceComplete };

  explicit Encoder(arguments::Writer& writer) : out(writer) { out.clear(); }

  void add(const c10::IValue& value, Meaning meaning = Meaning::kPlain) {
    using arguments::Tag;
    if (!out.has_room()) return out.add(Tag::kMore);
    if (value.isTensor()) return add(value.toTensor());
    if (value.isInt())
      return meaning == Meaning::kPlain ? add_integer(value.toInt())
                                        : out.add(Tag::kWord, word_for(meaning, value.toInt()));
    if (value.isNone()) return out.add(Tag::kNone);
    if (value.isList()) return add_all(Tag::kList, value.toListRef());
    if (value.isScalar()) return add(value.toScalar());
    if (value.isString()) return out.add_text(Tag::kString, value.toStringView());
    if (value.isDevice()) return out.add(Tag::kDevice, name_of(value.toDevice()));
    if (value.isTuple()) return add_all(Tag::kTuple, value.toTupleRef().elements());
    const bool is_named = value.isObject() && value.toObjectRef().type()->name();
    out.add_text(Tag::kBare, "<" + (is_named ? value.toObjectRef().type()->name()->name() : value.tagKind()) + ">");
  }

  template <class List>
  void add_all(arguments::Tag tag, const List& items) {
    const std::size_t head = out.size();
    std::uint64_t count = 0;
    out.add(tag);
    for (const auto& item : items) {
      const bool is_last = !out.has_room();
      add(item);
      out.set(head, tag, ++count);
      if (is_last) break;
    }
  }

  void add_results(const std::vector<c10::IValue>& results) {
    results.size() == 1 ? add(results[0]) : add_all(arguments::Tag::kTuple, results);
  }

  void add(const at::Tensor& tensor) {
    using namespace arguments;
    if (!tensor.defined()) return out.add(Tag::kNone);
    if (!out.has_room()) return out.add(Tag::kMore);
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number() && !is_subclass(tensor) && tensor.is_cpu())
      return add_wrapped(tensor);

    const std::size_t head = out.size();
    PyObject* spec = layouts.spec_of(tensor);
    const bool has_shape = has_plain_shape(tensor) && tensor.dim() <= static_cast<std::int64_t>(Writer::kMaxDimensions);
    const c10::IntArrayRef shape = has_shape ? tensor.sizes() : c10::IntArrayRef();
    const auto flags = (spec != nullptr   ? tensor_flags::kDistributed
                        : is_fake(tensor) ? tensor_flags::kFake
                                          : 0) |
                       (numbers != nullptr ? tensor_flags::kNumbered : 0) | (has_shape ? 0 : tensor_flags::kShapeless);
    out.add_word(std::bit_cast<std::uint64_t>(TensorHead{Tag::kTensor, static_cast<std::uint8_t>(flags),
                                                         static_cast<std::uint16_t>(shape.size()),
                                                         type_name(tensor.scalar_type())}));
    for (const std::int64_t size : shape) out.add_word(static_cast<std::uint64_t>(size));
    if (spec != nullptr) out.add_word(layouts.name_of(spec));
    if (numbers != nullptr) out.add_word(numbers->of(tensor));
    if (values != Values::kNone) add_values(tensor, head);
  }

  void add(const c10::Scalar& scalar) {
    using arguments::Tag;
    if (scalar.isSymbolic()) return out.add_text(Tag::kBare, "<symbol>");
    if (scalar.isBoolean()) return out.add(Tag::kBool, scalar.toBool() ? 1 : 0);
    if (scalar.isIntegral(false))
      return add_integer(scalar.type() == c10::kUInt64 ? static_cast<std::int64_t>(scalar.toUInt64())
                                                       : scalar.toLong());
    out.add(scalar.isComplex() ? Tag::kComplex : Tag::kReal);
    out.add_real(scalar.isComplex() ? scalar.toComplexDouble().real() : scalar.toDouble());
    if (scalar.isComplex()) out.add_real(scalar.toComplexDouble().imag());
  }

  arguments::Writer& out;
  TensorNumbers* numbers = nullptr;
  Values values = Values::kNone;
  c10::intrusive_ptr<c10d::Work> work;
  const std::unordered_set<std::uint64_t>* parameters = nullptr;  // by storage
  std::vector<format::Replica>* claimed = nullptr;                // collects results that all ranks should share

 private:
  void add_integer(std::int64_t value) {
    out.add(arguments::Tag::kInteger);
    out.add_word(static_cast<std::uint64_t>(value));
  }

  // A Python number that has been passed for a tensor.
  void add_wrapped(const at::Tensor& tensor) {
    const void* data = tensor.unsafeGetTensorImpl()->data();
    switch (tensor.scalar_type()) {
      case c10::kDouble: return add(c10::Scalar(*static_cast<const double*>(data)));
      case c10::kBool: return add(c10::Scalar(*static_cast<const bool*>(data)));
      case c10::kComplexDouble: return add(c10::Scalar(*static_cast<const c10::complex<double>*>(data)));
      case c10::kLong:
      case c10::kUInt64: return add_integer(*static_cast<const std::int64_t*>(data));
      default: return out.add_text(arguments::Tag::kBare, "<number>");
    }
  }

  [[gnu::noinline]] void add_values(const at::Tensor& tensor, std::size_t head) {
    const std::optional<values::TensorView> view = view_of(tensor);
    if (!view) return;
    const std::uint64_t storage = storage_of(tensor);
    const bool is_parameter = parameters != nullptr && parameters->contains(storage);
    out.add_flag(head, arguments::tensor_flags::kPlaced | (is_parameter ? arguments::tensor_flags::kParameter : 0));
    out.add_word(storage);
    out.add_word(static_cast<std::uint64_t>(tensor.storage_offset()) * tensor.itemsize());
    if (values == Values::kPlaces) return;
    const bool is_read_now = values == Values::kNow && tensor.is_cpu();
    out.add_flag(head, is_read_now ? arguments::tensor_flags::kFingerprinted : arguments::tensor_flags::kTicketed);
    if (is_read_now) {
      values::Sums sums{};
      tracing.fingerprint(&*view, &sums);
      out.add_word(sums.hash);
      out.add_real(sums.norm);
      out.add_word(sums.nans);
      out.add_word(sums.infinities);
      return;
    }
    // Storage that is not resizable may be shared with NumPy and change without an operator, so it is not claimed.
    const bool is_claimed = claimed != nullptr && tensor.storage().resizable();
    const std::uint64_t ticket =
        fingerprints.new_ticket(ticket_flags::kForOperator | (is_claimed ? ticket_flags::kForClaim : 0));
    out.add_word(ticket);
    if (is_claimed) claimed->push_back({.ticket = ticket});
    values == Values::kNow ? Fingerprints::take_later(tensor, *view, ticket) : fingerprints.await(tensor, work, ticket);
  }

  static NameId name_of(c10::Device device) {
    thread_local std::pair<std::optional<c10::Device>, NameId> last;
    if (last.first != device) last = {device, intern(device.str())};
    return last.second;
  }

  static std::string spell(Meaning meaning, std::size_t value) {
    constexpr std::array kLayouts{"strided",    "sparse_coo", "sparse_csr", "_mkldnn",
                                  "sparse_csc", "sparse_bsr", "sparse_bsc", "jagged"};
    constexpr std::array kFormats{"contiguous_format", "preserve_format", "channels_last", "channels_last_3d"};
    if (meaning == Meaning::kLayout && value < kLayouts.size()) return std::string("torch.") + kLayouts[value];
    if (meaning == Meaning::kMemoryFormat && value < kFormats.size()) return std::string("torch.") + kFormats[value];
    const bool is_type = meaning == Meaning::kType && value < static_cast<std::size_t>(c10::ScalarType::Undefined);
    return is_type ? "torch." + std::string(c10::getDtypeNames(static_cast<c10::ScalarType>(value)).first)
                   : std::to_string(value);
  }

  static NameId word_for(Meaning meaning, std::int64_t value) {
    static std::array<std::array<std::atomic<NameId>, 256>, 4> words{};
    std::atomic<NameId>& word = words[static_cast<std::size_t>(meaning)][static_cast<std::uint8_t>(value)];
    if (word.load(std::memory_order_relaxed) == 0) word = intern(spell(meaning, static_cast<std::uint8_t>(value)));
    return word.load(std::memory_order_relaxed);
  }
};

}  // namespace oddrank::ops
