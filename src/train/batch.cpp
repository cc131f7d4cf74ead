// Batches a graph, much as `vmap` does in JAX. A value of the shape [first, rest...] that differs
// between samples has two forms in the new graph. It is normally "merged", as [batch * first,
// rest...], so that a Reshape stays a Reshape and an op that leaves the first axis alone needs no
// change. Other ops work on the "lifted" form, [batch, first, rest...], with their axes shifted by
// one.

#include "train/batch.hpp"

#include <algorithm>

#include "ir/uses.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/round_activations.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/linear/fourier.hpp"
#include "ops/linear/recurrent.hpp"
#include "ops/linear/resize.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"
#include "ops/reduction/selection.hpp"
#include "ops/sampling/grid_sample.hpp"
#include "ops/sampling/roi_pooling.hpp"
#include "passes/match.hpp"

namespace falconet::train {
namespace {

using namespace ops;

template <class List>
void prepend(List& list, typename List::value_type first) {
  list.insert(list.begin(), std::move(first));
}

class Batcher {
 public:
  Batcher(const Graph& old, size_t sample_inputs, SymInt batch)
      : graph_(std::make_unique<Graph>(old.evaluator())),
        batch_(batch),
        mapped_(old.value_count()),
        varies_(old.value_count()) {
    for (size_t i = 0; i < old.inputs().size(); ++i) {
      const Value x = old.inputs()[i];
      varies_[x.id()] = i < sample_inputs;
      mapped_[x.id()] = graph_->input({x.type(), varies(x) ? merged(x.shape()) : x.shape()});
    }
  }

  void visit(const Node& node) {
    graph_->origins = node.origins;
    const bool any_varies = std::ranges::any_of(node.inputs, [&](Value x) { return varies(x); });
    Values results = any_varies ? batched(node) : unchanged(node);
    if (results.empty()) results = sample_by_sample(node);
    for (size_t i = 0; i < results.size(); ++i) {
      const Value y = node.outputs[i];
      varies_[y.id()] = any_varies;
      mapped_[y.id()] = any_varies ? reshape(results[i], merged(y.shape())) : results[i];
    }
  }

  std::unique_ptr<Graph> finish(const Values& outputs) {
    for (const Value& y : outputs) {
      graph_->outputs.push_back(y.rank() > 1 && y.dim(0) == 1 ? repeated(y) : lifted(y));
    }
    return std::move(graph_);
  }

 private:
  bool varies(Value old) const { return old && varies_[old.id()]; }

  bool varies_from(const Node& node, size_t first) const {
    return std::ranges::any_of(std::span(node.inputs).subspan(first),
                               [&](Value x) { return varies(x); });
  }

  SymShape merged(SymShape shape) const {
    if (shape.empty()) return {batch_};
    shape[0] = checked_mul(shape[0], batch_);
    return shape;
  }

  /// The new graph's counterpart of a value: merged if it varies between samples, else unchanged.
  Value mapped(Value old) {
    if (!old) return {};
    Value& value = mapped_[old.id()];
    if (!value) value = graph_->constant(old.type(), old.constant());
    return value;
  }

  Values mapped(const Values& old) {
    Values values;
    for (const Value& x : old) values.push_back(mapped(x));
    return values;
  }

  /// The lifted form, with axes of extent 1 added to reach `rank`. A value that the samples share
  /// is repeated for each.
  Value lifted(Value old, size_t rank = 0) {
    SymShape shape = passes::with_rank(old.shape(), std::max(rank, old.shape().size()));
    prepend(shape, batch_);
    return varies(old) ? reshape(mapped(old), shape) : broadcast(mapped(old), shape);
  }

  /// The merged form. A value that the samples share is repeated for each.
  Value repeated(Value old) {
    return varies(old) ? mapped(old) : reshape(lifted(old), merged(old.shape()));
  }

  Values unchanged(const Node& node) { return graph_->add(node.op, mapped(node.inputs)); }

