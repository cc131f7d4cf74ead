#include "passes/plugin/offer_layers.hpp"

#include <algorithm>
#include <map>

#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/movement.hpp"
#include "ops/plugin_layer.hpp"
#include "passes/plugin/layer_patterns.hpp"
#include "passes/rewriter.hpp"

namespace falconet::passes {
namespace {

/// A composite of more pieces, such as an LSTM over a long sequence, isn't offered.
constexpr size_t max_offered_pieces = 4096;

bool suits_plugins(Value value) {
  return value.size() > 0 && value.rank() <= FALCONET_PLUGIN_MAX_RANK &&
         (value.is_constant() || !value.type().is_per_axis());
}

/// Copies the nodes that lead to `value` into `body`. `copies` has the values at which to stop.
Value copy_into(Graph& body, Value value, std::map<int, Value>& copies) {
  if (!value) return {};
  Value& copy = copies[value.id()];
  if (copy) return copy;
  if (value.is_constant()) return copy = body.constant(value.type(), value.constant());
  Values inputs = value.producer()->inputs;
  for (Value& input : inputs) input = copy_into(body, input, copies);
  return copy = body.add(value.producer()->op, std::move(inputs)).front();
}

Match wrap(Value result, const FoundLayer& found) {
  if (!found || !suits_plugins(result)) return {};
  const DType literal_dtype = is_float(result.dtype()) ? result.dtype() : DType::float32;
  const auto body = std::make_shared<Graph>(result.graph().evaluator());
  std::map<int, Value> copies;
  Values operands;
  for (const Operand& input : found->inputs) {
    operands.push_back(input.value);
    if (input.is_literal()) {
      body->input({literal_dtype, {}});
    } else if (suits_plugins(input.value)) {
      copies[input.value.id()] = body->input(input.value.type());
    } else {
      return {};
    }
  }
  body->outputs = {copy_into(*body, result, copies)};

  ops::PluginLayer layer;
  layer.kind = found->kind;
  layer.description = found->attributes;
  layer.body = body;
  return Replacement{operands, [layer, literal_dtype, inputs = found->inputs](Values in) {
                       Graph& graph = (in.front() ? in.front() : in.back()).graph();
                       for (size_t i = 0; i < in.size(); ++i) {
                         if (!in[i]) in[i] = graph.scalar(inputs[i].number, literal_dtype);
                       }
                       return graph.apply(layer, std::move(in));
                     }};
}

bool is_variable(Value value) { return value && !value.is_constant(); }

class LayerOffer {
 public:
  explicit LayerOffer(const OptimiseOptions& options) : options_(options) {}

  /// With `needs_all`, it returns null unless every node ends up claimed.
  std::unique_ptr<Graph> offer(const Graph& graph, const Uses& uses, bool needs_all) const {
    Rewriter rewriter(graph);
    for (const Node* live : uses.live_nodes()) {
      const Node node = with_precision(*live);
      if (node.op->is_view() || (node.as<ops::PluginLayer>() && options_.is_claimed(node))) {
        rewriter.copy(node);
      } else if (const std::unique_ptr<Graph> pieces = claimed_pieces(node)) {
        Values arguments;
        std::ranges::copy_if(node.inputs, std::back_inserter(arguments), is_variable);
        rewriter.graph().origins = node.origins;
        rewriter.set(node.outputs,
                     ops::inline_graph(rewriter.graph(), *pieces, rewriter[arguments]));
      } else if (needs_all) {
        return nullptr;
      } else {
        rewriter.copy(node);
      }
    }
    return rewriter.finish();
  }

 private:
  Node with_precision(Node node) const {
    const auto* layer = node.as<ops::PluginLayer>();
    if (layer && options_.precision == Precision::fp16 &&
        node.outputs.front().dtype() == DType::float32 && options_.may_reduce(node)) {
      const auto marked = std::make_shared<ops::PluginLayer>(*layer);
      marked->allows_fp16 = true;
      node.op = marked;
    }
    return node;
  }

