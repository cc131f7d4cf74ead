#pragma once

#include <string>
#include <utility>
#include <vector>

#include "falconet/tensor.hpp"

namespace falconet::cli {

/// What `falconet bench` measured.
struct BenchReport {
  std::string model;
  std::string backend;
  int threads = 0;
  std::vector<std::pair<std::string, Shape>> inputs;
  double load_ms = 0;
  double first_run_ms = 0;
  size_t runs = 0;
  double median_ms = 0;
  double p99_ms = 0;
  double max_ms = 0;
  size_t peak_memory_bytes = 0;
};

std::string to_table(const BenchReport& report);
std::string to_json(const BenchReport& report);

}  // namespace falconet::cli
