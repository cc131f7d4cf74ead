// The Builder's layers that work element by element, and its normalisations.

#include <numeric>

#include "api/builder.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"

namespace falconet {
namespace {

using namespace ops;

/// Dequantises an operand if it is quantised. An operand that is left out stays so.
Value dequantised(Value x) { return x ? dequantise(x) : x; }

Value boolean(Value x) {
  require(x.dtype() == DType::boolean, "a logical operator needs booleans, but has {}", x.type());
  return x;
}

struct Activation {
  Value (*apply)(Value x, double alpha);
  OutputRange range = OutputRange::unconstrained;
  /// The default `alpha`, for the kinds that take one.
  std::optional<double> alpha;
};

/// In the order of ActivationKind.
constexpr std::array activations{
    Activation{[](Value x, double) { return relu(x); }, OutputRange::within_input},
    Activation{[](Value x, double) { return relu6(x); }, OutputRange::within_input},
    Activation{leaky_relu, OutputRange::unconstrained, 0.01},
    Activation{elu, OutputRange::unconstrained, 1},
    Activation{[](Value x, double) { return sigmoid(x); }},
    Activation{[](Value x, double) { return tanh(x); }},
    Activation{[](Value x, double a) { return hard_sigmoid(x, a, 0.5); },
               OutputRange::unconstrained, 1.0 / 6},
    Activation{[](Value x, double) { return hard_swish(x); }},
    Activation{[](Value x, double) { return softplus(x); }},
    Activation{[](Value x, double) { return x * sigmoid(x); }},
    Activation{[](Value x, double) { return gelu(x, false); }},
};

template <Scalar op>
Value unary_map(Value x) {
  return map(op, {x});
}

template <Scalar op>
Value binary_map(Value a, Value b) {
  return map(op, {a, b});
}

/// In the order of UnaryKind.
constexpr std::array<Value (*)(Value), 14> unary_operators{
    unary_map<Scalar::abs>,
    unary_map<Scalar::neg>,
    unary_map<Scalar::sign>,
    unary_map<Scalar::floor>,
    unary_map<Scalar::ceil>,
    unary_map<Scalar::round>,
    [](Value x) { return x * x; },
    unary_map<Scalar::sqrt>,
    [](Value x) { return 1 / map(Scalar::sqrt, {x}); },
    unary_map<Scalar::exp>,
    unary_map<Scalar::log>,
    unary_map<Scalar::sin>,
    unary_map<Scalar::cos>,
    [](Value x) { return map(Scalar::bit_not, {boolean(x)}); },
};

Value squared_difference(Value a, Value b) {
  const Value difference = a - b;
  return difference * difference;
}

/// In the order of BinaryKind.
constexpr std::array<Value (*)(Value, Value), 17> binary_operators{
    binary_map<Scalar::add>,
    binary_map<Scalar::sub>,
    binary_map<Scalar::mul>,
    binary_map<Scalar::div>,
    binary_map<Scalar::floor_div>,
    binary_map<Scalar::pow>,
    binary_map<Scalar::min>,
    binary_map<Scalar::max>,
    squared_difference,
    binary_map<Scalar::equal>,
    [](Value a, Value b) { return unary_map<Scalar::bit_not>(binary_map<Scalar::equal>(a, b)); },
    binary_map<Scalar::less>,
    binary_map<Scalar::less_equal>,
    [](Value a, Value b) { return binary_map<Scalar::less>(b, a); },
    [](Value a, Value b) { return binary_map<Scalar::less_equal>(b, a); },
    [](Value a, Value b) { return binary_map<Scalar::bit_and>(boolean(a), boolean(b)); },
    [](Value a, Value b) { return binary_map<Scalar::bit_or>(boolean(a), boolean(b)); },
};

}  // namespace

Symbol Builder::activation(ActivationKind kind, Symbol x, std::optional<float> alpha,
                           const Layer& layer) {
  const Activation& chosen = entry_for(activations, kind);
  const auto compute = [=](const Values& in, const ElementType& result) {
    require(!alpha || chosen.alpha, "this kind of activation takes no `alpha`");
    // A ReLU that stays in integers fuses into the layer before it.
    const bool stays_quantised =
        chosen.range == OutputRange::within_input && in[0].type().element() == result;
    return chosen.apply(stays_quantised ? in[0] : dequantised(in[0]),
                        alpha ? *alpha : chosen.alpha.value_or(0));
  };
  return impl_->add("activation", {x}, chosen.range, layer, compute);
}

Symbol Builder::prelu(Symbol x, Symbol slope, const Layer& layer) {
  return impl_->add("prelu", {x, slope}, OutputRange::unconstrained, layer,
                    [](const Values& in, const ElementType&) {
                      return ops::prelu(dequantised(in[0]), dequantised(in[1]));
                    });
}

Symbol Builder::clamp(Symbol x, double low, double high, const Layer& layer) {
  return impl_->add("clamp", {x}, OutputRange::within_input, layer,
                    [=](const Values& in, const ElementType& result) {
                      require(low <= high, "the bounds {} and {} are out of order", low, high);
                      return ops::clamp(
                          in[0].type().element() == result ? in[0] : dequantised(in[0]), low, high);
                    });
}

Symbol Builder::unary(UnaryKind kind, Symbol x, const Layer& layer) {
  const auto apply = entry_for(unary_operators, kind);
  return impl_->add(
      "unary", {x}, OutputRange::unconstrained, layer,
      [=](const Values& in, const ElementType&) { return apply(dequantised(in[0])); });
}

Symbol Builder::binary(BinaryKind kind, Symbol a, Symbol b, const Layer& layer) {
  const auto apply = entry_for(binary_operators, kind);
  const auto compute = [=](const Values& in, const ElementType&) {
    return apply(dequantised(in[0]), dequantised(in[1]));
  };
  if (kind >= BinaryKind::equal) {
    return impl_->add("binary", {a, b}, ElementType{DType::boolean}, layer, compute);
  }
  const bool is_min_or_max = kind == BinaryKind::min || kind == BinaryKind::max;
  const bool keeps_range = is_min_or_max && impl_->element(a) == impl_->element(b);
  return impl_->add("binary", {a, b},
                    keeps_range ? OutputRange::within_input : OutputRange::unconstrained, layer,
                    compute);
}

Symbol Builder::cast(Symbol x, DType dtype, const Layer& layer) {
  return impl_->add("cast", {x}, ElementType{dtype}, layer,
                    [](const Values& in, const ElementType&) { return dequantised(in[0]); });
}

Symbol Builder::quantise(Symbol x, DType dtype, const Quantisation& quantisation,
                         const Layer& layer) {
  const auto compute = [](const Values& in, const ElementType& result) {
    return in[0].type().is_quantised() ? in[0] : ops::quantise(in[0], result);
  };
  return impl_->add("quantise", {x}, element_of(dtype, quantisation), layer, compute);
}

Symbol Builder::dequantise(Symbol x, const Layer& layer) {
  return impl_->add("dequantise", {x}, ElementType{DType::float32}, layer,
                    [](const Values& in, const ElementType&) { return dequantised(in[0]); });
}

Symbol Builder::batch_norm(Symbol x, Symbol scale, Symbol shift, Symbol mean, Symbol variance,
                           float epsilon, const Layer& layer) {
  const auto compute = [=](const Values& in, const ElementType&) {
    return ops::batch_norm(dequantised(in[0]), -1, dequantised(in[1]), dequantised(in[2]),
                           dequantised(in[3]), dequantised(in[4]), epsilon);
  };
  return impl_->add("batch_norm", {x, scale, shift, mean, variance}, OutputRange::unconstrained,
                    layer, compute);
}

Symbol Builder::instance_norm(Symbol x, Symbol scale, Symbol shift, float epsilon,
                              const Layer& layer) {
  const auto compute = [=](const Values& in, const ElementType&) {
    require(in[0].rank() >= 3, "it needs [batch, spatial..., channels], but has {}", in[0].type());
    Shape axes(in[0].rank() - 2);
    std::iota(axes.begin(), axes.end(), 1);
    Value y = normalise(dequantised(in[0]), axes, epsilon);
    if (in[1]) y = y * dequantised(in[1]);
    return in[2] ? y + dequantised(in[2]) : y;
  };
  return impl_->add("instance_norm", {x, scale, shift}, OutputRange::unconstrained, layer, compute);
}

Symbol Builder::l2_norm(Symbol x, int64_t axis, float epsilon, const Layer& layer) {
  return impl_->add("l2_norm", {x}, OutputRange::unconstrained, layer,
                    [=](const Values& in, const ElementType&) {
                      return l2_normalise(dequantised(in[0]), axis, epsilon);
                    });
}

Symbol Builder::local_response_norm(Symbol x, const LocalResponseOptions& options,
                                    const Layer& layer) {
  const auto compute = [=](const Values& in, const ElementType&) {
    return ops::local_response_norm(dequantised(in[0]), -1, options.radius, options.radius,
                                    options.bias, options.alpha, options.beta);
  };
  return impl_->add("local_response_norm", {x}, OutputRange::unconstrained, layer, compute);
}

Symbol Builder::softmax(Symbol x, int64_t axis, float beta, const Layer& layer) {
  const auto compute = [=](const Values& in, const ElementType& result) {
    return ops::softmax(in[0], axis, beta, if_quantised(result));
  };
  return impl_->add("softmax", {x}, OutputRange::unconstrained, layer, compute);
}

Symbol Builder::log_softmax(Symbol x, int64_t axis, float beta, const Layer& layer) {
  const auto compute = [=](const Values& in, const ElementType&) {
    return ops::log_softmax(beta == 1 ? dequantised(in[0]) : dequantised(in[0]) * beta, axis);
  };
  return impl_->add("log_softmax", {x}, OutputRange::unconstrained, layer, compute);
}

}  // namespace falconet
