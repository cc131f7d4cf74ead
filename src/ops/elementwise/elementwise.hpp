#pragma once

#include "ir/graph.hpp"
#include "ops/scalar/expression.hpp"

namespace falconet::ops {

/// An expression applied to each element of its inputs, which broadcast by NumPy's rule. It sees
/// raw elements: quantisation matters only through `dequantise` and `quantise` instructions.
struct Map final : Op {
  Expression expression;
  /// The result's shape, to which every input must broadcast.
  Shape shape;
  /// What the result is marked with.
  SharedQuantisation quantisation;

  std::string_view name() const override { return "Map"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
};

/// A Map of one operation, which a pass later merges with its neighbours. Constant operands of one
/// element become literals. Quantised operands are an error: dequantise them, or take `raw`.
Value map(Scalar op, const Values& operands);

/// `x` itself if it has that DType already.
Value cast(Value x, DType dtype);

/// A half float as float32, in which longer calculations are done. Anything else as it is.
Value widened(Value x);

/// A constant of rank 0 with `like`'s DType.
Value scalar_like(Value like, double number);

Value operator-(Value x);
Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
Value operator+(Value a, double b);
Value operator-(Value a, double b);
Value operator-(double a, Value b);
Value operator*(Value a, double b);
Value operator/(Value a, double b);
Value operator/(double a, Value b);

Value select(Value condition, Value then, Value otherwise);

/// min(max(x, low), high), leaving out an infinite bound. A quantised `x` stays as it is marked,
/// and is clamped to the bounds' own quantised values.
Value clamp(Value x, double low, double high);

}  // namespace falconet::ops
