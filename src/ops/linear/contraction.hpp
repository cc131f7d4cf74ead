#pragma once

// Sums of products. Activations are channels-last: [batch, spatial..., channels].
//
// The inputs of each are (x, weights, bias, zero point), and the last two may be absent. The bias
// has one element for each output channel. There are two kinds of arithmetic:
//
// - Plain: x, the weights, the bias and the result have one DType, and `output` is unset.
// - Integer: x and the weights are 8- or 16-bit integers, and `output` is set. x is quantised per
//   tensor, and the weights per tensor or along their output channels; an operand that isn't has
//   scale 1 and zero point 0. The fourth input, one element of x's DType, replaces x's zero point
//   at run time. (x - zero point) * (w - zero point) is summed exactly, padding adds nothing, and
//   the bias, raw int32 or int64, is added. A quantised `output` then takes `requantise_sum` with
//   the multiplier below, and a plain int32 one takes the sum itself.

#include <optional>

#include "ir/graph.hpp"
#include "ops/linear/window.hpp"

namespace falconet::ops {

/// The weights are [output channels, window..., input channels / groups]. Padding isn't negative.
struct Conv final : Op {
  Window window;
  int64_t groups = 1;
  std::optional<ElementType> output;

  std::string_view name() const override { return "Conv"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
};

/// Input position `i` adds to the output at i * stride - before + k * dilation, whose extent is
/// (input - 1) * stride + reach - before - after. Padding may be negative. Weights are as for Conv.
struct ConvTranspose final : Op {
  Window window;
  int64_t groups = 1;
  std::optional<ElementType> output;

  std::string_view name() const override { return "ConvTranspose"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  /// It comes down to a Conv and a Copy. `reference` keeps it whole, to check that.
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
};

/// [batch..., M, K] by [batch..., K, N], each of rank 2 or more, with the batch axes broadcast. A
/// transposed operand has its last two axes exchanged. The output channels are N.
struct MatMul final : Op {
  bool transpose_a = false;
  bool transpose_b = false;
  std::optional<ElementType> output;

  std::string_view name() const override { return "MatMul"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
};

/// `sum_multiplier` for one output channel of an integer contraction.
float channel_multiplier(const ElementType& x, const ElementType& weights,
                         const ElementType& output, int64_t channel);

/// These add the op, with the window's sizes taken from the weights, and bring other mixes of types
/// to the two kinds above. Float x with quantised or narrower float weights (a hybrid operator)
/// means float arithmetic on dequantised weights. Half floats are computed in float32 and cast
/// back. Where the integer kind can't express a quantisation, they dequantise, compute and
/// requantise.
Value conv(Value x, Value weights, Value bias, Conv op, Value zero_point = {});
Value conv_transpose(Value x, Value weights, Value bias, ConvTranspose op);
Value matmul(Value a, Value b, Value bias = {}, MatMul op = {}, Value zero_point = {});

/// The multiply-adds of a contraction, or of a composite that holds some. 0 for other nodes.
int64_t multiply_adds(const Node& node);

}  // namespace falconet::ops
