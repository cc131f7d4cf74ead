#pragma once

#include <string>
#include <string_view>

#include "falconet/trainer.hpp"

namespace falconet::cli {

/// Accumulates the mean loss and accuracy over batches.
struct RunningMetrics {
  double loss = 0;
  double loss_weight = 0;
  double correct = 0;
  /// The number of samples that `correct` is out of. It stays 0 for a loss that has no accuracy.
  double predictions = 0;

  /// `weight` is the sum of the samples' weights, which count for the loss alone.
  void add(const Metrics& metrics, double weight, int64_t samples);
  Metrics mean() const;
};

/// How far `falconet train` has come. A checkpoint stores this as text, beside the trainer's state.
struct TrainingPosition {
  /// A description of the data and of the options that decide the batches. Training can be resumed
  /// only if this is unchanged.
  std::string fingerprint;
  /// The current epoch, counted from 1, and its batches, metrics and seconds so far.
  int64_t epoch = 1;
  int64_t batches = 0;
  RunningMetrics running;
  double seconds = 0;
  /// A line of CSV for each finished epoch.
  std::string history;

  std::string to_text() const;
  /// `source` names the checkpoint in messages.
  static TrainingPosition from_text(const std::string& text, const std::string& source);
};

}  // namespace falconet::cli
