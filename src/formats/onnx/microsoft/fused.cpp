// The com.microsoft operators into which ONNX Runtime's optimisers fuse a layer and its neighbours.

#include "formats/onnx/nn/layers.hpp"
#include "formats/onnx/quantised/quantised.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

float epsilon_of(const Site& n) { return n.real("epsilon", 1e-12F); }

template <bool tanh_approximation>
Value biased_gelu(const Site& n) {
  return gelu(n[1] ? n[0] + n[1] : n[0], tanh_approximation);
}

Value quick_gelu(const Site& n) {
  const Value x = widened(n[0]);
  return cast(x * sigmoid(x * n.real("alpha", 1.702F)), n[0].dtype());
}

Value fused_conv(const Site& n) {
  Value y = channels_first(convolve(n, channels_last(n[0]), n[1], n[2]));
  if (n[3]) y = y + n[3];
  if (!n.has("activation")) return y;
  NamedActivation activation(n.string("activation"));
  const std::vector<float> given = n.reals("activation_params");
  for (size_t i = 0; i < given.size() && i < 2; ++i) activation.parameters[i] = given[i];
  return activation(y);
}

Value fused_gemm(const Site& n) {
  if (!n.has("activation")) return gemm(n);
  NamedActivation activation(n.string("activation"));
  if (n.has("activation_alpha")) activation.parameters[0] = n.real("activation_alpha");
  for (const char* second : {"activation_beta", "activation_gamma"}) {
    if (n.has(second)) activation.parameters[1] = n.real(second);
  }
  return activation(gemm(n));
}

Value fused_matmul(const Site& n) {
  MatMul op;
  op.transpose_a = n.flag("transA");
  op.transpose_b = n.flag("transB");
  const Value a = n.flag("transBatchA") ? move_axis(n[0], 0, -2) : n[0];
  const Value b = n.flag("transBatchB") ? move_axis(n[1], 0, -2) : n[1];
  return cast(matrix_product(widened(a), b, {}, op) * n.real("alpha", 1), a.dtype());
}

template <bool centred>
Values skip_layer_norm(const Site& n) {
  // The bias goes first, so that it can join the product that x comes from.
  const Value bias = n[centred ? 4 : 3];
  const Value x = widened(n[0]);
  const Value sum = (bias ? x + widened(bias) : x) + widened(n[1]);
  Values results = layer_norm(sum, -1, n[2], centred ? n[3] : Value(), epsilon_of(n), centred,
                              n.wants(1) || n.wants(2));
  results[0] = cast(results[0], n[0].dtype());
  results.push_back(cast(sum, n[0].dtype()));
  return results;
}

/// BERT's first layer. `real` gives rows of the input at some position, from 2 to 6, as floats.
Values embed(const Site& n, Value positions, const std::function<Value(size_t, Value)>& real) {
  require(n[0].rank() == 2, "the ids must be [batch, length], but are {}", n[0].type());
  const auto look_up = [&](size_t table, Value ids) {
    return real(table, gather(n[table], ids, 0));
  };
  Value sum = look_up(2, n[0]);
  sum = sum + look_up(3, positions ? positions : iota(n.graph, n[0].dim(1), DType::int32));
  if (n[1]) sum = sum + look_up(4, n[1]);
  const Value scale = real(5, n[5]);
  const Value y = layer_norm(sum, -1, scale, real(6, n[6]), epsilon_of(n), true).front();
  n.ignore({"mask_index_type"});  // It says only whether the lengths are wanted.
  const Value lengths = n[7] ? reduce(Reduction::sum, cast(n[7], DType::int32), {1}, false)
                             : filled(n.graph, {DType::int32, {n[0].dim(0)}}, 0);
  return {y, lengths, sum};
}

Values float_embedding(const Site& n) {
  return embed(n, n[8], [](size_t /*input*/, Value rows) { return rows; });
}

Values quantised_embedding(const Site& n) {
  return embed(n, {}, [&](size_t input, Value rows) {
    return dequantise_by(rows, n[input + 6], n[input + 11]);
  });
}

}  // namespace

Rules microsoft_fused_rules() {
  return {
      {"BiasGelu", biased_gelu<false>},
      {"EmbedLayerNormalization", float_embedding},
      {"FastGelu", biased_gelu<true>},
      {"FusedConv", fused_conv},
      {"FusedGemm", fused_gemm},
      {"FusedMatMul", fused_matmul},
      {"Gelu", biased_gelu<false>},
      {"QEmbedLayerNormalization", quantised_embedding},
      {"QuickGelu", quick_gelu},
      {"SkipLayerNormalization", skip_layer_norm<true>},
      {"SkipSimplifiedLayerNormalization", skip_layer_norm<false>},
  };
}

}  // namespace falconet::onnx
