#pragma once

// Variables that stay on the device from run to run, as weights do in training.

#include "backends/gpu/execution/schedule.hpp"

namespace falconet::gpu {

/// The resident variables of one partition. Each is double-buffered: a run reads one buffer and
/// writes the other, and Variable::commit swaps them.
class ResidentVariables {
 public:
  /// Keeps a variable on `device`. Only this partition may read and write it. Returns false if the
  /// variable is already on another device.
  bool adopt(const Carried& carried, Device& device);

  /// The graph's values for the variables' present and next contents. They need neither a transfer
  /// nor memory in the arena.
  const Values& values() const { return values_; }

  /// Uploads any variable that the host has changed. Returns, for each variable, which of its two
  /// buffers holds the present contents.
  const std::vector<bool>& start_run();

  /// The memory of each of `values()` in this run.
  std::vector<BufferSlice> buffers_for_run() const;

 private:
  struct Resident {
    Variable* variable;
    bool is_written;
  };

  std::vector<Resident> residents_;
  Values values_;
  std::vector<bool> present_buffers_;
};

}  // namespace falconet::gpu
