#pragma once

// Reports a run's result: as text, as JSON, or drawn on the picture.

#include <string>
#include <vector>

#include "files/image.hpp"
#include "results/predictions.hpp"

namespace falconet::cli {

/// Prints the predictions or, if there are none, a summary of each output.
void print_result(const RunResult& result, double threshold);

/// The same as one line of JSON. `file` is the picture's path, and may be empty.
std::string json_line(const RunResult& result, const std::string& file);
std::string json_error_line(const std::string& error, const std::string& file);

/// Draws boxes and labels, or a coloured overlay and its legend, on an RGB picture.
void draw(const Predictions& predictions, Image& picture);

/// Statistics of those values that aren't NaN.
struct Statistics {
  size_t count = 0;
  double min = 0;
  double mean = 0;
  double max = 0;
  size_t index_of_max = 0;
};

Statistics statistics_of(const std::vector<double>& values);

/// An object's left, top, right and bottom: in pixels, or in fractions if there was no picture.
std::array<double, 4> box_of(const Prediction& object,
                             const std::optional<ImageGeometry>& geometry);

}  // namespace falconet::cli
