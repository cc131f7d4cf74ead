// Writes the result of training into a TFLite file.

#include <numeric>
#include <set>

#include "formats/tflite/editing/description.hpp"
#include "runtime/files/editing.hpp"
#include "train/rewrite/rewrite.hpp"
#include "train/rewrite/tflite_codes.hpp"

namespace falconet::train {
namespace {

using tflite::EditableOperator;
using tflite::EditableSubgraph;

/// BuiltinOptions.
namespace options_type {
enum : int { fully_connected = 8, softmax = 9, reducer = 27 };
}

/// Makes the tensor a dense constant of the trained values.
void assign(tflite::EditableTensor& tensor, const TrainedWeight& trained) {
  using enum tflite::TypeCode;
  const DType dtype = trained.weight->type.dtype;
  tensor.type = dtype == DType::float16 ? float16 : dtype == DType::bfloat16 ? bfloat16 : float32;
  tensor.data = trained.data;
  tensor.quantisation = {};
  tensor.sparsity.reset();
}

/// Other signatures hold their own tensors for the weights that they share. A converter also stores
/// equal constants once, which says nothing of a uniform one, so that must have the same name too.
void assign_to_other_signatures(tflite::EditableModel& form, const TrainedWeight& trained,
                                const std::set<int>& trained_subgraphs) {
  const FilePlace place = trained.weight->place;
  const tflite::EditableTensor own = form.subgraphs[place.subgraph].tensors[place.index];
  for (int index = 0; index < std::ssize(form.subgraphs); ++index) {
    if (trained_subgraphs.contains(index)) continue;
    for (tflite::EditableTensor& tensor : form.subgraphs[index].tensors) {
      if (tensor.data.data() == own.data.data() && tensor.shape == own.shape &&
          tensor.type == own.type && (!trained.weight->is_uniform || tensor.name == own.name)) {
        assign(tensor, trained);
      }
    }
  }
}

/// Gives the values to the weight's readers. If anything else reads its tensor, they get a new one.
void write_weight(EditableSubgraph& graph, const TrainedWeight& trained) {
  const int tensor = trained.weight->place.index;
  std::set<int*> operands;
  for (const WeightReader& reader : trained.weight->readers) {
    std::vector<int>& inputs = graph.operators[reader.place.index].inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] == tensor && reader.operand.value_or(i) == i) operands.insert(&inputs[i]);
    }
  }
  if (operands.empty()) unsupported("no operator reads '{}' directly", trained.weight->name);
  int64_t uses = std::ranges::count(graph.outputs, tensor);
  for (const EditableOperator& op : graph.operators) uses += std::ranges::count(op.inputs, tensor);
  if (uses == std::ssize(operands)) return assign(graph.tensors[tensor], trained);

  tflite::EditableTensor copy = graph.tensors[tensor];
  copy.name = graph.unused_name(copy.name);
  assign(copy, trained);
  const int added = graph.add(std::move(copy));
  for (int* operand : operands) *operand = added;
}

/// Trained weights are dense, and LiteRT refuses to densify a tensor that is.
void remove_idle_densify(EditableSubgraph& graph) {
  std::erase_if(graph.operators, [&](const EditableOperator& op) {
    if (op.code != builtin::densify || graph.tensors[op.inputs.at(0)].sparsity) return false;
    graph.tensors[op.outputs.at(0)].data = graph.tensors[op.inputs[0]].data;
    return true;
  });
}

/// Removes an operator and all that depend on it. Returns whether each tensor has lost its writer.
std::vector<bool> remove_from(EditableSubgraph& graph, int first) {
  std::vector<bool> is_lost(graph.tensors.size());
  const auto lost = [&](int tensor) { return tensor != tflite::no_tensor && is_lost[tensor]; };
  std::vector<EditableOperator> kept;
  for (int i = 0; i < std::ssize(graph.operators); ++i) {
    EditableOperator& op = graph.operators[i];
    if (i == first || std::ranges::any_of(op.inputs, lost)) {
      for (const int tensor : op.outputs) is_lost[tensor] = true;
    } else {
      kept.push_back(std::move(op));
    }
  }
  graph.operators = std::move(kept);
  return is_lost;
}

/// Appends the layers of a new classifier, which reads `features` and writes `output`.
void add_head(EditableSubgraph& graph, int features, int output, const NewClassifier& classifier) {
  using enum tflite::TypeCode;
  const tflite::EditableTensor old = graph.tensors[output];
  const auto rows = [&](const std::string& name, int64_t width) {
    tflite::EditableTensor tensor{name, float32, {old.shape.empty() ? 1 : old.shape[0], width}};
    if (!old.shape_signature.empty()) tensor.shape_signature = {old.shape_signature[0], width};
    return tensor;
  };
  const auto constant = [&](const char* name, tflite::TypeCode type, Shape shape, Bytes data) {
    return graph.add({graph.unused_name(name), type, std::move(shape), {}, std::move(data)});
  };
  const int64_t classes = classifier.shape[0];
  graph.tensors[output] = rows(old.name, classes);

  if (is_quantised(graph.tensors[features]))
    features = add_dequantize(graph, features, graph.operators);
  if (classifier.replaced.is_pooled) {
    std::vector<int32_t> axes(std::max<size_t>(graph.tensors[features].shape.size(), 2) - 2);
    std::iota(axes.begin(), axes.end(), 1);
    const int list = constant("classifier/axes", int32, {std::ssize(axes)},
                              Bytes::copy_of(axes.data(), axes.size() * sizeof(int32_t)));
    const int mean = graph.add(rows(graph.unused_name("classifier/mean"), classifier.shape[1]));
    graph.operators.push_back(
        {builtin::mean, "", 1, {features, list}, {mean}, options_type::reducer});
    features = mean;
  }
  const int weights = constant("classifier.weight", float32, classifier.shape, classifier.weights);
  const int bias = constant("classifier.bias", float32, {classes}, classifier.bias);
  const bool gives_logits = classifier.loss == LossKind::mse;
  const int logits =
      gives_logits ? output : graph.add(rows(graph.unused_name("classifier"), classes));
  // The operator itself flattens each sample.
  graph.operators.push_back({builtin::fully_connected,
                             "",
                             1,
                             {features, weights, bias},
                             {logits},
                             options_type::fully_connected});
  if (classifier.loss == LossKind::cross_entropy) {
    graph.operators.push_back({builtin::softmax, "", 1, {logits}, {output}, options_type::softmax});
    graph.operators.back().options.set(0, 1.0F);  // beta
  } else if (!gives_logits) {
    graph.operators.push_back({builtin::logistic, "", 1, {logits}, {output}});
  }
}

