#include "quantise/selection.hpp"

#include <algorithm>

namespace falconet::quantiser {
namespace {

void set_all(Flags& flags, const std::vector<int>& indices) {
  for (const int index : indices) flags[index] = true;
}

bool is_any_set(const Flags& flags, const std::vector<int>& indices) {
  return std::ranges::any_of(indices, [&](int index) { return flags[index]; });
}

/// The allowed contractions, and the allowed layers whose inputs are then all at hand in 8 bits.
Flags layers_with_8_bit_inputs(const Network& network, const Flags& allowed, bool has_8_bit_ports) {
  const std::vector<Layer>& layers = network.layers;
  Flags at_hand(network.tensors.size()), chosen(layers.size());
  if (has_8_bit_ports) set_all(at_hand, network.float_inputs);
  for (size_t i = 0; i < layers.size(); ++i) {
    chosen[i] = allowed[i] && layers[i].is_contraction();
    if (chosen[i]) set_all(at_hand, layers[i].inputs);
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    const Layer& layer = layers[i];
    if (allowed[i] && layer.follows_neighbours() && !layer.inputs.empty())
      chosen[i] = std::ranges::all_of(layer.inputs, [&](int input) { return at_hand[input]; });
    if (chosen[i] || layer.role == Role::dequantises) set_all(at_hand, layer.outputs);
  }
  return chosen;
}

}  // namespace

Connections::Connections(const Network& network)
    : writer(network.tensors.size(), -1),
      readers(network.tensors.size()),
      feeds_contraction(network.tensors.size()),
      is_activation(network.tensors.size()) {
  set_all(is_activation, network.float_inputs);
  for (int i = 0; i < std::ssize(network.layers); ++i) {
    const Layer& layer = network.layers[i];
    for (const int input : layer.inputs) readers[input].push_back(i);
    for (const int output : layer.outputs) writer[output] = i;
    if (layer.role != Role::reads_shape &&
        (layer.weights || is_any_set(is_activation, layer.inputs))) {
      set_all(is_activation, layer.outputs);
    }
  }
  for (auto layer = network.layers.rbegin(); layer != network.layers.rend(); ++layer) {
    if (layer->role != Role::reads_shape &&
        (layer->is_contraction() || is_any_set(feeds_contraction, layer->outputs))) {
      set_all(feeds_contraction, layer->inputs);
    }
  }
}

Selection select_layers(const Network& network, const Connections& connections,
                        const Flags& allowed, bool has_8_bit_ports) {
  const std::vector<Layer>& layers = network.layers;
  const size_t tensors = network.tensors.size();
  Selection selection{layers_with_8_bit_inputs(network, allowed, has_8_bit_ports), Flags(tensors),
                      Flags(tensors)};
  Flags& chosen = selection.computes_in_8_bits;

  // Runtimes have 8-bit kernels only for convolutions whose results are 8-bit too. One at the end
  // of the network is usually small, and its precision matters most.
  const auto must_write_8_bits = [&](int tensor) {
    const int writer = connections.writer[tensor];
    if (writer < 0 || !chosen[writer] || !layers[writer].is_contraction()) return false;
    return !network.allows_float_results ||
           (layers[writer].role == Role::convolution && connections.feeds_contraction[tensor]);
  };
  const auto may_be_clamped = [&](int tensor) {
    const int writer = connections.writer[tensor];
    return writer >= 0 && chosen[writer] && layers[writer].role != Role::keeps_scale &&
           !layers[writer].fixed_scale && connections.readers[tensor].size() == 1 &&
           std::ranges::count(network.float_outputs, tensor) == 0;
  };

  Flags is_wanted(tensors);
  if (has_8_bit_ports) set_all(is_wanted, network.float_outputs);
  for (size_t i = layers.size(); i-- > 0;) {
    const Layer& layer = layers[i];
    if (layer.role == Role::quantises) set_all(is_wanted, layer.inputs);
    if (layer.role == Role::dequantises) set_all(selection.is_written_in_8_bits, layer.outputs);
    if (!chosen[i]) continue;
    const bool clamps_writer = layer.role == Role::clamps && may_be_clamped(layer.inputs[0]);
    if (layer.follows_neighbours() && !is_any_set(is_wanted, layer.outputs) &&
        !(clamps_writer && must_write_8_bits(layer.inputs[0]))) {
      chosen[i] = false;
      continue;
    }
    set_all(is_wanted, layer.inputs);
    if (clamps_writer) selection.is_clamped[layer.inputs[0]] = true;
    for (const int output : layer.outputs) {
      selection.is_written_in_8_bits[output] =
          layer.follows_neighbours() || is_wanted[output] || must_write_8_bits(output);
    }
  }
  if (has_8_bit_ports) set_all(selection.is_written_in_8_bits, network.float_inputs);
  return selection;
}

}  // namespace falconet::quantiser
