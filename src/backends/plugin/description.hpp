#pragma once

#include <deque>
#include <unordered_map>

#include "ops/plugin_layer.hpp"

namespace falconet::plugin {

/// Describes nodes in the structs of falconet/plugin.h, and owns all that those point to. It refers
/// to no graph, so it can last as long as a program does.
class Description {
 public:
  /// Constants of more elements than this are described without their data.
  explicit Description(int64_t max_constant_size) : max_constant_size_(max_constant_size) {}
  Description(const Description&) = delete;
  Description& operator=(const Description&) = delete;

  /// Each adds a layer, and returns it. The reference lasts until the next is added.
  const falconet_plugin_layer& add(const Node& plugin_layer);
  const falconet_plugin_layer& add_reshape(Value input, Value output);

  /// Makes `view`, which has the type of `value`, stand for the same tensor.
  void add_alias(Value value, Value view) { known_[view.id()] = tensor_for(value); }
  bool has(Value value) const { return known_.contains(value.id()); }

  /// The partition of all the layers that have been added.
  const falconet_plugin_partition& finish(const Values& inputs, const Values& outputs);

  /// Frees the constants' data.
  void drop_constants();

 private:
  struct TensorRecord {
    falconet_plugin_tensor tensor;
    Shape shape;
    Quantisation quantisation;
    Bytes data;
  };
  using Tensors = std::vector<const falconet_plugin_tensor*>;

  const falconet_plugin_tensor* tensor_for(Value value);
  const falconet_plugin_tensor* new_tensor(Value value, Quantisation quantisation);
  falconet_plugin_layer& new_layer(falconet_layer_kind kind, const Node& node, Tensors inputs,
                                   Value output);

  int64_t max_constant_size_;
  /// A deque keeps its elements in place as it grows.
  std::deque<TensorRecord> records_;
  std::deque<Tensors> lists_;
  std::deque<std::string> names_;
  /// By a value's id.
  std::unordered_map<int, const falconet_plugin_tensor*> known_;
  Tensors tensors_;
  std::vector<falconet_plugin_layer> layers_;
  falconet_plugin_partition partition_{};
};

}  // namespace falconet::plugin
