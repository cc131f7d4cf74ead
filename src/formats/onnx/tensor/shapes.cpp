// Operators that read a shape (Shape, Size), change one (Reshape, Flatten, Squeeze, Unsqueeze), or
// make a tensor from one (ConstantOfShape, Range, EyeLike), and Trilu.

#include <algorithm>

#include "formats/onnx/operators.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/movement.hpp"
#include "ops/movement/series.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

Value translate_shape(const LayerContext& layer) {
  const SymShape& shape = layer.input(0).shape();
  const int64_t rank = std::ssize(shape);
  const Range range = Range::python(layer.integer("start", 0), layer.integer("end", rank), 1, rank);
  const auto first = shape.begin() + (range.count > 0 ? range.start.hint() : 0);
  return layer.graph.shape_tensor({DType::int64, {range.count}},
                                  {first, first + range.count.hint()});
}

Value translate_reshape(const LayerContext& layer) {
  require(layer.input(1) || layer.has("shape"), "the new shape is missing");
  SymShape shape = layer.extents(1, "shape");
  if (!layer.flag("allowzero")) {
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] == 0) shape[axis] = layer.input(0).dim(axis);
    }
  }
  return reshape(layer.input(0), std::move(shape));
}

Value translate_flatten(const LayerContext& layer) {
  const Value x = layer.input(0);
  const int64_t given = layer.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : normalise_axis(given, x.rank());
  return reshape(x, {element_count(x.shape(), 0, axis), element_count(x.shape(), axis, x.rank())});
}

Value translate_squeeze(const LayerContext& layer) {
  const std::vector<int64_t> axes = layer.input_or_attribute(1, "axes");
  if (!axes.empty()) return squeeze(layer.input(0), axes);
  SymShape shape = layer.input(0).shape();
  std::erase(shape, 1);
  return reshape(layer.input(0), std::move(shape));
}

Value translate_constant_of_shape(const LayerContext& layer) {
  if (!layer.has("value")) {
    return filled(layer.graph, {DType::float32, layer.input(0).sym_integers()}, 0);
  }
  const Literal& value = layer.tensor("value");
  return broadcast(reshape(layer.graph.constant(value.type, value.contents), {}),
                   layer.input(0).sym_integers());
}

Value translate_range(const LayerContext& layer) {
  layer.ignore({"stash_type"});  // float64 is at least as precise as any that it may ask for.
  return range(layer.input(0), layer.input(1), layer.input(2), DType::float64);
}

/// The diagonal that each element lies on, column - row, for a matrix that is the last two axes of
/// x.
Value diagonals(Value x) {
  return iota(x.graph(), x.dim(-1), DType::int64, 1, 2) -
         iota(x.graph(), x.dim(-2), DType::int64, 0, 2);
}

Value translate_eye_like(const LayerContext& layer) {
  require(layer.input(0).rank() == 2, "its input must be a matrix");
  const Value offset = layer.graph.integers({layer.integer("k", 0)}, {DType::int64, {}});
  return cast(map(Scalar::equal, {diagonals(layer.input(0)), offset}),
              layer.has("dtype") ? dtype_from(layer.integer("dtype")) : layer.input(0).dtype());
}

Value translate_trilu(const LayerContext& layer) {
  const Value offset =
      layer.input(1) ? reshape(layer.input(1), {}) : layer.graph.scalar(0, DType::int64);
  const Value diagonal = diagonals(layer.input(0));
  const Value kept = layer.flag("upper", true) ? map(Scalar::less_equal, {offset, diagonal})
                                               : map(Scalar::less_equal, {diagonal, offset});
  return ops::select(kept, layer.input(0), scalar_like(layer.input(0), 0));
}

}  // namespace

OperatorTable shape_operators() {
  return {
      {"ConstantOfShape", translate_constant_of_shape},
      {"EyeLike", translate_eye_like},
      {"Flatten", translate_flatten},
      {"Range", translate_range},
      {"Reshape", translate_reshape},
      {"Shape", translate_shape},
      {"Size",
       [](const LayerContext& layer) {
         return layer.graph.shape_tensor({DType::int64, {}}, {layer.input(0).size()});
       }},
      {"Squeeze", translate_squeeze},
      {"Trilu", translate_trilu},
      {"Unsqueeze",
       [](const LayerContext& layer) {
         return unsqueeze(layer.input(0), layer.input_or_attribute(1, "axes"));
       }},
  };
}

}  // namespace falconet::onnx
