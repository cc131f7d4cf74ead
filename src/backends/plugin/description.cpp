#include "backends/plugin/description.hpp"

namespace falconet::plugin {
namespace {

/// An integer contraction's bias is raw, in the units of its sum. With those as its scales, a
/// plug-in can treat it as it does any quantised tensor.
Quantisation bias_quantisation(const Type& x, const Type& weights) {
  const size_t count = weights.is_per_axis() ? weights.quantisation->scales.size() : 1;
  Quantisation quantisation{.zero_points = std::vector<int32_t>(count)};
  for (int64_t i = 0; i < static_cast<int64_t>(count); ++i)
    quantisation.scales.push_back(x.scale() * weights.scale(i));
  return quantisation;
}

template <class List>
int32_t count_of(const List& list) {
  return static_cast<int32_t>(list.size());
}

}  // namespace

const falconet_plugin_tensor* Description::new_tensor(Value value, Quantisation quantisation) {
  TensorRecord& record = records_.emplace_back();
  record.shape = value.shape();
  record.quantisation = std::move(quantisation);
  if (value.is_constant() && value.size() <= max_constant_size_) {
    record.data = value.constant()->bytes();
    // A constant may have been stored as narrower elements than those it is read as.
    if (reinterpret_cast<uintptr_t>(record.data.data()) % size_of(value.dtype()) != 0)
      record.data = Bytes::copy_of(record.data.data(), record.data.size());
  }
  record.tensor = {.index = count_of(tensors_),
                   .dtype = static_cast<falconet_dtype>(value.dtype()),
                   .rank = value.rank(),
                   .shape = record.shape.data(),
                   .byte_size = value.type().byte_size(),
                   .scale_count = count_of(record.quantisation.scales),
                   .quantised_axis = record.quantisation.axis,
                   .scales = record.quantisation.scales.data(),
                   .zero_points = record.quantisation.zero_points.data(),
                   .is_constant = value.is_constant(),
                   .data = record.data.data()};
  return tensors_.emplace_back(&record.tensor);
}

const falconet_plugin_tensor* Description::tensor_for(Value value) {
  const falconet_plugin_tensor*& tensor = known_[value.id()];
  const SharedQuantisation& quantisation = value.type().quantisation;
  if (tensor == nullptr) tensor = new_tensor(value, quantisation ? *quantisation : Quantisation());
  return tensor;
}

falconet_plugin_layer& Description::new_layer(falconet_layer_kind kind, const Node& node,
                                              Tensors inputs, Value output) {
  const Tensors& list = lists_.emplace_back(std::move(inputs));
  const std::string& name = names_.emplace_back(node.origins.empty() ? "" : node.origins.front());
  return layers_.emplace_back(falconet_plugin_layer{.kind = kind,
                                                    .kind_name = ops::PluginLayer::kind_name(kind),
                                                    .name = name.c_str(),
                                                    .input_count = count_of(list),
                                                    .inputs = list.data(),
                                                    .output = tensor_for(output)});
}

const falconet_plugin_layer& Description::add(const Node& plugin_layer) {
  const auto& op = *plugin_layer.as<ops::PluginLayer>();
  const Values& in = plugin_layer.inputs;
  const Value output = plugin_layer.outputs.front();
  Tensors inputs;
  for (size_t i = 0; i < in.size(); ++i) {
    const bool is_raw_bias = op.is_contraction() && i == 2 && output.type().is_quantised();
    inputs.push_back(is_raw_bias ? new_tensor(in[i], bias_quantisation(in[0].type(), in[1].type()))
                                 : tensor_for(in[i]));
  }
  falconet_plugin_layer& layer = new_layer(op.kind, plugin_layer, std::move(inputs), output);
  layer.attributes = op.description;
  layer.allows_fp16 = op.allows_fp16;
  return layer;
}

const falconet_plugin_layer& Description::add_reshape(Value input, Value output) {
  return new_layer(FALCONET_LAYER_RESHAPE, *output.producer(), {tensor_for(input)}, output);
}

const falconet_plugin_partition& Description::finish(const Values& inputs, const Values& outputs) {
  const auto list_of = [&](const Values& values) {
    Tensors& list = lists_.emplace_back();
    for (const Value& value : values) list.push_back(known_.at(value.id()));
    return list.data();
  };
  return partition_ = {count_of(layers_), layers_.data(),  count_of(tensors_), tensors_.data(),
                       count_of(inputs),  list_of(inputs), count_of(outputs),  list_of(outputs)};
}

void Description::drop_constants() {
  for (TensorRecord& record : records_) {
    record.tensor.data = nullptr;
    record.data = {};
  }
}

}  // namespace falconet::plugin
