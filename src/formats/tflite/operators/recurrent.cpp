// LSTMs, RNNs and SVDF. Each keeps its state in inputs that are variable tensors.
//
// Each ignores its option asymmetric_quantize_inputs, since float inputs aren't quantised here.

#include <array>

#include "formats/tflite/operator.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/linear/lstm_gates.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::tflite {
namespace {

using namespace ops;

/// The state at an input position, as [batch, width]. The file's own shape for it may differ, so
/// only its number of elements is checked.
Value state_of(const Inputs& in, size_t position, int64_t batch, int64_t width) {
  const Value state = in[position];
  require(state.size() == checked_mul(batch, width),
          "its state is {}, which doesn't suit a batch of {} and {} units. The batch is fixed when "
          "the model is converted",
          state.type(), batch, width);
  return reshape(state, {batch, width});
}

void update_state(const Inputs& in, size_t position, Value next) {
  in.update(position, reshape(next, in[position].shape()));
}

int64_t batch_of(Value x, bool time_major) { return x.dim(x.rank() == 3 && time_major ? 1 : 0); }

/// `count` consecutive inputs, each interpreted by `weights_for`.
Values weights_at(const Inputs& in, size_t first, size_t count) {
  Values weights;
  for (size_t i = first; i < first + count; ++i) {
    weights.push_back(weights_for(in[0].dtype(), in[i]));
  }
  return weights;
}

/// Recurrent weights may be given as their diagonal.
Value as_matrix(Value weights) {
  if (!weights || weights.rank() != 1) return weights;
  Graph& graph = weights.graph();
  const int64_t cells = weights.size();
  const Value on_diagonal = map(Scalar::equal, {iota(graph, cells, DType::int32, 0, 2),
                                                iota(graph, cells, DType::int32, 1, 2)});
  const Value diagonal = dequantise(weights);
  return ops::select(on_diagonal, diagonal, scalar_like(diagonal, 0));
}

/// The input and the weights of one direction of a bidirectional layer. `second` is the optional
/// auxiliary input. If it has weights of its own, both directions read it beside the first input.
/// Otherwise the backward direction reads it instead of the first.
struct DirectionInput {
  DirectionInput(Value first, Value first_weights, Value second, Value second_weights,
                 bool is_backward)
      : x(is_backward && second && !second_weights ? second : first), weights(first_weights) {
    if (!second_weights) return;
    x = concat({first, second}, -1);
    weights = concat({dequantise(first_weights), dequantise(second_weights)}, 1);
  }

