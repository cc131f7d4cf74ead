#pragma once

// Where a partition's values lie on the device, and which dispatches wait for which.

#include "backends/gpu/lowering.hpp"

namespace falconet::gpu {

/// The buffers for intermediate values. They hold nothing between runs, so the plans of a session
/// share them. A plan keeps those that it was made with.
class Arena {
 public:
  /// One of the buffers, replaced by a larger one if need be.
  Storage buffer(size_t index, size_t size, Device& device, const driver::Limits& limits);

 private:
  std::vector<Storage> buffers_;
};

/// A script in which each binding is the number of a block, so that a block can be moved.
struct Layout {
  struct Transfer {
    size_t block;
    size_t size;
  };
  struct Command {
    driver::Command command;
    std::vector<size_t> blocks;
  };

  /// `replacements` has an entry for each block, or is empty. A block that is replaced isn't
  /// transferred.
  driver::Script script(std::span<const std::optional<Storage>> replacements = {}) const;

  std::vector<Storage> blocks;
  std::vector<Transfer> inputs;
  std::vector<Command> commands;
  std::vector<Transfer> outputs;
  int64_t grid_width = 0;
  /// The bytes that it uses of the arena.
  size_t arena_size = 0;
  /// Keeps the weights in the weight cache.
  std::vector<std::shared_ptr<const Storage>> constants;
};

/// The value whose bytes a view has.
Value root_of(Value value);

/// What a partition exchanges with the host. None is a view.
struct Traffic {
  Values inputs;
  Values outputs;
  /// These lie in memory of their own. They are the first blocks, which each script must replace.
  Values residents;
};

Layout lay_out(const std::vector<Dispatch>& dispatches, const Traffic& traffic, Arena& arena,
               Device& device, const driver::Limits& limits);

}  // namespace falconet::gpu
