// The com.microsoft operators into which ONNX Runtime's optimisers fuse a layer and its neighbours:
// the Gelu variants, FusedConv, FusedGemm, FusedMatMul, SkipLayerNormalization and
// EmbedLayerNormalization. Each is translated as its parts.

#include "formats/onnx/quantised/quantised.hpp"
#include "formats/onnx/shared_translations.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

float epsilon_of(const LayerContext& layer) { return layer.real("epsilon", 1e-12F); }

template <bool tanh_approximation>
Value biased_gelu(const LayerContext& layer) {
  return gelu(layer.input(1) ? layer.input(0) + layer.input(1) : layer.input(0),
              tanh_approximation);
}

Value translate_quick_gelu(const LayerContext& layer) {
  const Value x = widened(layer.input(0));
  return cast(x * sigmoid(x * layer.real("alpha", 1.702F)), layer.input(0).dtype());
}

/// activation(Conv(X, W, B) + Z), where the residual Z is optional.
Value translate_fused_conv(const LayerContext& layer) {
  Value y = channels_first(
      convolve(layer, channels_last(layer.input(0)), layer.input(1), layer.input(2)));
  if (layer.input(3)) y = y + layer.input(3);
  if (!layer.has("activation")) return y;
  NamedActivation activation(layer.string("activation"));
  const std::vector<float> given = layer.reals("activation_params");
  for (size_t i = 0; i < given.size() && i < 2; ++i) activation.parameters[i] = given[i];
  return activation(y);
}

Value translate_fused_gemm(const LayerContext& layer) {
  if (!layer.has("activation")) return translate_gemm(layer);
  NamedActivation activation(layer.string("activation"));
  if (layer.has("activation_alpha")) activation.parameters[0] = layer.real("activation_alpha");
  for (const char* second : {"activation_beta", "activation_gamma"}) {
    if (layer.has(second)) activation.parameters[1] = layer.real(second);
  }
  return activation(translate_gemm(layer));
}

Value translate_fused_matmul(const LayerContext& layer) {
  MatMul op;
  op.transpose_a = layer.flag("transA");
  op.transpose_b = layer.flag("transB");
  const Value a = layer.flag("transBatchA") ? move_axis(layer.input(0), 0, -2) : layer.input(0);
  const Value b = layer.flag("transBatchB") ? move_axis(layer.input(1), 0, -2) : layer.input(1);
  return cast(numpy_matmul(widened(a), b, {}, op) * layer.real("alpha", 1), a.dtype());
}

/// LayerNorm(x + skip + bias), or RMS norm without `centred`. The inputs are x, skip, gamma, beta
/// (only if `centred`) and the bias. The fourth output is the sum before it is normalised.
template <bool centred>
Values skip_layer_norm(const LayerContext& layer) {
  // The bias is added first, so that a pass can fuse it into the GEMM that produces x.
  const Value bias = layer.input(centred ? 4 : 3);
  const Value x = widened(layer.input(0));
  const Value sum = (bias ? x + widened(bias) : x) + widened(layer.input(1));
  Values results =
      layer_norm(sum, -1, layer.input(2), centred ? layer.input(3) : Value(), epsilon_of(layer),
                 centred, layer.wants_output(1) || layer.wants_output(2));
  results[0] = cast(results[0], layer.input(0).dtype());
  results.push_back(cast(sum, layer.input(0).dtype()));
  return results;
}

/// BERT's first layer: LayerNorm(word + position + segment embeddings). The inputs are the word
/// ids, the segment ids, the three tables, gamma, beta and the mask. `real(i, rows)` converts rows
/// of input i, from 2 to 6, to floats.
Values embed(const LayerContext& layer, Value positions,
             const std::function<Value(size_t, Value)>& real) {
  require(layer.input(0).rank() == 2, "the ids must be [batch, length], but are {}",
          layer.input(0).type());
  const auto look_up = [&](size_t table, Value ids) {
    return real(table, gather(layer.input(table), ids, 0));
  };
  Value sum = look_up(2, layer.input(0));
  sum = sum +
        look_up(3, positions ? positions : iota(layer.graph, layer.input(0).dim(1), DType::int32));
  if (layer.input(1)) sum = sum + look_up(4, layer.input(1));
  const Value scale = real(5, layer.input(5));
  const Value y =
      layer_norm(sum, -1, scale, real(6, layer.input(6)), epsilon_of(layer), true).front();
  layer.ignore({"mask_index_type"});  // It says only whether the lengths are wanted.
  const Value lengths = layer.input(7)
                            ? reduce(Reduction::sum, cast(layer.input(7), DType::int32), {1}, false)
                            : filled(layer.graph, {DType::int32, {layer.input(0).dim(0)}}, 0);
  return {y, lengths, sum};
}

Values translate_embed_layer_normalisation(const LayerContext& layer) {
  return embed(layer, layer.input(8), [](size_t /*input*/, Value rows) { return rows; });
}

/// Inputs 8 to 12 are the scales of inputs 2 to 6, and inputs 13 to 17 their zero points.
Values translate_q_embed_layer_normalisation(const LayerContext& layer) {
  return embed(layer, {}, [&](size_t input, Value rows) {
    return dequantise_by(rows, layer.input(input + 6), layer.input(input + 11));
  });
}

}  // namespace

OperatorTable microsoft_fused_operators() {
  return {
      {"BiasGelu", biased_gelu<false>},
      {"EmbedLayerNormalization", translate_embed_layer_normalisation},
      {"FastGelu", biased_gelu<true>},
      {"FusedConv", translate_fused_conv},
      {"FusedGemm", translate_fused_gemm},
      {"FusedMatMul", translate_fused_matmul},
      {"Gelu", biased_gelu<false>},
      {"QEmbedLayerNormalization", translate_q_embed_layer_normalisation},
      {"QuickGelu", translate_quick_gelu},
      {"SkipLayerNormalization", skip_layer_norm<true>},
      {"SkipSimplifiedLayerNormalization", skip_layer_norm<false>},
  };
}

}  // namespace falconet::onnx
