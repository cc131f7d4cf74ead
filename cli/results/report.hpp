#pragma once

// Reports a run's result, as text or as JSON.

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "elements.hpp"
#include "falconet/vision.hpp"

namespace falconet::cli {

struct RunResult {
  std::span<const TensorInfo> infos;
  std::vector<Tensor> outputs;

  /// The path of the picture that the model was given, or else the index of the frame in its
  /// stream. Either has a layout.
  std::string file;
  std::optional<size_t> frame;
  std::optional<vision::FrameLayout> layout;

  /// What the outputs mean. It is null if they weren't recognised, and are shown as numbers.
  const vision::Results* found = nullptr;

  std::vector<double> values(size_t output) const {
    return real_values(outputs[output], infos[output].quantisation);
  }

  /// Whether classes are listed for several items of a batch.
  bool has_items() const { return !found->classes.empty() && found->classes.back().item > 0; }

  /// Left, top, right and bottom: in whole pixels, or in fractions if there was no picture.
  std::array<double, 4> edges_of(const vision::Box& box) const;
  /// A keypoint's x and y: in pixels with one decimal, or in fractions.
  std::array<double, 2> position_of(const vision::Keypoint& keypoint) const;
};

/// Prints what was found or, failing that, a summary of each output.
void print_result(const RunResult& result);

/// The same as one line of JSON.
std::string json_line(const RunResult& result);
std::string json_error_line(const std::string& error, const std::string& file);

/// Statistics of those values that aren't NaN.
struct Statistics {
  size_t count = 0;
  double min = 0;
  double mean = 0;
  double max = 0;
  size_t index_of_max = 0;
};

Statistics statistics_of(const std::vector<double>& values);

/// A mask's pixels, row by row, as the lengths of runs that lie outside and inside the object in
/// turn. The first is outside, and may be 0.
struct MaskRuns {
  std::vector<size_t> lengths;
  size_t area = 0;
};

MaskRuns runs_of(const vision::Mask& mask);

}  // namespace falconet::cli
