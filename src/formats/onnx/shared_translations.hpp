#pragma once

// The translations that several families of operators share, such as Conv for QLinearConv and
// FusedConv. Their operands may have quantised types, and `output` then gives the result's.

#include "formats/onnx/operators.hpp"
#include "ops/linear/contraction.hpp"

namespace falconet::onnx {

/// A convolution with the layer's attributes. x and the result are channels-last, whereas the
/// weights are in ONNX's layout. `zero_point` is x's, where that is known only at run time.
Value convolve(const LayerContext& layer, Value x, Value weights, Value bias,
               const std::optional<ElementType>& output = {}, Value zero_point = {});

/// AveragePool with the layer's attributes, on a channels-last x.
Value average_pool(const LayerContext& layer, Value x,
                   const std::optional<ElementType>& output = {});

/// NumPy's matmul, in which an operand of rank 1 is a vector and can't be transposed.
Value numpy_matmul(Value a, Value b, Value bias = {}, ops::MatMul op = {}, Value zero_point = {});

/// Gemm: alpha * A * B + beta * C, where A and B may be transposed.
Value translate_gemm(const LayerContext& layer);

/// Softmax as that opset defines it. Before opset 13 it spans all the axes from `axis` on.
Value softmax_in_opset(int64_t opset, int64_t axis, Value x,
                       const std::optional<ElementType>& output = {});

/// Normalises x over its axes from `axis` on, multiplies by `scale`, and adds `shift` if that is
/// present. Without `centred` the mean isn't subtracted, which is RMS norm. Returns the result, the
/// mean and the inverse standard deviation. The last two are absent unless `statistics` is set.
Values layer_norm(Value x, int64_t axis, Value scale, Value shift, float epsilon, bool centred,
                  bool statistics = false);

/// The LSTM operator, with these weights in place of the layer's inputs W and R.
Values lstm(const LayerContext& layer, Value weights, Value recurrent_weights);

/// An activation that a string attribute names, in any letter case, as in LSTM and FusedConv.
class NamedActivation {
 public:
  explicit NamedActivation(std::string_view name);

  /// How many parameters it takes, from 0 to 2. Those that are left unset have their defaults.
  int parameter_count() const;
  std::array<std::optional<float>, 2> parameters;

  std::string_view name() const;
  Value operator()(Value x) const;

 private:
  size_t kind_;
};

/// Concat in which, as in ONNX Runtime, an empty part needn't match the others' extents. A loop of
/// no iterations gives such a part, since nothing says what shape its rows would have had.
Value concat_skipping_empty(Values parts, int64_t axis);

}  // namespace falconet::onnx
