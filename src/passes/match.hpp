#pragma once

// Helpers with which rewrite rules match patterns: each looks at how a value was computed.

#include <array>
#include <optional>

#include "ir/graph.hpp"
#include "ops/scalar/expression.hpp"

namespace falconet::passes {

/// Describes the Map that computes `value`, which may be absent.
template <class T>
const T* made_by(Value value) {
  return value && value.producer() ? value.producer()->as<T>() : nullptr;
}

/// An input of the node that computes `value`, or absent if it has no such input.
Value input_of(Value value, size_t index = 0);

/// A tensor, or a literal where `value` is absent.
struct Operand {
  Value value;
  double number = 0;

  bool is_literal() const { return !value; }
  bool is(double literal) const { return !value && number == literal; }
};

/// What a Map of a single operation does.
struct Operation {
  /// `Scalar::input` means that the value isn't computed by such a Map.
  ops::Scalar op = ops::Scalar::input;
  std::array<Operand, 3> operands;

  /// The first two operands one way round and the other, to match a commutative operation.
  std::array<std::pair<Operand, Operand>, 2> both_ways() const {
    return {{{operands[0], operands[1]}, {operands[1], operands[0]}}};
  }
};

/// `value` may be absent.
Operation operation_of(Value value);

/// If `value` is `x * literal` or `x / literal`, returns x and multiplies `scale` by that factor.
/// Otherwise returns an absent value.
Value before_scaling(Value value, double& scale);

/// The bounds of a Map that only clamps a float input.
std::optional<std::pair<double, double>> bounds_of(Value value);
/// The same for any type. A quantised input's bounds are stored integers.
std::optional<std::pair<double, double>> stored_bounds_of(Value value);

/// Whether the node is a Conv, ConvTranspose or MatMul.
bool is_contraction(const Node& node);

/// Whether the node gives its input's elements as they are, under another shape or quantisation.
bool is_plain_view(const Node& node);

/// What `value` is a plain view of, however indirectly, or `value` itself, which may be absent.
Value behind_views(Value value);

/// Carries a broadcast across a reshape. `operand` broadcasts to `from`, and the result is then
/// reshaped to `to`. This returns the shape, of `to`'s rank, that the operand can be given so that
/// broadcasting it to `to` has the same effect, or nothing if there is none. For example, [8] with
/// `from` [2, 3, 8] and `to` [6, 8] gives [1, 8].
std::optional<SymShape> regroup(const SymShape& operand, const SymShape& from, const SymShape& to);

/// The shape with leading axes of extent 1, as broadcasting sees it.
SymShape with_rank(SymShape shape, size_t rank);

}  // namespace falconet::passes
