#pragma once

#include <optional>
#include <string>

#include "drawing/font.hpp"
#include "falconet/vision.hpp"
#include "options.hpp"
#include "results/report.hpp"

namespace falconet::cli {

/// Finds what a run's outputs mean, and draws that.
class Interpreter {
 public:
  /// `preprocessor` prepares the model's pictures, and is null if no input is one.
  Interpreter(const Model& model, const Options& options, const vision::Preprocessor* preprocessor);

  /// Sets `result.found`, which lasts until the next call. Throws if --labels or --task doesn't
  /// suit the outputs, or if --draw has nothing to draw.
  void interpret(RunResult& result);

  /// Draws what was found on `picture`, which is RGB, and writes that to `path`.
  void draw(const RunResult& result, Image picture, const std::string& path);

 private:
  const Options& options_;
  const vision::Preprocessor* preprocessor_;
  vision::Postprocessor postprocessor_;
  /// Finding the fonts takes a while, so it is left until the first drawing.
  std::optional<Font> font_;
};

}  // namespace falconet::cli
