#pragma once

#include "vision/results/reading.hpp"

namespace falconet::vision {

/// Reads an output as a classifier's scores.
class ClassReader {
 public:
  /// Lists the best classes of the first output that has a score for each label. Without labels or
  /// a stated task, the scores must be probabilities. Returns false if no output suits.
  bool read(const Reading& reading, Results& results);

 private:
  void add_best(size_t item, size_t most, const ClassNames::Names& names);

  /// The scores of one item of the batch, and its classes in their order.
  std::vector<double> scores_;
  std::vector<size_t> order_;
  std::vector<Class> classes_;
  bool has_given_notice_ = false;
};

}  // namespace falconet::vision
