// The fingerprint on the CPU, in blocks that stay in the first cache. It is written with the compiler's vector types
// and compiled once for each instruction set.
#include "tracer/values/fingerprint.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

namespace oddrank::values {
namespace {

constexpr U64 kBlockBytes = 4096;
constexpr U64 kStrideBytes = 64;
constexpr U64 kPrefetchBytes = 2048;

template <class T, U64 kBytes>
using Vector [[gnu::vector_size(kBytes)]] = T;

// Whether vector code sums this type's magnitudes. Floats are summed as floats in a block, and as doubles across
// blocks.
constexpr bool is_vectorised(Element element) { return element < Element::kF8E4M3 || element > Element::kF8E5M2Fnuz; }

// Sums integers' magnitudes exactly, in two halves, with code simple enough for the compiler to vectorise.
template <class Integer>
[[gnu::always_inline]] inline double sum_integers(const std::byte* block, U64 bytes) {
  using Unsigned = std::make_unsigned_t<Integer>;
  using Total = std::conditional_t<sizeof(Integer) < 4, U32, U64>;
  Total low = 0;
  U64 high = 0;
  for (const Integer value : std::span(reinterpret_cast<const Integer*>(block), bytes / sizeof(Integer))) {
    const auto size = static_cast<Unsigned>(std::cmp_less(value, 0) ? Unsigned{0} - static_cast<Unsigned>(value)
                                                                    : static_cast<Unsigned>(value));
    low += static_cast<U32>(size);
    high += static_cast<U64>(size) >> 32;
  }
  return static_cast<double>(low) + 0x1p32 * static_cast<double>(high);
}

// One stride's magnitudes always go to the same lanes, however wide a register is.
template <U64 kBytes>
struct Lanes {
  using Words = Vector<U32, kBytes>;
  using Pairs = Vector<U64, kBytes>;
  using Floats = Vector<float, kBytes>;
  using Doubles = Vector<double, kBytes>;
  static constexpr U64 kParts = kStrideBytes / kBytes;

  // The compiler does not see that the halves make a widening multiplication.
  [[gnu::always_inline]] static Pairs multiply_low_halves(Pairs one, Pairs other) {
#if defined(__x86_64__) && !defined(__clang__)
    if constexpr (kBytes > 16) {
      Pairs product;
      asm("vpmuludq %2, %1, %0" : "=v"(product) : "v"(one), "v"(other));
      return product;
    }
#endif
    return (one & 0xFFFFFFFFULL) * (other & 0xFFFFFFFFULL);
  }

  // Converts half floats' magnitudes exactly, subnormals included. The largest exponent gives an infinity, which sends
  // the block the slow way.
  [[gnu::always_inline]] static Floats of_halves(const std::byte* place) {
    Vector<unsigned short, kBytes / 2> halves;
    std::memcpy(&halves, place, sizeof halves);
#if defined(__x86_64__) && !defined(__clang__)
    if constexpr (kBytes > 16) {
      Words converted;
      asm("vcvtph2ps %1, %0" : "=v"(converted) : "vm"(halves));
      return reinterpret_cast<Floats>(converted & 0x7FFFFFFFU);
    }
#endif
    const Words bits = __builtin_convertvector(halves, Words) & 0x7FFF;
    const Floats subnormal = __builtin_convertvector(reinterpret_cast<Vector<int, kBytes>>(bits), Floats) * 0x1p-24F;
    const Words normal = (bits << 13) + (bits >= 0x7C00 ? Words{} + (224U << 23) : Words{} + (112U << 23));
    return bits < 0x400 ? subnormal : reinterpret_cast<Floats>(normal);
  }

