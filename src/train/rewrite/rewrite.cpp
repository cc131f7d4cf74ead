#include "train/rewrite/rewrite.hpp"

#include <algorithm>

#include "runtime/files/editing.hpp"
#include "train/trainable_model.hpp"

namespace falconet::train {
namespace {

/// ONNX's tensors carry no scales, so its quantised layers are known by these parts of their kinds.
constexpr std::string_view quantised_kinds[] = {"Dequantize", "Quantize", "QLinear",
                                                "QGemm",      "Integer",  "NBits"};

/// The operator's quantised weights, or null.
const SlotInfo* quantised_weights_of(const Operator& op, const Region& region) {
  const bool is_quantised_kind = std::ranges::any_of(
      quantised_kinds, [&](std::string_view part) { return op.kind.find(part) != op.kind.npos; });
  for (const Slot slot : op.inputs) {
    if (slot == no_slot) continue;
    const SlotInfo& info = region.slots[slot];
    if (info.constant && info.type.rank() >= 2 && is_integer(info.type.dtype) &&
        (info.type.is_quantised() || is_quantised_kind)) {
      return &info;
    }
  }
  return nullptr;
}

std::vector<const Operator*> chosen_quantised_layers(const Region& region,
                                                     const TrainerOptions& options) {
  std::multimap<Slot, const Operator*> readers;
  for (const Operator& op : region.operators) {
    for (const Slot slot : op.inputs) readers.emplace(slot, &op);
  }
  std::vector<const Operator*> chosen;
  for (const Operator& op : region.operators) {
    const SlotInfo* weights = quantised_weights_of(op, region);
    if (weights == nullptr) continue;
    Weight named{weights->name, {op.name}};
    if ((op.kind == "DequantizeLinear" || op.kind == "DEQUANTIZE") && !op.outputs.empty()) {
      const auto [first, last] = readers.equal_range(op.outputs[0]);
      for (auto reader = first; reader != last; ++reader)
        named.layers.push_back(reader->second->name);
    }
    const auto fits = [&](const std::string& pattern) { return matches(named, pattern); };
    if (std::ranges::any_of(options.train, fits) && std::ranges::none_of(options.freeze, fits))
      chosen.push_back(&op);
  }
  return chosen;
}

}  // namespace

Model with_trainable_layers(const Model& model, const TrainerOptions& options,
                            std::string& notice) {
  if (options.train.empty()) return model;
  const ImportedModel& source = runnable(model).impl()->source;
  const std::vector<const Operator*> layers = chosen_quantised_layers(*source.main, options);
  if (layers.empty()) return model;
  try {
    const std::string_view format = file_format_of(model);
    if (format != "tflite" && format != "onnx")
      unsupported("only those of a .tflite or .onnx file can be");
    Model result =
        format == "tflite" ? dequantised_tflite(model, layers) : dequantised_onnx(model, layers);
    // TFLite's converter joins the names of all that it has fused with semicolons.
    const std::string& first = layers[0]->name;
    notice = text(
        "the quantised layers from '{}' on train as float32, and are saved as that. `quantise` "
        "packs them again",
        first.substr(0, first.find(';')));
    return result;
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::unsupported) throw;
    notice =
        text("only {} can train, since the quantised layers can't be turned into float32: {}",
             options.classes > 0 ? "the new classifier and any float weights" : "float weights",
             error.what());
    return model;
  }
}

std::string converted_to_onnx(const Model& model,
                              const std::map<std::string, std::string>& metadata) {
  if (!model.impl()->source.states.empty()) {
    unsupported("the model keeps a state between runs, which an ONNX file can't");
  }
  try {
    const TrainableModel whole(model, {}, TrainableModel::Purpose::conversion);
    onnx::Export result = whole.exported({}, whole.trial_shapes(), metadata);
    // There is no batch of the user's from which to take the extent of such a dimension.
    if (!result.notices.empty()) unsupported("{}", result.notices[0]);
    return std::move(result.bytes);
  } catch (const Error& error) {
    fail(error.kind(), "the model can't be converted to ONNX: {}", error.what());
  }
}

}  // namespace falconet::train
