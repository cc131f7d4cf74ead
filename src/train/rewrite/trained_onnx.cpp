// Writes the result of training into an ONNX file.

#include <algorithm>
#include <cstring>

#include "runtime/files/editing.hpp"
#include "runtime/model.hpp"
#include "train/rewrite/rewrite.hpp"

namespace falconet::train {
namespace {

using onnx::EditableAttribute;
using onnx::EditableGraph;
using onnx::EditableNode;

onnx::EditableTensor onnx_tensor_of(std::string name, const TrainedWeight& trained) {
  using enum onnx::TypeCode;
  const Type& type = trained.weight->type;
  return {std::move(name),
          type.dtype == DType::float16    ? float16
          : type.dtype == DType::bfloat16 ? bfloat16
                                          : float32,
          type.shape.hints(), trained.data};
}

/// Gives trained values to the nodes that read them. A constant that nothing else reads is changed
/// where it is, and otherwise its readers get a new initialiser.
class WeightWriter {
 public:
  explicit WeightWriter(EditableGraph& main) : main_(main), taken_(main.names()) {
    main.for_each_graph([&](EditableGraph& graph) { survey(graph); });
    main.for_each_graph([&](EditableGraph& graph) { count_reads(graph); });
  }

  void write(const TrainedWeight& trained) {
    const std::set<std::string*> operands = operands_of(*trained.weight);
    const std::string& name = trained.weight->constant_name;
    if (reads_[name] == operands.size() && constants_.count(name) == 1) {
      onnx::EditableTensor& tensor = *constants_.find(name)->second;
      tensor.data = trained.data;
      return;
    }
    const std::string added = onnx::take_name(taken_, **operands.begin());
    wanted_names_[added] = **operands.begin();
    added_.push_back(onnx_tensor_of(added, trained));
    for (std::string* operand : operands) *operand = added;
  }

  /// Adds the new initialisers. Each takes the name that its readers knew, if that is free by now.
  void finish() {
    if (added_.empty()) return;
    std::ranges::move(added_, std::back_inserter(main_.initialisers));
    main_.remove_unused();
    std::set<std::string> taken = main_.names();
    std::erase_if(wanted_names_,
                  [&](const auto& names) { return !taken.insert(names.second).second; });
    const auto rename = [&](std::string& name) {
      if (wanted_names_.contains(name)) name = wanted_names_.at(name);
    };
    for (onnx::EditableTensor& tensor : main_.initialisers) rename(tensor.name);
    main_.for_each_graph([&](EditableGraph& graph) {
      for (EditableNode& node : graph.nodes) std::ranges::for_each(node.inputs, rename);
    });
  }

 private:
  static bool is_identity(const EditableNode& node) {
    return node.type == "Identity" && node.inputs.size() == 1 && node.outputs.size() == 1;
  }

  void survey(EditableGraph& graph) {
    for (onnx::EditableTensor& tensor : graph.initialisers)
      constants_.emplace(tensor.name, &tensor);
    for (EditableNode& node : graph.nodes) {
      for (const std::string& name : node.outputs) producers_.emplace(name, &node);
      if (is_identity(node)) aliases_[node.outputs[0]] = node.inputs[0];
      if (node.type != "Constant" || node.outputs.empty()) continue;
      for (EditableAttribute& attribute : node.attributes) {
        if (!attribute.tensors.empty())
          constants_.emplace(node.outputs[0], attribute.tensors.data());
      }
    }
  }

  void count_reads(const EditableGraph& graph) {
    for (const onnx::EditableValue& output : graph.outputs) ++reads_[root_of(output.name)];
    for (const EditableNode& node : graph.nodes) {
      if (is_identity(node)) continue;
      for (const std::string& name : node.inputs) ++reads_[root_of(name)];
    }
  }

  /// The value behind any Identity nodes. Names that recur in several subgraphs could form a cycle.
  std::string root_of(std::string name) const {
    for (size_t i = 0; i < aliases_.size() && aliases_.contains(name); ++i)
      name = aliases_.at(name);
    return name;
  }

