#pragma once

#include <string>
#include <vector>

#include "extent_range.hpp"
#include "falconet/session.hpp"

namespace falconet::cli {

struct BenchInput {
  std::string name;
  /// In the first run.
  Shape shape;
  /// Empty if the shape is the same in every run.
  std::vector<ExtentRange> ranges;
};

/// Statistics of a group of runs, which may be empty.
struct RunTimes {
  size_t runs = 0;
  double median_ms = 0;
  double mean_ms = 0;
  double p99_ms = 0;
  double max_ms = 0;
};

/// What `falconet bench` measured.
struct BenchReport {
  std::string model;
  std::string backend;
  int threads = 0;
  std::vector<BenchInput> inputs;
  /// How many sets of input shapes the ranges make.
  size_t shapes = 1;
  double load_ms = 0;
  double first_run_ms = 0;
  /// The runs after the first. Where shapes change, each of them is also in one of the next two.
  RunTimes all;
  RunTimes new_shapes;
  RunTimes repeated_shapes;
  /// For the whole session, and the part of that time which was spent by the end of the first run.
  Session::Planning planning;
  double first_run_planning_ms = 0;
  size_t peak_memory_bytes = 0;
};

std::string to_table(const BenchReport& report);
std::string to_json(const BenchReport& report);

}  // namespace falconet::cli
