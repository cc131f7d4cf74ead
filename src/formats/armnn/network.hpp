#pragma once

// The structure of an Arm NN file: its layers, their slots and their connections.

#include "formats/armnn/tensors.hpp"

namespace falconet::armnn {

/// The output that an input slot reads. `layer` is a position in Network::layers.
struct Connection {
  int layer = 0;
  int output = 0;
  /// The TensorInfo under which the slot sees the tensor, if that isn't the output's own.
  Table overriding_info;
};

struct NetworkLayer {
  /// See LayerEntry::code.
  int code = 0;
  std::string name;
  /// Its own table, such as a Convolution2dLayer.
  Table table;
  std::vector<Connection> inputs;
  /// The TensorInfo of each output, and whether any layer reads it.
  std::vector<Table> outputs;
  std::vector<bool> is_read;

  /// "Convolution2d 'conv1'"
  std::string label() const;
};

/// Every number in it is a valid position in `layers`.
struct Network {
  std::vector<NetworkLayer> layers;
  /// The layers in an order in which they can run.
  std::vector<int> order;
  /// The Input and Output layers, in the model's order.
  std::vector<int> inputs;
  std::vector<int> outputs;
  bool has_old_depthwise_layout = false;
};

/// Reads the root table, a SerializedGraph, and checks the connections.
Network read_network(const Table& graph, FieldNotices& notices);

}  // namespace falconet::armnn