  /// The node's decomposition as layers that are all claimed, or null.
  std::unique_ptr<Graph> claimed_pieces(const Node& node) const {
    if (!node.op->is_composite()) return nullptr;
    std::unique_ptr<Graph> pieces;
    try {
      pieces = decomposition_of(node);
    } catch (const Error& error) {
      // The next backend may well run it whole.
      if (error.kind() != Error::Kind::limit) throw;
      return nullptr;
    }
    const Uses uses(*pieces);
    const std::vector<const Node*>& nodes = uses.live_nodes();
    if (nodes.size() > max_offered_pieces) return nullptr;
    // Wrapping a layer's only node would give the same layer again.
    if (node.as<ops::PluginLayer>() && nodes.size() == 1) return claimed_pieces(*nodes.front());
    constexpr RewriteRule rules[] = {wrap_single_node_layer};
    const std::unique_ptr<Graph> layers = apply_rules(*pieces, uses, rules);
    return layers ? offer(*layers, Uses(*layers), /*needs_all=*/true) : nullptr;
  }

  const OptimiseOptions& options_;
};

}  // namespace

/// Pattern: `Transpose(Dequantise(x))`, which the layout pass leaves, or the same with a reshape.
/// It becomes `Dequantise(Transpose(x))`. It is valid when x has one scale.
Match move_before_dequantising(const Node& node, const Uses& /*uses*/) {
  const Value result = node.outputs.front();
  const bool reshapes = is_plain_view(node);
  if (!reshapes && !node.as<ops::Transpose>()) return {};
  const Value x = before_dequantising(node.inputs.front());
  if (!x) return {};
  return Replacement{{x}, [reshapes, result, op = node.op](const Values& in) {
                       return ops::dequantise(reshapes ? ops::reshape(in[0], result.shape())
                                                       : in[0].graph().add(op, in).front());
                     }};
}

/// Pattern: `Quantise(clamp(f(Dequantise(x), ...)))`, as a QDQ model spells an Add with a Relu. The
/// clamp moves after the quantisation, which leaves two quantised layers.
///
/// It is valid because quantising keeps the order of numbers.
Match quantise_before_clamping(const Node& node, const Uses& uses) {
  const Value clamped = before_quantising(node.outputs.front());
  if (!clamped || !uses.sole_reader(clamped)) return {};
  FoundLayer clamp = activation_layer_of(clamped);
  if (!clamp) clamp = elementwise_layer_of(clamped);
  if (!clamp || clamp->kind != FALCONET_LAYER_CLAMP) return {};
  const Value real = clamp->inputs.front().value;
  if (!layer_of_dequantised(real)) return {};
  return Replacement{{real}, [op = node.op, bounds = clamp->attributes](const Values& in) {
                       return ops::clamp(in[0].graph().add(op, in).front(), bounds.low,
                                         bounds.high);
                     }};
}

Match wrap_quantised_layer(const Node& node, const Uses& /*uses*/) {
  return wrap(node.outputs.front(), quantised_layer_of(node.outputs.front()));
}

Match wrap_activation_layer(const Node& node, const Uses& /*uses*/) {
  return wrap(node.outputs.front(), activation_layer_of(node.outputs.front()));
}

Match wrap_single_node_layer(const Node& node, const Uses& /*uses*/) {
  const Value result = node.outputs.front();
  return wrap(result,
              node.as<ops::Map>() ? elementwise_layer_of(result) : structured_layer_of(result));
}

std::unique_ptr<Graph> offer_layers(const Graph& graph, const Uses& uses,
                                    const OptimiseOptions& options) {
  return LayerOffer(options).offer(graph, uses, /*needs_all=*/false);
}

std::unique_ptr<Graph> decomposition_of(const Node& composite) {
  auto graph = std::make_unique<Graph>(composite.outputs.front().graph().evaluator());
  graph->origins = composite.origins;
  Values inputs = composite.inputs;
  for (Value& input : inputs) {
    if (!input) continue;
    input = input.is_constant() ? graph->constant(input.type(), input.constant())
                                : graph->input(input.type());
  }
  graph->outputs = composite.op->decompose(inputs);
  return graph;
}

}  // namespace falconet::passes
