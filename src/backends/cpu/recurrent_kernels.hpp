#pragma once

#include <cstdint>

namespace falconet::cpu {

/// One task's share of a Recurrent: some rows of the batch, and some blocks of hidden units. A
/// block is as wide as a vector. Only a single time step can be shared out by blocks.
struct RecurrentJob {
  int64_t steps;
  int64_t batch;
  int64_t hidden;
  bool reverse;
  float cell_bound;
  /// The kernel checks for cancellation each time that it has taken its rows through this many.
  int64_t blocks_between_checks = 1;

  /// [blocks, 1 + hidden, gates, lanes], with the bias ahead of each block's weights.
  const float* weights = nullptr;
  /// The op's inputs and outputs. A GRU has no cells.
  const float* gates = nullptr;
  const float* first_h = nullptr;
  const float* first_c = nullptr;
  float* every_h = nullptr;
  float* last_h = nullptr;
  float* last_c = nullptr;

  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_block = 0;
  int64_t blocks = 0;
  /// Room for three states of `rows` rows of whole blocks.
  float* scratch = nullptr;
};

struct RecurrentKernels {
  void (*lstm)(const RecurrentJob& job);
  void (*gru)(const RecurrentJob& job);
};

}  // namespace falconet::cpu