  std::set<std::string*> operands_of(const Weight& weight) const {
    std::set<std::string*> operands;
    for (const WeightReader& reader : weight.readers) {
      if (producers_.count(reader.result) != 1)
        unsupported("the weight '{}' is read in a function, or by a node without a name of its own",
                    weight.name);
      std::vector<std::string>& inputs = producers_.find(reader.result)->second->inputs;
      bool is_found = false;
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (reader.operand.value_or(i) != i || root_of(inputs[i]) != weight.constant_name) continue;
        operands.insert(&inputs[i]);
        is_found = true;
      }
      if (!is_found) unsupported("the weight '{}' is read in a function", weight.name);
    }
    return operands;
  }

  EditableGraph& main_;
  std::set<std::string> taken_;
  std::multimap<std::string, onnx::EditableTensor*> constants_;
  std::multimap<std::string, EditableNode*> producers_;
  std::map<std::string, std::string> aliases_;
  /// How many operands and outputs each value is, under any of its names.
  std::map<std::string, size_t> reads_;
  std::vector<onnx::EditableTensor> added_;
  std::map<std::string, std::string> wanted_names_;
};

/// Appends nodes to a graph, each of which reads the result of the one before.
class Chain {
 public:
  Chain(EditableGraph& graph, std::string start)
      : value(std::move(start)), graph_(graph), taken_(graph.names()) {}

  std::string constant(const std::string& name, onnx::TypeCode type, Shape shape, Bytes data) {
    graph_.initialisers.push_back(
        {onnx::take_name(taken_, name), type, std::move(shape), std::move(data)});
    return graph_.initialisers.back().name;
  }

  void add(const std::string& type, std::vector<std::string> operands = {},
           std::vector<EditableAttribute> attributes = {}) {
    operands.insert(operands.begin(), value);
    value = onnx::take_name(taken_, type == "Gemm" ? "classifier" : "classifier/" + type);
    graph_.nodes.push_back({type, std::move(operands), {value}, value, std::move(attributes)});
  }

  void cast(onnx::TypeCode type) {
    add("Cast", {}, {EditableAttribute::of_integer("to", static_cast<int64_t>(type))});
  }

  std::string value;

