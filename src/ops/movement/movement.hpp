#pragma once

// Rearrangements. Transpose, Slice, Concat and Pad stay composites until layouts are chosen, and
// then decompose into Copy, or into Reshape where no byte moves. Functions take negative axes, keep
// quantisation (a quantised axis follows its data), and return x itself when there is nothing to
// do.

#include "ir/graph.hpp"

namespace falconet::ops {

/// Axis i of the result is axis `order[i]` of the input.
struct Transpose final : Op {
  std::vector<int> order;

  std::string_view name() const override { return "Transpose"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
};

/// The positions start, start + step, ... of one axis, `count` in all.
struct Range {
  int64_t start = 0;
  int64_t count = 0;
  int64_t step = 1;

  /// Python's start:stop:step on an axis of that extent, with its wrapping and clamping.
  static Range python(int64_t start, int64_t stop, int64_t step, int64_t extent);
};

struct Slice final : Op {
  /// One for each axis.
  std::vector<Range> ranges;

  std::string_view name() const override { return "Slice"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
};

struct Concat final : Op {
  int axis = 0;

  std::string_view name() const override { return "Concat"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
};

/// As in NumPy: `reflect` doesn't repeat the edge, and `symmetric` does.
enum class PadMode : std::uint8_t { constant, edge, reflect, symmetric, wrap };

/// Inputs: x and, for `constant` alone, one raw element to fill with. No amount is negative.
struct Pad final : Op {
  Shape before;
  Shape after;
  PadMode mode = PadMode::constant;

  std::string_view name() const override { return "Pad"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
};

/// One extent may be -1, which takes what is left.
Value reshape(Value x, Shape shape);
/// The same bytes as another type.
Value bitcast(Value x, Type type);
Value squeeze(Value x, const std::vector<int64_t>& axes);
/// The axes count in the result.
Value unsqueeze(Value x, const std::vector<int64_t>& axes);

Value transpose(Value x, const std::vector<int64_t>& order);
Value move_axis(Value x, int64_t from, int64_t to);
inline Value channels_last(Value x) { return move_axis(x, 1, -1); }
inline Value channels_first(Value x) { return move_axis(x, -1, 1); }

Value slice(Value x, std::vector<Range> ranges);
Value slice(Value x, int64_t axis, Range range);
/// One position of an axis, without that axis.
Value take(Value x, int64_t axis, int64_t position);
Values split(Value x, int64_t axis, const std::vector<int64_t>& extents);
Values unstack(Value x, int64_t axis);
Value reverse(Value x, const std::vector<int64_t>& axes);

/// The parts must have one ElementType.
Value concat(const Values& parts, int64_t axis);
Value stack(const Values& parts, int64_t axis);

/// A negative amount crops. Without `fill`, constant padding is real zero.
Value pad(Value x, Shape before, Shape after, PadMode mode = PadMode::constant, Value fill = {});

Value broadcast(Value x, const Shape& shape);
Value tile(Value x, const std::vector<int64_t>& repeats);
/// A tensor of one raw number.
Value filled(Graph& graph, Type type, double number);

}  // namespace falconet::ops
