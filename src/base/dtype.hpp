#pragma once

// Properties of the element types, and conversions of single elements between them.

#include <bit>
#include <cmath>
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

/// The range of an integer or boolean type. For uint64, the highest value is cut to INT64_MAX.
std::int64_t lowest_of(DType dtype);
std::int64_t highest_of(DType dtype);

/// Widens the bit pattern of an fp16. It has no branches, so that loops over weights vectorise.
inline float from_float16(std::uint16_t bits) {
  const std::int32_t rest = bits & 0x7FFF;
  const std::int32_t denormal_mask = rest < 0x400 ? -1 : 0;
  const std::int32_t bias = rest >= 0x7C00 ? (255 - 31) << 23 : (127 - 15) << 23;
  const auto denormal = std::bit_cast<std::int32_t>(static_cast<float>(rest) * 0x1p-24F);
  const std::int32_t magnitude =
      (denormal & denormal_mask) | (((rest << 13) + bias) & ~denormal_mask);
  return std::bit_cast<float>(magnitude | ((bits & 0x8000U) << 16));
}
float from_bfloat16(std::uint16_t bits);

/// These give the bit pattern of the nearest 16-bit float, with ties to even.
std::uint16_t to_float16(double value);
std::uint16_t to_bfloat16(float value);

/// Converts a float to an integer type: it truncates, saturates, and turns NaN into 0. A uint64
/// result is returned as the int64 with the same bits.
class Saturator {
 public:
  explicit Saturator(DType dtype)
      : lowest_(lowest_of(dtype)),
        highest_(dtype == DType::uint64 ? UINT64_MAX : static_cast<uint64_t>(highest_of(dtype))) {}

  std::int64_t operator()(double x) const {
    if (std::isnan(x)) return 0;
    if (x <= static_cast<double>(lowest_)) return lowest_;
    if (x >= static_cast<double>(highest_)) return static_cast<int64_t>(highest_);
    return x < 0x1p63 ? static_cast<int64_t>(x) : static_cast<int64_t>(static_cast<uint64_t>(x));
  }

 private:
  std::int64_t lowest_;
  std::uint64_t highest_;
};

/// These read element `index` of an array of any type but complex64, and convert it as C++ would.
/// A float that an integer can't hold saturates, and NaN becomes 0.
double load_real(const void* data, DType dtype, std::int64_t index);
std::int64_t load_integer(const void* data, DType dtype, std::int64_t index);

/// These write an element, with the same conversions. An integer wraps into a narrower one.
void store_real(void* data, DType dtype, std::int64_t index, double value);
void store_integer(void* data, DType dtype, std::int64_t index, std::int64_t value);

}  // namespace falconet
