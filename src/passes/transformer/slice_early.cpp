#include "passes/transformer/slice_early.hpp"

#include <algorithm>
#include <ranges>

#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/round_activations.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"
#include "passes/match.hpp"
#include "passes/rewriter.hpp"

namespace falconet::passes {
namespace {

/// One position out of every `period` along an axis. The axis is longer than the period where a
/// view has merged it with the axes before it, as [batch * tokens, channels] has.
struct KeptRows {
  int axis = 0;
  SymInt period;
  SymInt position;

  bool is_same(const KeptRows& other) const {
    return axis == other.axis && period.is_same(other.period) && position.is_same(other.position);
  }

  SymShape shape_within(SymShape whole) const {
    whole[axis] = whole[axis].is_same(period) ? SymInt(1) : whole[axis] / period;
    return whole;
  }

  Value taken_from(Value whole) const {
    if (whole.dim(axis).is_same(period)) return ops::slice(whole, axis, {position, 1});
    const SymShape kept = shape_within(whole.shape());
    const Value periods = ops::reshape(whole, {element_count(kept, 0, axis + 1), period,
                                               element_count(kept, axis + 1, whole.rank())});
    return ops::reshape(ops::slice(periods, 1, {position, 1}), kept);
  }
};

/// What a node reads of each of its inputs. Nothing stands for all of it.
using RowsRead = std::vector<std::optional<KeptRows>>;

std::optional<KeptRows> rows_kept_by(const Node& node) {
  const auto* slice = node.as<ops::Slice>();
  if (!slice || node.inputs[0].type().is_per_axis()) return {};
  std::optional<KeptRows> kept;
  for (int axis = 0; const ops::Range& range : slice->ranges) {
    const SymInt extent = node.inputs[0].dim(axis);
    if (!range.count.is_same(extent) || !(range.step.is_same(1) || extent.is_same(1))) {
      if (kept || !range.count.is_same(1)) return {};
      kept = KeptRows{axis, extent, range.start};
    }
    ++axis;
  }
  return kept;
}

/// The same rows in what `view` is a view of, if they lie along one of its axes.
std::optional<KeptRows> rows_behind_view(Value view, KeptRows rows) {
  const Value x = input_of(view);
  const SymInt row_size = element_count(view.shape(), rows.axis + 1, view.rank());
  for (rows.axis = 0; rows.axis < x.rank(); ++rows.axis) {
    if (!element_count(x.shape(), rows.axis + 1, x.rank()).is_same(row_size)) continue;
    const SymInt extent = x.dim(rows.axis);
    if (extent.is_same(rows.period) || extent % rows.period == 0) return rows;
  }
  return {};
}

/// What the node reads to compute these rows of its result, or nothing if it must compute them all.
std::optional<RowsRead> rows_read_by(const Node& node, const KeptRows& rows) {
  const Value result = node.outputs.front();
  const auto is_per_axis = [](Value x) { return x && !x.is_constant() && x.type().is_per_axis(); };
  if (node.outputs.size() != 1 || is_per_axis(result) ||
      std::ranges::any_of(node.inputs, is_per_axis)) {
    return {};
  }
  const auto as_broadcast = [&](Value x) -> std::optional<KeptRows> {
    KeptRows own = rows;
    own.axis -= result.rank() - x.rank();
    if (own.axis < 0 || x.dim(own.axis) == 1) return {};
    return own;
  };
  RowsRead read(node.inputs.size());
  const auto spares = [&](const auto* op) {
    return op && std::ranges::count(op->axes, rows.axis) == 0;
  };
  const auto* matmul = node.as<ops::MatMul>();
  const auto* softmax = node.as<ops::Softmax>();
  // A MatMul has to stay next to the rounding of its operand.
  const auto* rounding = made_by<ops::RoundTo8Bits>(matmul ? node.inputs[0] : result);
  if (rounding && rounding->first_axis <= rows.axis) return {};
  if (node.as<ops::Map>()) {
    if (std::ranges::any_of(node.inputs, [](Value x) { return x.type().is_per_axis(); })) return {};
    std::ranges::transform(node.inputs, read.begin(), as_broadcast);
  } else if (is_plain_view(node)) {
    read[0] = rows_behind_view(result, rows);
    if (!read[0]) return {};
  } else if (node.as<ops::RoundTo8Bits>() || spares(node.as<ops::Normalise>()) ||
             spares(node.as<ops::Reduce>()) || (softmax && softmax->axis != rows.axis) ||
             (matmul && !matmul->transpose_a && node.inputs[1].rank() == 2 &&
              rows.axis < result.rank() - 1)) {
    read[0] = rows;
  } else {
    return {};
  }
  return read;
}

/// Rounded rows are rounded again after they are taken, since a MatMul's kernel does that itself.
Value rows_of(Value whole, const KeptRows& rows) {
  const auto* rounding = made_by<ops::RoundTo8Bits>(whole);
  if (!rounding || rounding->first_axis <= rows.axis) return rows.taken_from(whole);
  return whole.graph().apply(*rounding, {rows.taken_from(input_of(whole))});
}

class EarlySlicer {
 public:
  EarlySlicer(const Graph& graph, const Uses& uses)
      : graph_(graph),
        uses_(uses),
        demands_(graph.value_count()),
        rows_read_(graph.nodes().size()) {
    for (const Value& output : graph.outputs) demand(output, {});
    for (const Node* node : uses.live_nodes() | std::views::reverse) visit(*node);
  }

