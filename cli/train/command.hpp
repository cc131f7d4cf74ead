#pragma once

#include "falconet/trainer.hpp"
#include "options.hpp"

namespace falconet::cli {

/// The options that only `train` has. docs/reference/cli.md says what each means.
struct TrainOptions {
  std::vector<int64_t> mlp;
  bool new_classifier = false;

  std::string data;
  std::string validation;
  double split = 0.1;

  int64_t epochs = 5;
  int64_t steps = 0;
  int64_t batch = 100;
  TrainerOptions trainer;

  std::string checkpoint;
  std::string history;
  bool resume = false;
};

void train(const Options& options, TrainOptions settings);

}  // namespace falconet::cli