  /// Applies the op to each sample separately. This is slow, but right for any op.
  Values sample_by_sample(const Node& node) {
    std::vector<Values> samples(node.outputs.size());
    for (int64_t sample = 0; sample < batch_; ++sample) {
      Values inputs;
      for (const Value& x : node.inputs) {
        inputs.push_back(varies(x) ? take(lifted(x), 0, sample) : mapped(x));
      }
      const Values outputs = graph_->add(node.op, std::move(inputs));
      for (size_t i = 0; i < outputs.size(); ++i) samples[i].push_back(outputs[i]);
    }
    Values results;
    for (const Values& each : samples) results.push_back(stack(each, 0));
    return results;
  }

  /// Applies the op to the whole batch, and returns its results in either form. It returns none if
  /// there is no batching rule for this case.
  Values batched(const Node& node) {
    if (node.as<Conv>() || node.as<ConvTranspose>() || node.as<Pool>()) {
      return varies_from(node, 1) ? Values() : unchanged(node);
    }
    // Training computes on float activations, as the exported model will.
    if (node.as<RoundTo8Bits>()) return {lifted(node.inputs[0])};
    if (node.as<TopK>() || node.as<FFT>()) return graph_->add(node.op, {lifted(node.inputs[0])});
    return first_rule<Reshape, Map, MatMul, Copy, Concat, Gather, Recurrent, Transpose, Slice, Pad,
                      Reduce, Scan, Softmax, Normalise, Resize, GridSample, RoiAlign>(node);
  }

  template <class... Ops>
  Values first_rule(const Node& node) {
    Values results;
    ((node.as<Ops>() ? void(results = rule(node, *node.as<Ops>())) : void()), ...);
    return results;
  }

  Values rule(const Node& node, const Reshape& op) {
    return {view(mapped(node.inputs[0]), {op.type, merged(op.type.shape)})};
  }

  /// The node's inputs, of which the first `count` broadcast against each other. They stay merged
  /// if they still broadcast correctly that way. Otherwise they are lifted, and `lifts` is set.
  Values broadcasting(const Node& node, size_t count, bool& lifts) {
    const Value y = node.outputs[0];
    for (const Value& x : std::span(node.inputs).first(count)) {
      const bool has_first_axis = y.rank() > 0 && x.rank() == y.rank();
      lifts |=
          varies(x) ? !has_first_axis || x.dim(0) != y.dim(0) : has_first_axis && x.dim(0) != 1;
    }
    Values inputs = mapped(node.inputs);
    for (size_t i = 0; lifts && i < count; ++i) {
      if (varies(node.inputs[i])) inputs[i] = lifted(node.inputs[i], y.rank());
    }
    return inputs;
  }

  Values rule(const Node& node, Map op) {
    bool lifts = false;
    Values inputs = broadcasting(node, node.inputs.size(), lifts);
    if (lifts && node.outputs[0].type().is_per_axis()) return {};
    if (lifts) prepend(op.shape, int64_t{1});
    op.shape = merged(op.shape);
    return {graph_->apply(std::move(op), std::move(inputs))};
  }

  Values rule(const Node& node, const MatMul& op) {
    if (varies_from(node, 2)) return {};
    if (!varies_from(node, 1) && node.inputs[1].rank() == 2 && !op.transpose_a)
      return unchanged(node);
    bool lifts = node.outputs[0].rank() == 2;
    return graph_->add(node.op, broadcasting(node, 2, lifts));
  }

  Values rule(const Node& node, Copy op) {
    for (CopyRegion& region : op.regions) {
      const Value source = node.inputs[region.input];
      prepend(region.extents, batch_);
      prepend(region.source_strides, varies(source) ? source.size() : SymInt(0));
      prepend(region.target_strides, op.type.size());
    }
    return {copy(mapped(node.inputs), {op.type, merged(op.type.shape)}, op.regions)};
  }

  Values rule(const Node& node, const Concat& op) {
    Values parts;
    for (const Value& x : node.inputs) parts.push_back(op.axis == 0 ? lifted(x) : repeated(x));
    return {concat(parts, std::max(op.axis, 1))};
  }

  Values rule(const Node& node, const Gather& op) {
    const Value x = node.inputs[0];
    const Value indices = node.inputs[1];
    if (!varies(x) && op.axis == 0) return unchanged(node);
    if (!varies(indices) && op.batch_axes == 0)
      return {gather(lifted(x), mapped(indices), op.axis + 1)};
    return {gather(lifted(x), lifted(indices), op.axis + 1, op.batch_axes + 1)};
  }

