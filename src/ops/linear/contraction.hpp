#pragma once

// Contractions: the ops that compute sums of products, which are Conv, ConvTranspose and MatMul.
// Activations are channels-last: [batch, spatial..., channels].
//
// The inputs of each are (x, weights, bias, zero point), and the last two may be absent. The bias
// has one element for each output channel. There are three kinds of arithmetic:
//
// - Plain: x, the weights, the bias and the result have one DType, and `output` is unset.
// - Bfloat16: as plain float32, except that the weights are bfloat16, and each element of x is
//   rounded to bfloat16 before it is multiplied. Only `--precision bf16` makes this kind.
// - Integer: x and the weights are 8- or 16-bit integers, and `output` is set. x is quantised per
//   tensor, and the weights per tensor or per output channel. An operand that isn't quantised has
//   scale 1 and zero point 0. The fourth input, one element of x's DType, replaces x's zero point
//   at run time. The products (x - zero point) * (w - zero point) are summed exactly, padding adds
//   nothing, and the bias, a raw int32 or int64, is added. If `output` is quantised, the result is
//   `requantise_sum` of that sum with `channel_multiplier`. If it is plain int32, the result is the
//   sum.

#include <optional>

#include "ir/graph.hpp"
#include "ops/linear/window.hpp"

namespace falconet::ops {

/// A convolution. The weights are [output channels, window..., input channels / groups]. The
/// padding may not be negative.
struct Conv final : Op {
  Window window;
  int64_t groups = 1;
  std::optional<ElementType> output;

  std::string_view name() const override { return "Conv"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  SharedOp rebound(const SymIntUpdate& update) const override;
};

/// A transposed convolution. Through tap k, input position i adds to output position
/// i * stride - before + k * dilation. The output's extent is
/// (input - 1) * stride + reach - before - after. The padding may be negative. The weights are laid
/// out as Conv's are.
struct ConvTranspose final : Op {
  Window window;
  int64_t groups = 1;
  std::optional<ElementType> output;

  std::string_view name() const override { return "ConvTranspose"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  SharedOp rebound(const SymIntUpdate& update) const override;
  /// It decomposes into Convs and a Copy. The reference backend also runs it directly, so that
  /// tests can check the decomposition.
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
};

/// Multiplies [batch..., M, K] by [batch..., K, N]. Each operand has rank 2 or more, and the batch
/// axes broadcast. A transposed operand has its last two axes exchanged. The output channels are N.
struct MatMul final : Op {
  bool transpose_a = false;
  bool transpose_b = false;
  std::optional<ElementType> output;

  std::string_view name() const override { return "MatMul"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
};

/// Whether a contraction with operands of these types has the bfloat16 kind of arithmetic.
constexpr bool rounds_to_bfloat16(DType x, DType weights) {
  return x == DType::float32 && weights == DType::bfloat16;
}

/// `sum_multiplier` for one output channel of an integer contraction.
float channel_multiplier(const ElementType& x, const ElementType& weights,
                         const ElementType& output, int64_t channel);

/// These add the op to the graph, taking the window's sizes from the weights. They convert any
/// other mix of types to the plain or the integer kind:
/// - Float x with quantised or narrower float weights (a hybrid operator) is float arithmetic on
///   the dequantised weights. They keep a compact form, so they need never be expanded.
/// - fp16 and bf16 are computed in float32, and cast back.
/// - A quantisation that the integer kind can't express is dequantised, computed and requantised.
Value conv(Value x, Value weights, Value bias, Conv op, Value zero_point = {});
Value conv_transpose(Value x, Value weights, Value bias, ConvTranspose op);
Value matmul(Value a, Value b, Value bias = {}, MatMul op = {}, Value zero_point = {});

/// The number of multiply-adds in a contraction, an Attention or a Recurrent. It is 0 for other
/// nodes.
int64_t multiply_adds(const Node& node);

}  // namespace falconet::ops
