// Implements `--precision`: rewrites float32 contractions, and the Maps and Copies between them, in
// a 16-bit float type. With bf16 only the weights change their type.

#include "passes/reduce_precision.hpp"

#include <algorithm>
#include <unordered_set>

#include "base/pacer.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/copy.hpp"
#include "passes/match.hpp"
#include "passes/rewriter.hpp"

namespace falconet::passes {
namespace {

using ops::Scalar;

bool is_float32(Value value) { return value && value.dtype() == DType::float32; }

/// Whether a node can take and give a 16-bit float in place of float32.
bool can_stay_narrow(const Node& node) {
  return (node.as<ops::Map>() || node.as<ops::Copy>() || is_plain_view(node)) &&
         is_float32(node.outputs.front());
}

/// Clamps and additions, which a contraction does in its registers if they have its type.
bool is_simple(const ops::Expression& expression) {
  constexpr Scalar simple[] = {Scalar::input, Scalar::literal, Scalar::add, Scalar::min,
                               Scalar::max};
  return std::ranges::all_of(expression, [&](const ops::Instruction& it) {
    return it.dtype == DType::float32 && std::ranges::count(simple, it.op) > 0;
  });
}

class Narrower {
 public:
  Narrower(const Graph& old, DType dtype)
      : dtype_(dtype),
        rewriter_(old),
        narrow_(old.value_count()),
        is_computed_narrow_(old.value_count()) {}

  void add(const Node& node, bool is_chosen, bool is_wanted) {
    graph().origins = node.origins;
    const auto is_main_input = [&](Value input) {
      return is_computed_narrow(input) &&
             (!node.as<ops::Map>() || input.size() == node.outputs.front().size());
    };
    if (is_chosen) return set_narrow(node, graph().add(node.op, narrowed(node.inputs)).front());
    if (!is_wanted || std::ranges::none_of(node.inputs, is_main_input)) return rewriter_.copy(node);
    if (node.as<ops::Map>()) return set_narrow(node, narrow_map(node));

    const Type type{dtype_, node.outputs.front().shape()};
    const auto* copy = node.as<ops::Copy>();
    set_narrow(node, copy ? ops::copy(narrowed(node.inputs), type, copy->regions)
                          : ops::view(narrowed(node.inputs.front()), type));
  }

  std::unique_ptr<Graph> finish() { return rewriter_.finish(); }

 private:
  Graph& graph() { return rewriter_.graph(); }
  bool is_computed_narrow(Value old) const { return old && is_computed_narrow_[old.id()]; }

  Value narrowed(Value old) {
    Value& narrow = narrow_[old.id()];
    if (!narrow) narrow = ops::cast(rewriter_[old], dtype_);
    return narrow;
  }

  Values narrowed(Values values) {
    for (Value& value : values) value = value ? narrowed(value) : value;
    return values;
  }

  /// The float32 form is dropped unless something reads it, and a Map that does takes it in.
  void set_narrow(const Node& node, Value narrow) {
    const Value old = node.outputs.front();
    narrow_[old.id()] = narrow;
    is_computed_narrow_[old.id()] = true;
    rewriter_.set(old, ops::cast(narrow, DType::float32));
  }

  Value narrow_map(const Node& node) {
    ops::Map map = *node.as<ops::Map>();
    if (!is_simple(map.expression) ||
        !std::ranges::all_of(node.inputs, [&](Value input) { return is_computed_narrow(input); })) {
      return ops::cast(graph().apply(map, rewriter_[node.inputs]), dtype_);
    }
    for (ops::Instruction& it : map.expression) {
      it.dtype = dtype_;
      uint16_t rounded = 0;
      store_real(&rounded, dtype_, 0, it.real);
      it.real = load_real(&rounded, dtype_, 0);
    }
    return graph().apply(map, narrowed(node.inputs));
  }

  DType dtype_;
  Rewriter rewriter_;
  Values narrow_;
  std::vector<bool> is_computed_narrow_;
};

/// `ops::cast` would give the same, but takes ten times as long over a large model's weights.
Value bfloat16_weights(Value weights) {
  const SharedConstant& source = weights.constant();
  const int64_t count = weights.size();
  const auto compute = [source, count] {
    const Bytes floats = source->unaligned_bytes();
    Bytes halves = Bytes::allocate(count * sizeof(uint16_t));
    Pacer().for_each(count, [&](int64_t i) {
      float number = 0;
      std::memcpy(&number, floats.data() + i * sizeof number, sizeof number);
      halves.as<uint16_t>()[i] = to_bfloat16(number);
    });
    return halves;
  };
  return weights.graph().constant(
      {DType::bfloat16, weights.shape()},
      Constant::deferred(count * sizeof(uint16_t), compute,
                         Digest(source->digest()).mix("bfloat16"), source->depth() + 1));
}

/// Such a contraction rounds its activations as it reads them, so every tensor stays float32.
std::unique_ptr<Graph> with_bfloat16_weights(const Graph& graph, const Uses& uses,
                                             const std::unordered_set<const Node*>& chosen) {
  Rewriter rewriter(graph);
  for (const Node* node : uses.live_nodes()) {
    if (!chosen.contains(node) || !node->inputs[1].is_constant()) {
      rewriter.copy(*node);
      continue;
    }
    Values inputs = rewriter[node->inputs];
    inputs[1] = bfloat16_weights(inputs[1]);
    rewriter.graph().origins = node->origins;
    rewriter.set(node->outputs, rewriter.graph().add(node->op, std::move(inputs)));
  }
  return rewriter.finish();
}

}  // namespace

std::unique_ptr<Graph> reduce_precision(const Graph& graph, const Uses& uses, Precision precision,
                                        const std::function<bool(const Node&)>& may_reduce) {
  std::unordered_set<const Node*> chosen;
  // The nodes whose results reach a chosen one, with nothing between that needs float32.
  std::unordered_set<const Node*> wanted;
  for (auto live = uses.live_nodes().rbegin(); live != uses.live_nodes().rend(); ++live) {
    const Node& node = **live;
    if (is_contraction(node) && is_float32(node.outputs.front()) && may_reduce(node))
      chosen.insert(&node);
    if (!chosen.contains(&node) && !wanted.contains(&node)) continue;
    for (const Value& input : node.inputs) {
      const Node* producer = input ? input.producer() : nullptr;
      if (producer && can_stay_narrow(*producer) && may_reduce(*producer)) wanted.insert(producer);
    }
  }
  if (chosen.empty()) return nullptr;
  if (precision == Precision::bf16) return with_bfloat16_weights(graph, uses, chosen);
  Narrower narrower(graph, info_of(precision).dtype);
  for (const Node* node : uses.live_nodes())
    narrower.add(*node, chosen.contains(node), wanted.contains(node));
  return narrower.finish();
}

}  // namespace falconet::passes
