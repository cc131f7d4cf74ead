#include "passes/half_precision.hpp"

#include <algorithm>
#include <unordered_set>

#include "ops/copy.hpp"
#include "ops/elementwise.hpp"
#include "passes/match.hpp"
#include "passes/rewriter.hpp"

namespace falconet::passes {
namespace {

using ops::Scalar;

bool is_float32(Value value) { return value && value.dtype() == DType::float32; }

/// Whether a node can take and give float16 in place of float32.
bool passes_halves(const Node& node) {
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

class Halver {
 public:
  explicit Halver(const Graph& old)
      : rewriter_(old), halves_(old.value_count()), is_born_half_(old.value_count()) {}

  void add(const Node& node, bool is_chosen, bool is_wanted) {
    graph().origins = node.origins;
    const auto is_main_input = [&](Value input) {
      return is_born_half(input) &&
             (!node.as<ops::Map>() || input.size() == node.outputs.front().size());
    };
    if (is_chosen) return set_half(node, graph().add(node.op, halves_of(node.inputs)).front());
    if (!is_wanted || std::ranges::none_of(node.inputs, is_main_input)) return rewriter_.copy(node);
    if (node.as<ops::Map>()) return set_half(node, half_map(node));

    const Type type{DType::float16, node.outputs.front().shape()};
    const auto* copy = node.as<ops::Copy>();
    set_half(node, copy ? ops::copy(halves_of(node.inputs), type, copy->regions)
                        : ops::view(half_of(node.inputs.front()), type));
  }

  std::unique_ptr<Graph> finish() { return rewriter_.finish(); }

 private:
  Graph& graph() { return rewriter_.graph(); }
  bool is_born_half(Value old) const { return old && is_born_half_[old.id()]; }

  Value half_of(Value old) {
    Value& half = halves_[old.id()];
    if (!half) half = ops::cast(rewriter_[old], DType::float16);
    return half;
  }

  Values halves_of(Values values) {
    for (Value& value : values) value = value ? half_of(value) : value;
    return values;
  }

  /// The float32 form is dropped unless something reads it, and a Map that does takes it in.
  void set_half(const Node& node, Value half) {
    const Value old = node.outputs.front();
    halves_[old.id()] = half;
    is_born_half_[old.id()] = true;
    rewriter_.set(old, ops::cast(half, DType::float32));
  }

  Value half_map(const Node& node) {
    ops::Map map = *node.as<ops::Map>();
    if (!is_simple(map.expression) ||
        !std::ranges::all_of(node.inputs, [&](Value input) { return is_born_half(input); })) {
      return ops::cast(graph().apply(map, rewriter_[node.inputs]), DType::float16);
    }
    for (ops::Instruction& it : map.expression) {
      it.dtype = DType::float16;
      it.real = from_float16(to_float16(it.real));
    }
    return graph().apply(map, halves_of(node.inputs));
  }

  Rewriter rewriter_;
  Values halves_;
  std::vector<bool> is_born_half_;
};

}  // namespace

std::unique_ptr<Graph> use_half_precision(const Graph& graph, const Uses& uses,
                                          const std::function<bool(const Node&)>& is_chosen) {
  std::unordered_set<const Node*> chosen;
  // The nodes whose results reach a chosen one, with nothing between that needs float32.
  std::unordered_set<const Node*> wanted;
  for (auto live = uses.live_nodes().rbegin(); live != uses.live_nodes().rend(); ++live) {
    const Node& node = **live;
    if (is_contraction(node) && is_float32(node.outputs.front()) && is_chosen(node))
      chosen.insert(&node);
    if (!chosen.contains(&node) && !wanted.contains(&node)) continue;
    for (const Value& input : node.inputs) {
      const Node* producer = input ? input.producer() : nullptr;
      if (producer && passes_halves(*producer) && is_chosen(*producer)) wanted.insert(producer);
    }
  }
  if (chosen.empty()) return nullptr;
  Halver halver(graph);
  for (const Node* node : uses.live_nodes())
    halver.add(*node, chosen.contains(node), wanted.contains(node));
  return halver.finish();
}

}  // namespace falconet::passes
