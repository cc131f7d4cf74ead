#pragma once

#include <cmath>
#include <numbers>
#include <random>

#include "base/bytes.hpp"

namespace falconet::train {

/// `count` normally distributed float32 numbers, by the Box-Muller transform. The results of
/// std::normal_distribution would differ between standard libraries.
inline Bytes normal_numbers(std::mt19937_64& bits, std::int64_t count, double deviation) {
  const auto uniform = [&] { return static_cast<double>((bits() >> 11) + 1) * 0x1p-53; };
  Bytes numbers = Bytes::allocate(count * sizeof(float));
  for (std::int64_t i = 0; i < count; i += 2) {
    const double radius = deviation * std::sqrt(-2 * std::log(uniform()));
    const double angle = 2 * std::numbers::pi * uniform();
    numbers.as<float>()[i] = static_cast<float>(radius * std::cos(angle));
    if (i + 1 < count) numbers.as<float>()[i + 1] = static_cast<float>(radius * std::sin(angle));
  }
  return numbers;
}

}  // namespace falconet::train
