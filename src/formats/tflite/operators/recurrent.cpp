// LSTMs, RNNs and SVDF. Each keeps its state in inputs that are variable tensors.
//
// Each ignores its option asymmetric_quantize_inputs, since float inputs aren't quantised here.

#include <array>

#include "base/call_context.hpp"
#include "formats/tflite/operator.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/linear/lstm.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::tflite {
namespace {

using namespace ops;

/// A state is only known to have the right number of elements.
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

/// An integer bias counts in `unit`, whatever its own scale says.
Value real_bias(Value bias, double unit) {
  if (!bias || is_float(bias.dtype())) return bias;
  return cast(raw(bias), DType::float32) * unit;
}

/// The same, where the unit is x's scale times that of each row of the weights.
Value real_bias(Value bias, const ElementType& x, Value weights) {
  if (!bias || is_float(bias.dtype())) return bias;
  std::vector<double> units = table_of<double>(weights.dim(0));
  const bool by_row = weights.type().is_per_axis() && weights.type().quantisation->axis == 0;
  for (int64_t i = 0; i < std::ssize(units); ++i) units[i] = weights.type().scale(by_row ? i : 0);
  return real_bias(bias, x.scale()) * bias.graph().reals(units, {DType::float32, {weights.dim(0)}});
}

/// The gates' parameters one after another. 8-bit matrices stay so, with a scale for each row.
Value stacked(Values gates) {
  std::erase(gates, Value());
  if (gates.empty()) return {};
  const auto stays = [&](Value gate) {
    return gate.rank() == 2 && is_8_bit(gate.dtype()) && gate.dtype() == gates[0].dtype() &&
           gate.type().is_quantised() && !gate.type().is_per_axis();
  };
  if (!std::ranges::all_of(gates, stays)) {
    for (Value& gate : gates) gate = widened(dequantise(gate));
    return concat(gates, 0);
  }
  Quantisation rows;
  for (Value& gate : gates) {
    check_room(8 * static_cast<double>(std::ssize(rows.scales) + gate.dim(0)));
    rows.scales.insert(rows.scales.end(), gate.dim(0), gate.type().scale());
    rows.zero_points.insert(rows.zero_points.end(), gate.dim(0), gate.type().zero_point());
    gate = raw(gate);
  }
  return marked(concat(gates, 0), share(std::move(rows)));
}

/// `count` inputs in a row, as the weights of an operator on its first input.
Values weights_at(const Inputs& in, size_t first, size_t count) {
  Values weights;
  for (size_t i = first; i < first + count; ++i)
    weights.push_back(weights_for(in[0].dtype(), in[i]));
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

/// What one direction of a bidirectional layer reads. The second input, if there is one, goes
/// through weights of its own into both directions, or else replaces the backward one's input.
struct Feed {
  Feed(Value first, Value first_weights, Value second, Value second_weights, bool is_backward)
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

/// Where the inputs of one direction of an LSTM start. `gates` is followed by four input weights,
/// four recurrent weights, three peepholes, four biases, and the projection with its bias.
struct LstmInputs {
  size_t gates = 1;
  size_t states = 18;
  std::optional<size_t> layer_norm = 20;
};

/// The three LSTMs' options start alike.
Lstm lstm_options(const Layer& layer) {
  Lstm lstm{.activation = activation_of(layer.options.code(0)),
            .cell_clip = layer.options.real(1),
            .projection_clip = layer.options.real(2)};
  if (layer.inputs.empty() || is_float(layer.inputs[0].dtype)) return lstm;

  // An integer layer sums its gates in 16 bits, of which 12 are the fraction, and knows only tanh.
  lstm.activation = Nonlinearity::tanh;
  lstm.gate_bound = 8;
  // The last of five intermediate tensors is the unprojected output. Otherwise it is a fraction.
  const bool is_declared = layer.intermediates.size() == 5 && layer.intermediates[4].is_quantised();
  lstm.unprojected = is_declared ? layer.intermediates[4].element()
                                 : ElementType{DType::int16, per_tensor(0x1p-15F, 0)};
  return lstm;
}

void read_parameters(Lstm& lstm, const Inputs& in, const LstmInputs& at) {
  const Values input = weights_at(in, at.gates, 4);
  Values recurrent = weights_at(in, at.gates + 4, 4);
  std::ranges::transform(recurrent, recurrent.begin(), as_matrix);
  const Values norms = at.layer_norm ? weights_at(in, *at.layer_norm, 4) : Values(4);
  lstm.coupled_gates = !input[0];
  Values biases;
  for (size_t gate = lstm.coupled_gates ? 1 : 0; gate < 4; ++gate) {
    const Value bias = in[at.gates + 11 + gate];
    require(input[gate] && recurrent[gate], "the weights of its gate {} are missing", gate);
    // A normalised gate has 10 bits of fraction.
    biases.push_back(norms[gate] ? real_bias(bias, norms[gate].type().scale() * 0x1p-10)
                                 : real_bias(bias, in[0].type(), input[gate]));
  }
  lstm.input = stacked(input);
  lstm.recurrent = stacked(recurrent);
  lstm.bias = stacked(biases);
  lstm.peephole = stacked(weights_at(in, at.gates + 8, 3));
  lstm.layer_norm = stacked(norms);
  lstm.projection = weights_for(in[0].dtype(), in[at.gates + 15]);
  if (lstm.projection) {
    lstm.projection_bias =
        real_bias(in[at.gates + 16], lstm.unprojected.value_or(ElementType()), lstm.projection);
  }
}

Value run_lstm(const Lstm& lstm, Value x, const Inputs& in, size_t states) {
  const int64_t batch = batch_of(x, lstm.time_major);
  const int64_t cells = lstm.recurrent.dim(0) / (lstm.coupled_gates ? 3 : 4);
  const Values results = ops::lstm(x, state_of(in, states, batch, lstm.recurrent.dim(-1)),
                                   state_of(in, states + 1, batch, cells), lstm);
  update_state(in, states, results[1]);
  update_state(in, states + 1, results[2]);
  return results[0];
}

Rule one_way_lstm(const Lstm& options) {
  return [options](const Inputs& in) -> Results {
    Lstm lstm = options;
    read_parameters(lstm, in, {});
    return run_lstm(lstm, in[0], in, LstmInputs().states);
  };
}

/// Inputs: x, h, one matrix for both whose gates are input, cell, forget, output, a bias, and c.
/// Outputs: h, c, and two tensors that TFLite works in.
Results basic_lstm(const Inputs& in) {
  const Value x = in[0];
  const Value weights = in[2];
  require_rank(weights, 2, "weights");
  const int64_t cells = weights.dim(0) / 4;
  const int64_t features = x.dim(-1);
  const int64_t batch = element_count(x.shape(), 0, x.rank() - 1);
  const Value bias = real_bias(in[3], x.type(), weights);
  const auto reordered = [&](Value rows) {
    const Values gates = split(rows, 0, Shape(4, cells));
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

Rule lstm_step(const Layer& layer) {
  constexpr int basic_kernel = 1;
  const int kernel = layer.options.code(3);
  if (kernel > basic_kernel) unsupported("its kernel type, number {}, is unknown", kernel);
  layer.options.ignore({4});  // asymmetric_quantize_inputs
  if (kernel != basic_kernel) return one_way_lstm(lstm_options(layer));
  layer.options.ignore({0, 1, 2});  // The basic kernel always uses tanh, and never clips.
  return basic_lstm;
}

Rule sequence_lstm(const Layer& layer) {
  // asymmetric_quantize_inputs, and diagonal_recurrent_tensors, which the weights' rank gives.
  layer.options.ignore({4, 5});
  Lstm options = lstm_options(layer);
  options.time_major = layer.options.flag(3);
  return one_way_lstm(options);
}

Rule bidirectional_lstm(const Layer& layer) {
  layer.options.ignore({5});  // asymmetric_quantize_inputs
  Lstm options = lstm_options(layer);
  options.time_major = layer.options.flag(4, true);
  return [options, merges = layer.options.flag(3)](const Inputs& in) {
    Values outputs;
    for (const size_t way : {0, 1}) {
      const LstmInputs at{1 + 17 * way, 35 + 2 * way, std::nullopt};
      Lstm lstm = options;
      lstm.reverse = way == 1;
      read_parameters(lstm, in, at);
      const Feed feed(in[0], lstm.input, in[39], stacked(weights_at(in, 40 + 4 * way, 4)),
                      lstm.reverse);
      lstm.input = feed.weights;
      outputs.push_back(run_lstm(lstm, feed.x, in, at.states));
    }
    return both_directions(std::move(outputs), merges);
  };
}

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
    require(recurrent.shape() == Shape(2, weights.dim(0)),
            "its recurrent weights {} don't suit {} units", recurrent.type(), weights.dim(0));
    const Value shares = project(swapped(x), weights, real_bias(in[first + 2], x.type(), weights));
    Value h = state_of(in, first + 3, shares.dim(1), weights.dim(0));
    const Value all = for_each_step(shares, reverse, h.type(), [&](Value share) {
      h = requantise(activate(activation, share + project(h, recurrent)), h.type());
      return h;
    });
    update_state(in, first + 3, h);
    return swapped(all);
  }
};

Rule rnn_step(const Layer& layer) {
  layer.options.ignore({1});  // asymmetric_quantize_inputs
  return [rnn = Rnn{activation_of(layer.options.code(0))}](const Inputs& in) -> Results {
    require_rank(in[0], 2, "input");
    return squeeze(rnn.run(unsqueeze(in[0], {0}), weights_for(in[0].dtype(), in[1]), in, 1), {0});
  };
}

Rnn sequence_options(const Layer& layer) {
  return {activation_of(layer.options.code(1)), layer.options.flag(0)};
}

Rule sequence_rnn(const Layer& layer) {
  layer.options.ignore({2});  // asymmetric_quantize_inputs
  return [rnn = sequence_options(layer)](const Inputs& in) -> Results {
    return rnn.run(in[0], weights_for(in[0].dtype(), in[1]), in, 1);
  };
}

Rule bidirectional_rnn(const Layer& layer) {
  layer.options.ignore({3});  // asymmetric_quantize_inputs
  return [options = sequence_options(layer), merges = layer.options.flag(2)](const Inputs& in) {
    Values outputs;
    for (const size_t way : {0, 1}) {
      Rnn rnn = options;
      rnn.reverse = way == 1;
      const size_t first = 1 + 4 * way;
      const Feed feed(in[0], weights_for(in[0].dtype(), in[first]), in[9],
                      weights_for(in[0].dtype(), in[10 + way]), rnn.reverse);
      outputs.push_back(rnn.run(feed.x, feed.weights, in, first));
    }
    return both_directions(std::move(outputs), merges);
  };
}

/// Inputs: x, weights over the features [filters, features] and over time [filters, memory], a
/// bias, and the state, which holds each filter's last results with the newest at the end.
Rule svdf(const Layer& layer) {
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
    const int64_t batch = x.dim(0);
    const int64_t filters = over_time.dim(0);
    const int64_t memory = over_time.dim(1);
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
    require(!bias || bias.shape() == Shape{filters / rank}, "its bias must have {} elements",
            filters / rank);
    return activate(activation, bias ? sums + bias : sums);
  };
}

constexpr auto recurrent_entries = std::to_array<OperatorEntry>({
    {16, "LSTM", lstm_step},
    {24, "RNN", rnn_step},
    {27, "SVDF", svdf},
    {35, "UNIDIRECTIONAL_SEQUENCE_RNN", sequence_rnn},
    {44, "UNIDIRECTIONAL_SEQUENCE_LSTM", sequence_lstm},
    {46, "BIDIRECTIONAL_SEQUENCE_RNN", bidirectional_rnn},
    {52, "BIDIRECTIONAL_SEQUENCE_LSTM", bidirectional_lstm},
});

}  // namespace

std::span<const OperatorEntry> recurrent_operators() { return recurrent_entries; }

}  // namespace falconet::tflite
