#pragma once

#include <array>
#include <string_view>

#include "falconet/tensor.hpp"

namespace falconet {

/// The number format in which a session computes a model's float32 convolutions and matmuls.
enum class Precision : std::uint8_t { fp32, fp16, bf16 };

struct PrecisionInfo {
  Precision precision;
  /// As in SessionOptions::precision.
  std::string_view name;
  /// The type of the operands.
  DType dtype;
};

/// In the order of the enumeration.
constexpr std::array<PrecisionInfo, 3> precisions{{
    {Precision::fp32, "fp32", DType::float32},
    {Precision::fp16, "fp16", DType::float16},
    {Precision::bf16, "bf16", DType::bfloat16},
}};

constexpr const PrecisionInfo& info_of(Precision precision) {
  return precisions[static_cast<size_t>(precision)];
}

}  // namespace falconet
