#include "ops/plugin_layer.hpp"

#include <algorithm>

namespace falconet::ops {

const char* PluginLayer::kind_name(falconet_layer_kind kind) {
  // clang-format off
  static constexpr const char* names[] = {
      "conv", "conv_transpose", "matmul", "max_pool", "average_pool",
      "reduce_sum", "reduce_mean", "reduce_min", "reduce_max", "softmax", "layer_norm", "rms_norm",
      "resize_nearest", "resize_linear", "reshape", "transpose", "slice", "concat", "pad", "convert",
      "add", "sub", "mul", "div", "min", "max", "pow", "prelu",
      "clamp", "leaky_relu", "elu", "hard_sigmoid", "hard_swish", "silu", "gelu", "gelu_tanh",
      "softplus", "sigmoid", "tanh", "abs", "neg", "sqrt", "rsqrt", "exp", "log"};
  // clang-format on
  static_assert(std::size(names) == FALCONET_LAYER_LOG + 1);
  return names[kind];
}

std::string PluginLayer::attributes() const {
  std::string line;
  for (const Node& node : body->nodes()) line += (line.empty() ? "" : "; ") + node.op->attributes();
  return allows_fp16 ? line + " allows fp16" : line;
}

std::vector<Type> PluginLayer::result_types(const Values& inputs) const {
  require(std::ranges::equal(inputs, body->inputs(), {}, &Value::type, &Value::type),
          "the inputs of a {} differ from those that it was recognised with", name());
  return {body->outputs.front().type()};
}

Values PluginLayer::decompose(const Values& inputs) const {
  return inline_graph(inputs.front().graph(), *body, inputs);
}

Values inline_graph(Graph& graph, const Graph& body, const Values& arguments) {
  Values copies(body.value_count());
  const auto copies_of = [&](Values values) {
    for (Value& value : values) {
      if (!value) continue;
      Value& copy = copies[value.id()];
      if (!copy) copy = graph.constant(value.type(), value.constant());
      value = copy;
    }
    return values;
  };
  for (size_t i = 0; i < arguments.size(); ++i) copies[body.inputs()[i].id()] = arguments[i];
  for (const Node& node : body.nodes()) {
    const Values results = graph.add(node.op, copies_of(node.inputs));
    for (size_t i = 0; i < results.size(); ++i) copies[node.outputs[i].id()] = results[i];
  }
  return copies_of(body.outputs);
}

}  // namespace falconet::ops
