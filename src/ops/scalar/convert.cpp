// Conversions between the types in which elements are stored and those in which they are computed.

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/quantised_element.hpp"
#include "ops/scalar/block.hpp"

namespace falconet::ops {
namespace {

template <class Stored, class Wide, class Convert>
void load_as(const std::byte* source, int64_t step, const Block& block, const Convert& convert) {
  const auto* from = reinterpret_cast<const Stored*>(source);
  Wide* __restrict to = block.as<Wide>();
  const int64_t count = block.count;
  if (step == 0) {
    std::fill_n(to, count, convert(*from));
  } else if (step == 1) {
    std::transform(from, from + count, to, convert);  // Which vectorises.
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = convert(from[i * step]);
  }
}

template <class Stored, class Wide = int64_t>
void load_as(const std::byte* source, int64_t step, const Block& block) {
  load_as<Stored, Wide>(source, step, block, [](Stored x) { return static_cast<Wide>(x); });
}

template <class Stored, class Wide = int64_t>
void store_as(const Block& block, std::byte* target) {
  std::copy_n(block.as<Wide>(), block.count, reinterpret_cast<Stored*>(target));
}

template <class T, class Function>
void update(const Block& block, const Function& function) {
  std::transform(block.as<T>(), block.as<T>() + block.count, block.as<T>(), function);
}

template <class From>
void cast_from(const From* x, const Block& result) {
  const From* end = x + result.count;
  if (result.dtype == DType::boolean) {
    std::transform(x, end, result.as<int64_t>(), [](From value) { return value != 0; });
  } else if (result.dtype == DType::float16) {
    // Not by way of float32, which would round a float64 twice.
    std::transform(x, end, result.as<float>(),
                   [](From value) { return from_float16(to_float16(static_cast<double>(value))); });
  } else if (std::is_floating_point_v<From> && !is_float(result.dtype)) {
    std::transform(x, end, result.as<int64_t>(), Saturator(result.dtype));
  } else {
    result.visit([&](auto* to) { std::copy(x, end, to); });
    narrow(result);
  }
}

}  // namespace

void load(const std::byte* source, int64_t step, const Block& block) {
  switch (block.dtype) {
    case DType::float32: return load_as<float, float>(source, step, block);
    case DType::float16:
      return load_as<uint16_t, float>(source, step, block,
                                      [](uint16_t x) { return from_float16(x); });
    case DType::bfloat16: return load_as<uint16_t, float>(source, step, block, from_bfloat16);
    case DType::float64: return load_as<double, double>(source, step, block);
    case DType::boolean:
      return load_as<uint8_t, int64_t>(source, step, block, [](uint8_t x) { return x != 0; });
    case DType::int8: return load_as<int8_t>(source, step, block);
    case DType::uint8: return load_as<uint8_t>(source, step, block);
    case DType::int16: return load_as<int16_t>(source, step, block);
    case DType::uint16: return load_as<uint16_t>(source, step, block);
    case DType::int32: return load_as<int32_t>(source, step, block);
    case DType::uint32: return load_as<uint32_t>(source, step, block);
    default: return load_as<int64_t>(source, step, block);
  }
}

void store(const Block& block, std::byte* target) {
  const float* floats = block.as<float>();
  auto* halves = reinterpret_cast<uint16_t*>(target);
  switch (block.dtype) {
    case DType::float32: return store_as<float, float>(block, target);
    case DType::float16: std::transform(floats, floats + block.count, halves, to_float16); return;
    case DType::bfloat16: std::transform(floats, floats + block.count, halves, to_bfloat16); return;
    case DType::float64: return store_as<double, double>(block, target);
    case DType::boolean:
    case DType::int8:
    case DType::uint8: return store_as<uint8_t>(block, target);
    case DType::int16:
    case DType::uint16: return store_as<uint16_t>(block, target);
    case DType::int32:
    case DType::uint32: return store_as<uint32_t>(block, target);
    default: return store_as<int64_t>(block, target);
  }
}

void fill(const Instruction& literal, const Block& block) {
  if (block.dtype == DType::float64) {
    std::fill_n(block.as<double>(), block.count, literal.real);
    return;
  }
  // Storing the number and loading it again rounds or wraps it once for the whole block.
  alignas(int64_t) std::array<std::byte, sizeof(int64_t)> element{};
  if (is_float(block.dtype)) {
    store_real(element.data(), block.dtype, 0, literal.real);
  } else {
    const DType dtype = block.dtype == DType::complex64 ? DType::int64 : block.dtype;
    store_integer(element.data(), dtype, 0, literal.integer);
  }
  load(element.data(), 0, block);
}

void narrow(const Block& block) {
  if (block.dtype == DType::float16) {
    update<float>(block, [](float x) { return from_float16(to_float16(x)); });
  } else if (block.dtype == DType::bfloat16) {
    update<float>(block, [](float x) { return from_bfloat16(to_bfloat16(x)); });
  } else if (block.dtype == DType::boolean) {
    update<int64_t>(block, [](int64_t x) { return x != 0; });
  } else if (is_integer(block.dtype) && size_of(block.dtype) < sizeof(int64_t)) {
    const auto lowest = static_cast<uint64_t>(lowest_of(block.dtype));
    const uint64_t mask = highest_of(block.dtype) - lowest;
    update<uint64_t>(block, [=](uint64_t x) { return ((x - lowest) & mask) + lowest; });
  }
}

void cast(const Block& x, const Block& result) {
  x.visit([&](const auto* from) { cast_from(from, result); });
}

void dequantise(const Block& x, const Block& scale, const Block& zero_point, const Block& result) {
  for (int64_t i = 0; i < result.count; ++i) {
    result.as<float>()[i] =
        dequantise_element(x.as<int64_t>()[i], zero_point.as<int64_t>()[i], scale.as<float>()[i]);
  }
}

void quantise(const Block& x, const Block& multiplier, const Block& zero_point,
              const Block& result) {
  const Saturator saturate(result.dtype);
  for (int64_t i = 0; i < result.count; ++i) {
    const float scaled = x.as<float>()[i] * multiplier.as<float>()[i];
    result.as<int64_t>()[i] = quantise_element(scaled, zero_point.as<int64_t>()[i], saturate);
  }
}

}  // namespace falconet::ops