  // Returns the sum of the magnitudes. `bytes` is whole strides, and `offset` their place in the tensor.
  template <Element kElement>
  [[gnu::always_inline]] static double add_block(U64& hash, const std::byte* block, U64 bytes, U64 offset) {
    Words seeds;
    for (U32 lane = 0; lane < kBytes / 4; ++lane) seeds[lane] = (static_cast<U32>(offset / 4) + lane + 1) * kKeyStep;
    Pairs products{};
    // std::array would drop the vector attribute.
    Floats floats[kParts]{};    // NOLINT(modernize-avoid-c-arrays)
    Doubles doubles[kParts]{};  // NOLINT(modernize-avoid-c-arrays)
    for (const std::byte* stride = block; stride < block + bytes; stride += kStrideBytes) {
      __builtin_prefetch(stride + kPrefetchBytes);
#pragma GCC unroll 4
      for (U64 part = 0; part < kParts; ++part, seeds += static_cast<U32>(kBytes / 4) * kKeyStep) {
        Words words;
        std::memcpy(&words, stride + part * kBytes, kBytes);
        const auto pairs = reinterpret_cast<Pairs>(words);
        const auto keys = reinterpret_cast<Pairs>(key_from(seeds));
        products += multiply_low_halves(pairs, keys) + multiply_low_halves(pairs >> 32, keys >> 32);
        if constexpr (kElement == Element::kF32) floats[part] += reinterpret_cast<Floats>(words & 0x7FFFFFFFU);
        if constexpr (kElement == Element::kF64) doubles[part] += reinterpret_cast<Doubles>(pairs & ~(1ULL << 63));
        if constexpr (kElement == Element::kF16)
          floats[part] +=
              of_halves(stride + part * kBytes / 2) + of_halves(stride + (kStrideBytes + part * kBytes) / 2);
        if constexpr (kElement == Element::kBf16) {
          floats[part] +=
              reinterpret_cast<Floats>(words & 0x7FFF0000U) + reinterpret_cast<Floats>(words << 16 & 0x7FFF0000U);
        }
      }
    }
    for (U64 lane = 0; lane < kBytes / 8; ++lane) hash += products[lane];
    std::array<double, kStrideBytes / 8> sums{};
    std::array<float, kStrideBytes / 4> singles{};
    std::memcpy(sums.data(), doubles, kStrideBytes);
    std::memcpy(singles.data(), floats, kStrideBytes);
    for (U64 lane = 0; lane < sums.size(); ++lane)
      sums[lane] += double{singles[lane]} + double{singles[lane + sums.size()]};
    return ((sums[0] + sums[4]) + (sums[1] + sums[5])) + ((sums[2] + sums[6]) + (sums[3] + sums[7]));
  }

  [[gnu::always_inline]] static double add_block(Element element, U64& hash, const std::byte* block, U64 bytes,
                                                 U64 offset) {
    switch (element) {
      case Element::kF32: return add_block<Element::kF32>(hash, block, bytes, offset);
      case Element::kBf16: return add_block<Element::kBf16>(hash, block, bytes, offset);
      case Element::kF16: return add_block<Element::kF16>(hash, block, bytes, offset);
      case Element::kF64: return add_block<Element::kF64>(hash, block, bytes, offset);
      default: add_block<Element::kU8>(hash, block, bytes, offset);
    }
    switch (element) {
      case Element::kU8: return sum_integers<std::uint8_t>(block, bytes);
      case Element::kI8: return sum_integers<std::int8_t>(block, bytes);
      case Element::kU16: return sum_integers<std::uint16_t>(block, bytes);
      case Element::kI16: return sum_integers<std::int16_t>(block, bytes);
      case Element::kU32: return sum_integers<std::uint32_t>(block, bytes);
      case Element::kI32: return sum_integers<std::int32_t>(block, bytes);
      case Element::kU64: return sum_integers<std::uint64_t>(block, bytes);
      case Element::kI64: return sum_integers<std::int64_t>(block, bytes);
      default: return 0;
    }
  }
};

using AddBlock = double (*)(Element, U64&, const std::byte*, U64, U64);

double add_baseline(Element element, U64& hash, const std::byte* block, U64 bytes, U64 offset) {
  return Lanes<16>::add_block(element, hash, block, bytes, offset);
}

#if defined(__x86_64__)
[[gnu::target("avx2")]] double add_avx2(Element element, U64& hash, const std::byte* block, U64 bytes, U64 offset) {
  return Lanes<32>::add_block(element, hash, block, bytes, offset);
}

[[gnu::target("avx512f,avx512dq,avx512bw")]] double add_avx512(Element element, U64& hash, const std::byte* block,
                                                               U64 bytes, U64 offset) {
  return Lanes<64>::add_block(element, hash, block, bytes, offset);
}

constexpr std::array<AddBlock, 3> kAddBlock{add_baseline, add_avx2, add_avx512};
#else
constexpr std::array<AddBlock, 3> kAddBlock{add_baseline, add_baseline, add_baseline};
#endif

template <Element kElement>
void add_each(Sums& sums, const std::byte* block, U64 bytes) {
  constexpr U32 kSize = bytes_of(kElement);
  for (U64 index = 0; index < bytes / kSize; ++index)
    add_magnitude(sums, magnitude(kElement, load(block, static_cast<long long>(index), kSize)));
}

template <std::size_t... kElements>
constexpr auto list_add_each(std::index_sequence<kElements...> /*all*/) {
  return std::array{&add_each<static_cast<Element>(kElements)>...};
}

constexpr auto kAddEach = list_add_each(std::make_index_sequence<static_cast<std::size_t>(Element::kF64) + 1>());

// Hands out a tensor's elements in row-major order.
class Rows {
 public:
  explicit Rows(const TensorView& view) : view_(view), last_(view.dimensions - 1) {}

