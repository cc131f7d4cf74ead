#include "train/gradient.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"
#include "runtime/plan/placement.hpp"
#include "train/gradient_rules.hpp"

namespace falconet::train {
namespace {

struct GradientRule {
  std::string_view op;
  Values (*apply)(const GradientContext&);
};

constexpr GradientRule gradient_rules[] = {
    {"Concat", concat_gradient},
    {"Conv", conv_gradient},
    {"ConvTranspose", conv_transpose_gradient},
    {"Copy", copy_gradient},
    {"FFT", fft_gradient},
    {"Gather", gather_gradient},
    {"Map", map_gradient},
    {"MatMul", matmul_gradient},
    {"Pad", pad_gradient},
    {"Pool", pool_gradient},
    {"Reduce", reduce_gradient},
    {"Reshape", reshape_gradient},
    {"Resize", resize_gradient},
    {"RoundTo8Bits", reshape_gradient},  // The straight-through estimator.
    {"Scan", scan_gradient},
    {"Scatter", scatter_gradient},
    {"Slice", slice_gradient},
    {"Softmax", softmax_gradient},
    {"TopK", top_k_gradient},
    {"Transpose", transpose_gradient},
};

/// The gradient of a part of a value: consecutive positions along one axis, as a Slice reads them.
struct SliceGradient {
  int axis = 0;
  int64_t start = 0;
  Value g;

  int64_t end() const { return start + g.dim(axis); }
};

std::optional<SliceGradient> as_piece(const ops::Slice& op, const Shape& whole, Value g) {
  std::optional<SliceGradient> piece;
  for (int axis = 0; axis < g.rank(); ++axis) {
    const ops::Range& range = op.ranges[axis];
    if (range.count > 1 && range.step != 1) return {};
    if (range.count == whole[axis]) continue;
    if (piece) return {};
    piece = SliceGradient{axis, range.start, g};
  }
  return piece;
}

/// Adds up the pieces, by concatenating those that don't overlap. Padding each to the whole shape
/// would make the gradient of a recurrent layer quadratic in its length.
Value sum_of(std::vector<SliceGradient> pieces, const Shape& whole) {
  std::ranges::stable_sort(pieces, {},
                           [](const SliceGradient& p) { return std::pair(p.axis, p.start); });
  Value sum;
  while (!pieces.empty()) {
    const Value first = pieces.front().g;
    const int axis = pieces.front().axis;
    Values parts;
    int64_t at = 0;
    const auto skip_to = [&](int64_t position) {
      Shape gap = whole;
      gap[axis] = position - at;
      if (position > at) parts.push_back(ops::filled(first.graph(), {first.dtype(), gap}, 0));
    };
    std::vector<SliceGradient> rest;
    for (const SliceGradient& piece : pieces) {
      if (piece.axis != axis || piece.start < at) {
        rest.push_back(piece);
        continue;
      }
      skip_to(piece.start);
      parts.push_back(piece.g);
      at = piece.end();
    }
    skip_to(whole[axis]);
    sum = plus(sum, ops::concat(parts, axis));
    pieces = std::move(rest);
  }
  return sum;
}

bool quantises(const Node& node) {
  const auto* map = node.as<ops::Map>();
  return map != nullptr &&
         std::ranges::count(map->expression, ops::Scalar::quantise, &ops::Instruction::op) > 0;
}

/// Walks a graph backwards, and accumulates the gradient of each value that depends on the sources.
class Differentiator {
 public:
  Differentiator(Graph& graph, const Values& sources) : graph_(graph) {
    for (const Value& source : sources) adjoint(source).is_active = true;
  }

  /// Passes the gradients of `outputs` back through the nodes from `first` on.
  void run(size_t first, const Values& outputs, const Values& seeds) {
    const size_t end = graph_.nodes().size();
    for (size_t i = first; i < end; ++i) mark(graph_.nodes()[i]);
    for (size_t i = 0; i < outputs.size(); ++i) add(outputs[i], seeds[i]);
    for (size_t i = end; i-- > first;) visit(graph_.nodes()[i]);
  }

  /// The value's whole gradient. Call this only after all the value's readers have been visited.
  Value total(Value value) {
    Adjoint& known = adjoint(value);
    known.sum = plus(known.sum, sum_of(std::exchange(known.pieces, {}), value.shape()));
    return known.sum;
  }

  const std::set<std::string>& lacking() const { return lacking_; }

 private:
  struct Adjoint {
    bool is_active = false;
    Value sum;
    std::vector<SliceGradient> pieces;
  };

  Adjoint& adjoint(Value value) {
    if (value.id() >= std::ssize(adjoints_)) adjoints_.resize(graph_.value_count());
    return adjoints_[value.id()];
  }

