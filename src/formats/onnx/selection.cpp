// Operators that choose elements. Where the data decides how many, the plan is cut at that count.

#include "ops/selection.hpp"

#include <algorithm>
#include <limits>

#include "formats/onnx/operators.hpp"
#include "ops/elementwise.hpp"
#include "ops/generate.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "ops/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

Values top(const Site& n) {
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

Value sorting_order(Value x) { return top_k(x, x.dim(-1), -1, false)[1]; }

/// For each element of a matrix, how many different smaller elements its row has.
Value dense_ranks(Value x) {
  const int64_t count = x.dim(1);
  const Values sorted = top_k(x, count, 1, false);
  const Value repeats = map(
      Scalar::equal, {slice(sorted[0], 1, {1, count - 1}), slice(sorted[0], 1, {0, count - 1})});
  const Value rises = pad(1.0 - cast(repeats, DType::int64), {0, 1}, {0, 0});
  Scan running_sum;
  running_sum.axis = 1;
  const Value ranks = x.graph().apply(running_sum, {rises});
  return scatter_elements(ranks, sorted[1], ranks, 1, Combine::replace);
}

/// The same for the columns as wholes, in dictionary order. Each round halves the rows, by making
/// one key of the ranks in each pair.
Value column_ranks(Value x) {
  const int64_t count = x.dim(1);
  if (x.size() == 0) return filled(x.graph(), {DType::int64, {count}}, 0);
  Value ranks = dense_ranks(x.dtype() == DType::boolean ? cast(x, DType::uint8) : x);
  while (ranks.dim(0) > 1) {
    const Value pairs = reshape(pad(ranks, {0, 0}, {ranks.dim(0) % 2, 0}), {-1, 2, count});
    ranks = dense_ranks(take(pairs, 1, 0) * static_cast<double>(count) + take(pairs, 1, 1));
  }
  return reshape(ranks, {count});
}

Values unique(const Site& n) {
  const Value x = flattened_unless_axis(n);
  const int64_t axis = n.integer("axis", 0);
  const int64_t count = x.dim(axis);
  const Value positions = iota(n.graph, count, DType::int64);
  if (count == 0) return {x, positions, positions, positions};

  Value inverse = column_ranks(reshape(move_axis(x, axis, -1), {x.size() / count, count}));
  const Type per_kind(DType::int64, {reduce(Reduction::max, inverse, {0}, false).integer() + 1});
  Value firsts = scatter_elements(filled(n.graph, per_kind, static_cast<double>(count)), inverse,
                                  positions, 0, Combine::min);
  if (!n.flag("sorted", true)) {
    const Value order = sorting_order(firsts);
    firsts = gather(firsts, order, 0);
    inverse = gather(sorting_order(order), inverse, 0);
  }
  const Value counts = scatter_elements(filled(n.graph, per_kind, 0), inverse,
                                        filled(n.graph, positions.type(), 1), 0, Combine::add);
  return {gather(x, firsts, axis), firsts, inverse, counts};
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
      {"Unique", unique},
  };
}

}  // namespace falconet::onnx
