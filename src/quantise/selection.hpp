#pragma once

// Decides which layers run on 8 bits, and which tensors hold them.

#include "quantise/network.hpp"

namespace falconet::quantiser {

/// One flag for each of a network's layers or tensors.
using Flags = std::vector<bool>;

/// What follows from a network's edges alone.
struct Connections {
  explicit Connections(const Network& network);

  /// For each tensor, the layer that writes it, or -1, and the layers that read it.
  std::vector<int> writer;
  std::vector<std::vector<int>> readers;
  /// Whether a contraction depends on the tensor. If none does, its errors reach an output as they
  /// are.
  Flags feeds_contraction;
  /// Whether the tensor is computed from the model's float inputs or from weights, as opposed to
  /// from shapes and indices alone.
  Flags is_activation;
};

struct Selection {
  /// For each layer, whether it reads 8-bit activations.
  Flags computes_in_8_bits;
  /// For each tensor, whether it is written in 8 bits. Any other that such a layer reads is
  /// quantised for it.
  Flags is_written_in_8_bits;
  /// Whether the tensor's only reader is a clamp, so that it needs only the range of that one's
  /// output.
  Flags is_clamped;
};

/// The contractions among `allowed` run on 8 bits. Another layer does so only on a path between
/// such layers, where it saves conversions. So the layers before the first contraction and after
/// the last stay in float, unless `has_8_bit_ports`.
Selection select_layers(const Network& network, const Connections& connections,
                        const Flags& allowed, bool has_8_bit_ports);

}  // namespace falconet::quantiser
