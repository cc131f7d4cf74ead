#pragma once

#include <cstdint>

#include "falconet/tensor.hpp"

namespace falconet {

constexpr bool is_float(DType dtype) { return dtype <= DType::float64; }
constexpr bool is_integer(DType dtype) { return dtype >= DType::int8 && dtype <= DType::uint64; }
constexpr bool is_8_bit(DType dtype) { return dtype == DType::int8 || dtype == DType::uint8; }
constexpr bool is_16_bit_float(DType dtype) {
  return dtype == DType::float16 || dtype == DType::bfloat16;
}
constexpr bool is_unsigned(DType dtype) {
  return dtype == DType::uint8 || dtype == DType::uint16 || dtype == DType::uint32 ||
         dtype == DType::uint64;
}

/// The range of an integer or boolean type. That of uint64 is cut to what int64 holds.
std::int64_t lowest_of(DType dtype);
std::int64_t highest_of(DType dtype);

/// Conversions of the 16-bit floats' bit patterns. Narrowing rounds to nearest, ties to even.
float from_float16(std::uint16_t bits);
float from_bfloat16(std::uint16_t bits);
std::uint16_t to_float16(double value);
std::uint16_t to_bfloat16(float value);

/// ElementType `index` of an array of any type but complex64, converted as C++ would; a float that
/// an integer can't hold saturates, and NaN becomes 0.
double load_real(const void* data, DType dtype, std::int64_t index);
std::int64_t load_integer(const void* data, DType dtype, std::int64_t index);

/// The reverse. An integer wraps into a narrower one.
void store_real(void* data, DType dtype, std::int64_t index, double value);
void store_integer(void* data, DType dtype, std::int64_t index, std::int64_t value);

}  // namespace falconet
