#pragma once

#include <string>
#include <vector>

#include "falconet/model.hpp"

namespace falconet::cli {

/// The command line, as typed. docs/reference/cli.md says what each option means.
struct Options {
  std::string model;
  std::string signature;
  std::string weight_cache;
  Limits limits;
  std::vector<std::string> shapes;
  /// The intermediate tensors that --tensor adds to the outputs.
  std::vector<std::string> tensors;

  std::string backend = "cpu";
  std::string precision = "fp32";
  std::vector<std::string> keep_fp32;
  bool no_fallback = false;
  bool no_fast_math = false;
  int threads = 0;
  double timeout = 0;
  /// The IN=OUT pairs of --state. Each feeds an input from an output of the run before.
  std::vector<std::string> state;

  std::vector<std::string> inputs;
  std::vector<double> mean;
  /// The numbers of --std.
  std::vector<double> deviation;
  bool quantise = false;

  std::string output;
  std::string labels;
  std::string draw;
  double threshold = 0.5;

  bool json = false;
  double seconds = 2;
  int runs = 0;

  bool all_steps = false;
  std::string trace;
  std::string html;
  bool placement = false;
  bool graph = false;
  std::string dot;
};

}  // namespace falconet::cli