  bool is_active(Value value) { return value && value.size() > 0 && adjoint(value).is_active; }

  bool reads_active_integers(const Node& node) {
    return std::ranges::any_of(node.inputs,
                               [&](Value x) { return is_active(x) && !is_float(x.dtype()); });
  }

  /// Marks the node's outputs as active if they depend on the sources. Comparisons and indices are
  /// left out, since their gradient is zero. Quantised values are marked, so that their lack of a
  /// gradient is reported rather than silently cutting off the layers before them.
  void mark(const Node& node) {
    if (std::ranges::none_of(node.inputs, [&](Value x) { return is_active(x); })) return;
    const bool encodes = quantises(node) || node.op->is_view() || reads_active_integers(node);
    for (const Value& y : node.outputs) {
      adjoint(y).is_active = is_float(y.dtype()) || (encodes && y.dtype() != DType::boolean);
    }
  }

  void add(Value value, Value g) {
    if (g && is_active(value)) adjoint(value).sum = plus(adjoint(value).sum, g);
  }

  void visit(const Node& node) {
    graph_.origins = node.origins;
    Values seeds;
    for (const Value& y : node.outputs) seeds.push_back(total(y));
    if (std::ranges::count(seeds, Value()) == std::ssize(seeds)) return;
    if (quantises(node) || reads_active_integers(node)) {
      lacking_.insert(text("{}, which reads quantised or packed values", names_of(node.origins)));
      return;
    }
    if (const auto* slice = node.as<ops::Slice>()) {
      const auto piece = as_piece(*slice, node.inputs[0].shape(), seeds[0]);
      if (piece) return adjoint(node.inputs[0]).pieces.push_back(*piece);
    }
    const GradientRule* rule =
        std::ranges::find(gradient_rules, node.op->name(), &GradientRule::op);
    if (rule != std::end(gradient_rules)) {
      apply(*rule, node, seeds[0]);
    } else if (node.op->is_composite()) {
      const size_t first = graph_.nodes().size();
      run(first, node.op->decompose(node.inputs), seeds);
    } else {
      lacking_.insert(text("{} of {}", node.op->name(), names_of(node.origins)));
    }
  }

  void apply(const GradientRule& rule, const Node& node, Value g) {
    GradientContext backward{node, g, {}};
    for (const Value& x : node.inputs) backward.wanted.push_back(is_active(x));
    const Values results = rule.apply(backward);
    for (size_t i = 0; i < results.size(); ++i) {
      if (!backward.wants(i) || !results[i]) continue;
      const Value x = node.inputs[i];
      require(results[i].shape() == x.shape(),
              "a fault in Falconet gave {} a gradient of {} in {}; please report it", x.type(),
              results[i].type(), node.op->name());
      add(x, results[i]);
    }
  }

  Graph& graph_;
  /// Indexed by a value's id. It is a deque so that references stay valid while it grows.
  std::deque<Adjoint> adjoints_;
  /// Descriptions of the layers that have no gradient.
  std::set<std::string> lacking_;
};

}  // namespace

Value GradientContext::input(size_t index) const { return ops::widened(node.inputs[index]); }
Value GradientContext::output() const { return ops::widened(node.outputs[0]); }

Value plus(Value a, Value b) { return a && b ? ops::map(ops::Scalar::add, {a, b}) : a ? a : b; }

Value where(Value condition, Value g) { return ops::select(condition, g, ops::scalar_like(g, 0)); }

Value sum_to(Value g, const Shape& shape) {
  const int added = g.rank() - static_cast<int>(shape.size());
  std::vector<int64_t> axes;
  for (int axis = 0; axis < g.rank(); ++axis) {
    if (g.dim(axis) != 1 && (axis < added || shape[axis - added] == 1)) axes.push_back(axis);
  }
  return ops::reshape(ops::reduce(ops::Reduction::sum, g, axes, true), shape);
}

Value broadcast_to(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  ops::Map op;
  op.expression = {{ops::Scalar::input, x.dtype(), {0}}};
  op.shape = shape;
  return x.graph().apply(std::move(op), {x});
}

Values gradients(Value y, Value seed, const Values& sources) {
  Differentiator differentiator(y.graph(), sources);
  differentiator.run(0, {y}, {seed});
  if (!differentiator.lacking().empty()) {
    std::string lines;
    for (const std::string& line : differentiator.lacking()) lines += "\n  " + line;
    unsupported("these layers have no gradient; freeze the weights that come before them:{}",
                lines);
  }
  Values results;
  for (const Value& source : sources) results.push_back(differentiator.total(source));
  return results;
}

}  // namespace falconet::train
