#include "formats/tflite/operator.hpp"

#include <array>

#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::tflite {

const Type& Layer::output(size_t position) const {
  require(position < outputs.size(), "it has {} outputs, but needs {}", outputs.size(),
          position + 1);
  return outputs[position];
}

const NamedOptions& Layer::named_options() const {
  return named ? *named : named.emplace(custom_options);
}

void Inputs::update(size_t position, Value value) const {
  if (position >= variables_.size() || variables_[position] < 0) return;
  operands_.states[variables_[position]] = coerce_to(value, all()[position].type());
}

Value as_symmetric_int8(Value weights) {
  Quantisation symmetric =
      weights.type().is_quantised() ? *weights.type().quantisation : *per_tensor(1, 0);
  std::ranges::fill(symmetric.zero_points, 0);
  const ElementType element{DType::int8, share(std::move(symmetric))};
  return ops::bitcast(weights, {element, weights.shape()});
}

Value weights_for(DType x, Value weights) {
  if (!weights || !is_float(x) || weights.dtype() != DType::uint8) return weights;
  const SharedQuantisation& quantisation = weights.type().quantisation;
  const bool has_zero_point =
      quantisation &&
      std::ranges::any_of(quantisation->zero_points, [](int32_t zero) { return zero != 0; });
  return has_zero_point ? weights : as_symmetric_int8(weights);
}

ops::Nonlinearity activation_of(int code) {
  using enum ops::Nonlinearity;
  constexpr std::array activations = {none, relu, relu_n1_to_1, relu6, tanh, sign_bit};
  if (code < 0 || code >= std::ssize(activations)) {
    unsupported("its fused activation, number {}, is unknown", code);
  }
  return activations[code];
}

Value FusedActivation::operator()(Value x) const {
  if (function == ops::Nonlinearity::tanh || function == ops::Nonlinearity::sign_bit) {
    return coerce_to(ops::activate(function, real_values(x)), output_type);
  }
  // A clamp gives the same result before rounding as after. It goes after, where it can merge with
  // the clamp that requantising ends in.
  x = rescale(x, output_type);
  return ops::activate(function, if_quantised(output_type) ? x : ops::raw(x));
}

void require_rank(Value x, int rank, std::string_view role) {
  require(x.rank() == rank, "its {} must have rank {}, but is {}", role, rank, x.type());
}

SymShape integers_of(Value x, int64_t count, std::string_view role) {
  require(x.size() == count, "its {} must have {} elements, but is {}", role, count, x.type());
  return x.sym_integers();
}

}  // namespace falconet::tflite
