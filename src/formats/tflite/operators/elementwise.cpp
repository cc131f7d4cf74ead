// Arithmetic, comparisons, activations and conversions.

#include "ops/elementwise/elementwise.hpp"

#include <array>
#include <cmath>

#include "formats/tflite/operator.hpp"
#include "formats/tflite/operators/complex.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::tflite {
namespace {

using namespace ops;

template <Scalar op>
Value unary(const Inputs& in) {
  return map(op, {real(in[0])});
}

template <Scalar op>
Value binary(const Inputs& in) {
  return map(op, {real(in[0]), real(in[1])});
}

template <Scalar op>
Value swapped(const Inputs& in) {
  return map(op, {real(in[1]), real(in[0])});
}

/// For the operators whose integers stand for themselves, whatever their scales.
template <Scalar op>
Value raw_binary(const Inputs& in) {
  return map(op, {raw(in[0]), raw(in[1])});
}

Value product(const Inputs& in) {
  if (in[0].dtype() != DType::complex64) return binary<Scalar::mul>(in);
  const Value a = real_part(in[0]);
  const Value b = imaginary_part(in[0]);
  const Value c = real_part(in[1]);
  const Value d = imaginary_part(in[1]);
  return complex_of(a * c - b * d, a * d + b * c);
}

Rule with_ending(Value (*compute)(const Inputs&), Ending ending) {
  return [=](const Inputs& in) { return ending(compute(in)); };
}

template <Value (*compute)(const Inputs&)>
Rule activated(const Layer& layer) {
  return with_ending(compute, {layer, layer.options.code(0)});
}

template <Scalar op>
Rule additive(const Layer& layer) {
  layer.options.ignore({1});  // pot_scale_int16 chooses between two kernels for the same sum.
  return activated<binary<op>>(layer);
}

/// Rounding keeps the order of numbers, so each side can take the result's scale first.
template <Scalar op>
Rule extreme(const Layer& layer) {
  return [element = layer.output().element()](const Inputs& in) {
    return map(op, {raw(rescale(in[0], element)), raw(rescale(in[1], element))});
  };
}

Value sum_of_all(const Inputs& in) {
  Value sum = real(in[0]);
  for (size_t i = 1; i < in.all().size(); ++i) sum = sum + real(in[i]);
  return sum;
}

Value squared(Value x) { return x * x; }
Value square(const Inputs& in) { return squared(real(in[0])); }
Value squared_difference(const Inputs& in) { return squared(binary<Scalar::sub>(in)); }
Value inverse_root(const Inputs& in) { return 1.0 / map(Scalar::sqrt, {widened(real(in[0]))}); }
Value not_equal(const Inputs& in) { return map(Scalar::bit_not, {binary<Scalar::equal>(in)}); }

Value right_shift(const Inputs& in) {
  const auto bits = static_cast<double>(8 * size_of(in[0].dtype()));
  return map(Scalar::shift_right, {raw(in[0]), clamp(raw(in[1]), 0, bits - 1)});
}

Value select_broadcasting(const Inputs& in) { return ops::select(in[0], raw(in[1]), raw(in[2])); }

/// A vector of conditions chooses along the first axis, rather than the last.
Value select_rows(const Inputs& in) {
  if (in[0].rank() != 1 || in[1].rank() <= 1) return select_broadcasting(in);
  Shape column(in[1].rank(), 1);
  column[0] = in[0].size();
  return ops::select(reshape(in[0], column), raw(in[1]), raw(in[2]));
}

Rule clamping(ElementType element, double low, double high) {
  return [=](const Inputs& in) {
    const Value x = rescale(in[0], element);
    return clamp(if_quantised(element) ? x : raw(x), low, high);
  };
}

template <int low, int high>
Rule clamped(const Layer& layer) {
  return clamping(layer.output(), low, high);
}

Rule rectified(const Layer& layer) { return clamping(layer.output(), 0, HUGE_VAL); }
Value exponential_linear(const Inputs& in) { return elu(real(in[0]), 1); }
Value swish(const Inputs& in) { return hard_swish(real(in[0])); }
Value parametric_relu(const Inputs& in) { return prelu(real(in[0]), real(in[1])); }

Rule leaky(const Layer& layer) {
  return
      [slope = layer.options.real(0)](const Inputs& in) { return leaky_relu(real(in[0]), slope); };
}

Rule gaussian(const Layer& layer) {
  return [approximate = layer.options.flag(0)](const Inputs& in) {
    return gelu(real(in[0]), approximate);
  };
}

Rule casting(const Layer& layer) {
  layer.options.ignore({0, 1});  // The tensors give in_data_type and out_data_type.
  return [dtype = layer.output().dtype](const Inputs& in) {
    Value x = raw(in[0]);
    if (x.dtype() == dtype) return x;
    if (x.dtype() == DType::complex64) x = real_part(x);
    if (dtype != DType::complex64) return cast(x, dtype);
    x = cast(x, DType::float32);
    return complex_of(x, filled(in.graph(), x.type(), 0));
  };
}

/// Elements of different widths gain or lose a last axis, as in TensorFlow.
Rule bit_casting(const Layer& layer) {
  return [dtype = layer.output().dtype](const Inputs& in) {
    if (dtype == DType::boolean) unsupported("bits can't be read as booleans");
    const auto from = static_cast<int64_t>(size_of(in[0].dtype()));
    const auto to = static_cast<int64_t>(size_of(dtype));
    Shape shape = in[0].shape();
    if (from > to) shape.push_back(from / to);
    if (from < to) {
      require(!shape.empty() && shape.back() == to / from,
              "its last axis must have {} elements to make one {}", to / from, dtype);
      shape.pop_back();
    }
    return bitcast(in[0], {dtype, std::move(shape)});
  };
}

Rule quantising(const Layer& layer) {
  return [element = layer.output().element()](const Inputs& in) {
    const bool is_real = is_float(in[0].dtype());
    require(element.is_quantised() && (is_real || in[0].type().is_quantised()),
            "its integers have no scale");
    return is_real ? quantise(in[0], element) : requantise(in[0], element);
  };
}

Value dequantised(const Inputs& in) {
  require(is_float(in[0].dtype()) || in[0].type().is_quantised(), "its integers have no scale");
  return dequantise(in[0]);
}

/// Rounds floats to the steps of a range, which is first moved so that zero is one of them.
Rule fake_quantising(const Layer& layer) {
  const float low = layer.options.real(0);
  const float high = layer.options.real(1);
  const int bits = layer.options.integer(2);
  require(low < high && bits >= 2 && bits <= 16, "it can't divide the range {} to {} by {} bits",
          low, high, bits);
  const auto steps = static_cast<float>((1 << bits) - (layer.options.flag(3) ? 2 : 1));
  const float scale = (high - low) / steps;
  const float zero = std::round(std::clamp(-low / scale, 0.0F, steps));
  const float first = -zero * scale;
  const float last = (steps - zero) * scale;
  return [=](const Inputs& in) {
    const Value units = (clamp(real(in[0]), first, last) - first) * (1 / scale);
    return map(Scalar::floor, {units + 0.5}) * scale + first;
  };
}

/// Counts the boundaries that each element has reached.
Rule bucketing(const Layer& layer) {
  const std::vector<float> narrow = layer.options.list<float>(0);
  require(std::ranges::is_sorted(narrow), "its boundaries aren't in order");
  return [boundaries = std::vector<double>(narrow.begin(), narrow.end())](const Inputs& in) {
    const DType dtype = in[0].dtype() == DType::float64 ? DType::float64 : DType::float32;
    const Value below =
        map(Scalar::less, {unsqueeze(cast(real(in[0]), dtype), {-1}),
                           in.graph().reals(boundaries, {dtype, {std::ssize(boundaries)}})});
    return reduce(Reduction::sum, 1.0 - cast(below, DType::int32), {-1}, false);
  };
}

constexpr auto elementwise_entries = std::to_array<OperatorEntry>({
    {0, "ADD", additive<Scalar::add>},
    {6, "DEQUANTIZE", plain<dequantised>},
    {8, "FLOOR", plain<unary<Scalar::floor>>},
    {14, "LOGISTIC", plain<unary<Scalar::sigmoid>>},
    {18, "MUL", activated<product>},
    {19, "RELU", rectified},
    {20, "RELU_N1_TO_1", clamped<-1, 1>},
    {21, "RELU6", clamped<0, 6>},
    {28, "TANH", plain<unary<Scalar::tanh>>},
    {41, "SUB", additive<Scalar::sub>},
    {42, "DIV", activated<binary<Scalar::div>>},
    {47, "EXP", plain<unary<Scalar::exp>>},
    {53, "CAST", casting},
    {54, "PRELU", plain<parametric_relu>},
    {55, "MAXIMUM", extreme<Scalar::max>},
    {57, "MINIMUM", extreme<Scalar::min>},
    {58, "LESS", plain<binary<Scalar::less>>},
    {59, "NEG", plain<unary<Scalar::neg>>},
    {61, "GREATER", plain<swapped<Scalar::less>>},
    {62, "GREATER_EQUAL", plain<swapped<Scalar::less_equal>>},
    {63, "LESS_EQUAL", plain<binary<Scalar::less_equal>>},
    {64, "SELECT", plain<select_rows>},
    {66, "SIN", plain<unary<Scalar::sin>>},
    {71, "EQUAL", plain<binary<Scalar::equal>>},
    {72, "NOT_EQUAL", plain<not_equal>},
    {73, "LOG", plain<unary<Scalar::log>>},
    {75, "SQRT", plain<unary<Scalar::sqrt>>},
    {76, "RSQRT", plain<inverse_root>},
    {78, "POW", plain<binary<Scalar::pow>>},
    {80, "FAKE_QUANT", fake_quantising},
    {84, "LOGICAL_OR", plain<raw_binary<Scalar::bit_or>>},
    {86, "LOGICAL_AND", plain<raw_binary<Scalar::bit_and>>},
    {87, "LOGICAL_NOT", plain<unary<Scalar::bit_not>>},
    {90, "FLOOR_DIV", plain<raw_binary<Scalar::floor_div>>},
    {92, "SQUARE", plain<square>},
    {95, "FLOOR_MOD", plain<raw_binary<Scalar::floor_mod>>},
    {98, "LEAKY_RELU", leaky},
    {99, "SQUARED_DIFFERENCE", plain<squared_difference>},
    {101, "ABS", plain<unary<Scalar::abs>>},
    {104, "CEIL", plain<unary<Scalar::ceil>>},
    {106, "ADD_N", plain<sum_of_all>},
    {108, "COS", plain<unary<Scalar::cos>>},
    {111, "ELU", plain<exponential_linear>},
    {114, "QUANTIZE", quantising},
    {116, "ROUND", plain<unary<Scalar::round>>},
    {117, "HARD_SWISH", plain<swish>},
    {123, "SELECT_V2", plain<select_broadcasting>},
    {147, "BUCKETIZE", bucketing},
    {150, "GELU", gaussian},
    {152, "RELU_0_TO_1", clamped<0, 1>},
    {156, "ATAN2", plain<binary<Scalar::atan2>>},
    {158, "SIGN", plain<unary<Scalar::sign>>},
    {159, "BITCAST", bit_casting},
    {160, "BITWISE_XOR", plain<raw_binary<Scalar::bit_xor>>},
    {161, "RIGHT_SHIFT", plain<right_shift>},
});

}  // namespace

std::span<const OperatorEntry> elementwise_operators() { return elementwise_entries; }

}  // namespace falconet::tflite
