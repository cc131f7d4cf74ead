#include "ops/elementwise/quantise.hpp"

#include <algorithm>
#include <cmath>

#include "base/quantised_element.hpp"
#include "ops/elementwise/map_builder.hpp"
#include "ops/linear/compact_weights.hpp"
#include "ops/movement/copy.hpp"

namespace falconet::ops {
namespace {

/// Reads `number(i)`, for each scale i of `element`, as an operand that broadcasts against x.
template <class Number>
int read_parameter(MapBuilder& builder, Value x, const ElementType& element, DType dtype,
                   const Number& number) {
  if (!element.is_per_axis()) return builder.literal(number(0), dtype);
  std::vector<double> numbers(element.quantisation->scales.size());
  for (int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = number(i);
  if (std::ranges::count(numbers, numbers.front()) == std::ssize(numbers)) {
    return builder.literal(numbers.front(), dtype);
  }
  SymShape shape(x.rank(), 1);
  shape[element.quantisation->axis] = std::ssize(numbers);
  return builder.read(x.graph().reals(numbers, {dtype, std::move(shape)}));
}

int read_scale(MapBuilder& builder, Value x, const ElementType& element) {
  return read_parameter(builder, x, element, DType::float32,
                        [&](int64_t i) { return element.scale(i); });
}

int read_zero_point(MapBuilder& builder, Value x, const ElementType& element) {
  return read_parameter(builder, x, element, DType::int32,
                        [&](int64_t i) { return element.zero_point(i); });
}

/// Checks that `target` suits x's shape, and returns x as float32.
Value to_quantise(Value x, const ElementType& target) {
  Type(target, x.shape()).verify();
  return cast(dequantise(x), DType::float32);
}

int64_t round_into(float units, const ElementType& target) {
  return quantise_element(units, target.zero_point(), Saturator(target.dtype));
}

}  // namespace

Value dequantise(Value x) {
  if (!x.type().is_quantised()) return x;
  if (x.is_constant() && is_8_bit(x.dtype()) && x.constant()->size() > Constant::small_size)
    return dequantise_weights(x);
  MapBuilder builder(x.graph());
  builder.add(Scalar::dequantise, {builder.read(x), read_scale(builder, x, x.type()),
                                   read_zero_point(builder, x, x.type())});
  return builder.finish();
}

Value quantise(Value x, const ElementType& target) {
  if (!is_integer(target.dtype)) return cast(dequantise(x), target.dtype);
  const Value real = to_quantise(x, target);
  MapBuilder builder(x.graph());
  const int units = builder.add(Scalar::div, {builder.read(real), read_scale(builder, x, target)});
  builder.add(Scalar::quantise,
              {units, builder.literal(1, DType::float32), read_zero_point(builder, x, target)},
              target.dtype);
  return builder.finish(target.quantisation);
}

Value requantise(Value x, const ElementType& target) {
  if (x.type().element() == target) return x;
  if (!target.is_quantised()) return cast(dequantise(x), target.dtype);
  const Value real = to_quantise(x, target);
  MapBuilder builder(x.graph());
  const auto multiplier = [&](int64_t i) { return 1 / target.scale(i); };
  builder.add(Scalar::quantise,
              {builder.read(real), read_parameter(builder, x, target, DType::float32, multiplier),
               read_zero_point(builder, x, target)},
              target.dtype);
  return builder.finish(target.quantisation);
}

Value raw(Value x) { return x.type().is_quantised() ? marked(x, nullptr) : x; }

Value marked(Value x, SharedQuantisation quantisation) {
  return view(x, Type({x.dtype(), std::move(quantisation)}, x.shape()));
}

int64_t requantise_sum(int64_t sum, float multiplier, const ElementType& output) {
  return round_into(static_cast<float>(sum) * multiplier, output);
}

int64_t quantise_number(double number, const ElementType& target) {
  return round_into(static_cast<float>(number) / target.scale(), target);
}

}  // namespace falconet::ops
