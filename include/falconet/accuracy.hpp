#pragma once

// Measures classifiers. `falconet evaluate` and the quantiser both count with this.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "falconet/tensor.hpp"

namespace falconet {

/// How many scores each item has in an output of shape [scores] or [batch, scores], with any
/// further axes of extent 1. It is 0 for any other shape, such as a segmentation's.
FALCONET_API std::int64_t scores_per_item(const Shape& output);

/// A classifier's answers to a series of items. It keeps a few numbers for each, and not its
/// scores.
///
/// Of equal scores the first class ranks first, and NaN ranks last. One score an item is a binary
/// classifier's, for class 1: a probability if all lie from 0 to 1, and otherwise a logit.
class FALCONET_API Classifications {
 public:
  /// Adds an item. Throws Error if it has no scores, or another number than the earlier ones, or if
  /// the label isn't one of the classes.
  void add(std::span<const float> scores, std::optional<std::int64_t> label = {});

  std::size_t size() const { return items_.size(); }
  std::int64_t classes() const { return width_ == 1 ? 2 : width_; }

  std::int64_t top_class(std::size_t item) const;
  std::optional<std::int64_t> label(std::size_t item) const { return items_.at(item).label; }

  /// The share of the labelled items whose label is among their `top` classes. Empty if there are
  /// no such items.
  std::optional<double> accuracy(int top = 1) const;

  /// The share of items that have the same top class in `other`. Empty if there are no items, or if
  /// `other` has another number of items or classes.
  std::optional<double> agreement(const Classifications& other) const;

 private:
  struct Item {
    std::optional<std::int64_t> label;
    std::int64_t top_class = 0;
    /// How many classes rank before the label.
    std::int64_t rank = 0;
    float first_score = 0;
  };

  std::vector<Item> items_;
  std::int64_t width_ = 0;
  bool are_probabilities_ = true;
};

}  // namespace falconet