/// Other outputs stay, unless they depend on the layer that is replaced.
void replace_classifier(tflite::EditableModel& form, int index, const NewClassifier& classifier) {
  EditableSubgraph& graph = form.subgraphs[index];
  const Operator& layer = *classifier.replaced.layer;
  constexpr std::string_view kinds[] = {"FULLY_CONNECTED", "BATCH_MATMUL", "CONV_2D",
                                        "DEPTHWISE_CONV_2D", "CONV_3D"};
  if (std::ranges::count(kinds, layer.kind) == 0)
    unsupported("the old classifier is a part of {} '{}'", layer.kind, layer.name);
  const int features = graph.operators[layer.place.index].inputs[0];
  const int output = graph.outputs[classifier.output];

  std::vector<bool> is_lost = remove_from(graph, layer.place.index);
  is_lost[output] = false;
  std::vector<bool> is_kept;
  for (const int tensor : graph.outputs) is_kept.push_back(!is_lost[tensor]);
  tflite::forget_outputs(form, index, classifier.output, is_kept);
  std::erase_if(graph.outputs, [&](int tensor) -> bool { return is_lost[tensor]; });
  for (tflite::EditableSignature& signature : form.signatures) {
    if (signature.subgraph != index) continue;
    std::erase_if(signature.outputs,
                  [&](const auto& port) -> bool { return is_lost[port.tensor]; });
  }
  add_head(graph, features, output, classifier);
}

bool holds_probabilities(const EditableSubgraph& graph, int tensor) {
  for (auto op = graph.operators.rbegin(); op != graph.operators.rend(); ++op) {
    if (std::ranges::count(op->outputs, tensor) == 0) continue;
    if (op->code != builtin::reshape && op->code != builtin::squeeze)
      return op->code == builtin::softmax || op->code == builtin::logistic;
    tensor = op->inputs[0];
  }
  return false;
}

/// Gives an output that has become float32 its old quantised type, if it holds probabilities. The
/// range of any other result may have changed with training, so that stays as it is.
void restore_type(tflite::EditableModel& form, int index, int output, const TensorInfo& old) {
  using enum tflite::TypeCode;
  EditableSubgraph& graph = form.subgraphs[index];
  if (!old.quantisation || graph.tensors[output].type != float32 ||
      !holds_probabilities(graph, output) || (!is_8_bit(old.dtype) && old.dtype != DType::int16)) {
    return;
  }
  tflite::EditableTensor quantised = graph.tensors[output];
  quantised.type = old.dtype == DType::uint8 ? uint8 : old.dtype == DType::int8 ? int8 : int16;
  quantised.quantisation = {{quantised.type == int16 ? 0x1p-15F : 0x1p-8F},
                            {quantised.type == int8 ? INT8_MIN : 0}};
  graph.tensors[output].name = graph.unused_name(quantised.name + "_float");
  const int added = graph.add(std::move(quantised));
  graph.operators.push_back({builtin::quantize, "", 1, {output}, {added}});
  form.replace_port(index, output, added);
}

}  // namespace

Model trained_tflite(const Model& model, const TrainingResult& result,
                     const std::vector<TensorInfo>& outputs) {
  tflite::EditableModel form = editable_tflite(model);
  const int main = form.subgraph_of(model.signature());
  std::set<int> trained_subgraphs{main};
  for (const TrainedWeight& trained : result.weights) {
    if (trained.weight->place.index < 0)
      unsupported("'{}' is no tensor of the file", trained.weight->name);
    trained_subgraphs.insert(trained.weight->place.subgraph);
  }
  for (const TrainedWeight& trained : result.weights) {
    assign_to_other_signatures(form, trained, trained_subgraphs);
    write_weight(form.subgraphs[trained.weight->place.subgraph], trained);
  }

  const std::vector<int> old_outputs = form.subgraphs[main].outputs;
  if (result.classifier) replace_classifier(form, main, *result.classifier);
  for (size_t i = 0; i < old_outputs.size(); ++i) {
    if (std::ranges::count(form.subgraphs[main].outputs, old_outputs[i]) > 0)
      restore_type(form, main, old_outputs[i], outputs[i]);
  }
  std::ranges::for_each(form.subgraphs, remove_idle_densify);
  // Applications may know tensors by their indices, so those change only if the graph has to.
  if (result.classifier) {
    form.remove_unused_operators(main);
    form.remove_unused_tensors();
  }
  return model_from(form, model);
}

}  // namespace falconet::train
