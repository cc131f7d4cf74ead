#pragma once

#include "vision/geometry.hpp"

namespace falconet::vision {

/// What the masks of one frame are made from. An object's mask is where its logit, which is
/// interpolated between the cells of a grid over the input, is positive.
struct [[gnu::visibility("hidden")]] Mask::Source {
  Geometry geometry;
  ImageShape grid;
  /// With coefficients, these are prototypes, and a logit is their weighted sum. Otherwise there is
  /// a plane of probabilities for each mask.
  std::span<const float> planes;
  /// One for each prototype and mask.
  std::vector<float> coefficients;
  /// Room for a logit in each cell.
  mutable std::vector<float> logits;

  /// The mask that `index` names, within an object's box.
  Mask mask_in(const Box& in_frame, size_t index) const;

  /// Whether it covers none of the input's pixels within a box.
  bool is_empty(const Box& in_input, size_t index) const;
};

}  // namespace falconet::vision
