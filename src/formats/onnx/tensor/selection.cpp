// Operators that choose elements. Where the data decides how many, the plan is cut at that count.

#include "ops/reduction/selection.hpp"

#include <algorithm>
#include <limits>

#include "formats/onnx/operators.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/movement/series.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

Values top(const Site& n) {
  n.ignore({"sorted"});  // Without it any order will do, the sorted one included.
  return top_k(n[0], n.opset < 10 ? n.integer("k") : n[1].integer(), n.integer("axis", -1),
               n.flag("largest", true));
}

Value flattened_unless_axis(const Site& n) {
  return n.has("axis") ? n[0] : reshape(n[0], {n[0].size()});
}

Value compress(const Site& n) {
  require(n[1].rank() == 1, "its condition must have rank 1");
  return gather(flattened_unless_axis(n), squeeze(non_zero(n[1]), {1}), n.integer("axis", 0));
}

Values distinct(const Site& n) {
  const Unique found =
      unique(flattened_unless_axis(n), n.integer("axis", 0), n.flag("sorted", true));
  return {found.values, found.firsts, found.inverse, found.counts};
}

Value suppress(const Site& n) {
  Value boxes = cast(n[0], DType::float32);
  require(boxes.rank() == 3 && boxes.dim(2) == 4, "its boxes must be [batch, count, 4]");
  if (n.flag("center_point_box")) {
    const Value centres = slice(boxes, 2, {0, 2});
    const Value halves = slice(boxes, 2, {2, 2}) * 0.5;
    boxes = concat({centres - halves, centres + halves}, 2);
  }
  NonMaxSuppression op;
  op.limit = n[2] ? std::clamp<int64_t>(n[2].integer(), 0, boxes.dim(1)) : 0;
  op.iou_threshold = n[3] ? static_cast<float>(n[3].real()) : 0;
  op.score_threshold =
      n[4] ? static_cast<float>(n[4].real()) : -std::numeric_limits<float>::infinity();
  if (op.limit == 0) return n.graph.integers({}, {DType::int64, {0, 3}});
  const Values chosen =
      n.graph.add(std::make_shared<NonMaxSuppression>(op), {boxes, cast(n[1], DType::float32)});
  const Value places = non_zero(
      map(Scalar::less, {iota(n.graph, op.limit, DType::int64), unsqueeze(chosen[2], {2})}));
  return concat({slice(places, 1, {0, 2}), unsqueeze(gather_nd(chosen[0], places), {1})}, 1);
}

}  // namespace

Rules selection_rules() {
  return {
      {"Compress", compress},
      {"NonMaxSuppression", suppress},
      {"NonZero", [](const Site& n) { return transpose(non_zero(n[0]), {1, 0}); }},
      {"TopK", top},
      {"Unique", distinct},
  };
}

}  // namespace falconet::onnx
