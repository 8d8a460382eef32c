// Names PyTorch's dtypes for the operator recorder and the c10d adapter.
#pragma once

#include <c10/core/ScalarType.h>

#include <string>

namespace oddrank {

// The dtype's short name, as DebugMode writes it.
inline std::string short_name(c10::ScalarType type) {
  switch (type) {
    case c10::ScalarType::Byte: return "u8";
    case c10::ScalarType::Char: return "i8";
    case c10::ScalarType::Short: return "i16";
    case c10::ScalarType::Int: return "i32";
    case c10::ScalarType::Long: return "i64";
    case c10::ScalarType::UInt16: return "u16";
    case c10::ScalarType::UInt32: return "u32";
    case c10::ScalarType::UInt64: return "u64";
    case c10::ScalarType::Half: return "f16";
    case c10::ScalarType::BFloat16: return "bf16";
    case c10::ScalarType::Float: return "f32";
    case c10::ScalarType::Double: return "f64";
    case c10::ScalarType::ComplexHalf: return "c32";
    case c10::ScalarType::ComplexFloat: return "c64";
    case c10::ScalarType::ComplexDouble: return "c128";
    case c10::ScalarType::Bool: return "b8";
    case c10::ScalarType::Float8_e4m3fn: return "f8e4m3fn";
    case c10::ScalarType::Float8_e5m2: return "f8e5m2";
    case c10::ScalarType::Float8_e4m3fnuz: return "f8e4m3fnuz";
    case c10::ScalarType::Float8_e5m2fnuz: return "f8e5m2fnuz";
    default: return c10::toString(type);
  }
}

}  // namespace oddrank
