#pragma once

// The primitives that reduce: Reduce over whole axes, Pool over windows, and Scan for running
// totals.

#include <optional>

#include "ir/graph.hpp"
#include "ops/linear/window.hpp"

namespace falconet::ops {

/// On booleans, `min` is "all" and `max` is "any". NaN wins a float `min` or `max`.
enum class Reduction : std::uint8_t { sum, mean, product, min, max, arg_min, arg_max };

/// Reduces some axes to extent 1. Over no elements it gives the operation's identity.
///
/// An arg-reduction takes one axis and gives int64. `min` and `max` keep x's ElementType. A `sum`
/// or `mean` of a quantised x adds up (q - zero point) exactly, and converts that to `output` with
/// `requantise_sum`. The sum's scale is x's, divided by the count for a mean. A mean of plain
/// integers truncates.
struct Reduce final : Op {
  Reduction kind = Reduction::sum;
  /// They are in increasing order, and none is negative.
  std::vector<int> axes;
  /// Whether an arg-reduction takes the last of equal elements rather than the first.
  bool last_of_ties = false;
  std::optional<ElementType> output;

  std::string_view name() const override { return "Reduce"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  std::optional<SymShape> fold_shapes(const Values& inputs) const override;
};

/// `axes` may be negative, repeated and in any order. An empty list reduces nothing. The result has
/// the ElementType `output`, or x's if that is unset.
Value reduce(Reduction kind, Value x, const std::vector<int64_t>& axes, bool keep_axes,
             const std::optional<ElementType>& output = {});
Value arg_reduce(Reduction kind, Value x, int64_t axis, bool keep_axis, bool last_of_ties = false);

enum class Pooling : std::uint8_t { max, average, arg_max };

/// Slides a window over [batch, spatial..., channels]. Padding never takes part in a maximum.
///
/// An average divides by the number of taps that lie in the input or in `counted_padding`, and is 0
/// if there are none. A quantised x is averaged into `output` as Reduce's mean is. `arg_max` gives
/// int64: the row-major position, among x's spatial axes, of the first largest element.
struct Pool final : Op {
  Pooling kind = Pooling::max;
  Window window;
  /// For each axis, how much of the padding before and after counts towards an average's divisor.
  /// If it is empty, none does.
  std::vector<std::pair<SymInt, SymInt>> counted_padding;
  std::optional<ElementType> output;

  std::string_view name() const override { return "Pool"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  SharedOp rebound(const SymIntUpdate& update) const override;
};

/// Adds a Pool, or a Reduce if the window covers the whole input. Unlike the op, it allows a
/// quantised maximum whose `output` differs from x's type.
Value pool(Value x, Pool op);

/// A cumulative sum or product. `axis` may not be negative.
struct Scan final : Op {
  Reduction kind = Reduction::sum;
  int axis = 0;
  bool exclusive = false;
  bool reverse = false;

  std::string_view name() const override { return "Scan"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
};

}  // namespace falconet::ops
