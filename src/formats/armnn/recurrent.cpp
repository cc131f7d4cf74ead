// The four LSTMs. Their states are ordinary inputs and outputs, which the application feeds back.

#include <array>

#include "formats/armnn/layer.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/linear/lstm_gates.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::armnn {
namespace {

using namespace ops;

/// The parameters, in the order in which they follow the three connected inputs.
constexpr auto lstm_roles = std::to_array<std::string_view>({"inputToInputWeights",
                                                             "inputToForgetWeights",
                                                             "inputToCellWeights",
                                                             "inputToOutputWeights",
                                                             "recurrentToInputWeights",
                                                             "recurrentToForgetWeights",
                                                             "recurrentToCellWeights",
                                                             "recurrentToOutputWeights",
                                                             "inputGateBias",
                                                             "forgetGateBias",
                                                             "cellBias",
                                                             "outputGateBias",
                                                             "cellToInputWeights",
                                                             "cellToForgetWeights",
                                                             "cellToOutputWeights",
                                                             "inputLayerNormWeights",
                                                             "forgetLayerNormWeights",
                                                             "cellLayerNormWeights",
                                                             "outputLayerNormWeights",
                                                             "projectionWeights",
                                                             "projectionBias"});

/// Where each group starts in `lstm_roles`.
constexpr size_t first_recurrent = 4;
constexpr size_t first_bias = 8;
constexpr size_t first_peephole = 12;
constexpr size_t first_layer_norm = 15;
constexpr size_t first_projection = 19;

/// The field of each of `lstm_roles`, in the tables LstmInputParams and QLstmInputParams.
using LstmFields = std::array<int, lstm_roles.size()>;
constexpr LstmFields lstm_fields = {9, 0,  1,  2,  10, 3,  4,  5,  12, 6, 7,
                                    8, 11, 15, 16, 17, 18, 19, 20, 13, 14};
constexpr LstmFields q_lstm_fields = {9, 0,  1,  2,  10, 3,  4,  5,  11, 6, 7,
                                      8, 14, 15, 16, 17, 18, 19, 20, 12, 13};

/// Appends the parameters to the layer's inputs. From `first_flag` on, the descriptor has
/// cifgEnabled, peepholeEnabled, projectionEnabled and layerNormEnabled.
void add_lstm_parameters(Layer& layer, const LstmFields& fields, int first_flag) {
  const Table descriptor = layer.descriptor();
  const Table parameters = layer.part(2);
  const bool is_coupled = descriptor.flag(first_flag, true);
  for (size_t i = 0; i < fields.size(); ++i) {
    const bool is_of_input_gate = i == 0 || i == first_recurrent || i == first_bias ||
                                  i == first_peephole || i == first_layer_norm;
    const bool is_enabled = i >= first_projection   ? descriptor.flag(first_flag + 2)
                            : i >= first_layer_norm ? descriptor.flag(first_flag + 3)
                            : i >= first_peephole   ? descriptor.flag(first_flag + 1)
                                                    : true;
    if (is_enabled && !(is_coupled && is_of_input_gate)) {
      layer.add_constant(parameters, fields[i], lstm_roles[i], i == first_projection + 1);
    } else {
      layer.skip_constant(parameters, fields[i]);
    }
  }
}

/// The inputs are x, h, c and the parameters. Returns what `ops::lstm` does.
Values run_lstm(Lstm layer, Values in) {
  constexpr size_t connected = 3;
  in.resize(connected + lstm_roles.size());
  const Value x = in[0];
  const auto group = [&](size_t first, size_t count) {
    Values parameters;
    for (const Value value : std::span(in).subspan(connected + first, count)) {
      // Unlike LiteRT, Arm NN doesn't round float activations to suit quantised weights.
      parameters.push_back(value && is_float(x.dtype()) ? dequantise(value) : value);
    }
    return parameters;
  };
  const Values projection = group(first_projection, 2);
  if (!is_float(x.dtype())) {
    // As in NNAPI and TensorFlow Lite, a gate's sum is an int16 with 12 fractional bits.
    layer.gate_bound = 8;
  }
  set_parameters(layer,
                 {.input = group(0, 4),
                  .recurrent = group(first_recurrent, 4),
                  .peephole = group(first_peephole, 3),
                  .bias = group(first_bias, 4),
                  .layer_norm = group(first_layer_norm, 4),
                  .projection = projection[0],
                  .projection_bias = projection[1]},
                 x.type());
  return lstm(x, in[1], in[2], layer);
}

/// Descriptor: activationFunc, clippingThresCell, clippingThresProj and the four flags.
Lstm read_lstm(Layer& layer) {
  const Table descriptor = layer.descriptor();
  add_lstm_parameters(layer, lstm_fields, 3);
  using enum Nonlinearity;
  constexpr std::array activations = {none, relu, relu_n1_to_1, relu6, tanh, sign_bit, sigmoid};
  const int64_t code = unsigned_field(descriptor, 0);
  if (code >= std::ssize(activations)) unsupported("its activation, number {}, is unknown", code);
  // The file has no place for the scale of the values that an integer LSTM projects, and the scale
  // of that bias follows from it.
  const auto& [type, contents] = layer.constants.back().tensor;
  if (contents && !is_float(type.dtype)) {
    unsupported("the scale of its integer projection bias isn't in the file");
  }
  return {.activation = activations[code],
          .cell_clip = descriptor.real(1),
          .projection_clip = descriptor.real(2)};
}

/// One time step. The outputs are Arm NN's scratch space, which is zeros here, h, c, and h again.
LayerTranslation parse_lstm(Layer& layer) {
  const Lstm options = read_lstm(layer);
  return [options, scratch = layer.output()](const Values& in) -> Values {
    const Values results = run_lstm(options, in);
    const SymShape shape = scratch.is_fixed() ? SymShape(*scratch.shape) : results[2].shape();
    return {filled(in[0].graph(), {scratch.element, shape}, 0), results[1], results[2], results[0]};
  };
}

/// The descriptor is Lstm's, and then timeMajor. The outputs are h, c and the sequence, or before
/// Arm NN 22.05 only the sequence.
LayerTranslation parse_unidirectional_sequence_lstm(Layer& layer) {
  Lstm options = read_lstm(layer);
  options.time_major = layer.descriptor().flag(7);
  return [options, has_states = layer.outputs.size() > 1](const Values& in) {
    const Values results = run_lstm(options, in);
    return has_states ? Values{results[1], results[2], results[0]} : Values{results[0]};
  };
}

/// NNAPI's QUANTIZED_LSTM. The outputs are h, c and h again. Descriptor: the four flags, cellClip,
/// projectionClip, an intermediate scale for each gate, hiddenStateZeroPoint, hiddenStateScale.
LayerTranslation parse_q_lstm(Layer& layer) {
  const Table descriptor = layer.descriptor();
  add_lstm_parameters(layer, q_lstm_fields, 0);
  descriptor.ignore({6, 7, 8, 9});  // The gates aren't rounded, so they need no scales.
  Lstm options{.cell_clip = descriptor.real(4), .projection_clip = descriptor.real(5)};
  const int32_t zero_point = descriptor.integer(10);
  const float scale = descriptor.real(11);
  if (descriptor.flag(2)) options.unprojected = {DType::int8, per_tensor(scale, zero_point)};
  return [options](const Values& in) -> Values {
    const Values results = run_lstm(options, in);
    return {results[1], results[2], results[0]};
  };
}

/// NNAPI's QUANTIZED_16BIT_LSTM. It has no descriptor, and its first twelve parameters are in the
/// order of `lstm_roles`. Both its inputs and its outputs have c before h.
LayerTranslation parse_quantised_lstm(Layer& layer) {
  const Table parameters = layer.part(1);
  for (size_t i = 0; i < first_peephole; ++i) {
    layer.add_constant(parameters, static_cast<int>(i), lstm_roles[i]);
  }
  return [](Values in) -> Values {
    std::swap(in[1], in[2]);
    const Values results = run_lstm({}, std::move(in));
    return {results[2], results[1]};
  };
}

constexpr auto recurrent_entries = std::to_array<LayerEntry>({
    {35, "Lstm", 3, parse_lstm},
    {36, "QuantizedLstm", 3, parse_quantised_lstm},
    {57, "QLstm", 3, parse_q_lstm},
    {64, "UnidirectionalSequenceLstm", 3, parse_unidirectional_sequence_lstm},
});

}  // namespace

std::span<const LayerEntry> recurrent_layers() { return recurrent_entries; }

}  // namespace falconet::armnn