 private:
  EditableGraph& graph_;
  std::set<std::string> taken_;
};

/// The classifier's weights for features that have their channels first, as a Conv's input does.
Bytes with_channels_first(const NewClassifier& classifier) {
  const int64_t features = classifier.shape[1];
  const int64_t channels = classifier.replaced.channels;
  Bytes result = Bytes::allocate(classifier.weights.size());
  for (int64_t i = 0; i < classifier.shape[0] * features; ++i) {
    const int64_t row = i / features, position = i % features / channels, channel = i % channels;
    result.as<float>()[row * features + channel * (features / channels) + position] =
        classifier.weights.as<float>()[i];
  }
  return result;
}

/// Removes the node that gives `result`, and all that depend on it. Returns that node, and adds the
/// names of all their outputs to `lost`.
EditableNode remove_nodes_from(EditableGraph& graph, const std::string& result,
                               std::set<std::string>& lost) {
  graph.sort();
  std::optional<EditableNode> first;
  const auto is_lost = [&](const std::string& name) { return lost.contains(name); };
  std::erase_if(graph.nodes, [&](const EditableNode& node) {
    if (std::ranges::count(node.outputs, result) > 0) {
      first = node;
    } else if (std::ranges::none_of(names_read_by(node), is_lost)) {
      return false;
    }
    lost.insert(node.outputs.begin(), node.outputs.end());
    return true;
  });
  if (!first) unsupported("the old classifier lies in a function");
  return *first;
}

/// Returns the name of the float32 input of a layer that has been removed.
std::string add_features(EditableGraph& graph, const EditableNode& layer, bool may_need_cast) {
  constexpr std::string_view float_kinds[] = {"Gemm",      "MatMul",      "Conv",       "FusedGemm",
                                              "FusedConv", "FusedMatMul", "MatMulNBits"};
  constexpr std::string_view integer_kinds[] = {"QLinearConv", "QLinearMatMul", "QGemm"};
  Chain chain(graph, layer.inputs.at(0));
  if (std::ranges::count(integer_kinds, layer.type) > 0) {
    chain.add("DequantizeLinear", {layer.inputs.at(1), layer.inputs.at(2)});
  } else if (std::ranges::count(float_kinds, layer.type) == 0 || layer.integer("transA", 0) != 0) {
    unsupported("the old classifier is a part of {} '{}'", layer.type, layer.name);
  } else if (may_need_cast) {
    chain.cast(onnx::TypeCode::float32);
  }
  return chain.value;
}

void add_head(Chain& chain, const NewClassifier& classifier, bool is_matrix) {
  using enum onnx::TypeCode;
  const ReplacedLayer& replaced = classifier.replaced;
  if (replaced.is_pooled) chain.add("GlobalAveragePool");
  if (!is_matrix) {
    const int64_t shape[] = {-1, classifier.shape[1]};
    chain.add("Reshape", {chain.constant("classifier/shape", int64, {2},
                                         Bytes::copy_of(shape, sizeof(shape)))});
  }
  const Bytes weights =
      replaced.is_convolution ? with_channels_first(classifier) : classifier.weights;
  chain.add("Gemm",
            {chain.constant("classifier.weight", float32, classifier.shape, weights),
             chain.constant("classifier.bias", float32, {classifier.shape[0]}, classifier.bias)},
            {EditableAttribute::of_integer("transB", 1)});
  if (classifier.loss == LossKind::cross_entropy)
    chain.add("Softmax", {}, {EditableAttribute::of_integer("axis", 1)});
  if (classifier.loss == LossKind::binary_cross_entropy) chain.add("Sigmoid");
}

/// Other outputs stay, unless they depend on the layer that is replaced.
void replace_classifier(onnx::EditableModel& form, const Region& region,
                        const NewClassifier& classifier) {
  using enum onnx::TypeCode;
  EditableGraph& graph = form.graph;
  const Slot result = classifier.replaced.layer->outputs.at(0);
  std::set<std::string> lost;
  const EditableNode layer = remove_nodes_from(graph, region.slots[result].name, lost);
  // A layer's translation widens 16-bit floats, so only the weights show that the file has any.
  const bool may_need_cast = classifier.replaced.dtype != DType::float32 ||
                             std::ranges::any_of(region.slots, [](const SlotInfo& slot) {
                               return slot.constant && is_16_bit_float(slot.type.dtype);
                             });
  const std::string features = add_features(graph, layer, may_need_cast);

  // The features stand in for the output while the old weights are removed, which frees their
  // names.
  onnx::EditableValue output = graph.outputs[classifier.output];
  graph.outputs[classifier.output] = {features};
  const auto is_lost = [&](const onnx::EditableValue& value) { return lost.contains(value.name); };
  const auto place =
      classifier.output -
      std::count_if(graph.outputs.begin(),
                    graph.outputs.begin() + static_cast<int64_t>(classifier.output), is_lost);
  std::erase_if(graph.outputs, is_lost);
  graph.remove_unused();
  graph.outputs[place].name = output.name;

  Chain chain(graph, features);
  add_head(chain, classifier, layer.type.ends_with("Gemm"));
  if (output.type == float16 || output.type == float64) {
    chain.cast(output.type);
  } else {
    output.type = float32;
  }
  graph.nodes.back().outputs = {output.name};
  const bool has_batch = output.shape && !output.shape->empty();
  output.shape = std::vector{has_batch ? output.shape->front() : onnx::EditableValue::Dimension(),
                             onnx::EditableValue::Dimension{classifier.shape[0]}};
  graph.outputs[place] = std::move(output);
  // Ultralytics lists its classes under "names".
  for (const char* key : {"labels", "names"}) form.metadata.erase(key);
}

void open_batch(EditableGraph& main) {
  std::set<std::string> constants;
  for (const onnx::EditableTensor& tensor : main.initialisers) constants.insert(tensor.name);
  for (auto* ports : {&main.inputs, &main.outputs}) {
    for (onnx::EditableValue& port : *ports) {
      if (port.shape && !port.shape->empty() && !constants.contains(port.name))
        port.shape->front() = {{}, "batch"};
    }
  }
  // Runtimes trust these shapes, which have the old batch on any axis.
  main.for_each_graph([](EditableGraph& graph) {
    for (onnx::EditableValue& value : graph.value_infos) value.shape.reset();
  });
}

}  // namespace

Model trained_onnx(const Model& model, const TrainingResult& result, bool opens_batch) {
  onnx::EditableModel form = editable_onnx(model);
  WeightWriter writer(form.graph);
  for (const TrainedWeight& trained : result.weights) writer.write(trained);
  writer.finish();
  if (result.classifier) replace_classifier(form, *model.impl()->source.main, *result.classifier);
  if (opens_batch) open_batch(form.graph);
  return model_from(form, model);
}

}  // namespace falconet::train
