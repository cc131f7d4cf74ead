#pragma once

#include "runtime/executor.hpp"

namespace falconet {

/// What lasts from run to run: the model's own states, such as TFLite variables, and *tied* inputs,
/// each of which SessionOptions::state feeds from an output of the previous run.
///
/// A run writes new values to new buffers, so one that fails changes nothing.
class SessionState {
 public:
  struct Tie {
    size_t input = 0;
    size_t output = 0;
  };

  struct Snapshot {
    /// One for each of ImportedModel::states, and then one for each tie.
    RuntimeValues values;
    /// Whether no run has changed them.
    bool is_initial = true;
  };

  /// Checks the ties, which are SessionOptions::state.
  SessionState(Model model, const std::map<std::string, std::string>& ties, BufferPool& pool);

  /// Runs the model's initialiser. Call it before anything else.
  void initialise(Executor& executor);

  const std::vector<Tie>& ties() const { return ties_; }
  const RuntimeValue& tied_value(size_t tie) const { return current.values[own_count_ + tie]; }
  std::span<const RuntimeValue> own_values() const {
    return std::span(current.values).first(own_count_);
  }

  /// Whether the tied inputs are still zeros, and one of them has an open dimension.
  bool may_choose_batch() const { return current.is_initial && has_open_tie_; }

  /// Starts the tied inputs as zeros, with `batch` for the first open dimension and 1 for others.
  void choose_batch(int64_t batch);

  /// Takes the new values from a run's results: the model's outputs, and then its states.
  /// `has_ties` is false for a run of another signature, which leaves the tied inputs alone.
  void advance(const RuntimeValues& results, bool has_ties);

  void reset();

  /// Goes back to an earlier `current`.
  void restore(const Snapshot& saved);

  Snapshot current;

 private:
  RuntimeValue copy_of(const RuntimeValue& value);

  Model model_;
  BufferPool& pool_;
  size_t own_count_;
  std::vector<Tie> ties_;
  bool has_open_tie_ = false;
  RuntimeValues initial_;
  RuntimeValues next_;
};

}  // namespace falconet
