#pragma once

// Reshaping, transposing, slicing, concatenating and padding.
//
// Transpose, Slice, Concat and Pad stay composites until the passes have chosen layouts. They then
// decompose into a Copy, or into a Reshape if no byte moves. The functions accept negative axes,
// and return x itself when there is nothing to do. They keep quantisation, and a quantised axis
// follows its data.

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
  SymInt start = 0;
  SymInt count = 0;
  SymInt step = 1;

  /// Python's start:stop:step on an axis of that extent. Negative positions count from the end, and
  /// positions that are out of range are clamped.
  static Range python(SymInt start, SymInt stop, SymInt step, SymInt extent);
};

struct Slice final : Op {
  /// One for each axis.
  std::vector<Range> ranges;

  std::string_view name() const override { return "Slice"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
  SharedOp rebound(const SymIntUpdate& update) const override;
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

/// Inputs: x and, in `constant` mode only, one raw element to fill with. No amount may be negative.
struct Pad final : Op {
  SymShape before;
  SymShape after;
  PadMode mode = PadMode::constant;

  std::string_view name() const override { return "Pad"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
  SharedOp rebound(const SymIntUpdate& update) const override;
};

/// One extent may be -1, and is then inferred from the number of elements.
Value reshape(Value x, SymShape shape);
/// Reinterprets the bytes as another type.
Value bitcast(Value x, Type type);
Value squeeze(Value x, const std::vector<int64_t>& axes);
/// `axes` are positions in the result.
Value unsqueeze(Value x, const std::vector<int64_t>& axes);

Value transpose(Value x, const std::vector<int64_t>& order);
Value move_axis(Value x, int64_t from, int64_t to);
inline Value channels_last(Value x) { return move_axis(x, 1, -1); }
inline Value channels_first(Value x) { return move_axis(x, -1, 1); }

Value slice(Value x, std::vector<Range> ranges);
Value slice(Value x, int64_t axis, Range range);
/// Selects one position along an axis, and drops that axis.
Value take(Value x, int64_t axis, SymInt position);
Values split(Value x, int64_t axis, const SymShape& extents);
Values unstack(Value x, int64_t axis);
Value reverse(Value x, const std::vector<int64_t>& axes);

/// The parts must have one ElementType.
Value concat(const Values& parts, int64_t axis);
Value stack(const Values& parts, int64_t axis);

/// A negative amount crops. Without `fill`, constant padding is 0, or a quantised x's zero point.
Value pad(Value x, SymShape before, SymShape after, PadMode mode = PadMode::constant,
          Value fill = {});

Value broadcast(Value x, const SymShape& shape);
Value tile(Value x, const SymShape& repeats);
/// A tensor whose every element is `number`. For a quantised type, that is the stored integer.
Value filled(Graph& graph, Type type, double number);

}  // namespace falconet::ops
