#pragma once

#include "vision/results/reading.hpp"

namespace falconet::vision {

class PixelValues;

/// Reads an output that has the input's aspect ratio as a segmentation or a picture.
class RasterReader {
 public:
  /// Returns false if no output suits.
  bool read(const Reading& reading, Results& results);

 private:
  // Each of these returns false if the labels or the values don't suit it.
  bool read_class_ids(const Reading& reading, const PixelValues& values, Results& results);
  bool read_foreground(const Reading& reading, const PixelValues& values, Results& results);
  bool read_class_scores(const Reading& reading, const PixelValues& values, Results& results);
  void read_picture(const Reading& reading, const PixelValues& values, Results& results);

  /// Lists the classes of `results.segments` by their share of its pixels.
  void list_segments(const ClassNames::Names& names, size_t classes, Results& results);

  std::vector<float> floats_;
  std::vector<std::uint32_t> class_ids_;
  std::vector<size_t> counts_;
  std::vector<Class> classes_;
  ClassNames::Names foreground_names_;
  std::vector<std::uint8_t> pixels_;
  bool has_given_notice_ = false;
};

}  // namespace falconet::vision