  Values rule(const Node& node, const Recurrent& /*op*/) {
    const Value x = node.inputs[0];
    if (varies(node.inputs[1]) || varies(node.inputs[2])) return {};
    Values inputs = mapped(node.inputs);
    inputs[0] = reshape(move_axis(lifted(x), 0, 1), {x.dim(0), -1, x.dim(2)});
    for (size_t i = 3; i < inputs.size(); ++i) {
      if (inputs[i]) inputs[i] = repeated(node.inputs[i]);
    }
    Values results = graph_->add(node.op, std::move(inputs));
    results[0] = move_axis(reshape(results[0], {x.dim(0), batch_, -1}), 1, 0);
    return results;
  }

  Values rule(const Node& node, const GridSample& /*op*/) {
    Values inputs;
    for (const Value& x : node.inputs) inputs.push_back(repeated(x));
    return graph_->add(node.op, std::move(inputs));
  }

  Values rule(const Node& node, const RoiAlign& /*op*/) {
    const Value x = node.inputs[0];
    Value images = lifted(node.inputs[2]);
    if (varies(x))
      images = images + iota(*graph_, batch_, DType::int64, 0, 2) * extent_like(images, x.dim(0));
    return graph_->add(node.op,
                       {mapped(x), repeated(node.inputs[1]), reshape(images, {images.size()})});
  }

  /// Applies `shifted`, the node's op with its axes one further on, to the lifted first input.
  template <class T>
  Values on_lifted(const Node& node, T shifted) {
    if (varies_from(node, 1)) return {};
    Values inputs = mapped(node.inputs);
    inputs[0] = lifted(node.inputs[0]);
    return {graph_->apply(std::move(shifted), std::move(inputs))};
  }

  Values rule(const Node& node, Transpose op) {
    if (op.order[0] == 0) return unchanged(node);
    for (int& axis : op.order) ++axis;
    prepend(op.order, 0);
    return on_lifted(node, std::move(op));
  }

  Values rule(const Node& node, Slice op) {
    if (node.inputs[0].dim(0) == 1 && op.ranges[0].count == 1) {
      op.ranges[0] = {0, batch_};
      return {slice(mapped(node.inputs[0]), std::move(op.ranges))};
    }
    prepend(op.ranges, Range{0, batch_});
    return on_lifted(node, std::move(op));
  }

  Values rule(const Node& node, Pad op) {
    if (op.before[0] + op.after[0] == 0 && !varies_from(node, 1)) return unchanged(node);
    prepend(op.before, int64_t{0});
    prepend(op.after, int64_t{0});
    return on_lifted(node, std::move(op));
  }

  static std::vector<int*> axes_of(Resize& op) {
    std::vector<int*> axes;
    for (ResizeAxis& table : op.axes) axes.push_back(&table.axis);
    return axes;
  }

  template <class T>
  static std::vector<int*> axes_of(T& op) {
    std::vector<int*> axes;
    if constexpr (requires { op.axis; }) {
      axes.push_back(&op.axis);
    } else {
      for (int& axis : op.axes) axes.push_back(&axis);
    }
    return axes;
  }

  /// The rule for an op that works along certain axes, and treats all others as batch axes.
  template <class T>
  Values rule(const Node& node, T op) {
    const std::vector<int*> axes = axes_of(op);
    if (std::ranges::all_of(axes, [](const int* axis) { return *axis > 0; }))
      return unchanged(node);
    for (int* axis : axes) ++*axis;
    return on_lifted(node, std::move(op));
  }

  std::unique_ptr<Graph> graph_;
  SymInt batch_;
  /// Both are indexed by the id of a value in the old graph.
  Values mapped_;
  std::vector<bool> varies_;
};

}  // namespace

std::unique_ptr<Graph> with_batch(const Graph& graph, size_t sample_inputs, SymInt batch) {
  Batcher batcher(graph, sample_inputs, batch);
  const Uses uses(graph);
  for (const Node* node : uses.live_nodes()) batcher.visit(*node);
  return batcher.finish(graph.outputs);
}

}  // namespace falconet::train
