// Operators that read a shape, change one, or make a tensor from one.

#include <algorithm>

#include "formats/onnx/operators.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/movement.hpp"
#include "ops/movement/series.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

Value shape_of(const Site& n) {
  const Shape& shape = n[0].shape();
  const int64_t rank = std::ssize(shape);
  const Range range = Range::python(n.integer("start", 0), n.integer("end", rank), 1, rank);
  const auto first = shape.begin() + (range.count > 0 ? range.start : 0);
  return n.graph.integers({first, first + range.count}, {DType::int64, {range.count}});
}

Value reshaped(const Site& n) {
  require(n[1] || n.has("shape"), "the new shape is missing");
  Shape shape = n.list(1, "shape");
  if (!n.flag("allowzero")) {
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] == 0) shape[axis] = n[0].dim(axis);
    }
  }
  return reshape(n[0], std::move(shape));
}

Value flatten(const Site& n) {
  const Value x = n[0];
  const int64_t given = n.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : normalise_axis(given, x.rank());
  return reshape(x, {element_count(x.shape(), 0, axis), element_count(x.shape(), axis, x.rank())});
}

Value squeezed(const Site& n) {
  const std::vector<int64_t> axes = n.list(1, "axes");
  if (!axes.empty()) return squeeze(n[0], axes);
  Shape shape = n[0].shape();
  std::erase(shape, 1);
  return reshape(n[0], std::move(shape));
}

Value constant_of_shape(const Site& n) {
  if (!n.has("value")) return filled(n.graph, {DType::float32, n[0].integers()}, 0);
  const Literal& value = n.tensor("value");
  return broadcast(reshape(n.graph.constant(value.type, value.contents), {}), n[0].integers());
}

Value numbers_in_range(const Site& n) {
  n.ignore({"stash_type"});  // float64 is at least as precise as any that it may ask for.
  return range(n[0], n[1], n[2], DType::float64);
}

/// Each element's column less its row, for a matrix that is the last two axes of x.
Value diagonals(Value x) {
  return iota(x.graph(), x.dim(-1), DType::int64, 1, 2) -
         iota(x.graph(), x.dim(-2), DType::int64, 0, 2);
}

Value eye_like(const Site& n) {
  require(n[0].rank() == 2, "its input must be a matrix");
  const Value offset = n.graph.integers({n.integer("k", 0)}, {DType::int64, {}});
  return cast(map(Scalar::equal, {diagonals(n[0]), offset}),
              n.has("dtype") ? dtype_from(n.integer("dtype")) : n[0].dtype());
}

Value triangle(const Site& n) {
  const Value offset = n[1] ? reshape(n[1], {}) : n.graph.scalar(0, DType::int64);
  const Value diagonal = diagonals(n[0]);
  const Value kept = n.flag("upper", true) ? map(Scalar::less_equal, {offset, diagonal})
                                           : map(Scalar::less_equal, {diagonal, offset});
  return ops::select(kept, n[0], scalar_like(n[0], 0));
}

}  // namespace

Rules shape_rules() {
  return {
      {"ConstantOfShape", constant_of_shape},
      {"EyeLike", eye_like},
      {"Flatten", flatten},
      {"Range", numbers_in_range},
      {"Reshape", reshaped},
      {"Shape", shape_of},
      {"Size", [](const Site& n) { return n.graph.integers({n[0].size()}, {DType::int64, {}}); }},
      {"Squeeze", squeezed},
      {"Trilu", triangle},
      {"Unsqueeze", [](const Site& n) { return unsqueeze(n[0], n.list(1, "axes")); }},
  };
}

}  // namespace falconet::onnx
