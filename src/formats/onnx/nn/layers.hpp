#pragma once

// Layers that several families of operators are built on. Values may be marked as quantised.

#include "formats/onnx/operators.hpp"
#include "ops/linear/contraction.hpp"

namespace falconet::onnx {

/// Conv by the node's attributes. x and the result are channels-last, and the weights ONNX's own.
Value convolve(const Site& n, Value x, Value weights, Value bias,
               const std::optional<ElementType>& output = {}, Value zero_point = {});

/// AveragePool by the node's attributes, on a channels-last x.
Value average_pool(const Site& n, Value x, const std::optional<ElementType>& output = {});

/// NumPy's matmul, in which an operand of rank 1 is a vector and can't be transposed.
Value matrix_product(Value a, Value b, Value bias = {}, ops::MatMul op = {}, Value zero_point = {});

Value gemm(const Site& n);

/// Softmax as that opset has it, with the node's `axis`.
Value softmax_in_opset(int64_t opset, int64_t axis, Value x,
                       const std::optional<ElementType>& output = {});

/// Normalises x over its axes from `axis` on, then scales and shifts it if those are present.
/// Gives that, the mean and the inverse standard deviation, the last two only for `statistics`.
Values layer_norm(Value x, int64_t axis, Value scale, Value shift, float epsilon, bool centred,
                  bool statistics = false);

/// The LSTM operator with these weights in place of the node's second and third inputs.
Values lstm(const Site& n, Value weights, Value recurrent_weights);

/// An activation that an attribute names, in any letter case, with its parameters.
class NamedActivation {
 public:
  explicit NamedActivation(std::string_view name);

  /// How many it takes: none, alpha, or alpha and a second one. Those left unset have defaults.
  int parameter_count() const;
  std::array<std::optional<float>, 2> parameters;

  std::string_view name() const;
  Value operator()(Value x) const;

 private:
  size_t kind_;
};

/// As in ONNX Runtime, an empty part needn't match the others' extents. A loop of no iterations
/// gives such a part, since nothing says what shape its rows would have had.
Value concat_skipping_empty(Values parts, int64_t axis);

}  // namespace falconet::onnx
