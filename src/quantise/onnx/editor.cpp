#include <algorithm>

#include "quantise/file_editor.hpp"
#include "quantise/onnx/prepare.hpp"
#include "quantise/onnx/writer.hpp"
#include "runtime/files/editing.hpp"

namespace falconet::quantiser {
namespace {

/// Whether quantising will write a DequantizeLinear with a scale for each channel.
bool needs_channel_scales(onnx::EditableGraph& main, const Target& target) {
  if (target.weight_bits == 16) return false;
  bool needs = false;
  main.for_each_graph([&](onnx::EditableGraph& graph) {
    needs = needs || std::ranges::any_of(graph.nodes, [&](const onnx::EditableNode& node) {
              return is_any_of(node, {"Conv", "ConvTranspose", "GRU", "LSTM", "RNN"});
            });
  });
  return needs || target.quantises_activations();
}

class OnnxEditor final : public FileEditor {
 public:
  OnnxEditor(const Model& model, const Target& target)
      : original_(model), ports_(target.ports), form_(editable_onnx(model)) {
    std::vector<std::string> fed;
    for (const TensorInfo& input : model.inputs()) fed.push_back(input.name);
    form_.graph.for_each_graph([](onnx::EditableGraph& graph) { graph.sort(); });
    // From this version on, a new initialiser needn't be listed as an input.
    form_.require_ir_version(4);
    const bool raises = needs_channel_scales(form_.graph, target) &&
                        (!form_.opsets.contains("") || form_.opsets[""] < per_channel_opset);
    if (raises || target.quantises_activations()) widen_float16(form_, !target.ports);
    if (raises) raise_opset(form_, model);
    if (target.quantises_activations()) fold_into_weights(form_, fed);
    described_ = describe_onnx(form_, target, fed);
  }

  const Network& network() const override { return described_.network; }

  Model exposing(const std::vector<int>& tensors) const override {
    onnx::EditableModel form = form_;
    form.graph.outputs.clear();
    for (const int tensor : tensors)
      form.graph.outputs.push_back({network().tensors[tensor], onnx::TypeCode::float32});
    return model_from(form, original_);
  }

  Model quantised(const Parameters& parameters) const override {
    return model_from(with_parameters(form_, described_, parameters, ports_), original_);
  }

 private:
  Model original_;
  std::optional<DType> ports_;
  onnx::EditableModel form_;
  OnnxNetwork described_;
};

}  // namespace

std::unique_ptr<FileEditor> make_onnx_editor(const Model& model, const Target& target) {
  return std::make_unique<OnnxEditor>(model, target);
}

}  // namespace falconet::quantiser
