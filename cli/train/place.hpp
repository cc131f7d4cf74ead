#pragma once

#include <string>
#include <string_view>

#include "falconet/trainer.hpp"

namespace falconet::cli {

/// The means over some batches.
struct Tally {
  double loss = 0;
  double loss_weight = 0;
  double right = 0;
  /// 0 where the loss has no accuracy.
  double answers = 0;

  /// `weight` is the sum of the samples' weights, which count for the loss alone.
  void add(const Metrics& metrics, double weight, int64_t samples);
  Metrics mean() const;
};

/// How far a run has come, which a checkpoint holds beside the trainer's state.
struct Place {
  /// What decides the batches. A run can't be continued with other data, or in another order.
  std::string arrangement;
  /// The epoch under way, from 1, with its batches, means and seconds so far.
  int64_t epoch = 1;
  int64_t batches = 0;
  Tally tally;
  double seconds = 0;
  /// A line of CSV for each finished epoch.
  std::string history;

  std::string to_text() const;
  /// `source` names the checkpoint in messages.
  static Place from_text(const std::string& text, const std::string& source);
};

}  // namespace falconet::cli
