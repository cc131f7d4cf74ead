#include "base/dtype.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.hpp"

namespace falconet {
namespace {

struct DTypeTraits {
  std::string_view name;
  size_t size;
  int64_t lowest = 0;
  int64_t highest = 0;
};

/// In the order of DType.
constexpr std::array<DTypeTraits, 14> dtype_traits{{
    {"float32", 4},
    {"float16", 2},
    {"bfloat16", 2},
    {"float64", 8},
    {"bool", 1, 0, 1},
    {"int8", 1, INT8_MIN, INT8_MAX},
    {"uint8", 1, 0, UINT8_MAX},
    {"int16", 2, INT16_MIN, INT16_MAX},
    {"uint16", 2, 0, UINT16_MAX},
    {"int32", 4, INT32_MIN, INT32_MAX},
    {"uint32", 4, 0, UINT32_MAX},
    {"int64", 8, INT64_MIN, INT64_MAX},
    {"uint64", 8, 0, INT64_MAX},
    {"complex64", 8},
}};

const DTypeTraits& traits_of(DType dtype) { return dtype_traits.at(static_cast<size_t>(dtype)); }

template <class T>
T& at(void* data, int64_t index) {
  return static_cast<T*>(data)[index];
}

/// Weights are read where they lie in their file, and 32-bit Arm faults on an unaligned float.
template <class T>
T element(const void* data, int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(data) + index * sizeof(T), sizeof(T));
  return value;
}

}  // namespace

std::string_view name_of(DType dtype) { return traits_of(dtype).name; }
size_t size_of(DType dtype) { return traits_of(dtype).size; }
int64_t lowest_of(DType dtype) { return traits_of(dtype).lowest; }
int64_t highest_of(DType dtype) { return traits_of(dtype).highest; }

float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t to_float16(double value) {
  const uint16_t sign = std::signbit(value) ? 0x8000 : 0;
  const double magnitude = std::abs(value);
  if (std::isnan(value)) return sign | 0x7E00;
  if (magnitude >= 65520) return sign | 0x7C00;
  if (magnitude < 0x1p-14) return sign | static_cast<int>(std::nearbyint(magnitude * 0x1p24));
  // A significand that rounds up carries into the exponent.
  const auto bits = std::bit_cast<uint64_t>(magnitude);
  return sign | (((bits + (uint64_t{1} << 41) - 1 + (bits >> 42 & 1)) >> 42) - ((1023 - 15) << 10));
}

uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return (bits >> 16) | 0x40;
  return (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

double load_real(const void* data, DType dtype, int64_t index) {
  switch (dtype) {
    case DType::float32: return element<float>(data, index);
    case DType::float16: return from_float16(element<uint16_t>(data, index));
    case DType::bfloat16: return from_bfloat16(element<uint16_t>(data, index));
    case DType::float64: return element<double>(data, index);
    case DType::uint64: return static_cast<double>(element<uint64_t>(data, index));
    default: return static_cast<double>(load_integer(data, dtype, index));
  }
}

int64_t load_integer(const void* data, DType dtype, int64_t index) {
  switch (dtype) {
    case DType::boolean: return element<uint8_t>(data, index) != 0 ? 1 : 0;
    case DType::int8: return element<int8_t>(data, index);
    case DType::uint8: return element<uint8_t>(data, index);
    case DType::int16: return element<int16_t>(data, index);
    case DType::uint16: return element<uint16_t>(data, index);
    case DType::int32: return element<int32_t>(data, index);
    case DType::uint32: return element<uint32_t>(data, index);
    case DType::int64:
    case DType::uint64: return element<int64_t>(data, index);
    case DType::complex64: unsupported("complex64 can't be read as a real number");
    default: return Saturator(DType::int64)(load_real(data, dtype, index));
  }
}

void store_real(void* data, DType dtype, int64_t index, double value) {
  switch (dtype) {
    case DType::float32: at<float>(data, index) = static_cast<float>(value); break;
    case DType::float16: at<uint16_t>(data, index) = to_float16(value); break;
    case DType::bfloat16: at<uint16_t>(data, index) = to_bfloat16(static_cast<float>(value)); break;
    case DType::float64: at<double>(data, index) = value; break;
    case DType::boolean: at<uint8_t>(data, index) = value != 0 ? 1 : 0; break;
    default: store_integer(data, dtype, index, Saturator(dtype)(value));
  }
}

void store_integer(void* data, DType dtype, int64_t index, int64_t value) {
  switch (dtype) {
    case DType::boolean: at<uint8_t>(data, index) = value != 0 ? 1 : 0; break;
    case DType::int8:
    case DType::uint8: at<uint8_t>(data, index) = static_cast<uint8_t>(value); break;
    case DType::int16:
    case DType::uint16: at<uint16_t>(data, index) = static_cast<uint16_t>(value); break;
    case DType::int32:
    case DType::uint32: at<uint32_t>(data, index) = static_cast<uint32_t>(value); break;
    case DType::int64:
    case DType::uint64: at<int64_t>(data, index) = value; break;
    case DType::complex64: unsupported("complex64 can't be written as a real number");
    default: store_real(data, dtype, index, static_cast<double>(value));
  }
}

}  // namespace falconet