  Value x;
  Value weights;
};

Results both_directions(Values outputs, bool merges) {
  if (merges) return concat(outputs, -1);
  return outputs;
}

/// The positions of the inputs of one direction of an LSTM. From `gates` on come four input
/// weights, four recurrent weights, three peepholes, four biases, and the projection and its bias.
/// From `states` on come h and c, and from `layer_norm` on four coefficients.
struct LstmInputs {
  size_t gates = 1;
  size_t states = 18;
  std::optional<size_t> layer_norm = 20;
};

/// The options of all three LSTMs start with fused_activation_function, cell_clip and proj_clip.
Lstm lstm_options(const Layer& layer) {
  Lstm lstm{.activation = activation_of(layer.options.code(0)),
            .cell_clip = layer.options.real(1),
            .projection_clip = layer.options.real(2)};
  if (layer.inputs.empty() || is_float(layer.inputs[0].dtype)) return lstm;

  // LiteRT's integer kernel always uses tanh. It holds a gate's sum in int16 with 12 fractional
  // bits, so that saturates at 8.
  lstm.activation = Nonlinearity::tanh;
  lstm.gate_bound = 8;
  // The last of five intermediate tensors gives the type of the output before its projection.
  // Without them, that is int16 with 15 fractional bits.
  const bool is_declared = layer.intermediates.size() == 5 && layer.intermediates[4].is_quantised();
  lstm.unprojected = is_declared ? layer.intermediates[4].element()
                                 : ElementType{DType::int16, per_tensor(0x1p-15F, 0)};
  return lstm;
}

void read_parameters(Lstm& lstm, const Inputs& in, const LstmInputs& at) {
  LstmGates gates{.input = weights_at(in, at.gates, 4),
                  .recurrent = weights_at(in, at.gates + 4, 4),
                  .peephole = weights_at(in, at.gates + 8, 3),
                  .layer_norm = at.layer_norm ? weights_at(in, *at.layer_norm, 4) : Values(4),
                  .projection = weights_for(in[0].dtype(), in[at.gates + 15]),
                  .projection_bias = in[at.gates + 16]};
  std::ranges::transform(gates.recurrent, gates.recurrent.begin(), as_matrix);
  for (size_t gate = 0; gate < 4; ++gate) gates.bias[gate] = in[at.gates + 11 + gate];
  set_parameters(lstm, gates, in[0].type());
}

Value run_lstm(const Lstm& lstm, Value x, const Inputs& in, size_t states) {
  const int64_t batch = batch_of(x, lstm.time_major);
  const SymInt cells = lstm.recurrent.dim(0) / (lstm.coupled_gates ? 3 : 4);
  const Values results = ops::lstm(x, state_of(in, states, batch, lstm.recurrent.dim(-1)),
                                   state_of(in, states + 1, batch, cells), lstm);
  update_state(in, states, results[1]);
  update_state(in, states + 1, results[2]);
  return results[0];
}

LayerTranslation unidirectional_lstm(const Lstm& options) {
  return [options](const Inputs& in) -> Results {
    Lstm lstm = options;
    read_parameters(lstm, in, {});
    return run_lstm(lstm, in[0], in, LstmInputs().states);
  };
}

/// The BASIC kernel type. Its inputs are x, h, one weight matrix for both (with the gates in the
/// order input, cell, forget, output), the bias, and c. Its outputs are h, c, and two scratch
/// tensors of LiteRT's.
Results basic_lstm(const Inputs& in) {
  const Value x = in[0];
  const Value weights = in[2];
  require_rank(weights, 2, "weights");
  const SymInt cells = weights.dim(0) / 4;
  const SymInt features = x.dim(-1);
  const SymInt batch = element_count(x.shape(), 0, x.rank() - 1);
  const Value bias = real_bias(in[3], x.type(), weights);
  const auto reordered = [&](Value rows) {
    const Values gates = split(rows, 0, SymShape(4, cells));
    return concat({gates[0], gates[2], gates[1], gates[3]}, 0);
  };
  const Values matrices = split(reordered(weights), 1, {features, cells});
  const Values results = lstm(
      reshape(x, {batch, features}), state_of(in, 1, batch, cells), state_of(in, 4, batch, cells),
      {.input = matrices[0], .recurrent = matrices[1], .bias = reordered(bias)});
  update_state(in, 1, results[1]);
  update_state(in, 4, results[2]);
  const Value joined = concat({x, rescale(in[1], x.type())}, -1);
  return Values{reshape(results[1], in[1].shape()), reshape(results[2], in[4].shape()), joined,
                project(joined, weights, bias)};
}

/// One time step. Options after the common three: kernel_type, asymmetric_quantize_inputs.
LayerTranslation parse_lstm(const Layer& layer) {
  constexpr int basic_kernel = 1;
  const int kernel = layer.options.code(3);
  if (kernel > basic_kernel) unsupported("its kernel type, number {}, is unknown", kernel);
  layer.options.ignore({4});  // asymmetric_quantize_inputs
  if (kernel != basic_kernel) return unidirectional_lstm(lstm_options(layer));
  layer.options.ignore({0, 1, 2});  // The basic kernel always uses tanh, and never clips.
  return basic_lstm;
}

/// Options after the common three: time_major, and the two that are ignored.
LayerTranslation parse_unidirectional_sequence_lstm(const Layer& layer) {
  // asymmetric_quantize_inputs, and diagonal_recurrent_tensors, which the weights' rank gives.
  layer.options.ignore({4, 5});
  Lstm options = lstm_options(layer);
  options.time_major = layer.options.flag(3);
  return unidirectional_lstm(options);
}

/// Options after the common three: merge_outputs, time_major, asymmetric_quantize_inputs. Input 39
/// is the auxiliary input, and its weights follow it.
LayerTranslation parse_bidirectional_sequence_lstm(const Layer& layer) {
  layer.options.ignore({5});  // asymmetric_quantize_inputs
  Lstm options = lstm_options(layer);
  options.time_major = layer.options.flag(4, true);
  return [options, merges = layer.options.flag(3)](const Inputs& in) {
    Values outputs;
    for (const size_t direction : {0, 1}) {
      const LstmInputs at{1 + 17 * direction, 35 + 2 * direction, std::nullopt};
      Lstm lstm = options;
      lstm.reverse = direction == 1;
      read_parameters(lstm, in, at);
      const DirectionInput input(in[0], lstm.input, in[39],
                                 stack_gates(weights_at(in, 40 + 4 * direction, 4)), lstm.reverse);
      lstm.input = input.weights;
      outputs.push_back(run_lstm(lstm, input.x, in, at.states));
    }
    return both_directions(std::move(outputs), merges);
  };
}

/// A simple RNN, h = activation(x * W^T + h * R^T + bias), unrolled over time.
struct Rnn {
  Nonlinearity activation;
  bool time_major = true;
  bool reverse = false;

