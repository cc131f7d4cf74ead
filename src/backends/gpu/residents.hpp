#pragma once

// Variables that stay on the device from run to run, as weights do in training.

#include "backends/gpu/layout.hpp"

namespace falconet::gpu {

class Residents {
 public:
  /// Takes a variable of a partition that alone reads and writes it. False if another device has
  /// it.
  bool adopt(const Carried& carried, Device& device);

  /// The values that need no transfer and no place in the arena.
  const Values& values() const { return values_; }

  /// Readies the variables for a run. Each has two buffers that take turns, and the result says
  /// whose turn it is.
  const std::vector<bool>& start_run();

  /// Where each of `values()` lies in this run.
  std::vector<Storage> places() const;

 private:
  struct Resident {
    Variable* variable;
    bool is_written;
  };

  std::vector<Resident> residents_;
  Values values_;
  std::vector<bool> turns_;
};

}  // namespace falconet::gpu
