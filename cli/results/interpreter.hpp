#pragma once

#include <optional>

#include "falconet/model.hpp"
#include "options.hpp"
#include "results/predictions.hpp"

namespace falconet::cli {

/// Decides what a model's outputs mean, by its metadata, their shapes and the options.
class Interpreter {
 public:
  Interpreter(const Model& model, const Options& options);

  /// Throws if --labels doesn't suit the outputs, or --draw has nothing to draw.
  std::optional<Predictions> interpret(const Result& result);

 private:
  std::optional<Predictions> find(const Result& result) const;
  std::string misfit(const Result& result) const;

  const Options& options_;
  std::optional<Labels> labels_;
  /// 0 unless the model is a detector.
  size_t detection_classes_ = 0;
};

}  // namespace falconet::cli
