#pragma once

// Map, the one elementwise primitive, and the functions and operators that add Maps to a graph. A
// function here or elsewhere in `ops` that takes Values adds nodes to their graph, and returns the
// result's Value.

#include "ir/graph.hpp"
#include "ops/scalar/expression.hpp"

namespace falconet::ops {

/// An expression applied to each element of its inputs, which broadcast by NumPy's rule. It sees
/// raw elements: quantisation matters only through `dequantise` and `quantise` instructions.
struct Map final : Op {
  Expression expression;
  /// The result's shape, to which every input must broadcast.
  SymShape shape;
  /// The quantisation of the result's type. It has no effect on what is computed.
  SharedQuantisation quantisation;

  std::string_view name() const override { return "Map"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  SharedOp rebound(const SymIntUpdate& update) const override;
  std::optional<SymShape> fold_shapes(const Values& inputs) const override;
  SharedCompactTensor fold_compact_form(const Values& inputs) const override;
};

/// Adds a Map of one operation, which a pass later fuses with its neighbours. A constant operand of
/// one element becomes a literal. A quantised operand is an error: `dequantise` it, or take its
/// integers with `raw`.
Value map(Scalar op, const Values& operands);

/// Converts as Scalar::cast does. It returns x itself if x has that DType already.
Value cast(Value x, DType dtype);

/// Casts fp16 and bf16 to float32, so that a calculation of several operations is rounded only
/// once. Any other type is returned as it is.
Value widened(Value x);

/// A constant of rank 0 with `like`'s DType.
Value scalar_like(Value like, double number);

/// A value of rank 0 with `like`'s DType, which keeps the number's formula.
Value extent_like(Value like, SymInt number);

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

/// min(max(x, low), high), leaving out a bound that is infinite. A quantised x keeps its
/// quantisation, and its integers are clamped to the quantised bounds.
Value clamp(Value x, double low, double high);

}  // namespace falconet::ops