  template <class T>
  void copy(T* to, U64 count) {
    while (count > 0) {
      const auto run = std::min(static_cast<long long>(count), view_.sizes[last_] - index_[last_]);
      const T* from = static_cast<const T*>(view_.data) + offset_;
      const long long stride = view_.strides[last_];
      if (stride == 1) std::memcpy(to, from, static_cast<std::size_t>(run) * sizeof(T));
      for (long long step = 0; stride != 1 && step < run; ++step) to[step] = from[step * stride];
      to += run;
      count -= static_cast<U64>(run);
      advance(run);
    }
  }

 private:
  void advance(long long steps) {
    for (int axis = last_; axis >= 0; --axis, steps = 1) {
      index_[axis] += steps;
      offset_ += steps * view_.strides[axis];
      if (index_[axis] < view_.sizes[axis]) return;
      offset_ -= index_[axis] * view_.strides[axis];
      index_[axis] = 0;
    }
  }

  const TensorView& view_;
  int last_;
  std::array<long long, kMaxDimensions> index_{};
  long long offset_ = 0;
};

}  // namespace

Instructions available_instructions() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) return Instructions::kAvx512;
  if (__builtin_cpu_supports("avx2")) return Instructions::kAvx2;
#endif
  return Instructions::kBaseline;
}

Sums fingerprint(const TensorView& original, Instructions instructions) {
  const TensorView view = simplified(original);
  const U32 size = bytes_of(view.element);
  const U64 total = view.count() * size;
  const bool is_contiguous = view.dimensions == 0 || (view.dimensions == 1 && view.strides[0] == 1);
  const AddBlock add_block = kAddBlock[static_cast<std::size_t>(instructions)];
  Rows rows(view);
  alignas(kStrideBytes) std::array<std::byte, kBlockBytes> buffer;
  Sums sums{};
  for (U64 offset = 0; offset < total; offset += kBlockBytes) {
    const U64 bytes = std::min(kBlockBytes, total - offset);
    const U64 padded = (bytes + kStrideBytes - 1) / kStrideBytes * kStrideBytes;
    const std::byte* block = is_contiguous ? static_cast<const std::byte*>(view.data) + offset : nullptr;
    if (!is_contiguous || padded != bytes) {
      if (is_contiguous) std::memcpy(buffer.data(), block, bytes);
      if (!is_contiguous && size == 1) rows.copy(reinterpret_cast<unsigned char*>(buffer.data()), bytes);
      if (!is_contiguous && size == 2) rows.copy(reinterpret_cast<unsigned short*>(buffer.data()), bytes / 2);
      if (!is_contiguous && size == 4) rows.copy(reinterpret_cast<U32*>(buffer.data()), bytes / 4);
      if (!is_contiguous && size == 8) rows.copy(reinterpret_cast<U64*>(buffer.data()), bytes / 8);
      std::memset(buffer.data() + bytes, 0, padded - bytes);  // Zeros add nothing.
      block = buffer.data();
    }
    const double norm = add_block(view.element, sums.hash, block, padded, offset);
    if (is_vectorised(view.element) && std::isfinite(norm)) {
      sums.norm += norm;
    } else {
      kAddEach[static_cast<std::size_t>(view.element)](sums, block, bytes);
    }
  }
  sums.hash = finish_hash(sums.hash, total);
  return sums;
}

}  // namespace oddrank::values

void oddrank_fingerprint(const oddrank::values::TensorView* view, oddrank::values::Sums* sums) {
  static const auto instructions = oddrank::values::available_instructions();
  *sums = oddrank::values::fingerprint(*view, instructions);
}
