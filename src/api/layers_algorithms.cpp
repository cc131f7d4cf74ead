// The Builder's LSTM and detection post-processing.

#include "api/builder.hpp"
#include "ops/linear/lstm.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/detection.hpp"

namespace falconet {
namespace {

ops::Nonlinearity cell_activation(ActivationKind kind) {
  switch (kind) {
    case ActivationKind::tanh: return ops::Nonlinearity::tanh;
    case ActivationKind::sigmoid: return ops::Nonlinearity::sigmoid;
    case ActivationKind::relu: return ops::Nonlinearity::relu;
    case ActivationKind::relu6: return ops::Nonlinearity::relu6;
    default:
      fail(Error::Kind::invalid_argument, "lstm: `activation` is tanh, sigmoid, relu or relu6");
  }
}

/// The operands are x, h, c, and then the members of LstmWeights.
Values run_lstm(const Values& in, const LstmOptions& options, ops::Nonlinearity activation) {
  const ops::Lstm layer{.input = in[3],
                        .recurrent = in[4],
                        .bias = in[5],
                        .peephole = in[6],
                        .layer_norm = in[7],
                        .projection = in[8],
                        .projection_bias = in[9],
                        .coupled_gates = options.coupled_gates,
                        .time_major = options.time_major,
                        .activation = activation,
                        .cell_clip = options.cell_clip,
                        .projection_clip = options.projection_clip};
  const Value x = in[0];
  require(layer.input && layer.recurrent, "it needs both input weights and recurrent weights");
  require(!x.type().is_quantised() || (in[1] && in[2]),
          "its input is quantised, so give the states `h` and `c`, whose types the results take");
  const auto or_zeros = [&](Value state, int64_t width) {
    const SymInt batch = x.dim(x.rank() == 3 && options.time_major ? 1 : 0);
    return state ? state : ops::filled(x.graph(), {x.dtype(), {batch, width}}, 0);
  };
  const int64_t cells = layer.recurrent.dim(0) / (options.coupled_gates ? 3 : 4);
  return ops::lstm(x, or_zeros(in[1], layer.recurrent.dim(-1)), or_zeros(in[2], cells), layer);
}

}  // namespace

std::vector<Symbol> Builder::lstm(Symbol x, const LstmWeights& weights, Symbol h, Symbol c,
                                  const LstmOptions& options, const Layer& layer) {
  const ops::Nonlinearity activation = cell_activation(options.activation);
  const ElementType output = impl_->element(h ? h : x);
  return impl_->add_many("lstm",
                         {x, h, c, weights.input, weights.recurrent, weights.bias, weights.peephole,
                          weights.layer_norm, weights.projection, weights.projection_bias},
                         {output, output, impl_->element(c ? c : x)}, layer,
                         [=](const Values& in) { return run_lstm(in, options, activation); });
}

std::vector<Symbol> Builder::detection_post_process(Symbol boxes, Symbol scores, Symbol anchors,
                                                    const DetectionOptions& options,
                                                    const Layer& layer) {
  return impl_->add_many("detection_post_process", {boxes, scores, anchors},
                         std::vector<ElementType>(4, {DType::float32}), layer,
                         [options](const Values& in) {
                           return ops::detection_post_process(in[0], in[1], in[2], options);
                         });
}

}  // namespace falconet
