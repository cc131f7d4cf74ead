#pragma once

// Saving and loading checkpoints. Format 2 is written, and formats 1 and 2 are read.

#include <filesystem>
#include <string>

#include "train/state.hpp"

namespace falconet::train {

/// Tells whether a checkpoint is of this model, where the parameters' names and shapes can't: two
/// models may differ only in their frozen weights. It is enough for either digest to match. A
/// better importer can change `frozen` but not `file`, and editing the metadata does the reverse.
struct ModelIdentity {
  /// A digest of the model's file and its external data. It is empty if there is no file.
  std::string file;
  /// A digest of the kinds of the layers, and of the constants that don't train.
  std::string frozen;
};

/// What a checkpoint records beside the TrainingState.
struct CheckpointInfo {
  ModelIdentity model;
  /// These two are for people and other tools. Loading doesn't read them.
  std::string_view optimiser;
  std::uint64_t seed = 0;
  /// Any bytes, with which the caller notes its position in the data.
  std::string_view progress;
};

/// Every variable must be on the host.
void save_checkpoint(const std::filesystem::path& path, const TrainingState& state,
                     const CheckpointInfo& info);

struct LoadedCheckpoint {
  std::string progress;
  /// False for format 1, which is matched to the model by names and shapes alone.
  bool has_model_identity = false;
};

/// Changes `state` only once the whole file is known to be intact and to suit it.
LoadedCheckpoint load_checkpoint(const std::filesystem::path& path, const ModelIdentity& model,
                                 TrainingState& state, BufferPool& pool);

}  // namespace falconet::train
