#pragma once

// Memory planning on the device: where a partition's values lie, and which dispatches need a
// barrier.

#include "backends/gpu/lowering/dispatch_builder.hpp"

namespace falconet::gpu {

/// The device buffers for intermediate values. They hold nothing between runs, so all the plans of
/// a session share them. When a buffer grows, older plans keep the smaller one that they were made
/// with.
class DeviceArena {
 public:
  /// Returns buffer number `index`, after replacing it by a larger one if it has under `size`
  /// bytes.
  BufferSlice buffer(size_t index, size_t size, Device& device, const driver::Limits& limits);

 private:
  std::vector<BufferSlice> buffers_;
};

/// A partition's commands and transfers. Each refers to memory by an index into `blocks`, so that a
/// run can substitute other memory for a block: a resident's, or the caller's own.
struct Schedule {
  /// A copy of `size` bytes between the host and a block.
  struct Transfer {
    size_t block;
    size_t size;
  };
  struct Command {
    driver::Command command;
    std::vector<size_t> blocks;
  };

  /// Resolves the blocks to memory. `replacements` is empty, or has an entry for each block. A
  /// block that is replaced is not transferred.
  driver::CommandList command_list(
      std::span<const std::optional<BufferSlice>> replacements = {}) const;

  std::vector<BufferSlice> blocks;
  std::vector<Transfer> inputs;
  std::vector<Command> commands;
  /// The estimated work of each command.
  std::vector<double> work;
  std::vector<Transfer> outputs;
  /// For each Overwrite's journal, its index among the outputs and that of the command that writes
  /// it.
  std::vector<std::pair<size_t, size_t>> journals;
  int64_t grid_width = 0;
  /// The bytes of the arena that it uses.
  size_t arena_size = 0;
  /// Owns the uploaded weights and tables, since the weight cache holds them only weakly.
  std::vector<std::shared_ptr<const BufferSlice>> constants;
};

/// Follows a chain of views back to the value that owns the memory.
Value root_of(Value value);

/// The values that cross a partition's boundary. None of them is a view.
struct PartitionIo {
  /// These two are copied from and to the host in each run.
  Values inputs;
  Values outputs;
  /// These stay on the device in memory of their own. They become the first blocks, and every run
  /// must replace those.
  Values residents;
};

/// Places the barriers, and gives each intermediate value its memory.
Schedule make_schedule(const std::vector<Dispatch>& dispatches, const PartitionIo& io,
                       DeviceArena& arena, Device& device, const driver::Limits& limits);

}  // namespace falconet::gpu