  bool shortens_a_matmul() const { return shortens_a_matmul_; }

  /// A shortened node's result has no counterpart in the new graph, since it holds fewer rows.
  std::unique_ptr<Graph> rewrite() const {
    Rewriter rewriter(graph_);
    Values shortened(graph_.value_count());
    for (const Node* node : uses_.live_nodes()) {
      rewriter.graph().origins = node->origins;
      const Value result = node->outputs.front();
      if (const std::optional<RowsRead>& read = rows_read_[node->id]) {
        Values inputs = rewriter[node->inputs];
        for (size_t i = 0; i < inputs.size(); ++i) {
          if (!(*read)[i]) continue;
          const Value ready = shortened[node->inputs[i].id()];
          inputs[i] = ready ? ready : rows_of(inputs[i], *(*read)[i]);
        }
        shortened[result.id()] = on_fewer_rows(*node, inputs);
      } else if (node->as<ops::Slice>() && shortened[node->inputs[0].id()]) {
        rewriter.set(result, shortened[node->inputs[0].id()]);
      } else {
        rewriter.copy(*node);
      }
    }
    return rewriter.finish();
  }

 private:
  /// What the readers that have been visited need of a value.
  struct Demand {
    bool is_whole = false;
    std::optional<KeptRows> rows;
  };

  void demand(Value value, const std::optional<KeptRows>& rows) {
    if (!value) return;
    Demand& known = demands_[value.id()];
    known.is_whole = known.is_whole || !rows || (known.rows && !known.rows->is_same(*rows));
    known.rows = known.is_whole ? std::nullopt : rows;
  }

  void visit(const Node& node) {
    std::optional<RowsRead>& read = rows_read_[node.id];
    if (const auto& rows = demands_[node.outputs.front().id()].rows)
      read = rows_read_by(node, *rows);
    shortens_a_matmul_ |= read && node.as<ops::MatMul>();
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      demand(node.inputs[i], read ? (*read)[i] : rows_kept_by(node));
    }
  }

  Value on_fewer_rows(const Node& node, const Values& inputs) const {
    const Value result = node.outputs.front();
    const SymShape shape = demands_[result.id()].rows->shape_within(result.shape());
    if (node.op->is_view()) return ops::view(inputs[0], {result.type().element(), shape});
    if (const auto* map = node.as<ops::Map>()) {
      ops::Map shorter = *map;
      shorter.shape = shape;
      return inputs[0].graph().apply(std::move(shorter), inputs);
    }
    return inputs[0].graph().add(node.op, inputs).front();
  }

  const Graph& graph_;
  const Uses& uses_;
  /// By a value's id.
  std::vector<Demand> demands_;
  /// By a node's id. It is set for the nodes that compute only some rows.
  std::vector<std::optional<RowsRead>> rows_read_;
  bool shortens_a_matmul_ = false;
};

}  // namespace

std::unique_ptr<Graph> slice_early(const Graph& graph, const Uses& uses) {
  const auto keeps_one_row = [](const Node* node) { return rows_kept_by(*node).has_value(); };
  if (std::ranges::none_of(uses.live_nodes(), keeps_one_row)) return nullptr;
  const EarlySlicer slicer(graph, uses);
  return slicer.shortens_a_matmul() ? slicer.rewrite() : nullptr;
}

}  // namespace falconet::passes
