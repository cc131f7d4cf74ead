#pragma once

#include <optional>
#include <string>
#include <vector>

#include "falconet/model.hpp"

namespace falconet::cli {

/// How raw or Y4M frames are read. An empty text means that its flag isn't given.
struct FrameOptions {
  std::string format;
  std::string size;
  size_t stride = 0;
  std::string matrix;
  std::string range;
  int rotation = 0;

  bool operator==(const FrameOptions&) const = default;
};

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
  std::string fit;
  std::string filter;
  std::optional<int> fill;
  bool bgr = false;
  FrameOptions frames;
  bool quantise = false;

  std::string output;
  std::string labels;
  std::string draw;
  std::string task;
  std::string head;
  std::optional<double> threshold;
  std::optional<double> iou;
  std::optional<size_t> max_objects;
  std::optional<size_t> top;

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
