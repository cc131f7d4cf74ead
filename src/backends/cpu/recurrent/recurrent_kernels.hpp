#pragma once

// The SIMD kernels for LSTM and GRU.

#include <cstdint>

namespace falconet::cpu {

/// One task's share of a Recurrent: some rows of the batch, and some blocks of hidden units. A
/// block is one vector wide. Each time step reads all of the last one's state, so tasks can take
/// different blocks only if there is a single time step.
struct RecurrentJob {
  int64_t time_steps;
  int64_t batch;
  int64_t hidden;
  bool reverse;
  float cell_bound;
  /// The kernel checks for cancellation after this many blocks, counted across time steps.
  int64_t blocks_between_checks = 1;

  /// The recurrent weights, packed as [blocks, 1 + hidden, gates, lanes]. The bias comes first in
  /// each block.
  const float* weights = nullptr;
  /// If it is set, it replaces `weights`: it computes the state's share of all the gates, as [rows,
  /// gates * hidden], from rows of h that are `stride` floats apart. The job must have every block.
  const float* (*project_state)(const void* context, const float* h, int64_t stride) = nullptr;
  const void* context = nullptr;
  /// The op's inputs and outputs, where h is the hidden state and c the cell state, which a GRU
  /// lacks. `gates` is the input's share of each gate, which an earlier MatMul has computed.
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
  /// Scratch memory for three states, each of `rows` rows that are padded to whole blocks.
  float* scratch = nullptr;
};

struct RecurrentKernels {
  void (*lstm)(const RecurrentJob& job);
  void (*gru)(const RecurrentJob& job);
};

}  // namespace falconet::cpu
