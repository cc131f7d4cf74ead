#pragma once

#include <optional>
#include <span>
#include <vector>

#include "falconet/tensor.hpp"

namespace falconet::cli {

bool is_floating(DType dtype);

/// The numbers that a tensor stands for: dequantised, and magnitudes if it is complex.
std::vector<double> real_values(const Tensor& tensor,
                                const std::optional<Quantisation>& quantisation);

/// Fills `tensor` with the nearest that its type can hold to each of `values`.
void assign(Tensor& tensor, std::span<const float> values,
            const std::optional<Quantisation>& quantisation);
void assign(Tensor& tensor, std::span<const double> values,
            const std::optional<Quantisation>& quantisation);

}  // namespace falconet::cli
