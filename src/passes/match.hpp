#pragma once

// Ways to read how a value was computed.

#include <array>
#include <optional>

#include "ir/graph.hpp"
#include "ops/scalar/expression.hpp"

namespace falconet::passes {

/// The op that computes `value` if it is a `T`, or null. `value` may be absent.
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
  /// `input` stands for anything that isn't such a Map.
  ops::Scalar op = ops::Scalar::input;
  std::array<Operand, 3> operands;

  /// The first two operands one way round and the other, to match a commutative operation.
  std::array<std::pair<Operand, Operand>, 2> both_ways() const {
    return {{{operands[0], operands[1]}, {operands[1], operands[0]}}};
  }
};

/// `value` may be absent.
Operation operation_of(Value value);

/// x of x * literal or x / literal, with `scale` multiplied to match. Otherwise absent.
Value before_scaling(Value value, double& scale);

/// The bounds of a Map that only clamps a float input.
std::optional<std::pair<double, double>> bounds_of(Value value);

bool is_contraction(const Node& node);

/// Whether the node gives its input's elements as they are, under another shape or quantisation.
bool is_plain_view(const Node& node);

/// What `value` is a plain view of, however indirectly, or `value` itself, which may be absent.
Value behind_views(Value value);

/// An operand broadcasts to `from`, which is then reshaped to `to`. This is the shape, of `to`'s
/// rank, under which the same elements broadcast to `to` alike, if there is one.
std::optional<Shape> regroup(const Shape& operand, const Shape& from, const Shape& to);

/// The shape with leading axes of extent 1, as broadcasting sees it.
Shape with_rank(Shape shape, size_t rank);

}  // namespace falconet::passes