  /// The inputs from `first` on are the weights, the recurrent weights, the bias and the state.
  Value run(Value x, Value weights, const Inputs& in, size_t first) const {
    require_rank(x, 3, "input");
    require_rank(weights, 2, "weights");
    const auto swapped = [&](Value sequence) {
      return time_major ? sequence : transpose(sequence, {1, 0, 2});
    };
    const Value recurrent = weights_for(x.dtype(), in[first + 1]);
    require(recurrent.shape() == SymShape(2, weights.dim(0)),
            "its recurrent weights {} don't suit {} units", recurrent.type(), weights.dim(0));
    const Value projected =
        project(swapped(x), weights, real_bias(in[first + 2], x.type(), weights));
    Value h = state_of(in, first + 3, projected.dim(1), weights.dim(0));
    const Value all = for_each_step(projected, reverse, h.type(), [&](Value projected_now) {
      h = requantise(activate(activation, projected_now + project(h, recurrent)), h.type());
      return h;
    });
    update_state(in, first + 3, h);
    return swapped(all);
  }
};

/// One time step. Options: fused_activation_function, asymmetric_quantize_inputs.
LayerTranslation parse_rnn(const Layer& layer) {
  layer.options.ignore({1});  // asymmetric_quantize_inputs
  return [rnn = Rnn{activation_of(layer.options.code(0))}](const Inputs& in) -> Results {
    require_rank(in[0], 2, "input");
    return squeeze(rnn.run(unsqueeze(in[0], {0}), weights_for(in[0].dtype(), in[1]), in, 1), {0});
  };
}

/// The options of both sequence RNNs start with time_major and fused_activation_function.
Rnn sequence_options(const Layer& layer) {
  return {activation_of(layer.options.code(1)), layer.options.flag(0)};
}

LayerTranslation parse_unidirectional_sequence_rnn(const Layer& layer) {
  layer.options.ignore({2});  // asymmetric_quantize_inputs
  return [rnn = sequence_options(layer)](const Inputs& in) -> Results {
    return rnn.run(in[0], weights_for(in[0].dtype(), in[1]), in, 1);
  };
}

/// Option 2 is merge_outputs. Input 9 is the auxiliary input, and its weights follow it.
LayerTranslation parse_bidirectional_sequence_rnn(const Layer& layer) {
  layer.options.ignore({3});  // asymmetric_quantize_inputs
  return [options = sequence_options(layer), merges = layer.options.flag(2)](const Inputs& in) {
    Values outputs;
    for (const size_t direction : {0, 1}) {
      Rnn rnn = options;
      rnn.reverse = direction == 1;
      const size_t first = 1 + 4 * direction;
      const DirectionInput input(in[0], weights_for(in[0].dtype(), in[first]), in[9],
                                 weights_for(in[0].dtype(), in[10 + direction]), rnn.reverse);
      outputs.push_back(rnn.run(input.x, input.weights, in, first));
    }
    return both_directions(std::move(outputs), merges);
  };
}

/// A low-rank filter over features and time. The inputs are x, the weights over features [filters,
/// features], the weights over time [filters, memory], a bias, and the state, which holds each
/// filter's last results with the newest at the end. Each output sums `rank` filters. Options:
/// rank, fused_activation_function, asymmetric_quantize_inputs.
LayerTranslation parse_svdf(const Layer& layer) {
  layer.options.ignore({2});  // asymmetric_quantize_inputs
  const int64_t rank = layer.options.integer(0);
  const int activation_code = layer.options.code(1);
  // The integer kernel leaves its ReLU to the output's range.
  const Nonlinearity activation =
      layer.output().is_quantised() ? Nonlinearity::none : activation_of(activation_code);
  return [=](const Inputs& in) -> Results {
    const Value x = in[0];
    const Value over_features = weights_for(x.dtype(), in[1]);
    const Value over_time = weights_for(x.dtype(), in[2]);
    require_rank(x, 2, "input");
    require_rank(over_time, 2, "weights over time");
    const SymInt batch = x.dim(0);
    const SymInt filters = over_time.dim(0);
    const SymInt memory = over_time.dim(1);
    require(rank > 0 && filters % rank == 0 && memory > 0 && over_features.dim(0) == filters,
            "the weights {} and {} don't make filters of rank {}", over_features.type(),
            over_time.type(), rank);

    const Value old = reshape(state_of(in, 4, batch, filters * memory), {batch, filters, memory});
    const Value newest = requantise(project(x, over_features), old.type());
    const Value state = concat({slice(old, 2, {1, memory - 1}), unsqueeze(newest, {2})}, 2);
    update_state(in, 4, state);

    const Value products = dequantise(state) * dequantise(over_time);
    const Value sums = reduce(
        Reduction::sum, reshape(products, {batch, filters / rank, rank * memory}), {2}, false);
    const Value bias = real_bias(in[3], double{old.type().scale()} * over_time.type().scale());
    require(!bias || bias.shape() == SymShape{filters / rank}, "its bias must have {} elements",
            filters / rank);
    return activate(activation, bias ? sums + bias : sums);
  };
}

constexpr auto recurrent_entries = std::to_array<OperatorEntry>({
    {16, "LSTM", parse_lstm},
    {24, "RNN", parse_rnn},
    {27, "SVDF", parse_svdf},
    {35, "UNIDIRECTIONAL_SEQUENCE_RNN", parse_unidirectional_sequence_rnn},
    {44, "UNIDIRECTIONAL_SEQUENCE_LSTM", parse_unidirectional_sequence_lstm},
    {46, "BIDIRECTIONAL_SEQUENCE_RNN", parse_bidirectional_sequence_rnn},
    {52, "BIDIRECTIONAL_SEQUENCE_LSTM", parse_bidirectional_sequence_lstm},
});

}  // namespace

std::span<const OperatorEntry> recurrent_operators() { return recurrent_entries; }

}  // namespace falconet::tflite
