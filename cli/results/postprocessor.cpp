#include "results/postprocessor.hpp"

#include "message.hpp"
#include "metadata.hpp"

namespace falconet::cli {
namespace {

std::string shapes_of(std::span<const OutputTensor> outputs) {
  std::string shapes;
  for (const auto& [info, tensor] : outputs) {
    shapes += concat(shapes.empty() ? "'" : ", '", info.name, "' is ", describe(tensor.shape()));
  }
  return shapes;
}

}  // namespace

Postprocessor::Postprocessor(const Model& model, const Options& options)
    : options_(options),
      labels_(options.labels.empty() ? metadata_labels(model) : Labels(options.labels)) {
  const std::vector<double> classes = metadata_numbers(model, "detection_classes");
  if (classes.size() == 1 && classes[0] >= 1 && classes[0] <= INT32_MAX) {
    detection_classes_ = static_cast<size_t>(classes[0]);
  }
}

std::optional<Predictions> Postprocessor::interpret(const RunResult& result) {
  // Predictions would hide the tensors that were asked for, or mistake one for a segmentation.
  if (!options_.tensors.empty()) return std::nullopt;
  std::optional<Predictions> predictions = find(result);
  if (!predictions && labels_) {
    if (!options_.labels.empty()) {
      fail(label_mismatch(result), ". The file needs one label a line, with no title line");
    }
    notice(concat(label_mismatch(result), ". They are left unused"));
    labels_.reset();
    predictions = find(result);
  }
  if (!options_.draw.empty() && (!predictions || predictions->kind == Predictions::Kind::classes)) {
    fail(
        "--draw needs a model that ends in TFLite's detection post-processing, or a "
        "segmentation, but ",
        shapes_of(result.outputs), ". Three channels count as classes only with --labels");
  }
  return predictions;
}

std::optional<Predictions> Postprocessor::find(const RunResult& result) const {
  if (detection_classes_ > 0) {
    return find_objects(result.outputs, detection_classes_, labels_, options_.threshold);
  }
  if (labels_) {
    if (auto classes = find_classes(result.outputs, *labels_)) return classes;
  }
  if (!result.geometry) return std::nullopt;
  return find_segments(result.outputs, result.geometry->input_layout, labels_, options_.threshold,
                       !options_.draw.empty());
}

std::string Postprocessor::label_mismatch(const RunResult& result) const {
  const std::string has = concat(labels_->path(), " has ", counted(labels_->size(), "label"));
  if (detection_classes_ > 0) {
    return concat(has, ", but the model detects ", detection_classes_, " classes");
  }
  return concat(has, ", but no output has that many classes: ", shapes_of(result.outputs));
}

}  // namespace falconet::cli
