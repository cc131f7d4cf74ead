#pragma once

// Decodes each kind of head into the rows that score well enough to be objects.

#include "vision/heads.hpp"
#include "vision/results/reading.hpp"

namespace falconet::vision {

struct Candidate {
  double score = 0;
  int64_t row = 0;
  size_t class_id = 0;
  /// In the input's pixels.
  Box box;
};

/// A view of a head's table, or of any list with several fields in each row.
struct Table {
  const float* values = nullptr;
  int64_t row_step = 0, field_step = 1;

  float at(int64_t row, int64_t field) const { return values[row * row_step + field * field_step]; }
};

class CandidateFinder {
 public:
  /// Returns false if the values contradict a head that was only inferred.
  bool find(const Reading& reading, const HeadLayout& layout, double threshold, bool is_in_pixels);

  /// In no order.
  std::vector<Candidate> candidates;
  /// The output that the boxes came from.
  Table table;
  /// What turns the table's coordinates into the input's pixels.
  Point unit;

 private:
  void find_anchored(const HeadLayout& layout, float threshold);
  void find_suppressed(const HeadLayout& layout, float threshold);
  void find_queries(const Reading& reading, const HeadLayout& layout, double threshold);
  void find_listed(const Reading& reading, const HeadLayout& layout, double threshold);
  void find_people(const HeadLayout& layout, double threshold);

  /// The box in a row's first four fields: its corners, or its centre and size.
  Box corners(int64_t row) const;
  Box centred(int64_t row) const;

  std::vector<float> table_floats_, score_floats_, best_scores_;
};

}  // namespace falconet::vision
