// Rewrites a graph into ONNX's layouts. Falconet's convolutions and pools take channels-last
// tensors, and ONNX's take channels-first ones. Each such op gets a Transpose on either side, and
// the layout pass then cancels nearly all of them.

#include <algorithm>
#include <cmath>

#include "formats/onnx/export/phases.hpp"
#include "ops/linear/attention.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/linear/recurrent.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"
#include "ops/sampling/grid_sample.hpp"
#include "ops/sampling/roi_pooling.hpp"
#include "passes/layout.hpp"
#include "passes/match.hpp"
#include "passes/rewriter.hpp"
#include "passes/rules.hpp"

namespace falconet::onnx::writer {
namespace {

using namespace ops;

Values add_in_onnx_layout(const Node& node, Values inputs, std::vector<Type> results) {
  auto op = std::make_shared<InOnnxLayout>();
  op->op = node.op;
  op->results = std::move(results);
  Graph& graph = inputs.front().graph();
  return graph.add(std::move(op), std::move(inputs));
}

Values with_channels_first(const Node& node, Values inputs) {
  Type result = node.outputs.front().type();
  std::rotate(result.shape.begin() + 1, result.shape.end() - 1, result.shape.end());
  inputs[0] = channels_first(inputs[0]);
  return {channels_last(add_in_onnx_layout(node, std::move(inputs), {result}).front())};
}

/// Converts ConvTranspose's weights from [out, window..., in / groups] to ONNX's [in, out / groups,
/// window...].
Value inputs_first(Value weights, int64_t groups) {
  if (groups == 1) return move_axis(weights, -1, 0);
  Shape shape = weights.shape();
  shape[0] /= groups;
  shape.insert(shape.begin(), groups);
  const Value moved = move_axis(reshape(weights, shape), -1, 1);
  Shape merged(moved.shape().begin() + 1, moved.shape().end());
  merged[0] *= groups;
  return reshape(moved, merged);
}

/// Whether ONNX's ConvTranspose can express the op's padding and quantisation.
bool fits_onnx(const ConvTranspose& op, Value weights) {
  const auto has_plain_padding = [](const SymWindowAxis& axis) {
    return !axis.is_symbolic() && axis.before >= 0 && -axis.after < axis.stride;
  };
  return std::ranges::all_of(op.window, has_plain_padding) &&
         (op.groups == 1 || !weights.type().is_per_axis()) &&
         (!op.output || op.output->is_quantised());
}

/// ONNX's LSTM and GRU include the projection of the input, X * W^T + B, which is a separate MatMul
/// here, so `projected` must come from such a MatMul. They also can't clamp the cell state.
bool fits_onnx(const Recurrent& op, Value projected) {
  const auto* projection = passes::made_by<MatMul>(projected);
  return projection && !projection->transpose_a && projection->transpose_b &&
         projected.dtype() == DType::float32 && passes::input_of(projected, 1).rank() == 2 &&
         std::isinf(op.cell_bound);
}

/// Zeros of an open shape aren't a constant, but a broadcast of one.
bool is_all_zeros(Value x) {
  while (passes::made_by<Copy>(x) != nullptr || passes::made_by<Reshape>(x) != nullptr) {
    if (x.producer()->inputs.size() > 1) return false;
    x = passes::input_of(x, 0);
  }
  return x.is_constant() && std::ranges::count(x.reals(), 0) == x.size();
}

Values recurrent_layer(const Node& node, const Values& in) {
  const bool is_lstm = node.as<Recurrent>()->cell == Cell::lstm;
  const int64_t hidden = in[3].dim(1);
  // ONNX has an LSTM's gates in the order i, o, f, g, and a first axis for the direction.
  const auto gates = [&](Value rows) {
    if (!rows) rows = filled(in[0].graph(), {DType::float32, {in[1].dim(0)}}, 0);
    if (!is_lstm) return unsqueeze(rows, {0});
    const Values parts = split(rows, 0, Shape(4, hidden));
    return unsqueeze(concat({parts[0], parts[3], parts[1], parts[2]}, 0), {0});
  };
  const auto projection_input = [&](size_t index) { return passes::input_of(in[0], index); };
  Values inputs{projection_input(0), gates(projection_input(1)), gates(in[1]),
                concat({gates(projection_input(2)), gates(in[2])}, 1)};
  std::vector<Type> results{{DType::float32, {in[0].dim(0), 1, in[0].dim(1), hidden}}};
  for (size_t i = 3; i < (is_lstm ? 5U : 4U); ++i) {
    inputs.push_back(is_all_zeros(in[i]) ? Value() : unsqueeze(in[i], {0}));
    results.push_back({DType::float32, {1, in[0].dim(1), hidden}});
  }
  Values outputs = add_in_onnx_layout(node, std::move(inputs), std::move(results));
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = squeeze(outputs[i], {i == 0 ? 1 : 0});
  return outputs;
}

/// Whether the node is exported as its decomposition, rather than as one ONNX operator.
bool must_decompose(const Node& node) {
  if (const auto* op = node.as<ConvTranspose>()) return !fits_onnx(*op, node.inputs[1]);
  if (const auto* op = node.as<Recurrent>()) return !fits_onnx(*op, node.inputs[0]);
  return node.as<Attention>() || node.as<Normalise>() || node.as<GridSample>() ||
         node.as<RoiAlign>();
}

Values decomposed(const Node& node, const Values& in) {
  return must_decompose(node) ? node.op->decompose(in) : Values();
}

Values in_onnx_layout(const Node& node, const Values& inputs) {
  if (node.as<Recurrent>()) return recurrent_layer(node, inputs);
  Values in = inputs;
  if (node.as<Conv>()) {
    in[1] = channels_first(in[1]);
  } else if (const auto* op = node.as<ConvTranspose>()) {
    in[1] = inputs_first(in[1], op->groups);
  } else if (!node.as<Pool>()) {
    return {};
  }
  return with_channels_first(node, std::move(in));
}

/// Copies a graph node by node. `replace` is given a node and its inputs in the copy, and returns
/// the values that replace its results, or nothing to keep the node.
std::unique_ptr<Graph> rewritten(const Graph& graph,
                                 Values (*replace)(const Node&, const Values&)) {
  passes::Rewriter rewriter(graph);
  const Uses uses(graph);
  for (const Node* node : uses.live_nodes()) {
    rewriter.graph().origins = node->origins;
    if (const Values results = replace(*node, rewriter[node->inputs]); !results.empty()) {
      rewriter.set(node->outputs, results);
    } else {
      rewriter.copy(*node);
    }
  }
  return rewriter.finish();
}

}  // namespace

std::unique_ptr<Graph> to_onnx_layout(const Graph& graph) {
  // Importing a QDQ model has turned its biases into floats, and this rule gets the integers back.
  constexpr passes::RewriteRule folding[] = {passes::fold_quantisation};
  const auto folded = passes::apply_rules(graph, Uses(graph), folding);
  auto arranged = rewritten(*rewritten(folded ? *folded : graph, decomposed), in_onnx_layout);
  auto tidied = passes::choose_layouts(*arranged, Uses(*arranged));
  return tidied ? std::move(tidied) : std::move(arranged);
}

}  // namespace falconet::onnx::writer
