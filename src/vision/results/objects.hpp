#pragma once

#include "vision/results/candidates.hpp"
#include "vision/results/masks.hpp"

namespace falconet::vision {

/// Turns a detector's candidates into objects in the frame, with their keypoints or masks.
class ObjectReader {
 public:
  /// `is_in_pixels` says that the coordinates are known not to be fractions. Returns false if the
  /// values contradict a head that was only inferred.
  bool read(const Reading& reading, const HeadLayout& layout, const ClassNames::Names& names,
            bool is_in_pixels, Results& results);

 private:
  void add_keypoints(const Reading& reading, const HeadLayout& layout, size_t most);
  void add_masks(const Reading& reading, const HeadLayout& layout, size_t most);

  /// Once they are chosen, its candidates are those of `objects_`.
  CandidateFinder finder_;
  std::vector<Object> objects_;
  std::vector<Keypoint> keypoints_;
  Mask::Source masks_;
  std::vector<float> extra_floats_;
};

}  // namespace falconet::vision
