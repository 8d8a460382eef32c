// A tensor's fingerprint, as both the CPU code and the CUDA kernel compute it. NVRTC compiles this text at run
// time, so it includes nothing.
//
// The hash is a sum, over the 32-bit words of the elements in row-major order, of each word times a key made from
// its position. A sum can be taken in any order and in any pieces, so every layout and device gives the same.
// No key is 0 and no two are equal, so changing one word or swapping two always shows.
#pragma once

#ifdef __CUDACC__
#define ODDRANK_SHARED __host__ __device__ inline
#else
#define ODDRANK_SHARED [[gnu::always_inline]] inline
#endif

namespace oddrank::values {

using U32 = unsigned int;
using U64 = unsigned long long;

// How an element's bits give its magnitude. A complex number is two elements.
enum class Element : U32 {
  kU8,
  kI8,
  kF8E4M3,
  kF8E5M2,
  kF8E4M3Fnuz,
  kF8E5M2Fnuz,
  kU16,
  kI16,
  kF16,
  kBf16,
  kU32,
  kI32,
  kF32,
  kU64,
  kI64,
  kF64,
};

ODDRANK_SHARED constexpr U32 bytes_of(Element element) {
  return element < Element::kU16 ? 1 : element < Element::kU32 ? 2 : element < Element::kU64 ? 4 : 8;
}

constexpr int kMaxDimensions = 25;

struct TensorView {
  const void* data;
  Element element;
  int dimensions;
  long long sizes[kMaxDimensions];    // NOLINT(modernize-avoid-c-arrays)
  long long strides[kMaxDimensions];  // in elements

  ODDRANK_SHARED U64 count() const {
    U64 total = 1;
    for (int axis = 0; axis < dimensions; ++axis) total *= static_cast<U64>(sizes[axis]);
    return total;
  }
};

struct Sums {
  U64 hash;
  double norm;  // of the finite elements
  U64 nans;
  U64 infinities;
};

constexpr U32 kKeyStep = 0x9E3779B1U;

// Makes the key for a word, or for a vector of words. The seed is (position + 1) * kKeyStep.
template <class Words>
ODDRANK_SHARED Words key_from(Words seed) {
  seed = (seed ^ seed >> 15) * 0x85EBCA77U;
  return seed ^ seed >> 13;
}

// The hash's term for at most four bytes, which must lie within one word.
ODDRANK_SHARED U64 hash_term(U32 bits, U64 byte_offset) {
  return static_cast<U64>(bits << (byte_offset % 4 * 8)) * key_from((static_cast<U32>(byte_offset / 4) + 1) * kKeyStep);
}

template <class To, class From>
ODDRANK_SHARED To with_bits(From from) {
  union {
    From from;
    To to;
  } both{from};
  return both.to;
}

ODDRANK_SHARED double small_float(U32 exponent, U32 mantissa, U32 mantissa_bits, U32 bias) {
  const U64 scale = static_cast<U64>(1023 + (exponent != 0 ? exponent : 1) - bias - mantissa_bits) << 52;
  return (mantissa | (exponent != 0 ? 1U << mantissa_bits : 0)) * with_bits<double>(scale);
}

// The element's absolute value, which is NaN or infinite if the element is.
ODDRANK_SHARED double magnitude(Element element, U64 bits) {
  const double nan = with_bits<double>(0x7FF8ULL << 48);
  const double infinity = with_bits<double>(0x7FF0ULL << 48);
  const auto low = static_cast<U32>(bits);
  const auto of_signed = [](long long value) {
    return value < 0 ? -static_cast<double>(value) : static_cast<double>(value);
  };
  switch (element) {
    case Element::kI8: return of_signed(static_cast<signed char>(bits));
    case Element::kI16: return of_signed(static_cast<short>(bits));
    case Element::kI32: return of_signed(static_cast<int>(bits));
    case Element::kI64: return of_signed(static_cast<long long>(bits));
    case Element::kF8E4M3: return (low & 0x7F) == 0x7F ? nan : small_float(low >> 3 & 15, low & 7, 3, 7);
    case Element::kF8E4M3Fnuz: return low == 0x80 ? nan : small_float(low >> 3 & 15, low & 7, 3, 8);
    case Element::kF8E5M2Fnuz: return low == 0x80 ? nan : small_float(low >> 2 & 31, low & 3, 2, 16);
    case Element::kF8E5M2:
      return (low & 0x7F) > 0x7C ? nan : (low & 0x7F) == 0x7C ? infinity : small_float(low >> 2 & 31, low & 3, 2, 15);
    case Element::kF16:
      return (low & 0x7FFF) > 0x7C00    ? nan
             : (low & 0x7FFF) == 0x7C00 ? infinity
                                        : small_float(low >> 10 & 31, low & 1023, 10, 15);
    case Element::kBf16: return with_bits<float>((low & 0x7FFF) << 16);
    case Element::kF32: return with_bits<float>(low & 0x7FFFFFFFU);
    case Element::kF64: return with_bits<double>(bits & ~(1ULL << 63));
    default: return static_cast<double>(bits);
  }
}

ODDRANK_SHARED void add_magnitude(Sums& sums, double value) {
  const U64 exponent_and_mantissa = with_bits<U64>(value) << 1;
  if (exponent_and_mantissa < 0x7FFULL << 53) {
    sums.norm += value;
  } else {
    ++(exponent_and_mantissa == 0x7FFULL << 53 ? sums.infinities : sums.nans);
  }
}

ODDRANK_SHARED U64 load(const void* data, long long offset, U32 bytes) {
  switch (bytes) {
    case 1: return static_cast<const unsigned char*>(data)[offset];
    case 2: return static_cast<const unsigned short*>(data)[offset];
    case 4: return static_cast<const U32*>(data)[offset];
    default: return static_cast<const U64*>(data)[offset];
  }
}

// Adds the index-th element, in row-major order, to the sums.
ODDRANK_SHARED void add_element(Sums& sums, const TensorView& view, U64 index) {
  long long offset = 0;
  U64 rest = index;
  for (int axis = view.dimensions - 1; axis > 0; --axis) {
    offset += static_cast<long long>(rest % static_cast<U64>(view.sizes[axis])) * view.strides[axis];
    rest /= static_cast<U64>(view.sizes[axis]);
  }
  if (view.dimensions > 0) offset += static_cast<long long>(rest) * view.strides[0];
  const U32 bytes = bytes_of(view.element);
  const U64 bits = load(view.data, offset, bytes);
  sums.hash += hash_term(static_cast<U32>(bits), index * bytes);
  if (bytes == 8) sums.hash += hash_term(static_cast<U32>(bits >> 32), index * bytes + 4);
  add_magnitude(sums, magnitude(view.element, bits));
}

// Spreads the sum's bits, and tells apart runs of zeros.
ODDRANK_SHARED U64 finish_hash(U64 sum, U64 bytes) {
  const U64 mixed = (sum + bytes * 0xD6E8FEB86659FD93ULL) * 0x9E3779B97F4A7C15ULL;
  return mixed ^ mixed >> 32;
}

}  // namespace oddrank::values
