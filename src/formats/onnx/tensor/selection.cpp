// TopK, Compress, NonZero, Unique and NonMaxSuppression. Where the data decides how many elements
// are selected, a stage ends there, and the next is planned for that count.

#include "ops/reduction/selection.hpp"

#include <algorithm>
#include <limits>

#include "formats/onnx/operators.hpp"
#include "ir/carry.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/movement/series.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

Values translate_topk(const LayerContext& layer) {
  layer.ignore({"sorted"});  // Without it any order will do, the sorted one included.
  return top_k(layer.input(0),
               layer.opset < 10 ? SymInt(layer.integer("k")) : layer.input(1).sym_integer(),
               layer.integer("axis", -1), layer.flag("largest", true));
}

Value flattened_unless_axis(const LayerContext& layer) {
  return layer.has("axis") ? layer.input(0) : reshape(layer.input(0), {layer.input(0).size()});
}

Value translate_compress(const LayerContext& layer) {
  require(layer.input(1).rank() == 1, "its condition must have rank 1");
  return gather(flattened_unless_axis(layer), squeeze(non_zero(layer.input(1)), {1}),
                layer.integer("axis", 0));
}

Values translate_unique(const LayerContext& layer) {
  const Unique found =
      unique(flattened_unless_axis(layer), layer.integer("axis", 0), layer.flag("sorted", true));
  return {found.values, found.firsts, found.inverse, found.counts};
}

/// The inputs are the boxes, the scores, max_output_boxes_per_class, iou_threshold and
/// score_threshold. The op gives a padded list of boxes and a count for each batch entry and class,
/// which are compacted here into ONNX's rows of (batch, class, box).
Value translate_non_max_suppression(const LayerContext& layer) {
  Value boxes = cast(layer.input(0), DType::float32);
  require(boxes.rank() == 3 && boxes.dim(2) == 4, "its boxes must be [batch, count, 4]");
  if (layer.flag("center_point_box")) {
    const Value centres = slice(boxes, 2, {0, 2});
    const Value half_sizes = slice(boxes, 2, {2, 2}) * 0.5;
    boxes = concat({centres - half_sizes, centres + half_sizes}, 2);
  }
  NonMaxSuppression op;
  op.limit = layer.input(2) ? std::clamp<SymInt>(layer.input(2).sym_integer(), 0, boxes.dim(1))
                            : SymInt(0);
  op.iou_threshold = layer.input(3) ? static_cast<float>(layer.input(3).real()) : 0;
  op.score_threshold = layer.input(4) ? static_cast<float>(layer.input(4).real())
                                      : -std::numeric_limits<float>::infinity();
  if (op.limit == 0) return layer.graph.integers({}, {DType::int64, {0, 3}});
  const Values chosen = layer.graph.add(std::make_shared<NonMaxSuppression>(op),
                                        {boxes, cast(layer.input(1), DType::float32)});
  const Value positions = carried(chosen[0]);
  if (chosen[2].size() == 1) {
    const Value found = slice(reshape(positions, {op.limit, 1}), 0, {0, chosen[2].sym_integer()});
    return pad(found, {0, 2}, {0, 0});
  }
  const Value selected = non_zero(
      map(Scalar::less, {iota(layer.graph, op.limit, DType::int64), unsqueeze(chosen[2], {2})}));
  return concat({slice(selected, 1, {0, 2}), unsqueeze(gather_nd(positions, selected), {1})}, 1);
}

}  // namespace

OperatorTable selection_operators() {
  return {
      {"Compress", translate_compress},
      {"NonMaxSuppression", translate_non_max_suppression},
      {"NonZero",
       [](const LayerContext& layer) { return transpose(non_zero(layer.input(0)), {1, 0}); }},
      {"TopK", translate_topk},
      {"Unique", translate_unique},
  };
}

}  // namespace falconet::onnx
