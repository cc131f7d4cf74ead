#pragma once

#include <optional>

#include "falconet/model.hpp"
#include "options.hpp"
#include "results/predictions.hpp"

namespace falconet::cli {

/// Decides whether a model's outputs are classes, objects or a segmentation, from its metadata,
/// their shapes and the options.
class Postprocessor {
 public:
  Postprocessor(const Model& model, const Options& options);

  /// Throws if --labels doesn't suit the outputs, or --draw has nothing to draw.
  std::optional<Predictions> interpret(const RunResult& result);

 private:
  std::optional<Predictions> find(const RunResult& result) const;
  std::string label_mismatch(const RunResult& result) const;

  const Options& options_;
  std::optional<Labels> labels_;
  /// 0 unless the model is a detector.
  size_t detection_classes_ = 0;
};

}  // namespace falconet::cli
