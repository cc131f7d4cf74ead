#pragma once

#include "train/batches.hpp"
#include "train/command.hpp"

namespace falconet::cli {

/// Runs the epochs, from the start or from the checkpoint, and after each one validates and writes
/// the history and the checkpoint. `validation` may have no samples.
///
/// On SIGINT or SIGTERM it saves a checkpoint, and the process then ends by that signal.
void run_epochs(Trainer& trainer, const BatchLoader& training, const BatchLoader& validation,
                const TrainOptions& settings);

}  // namespace falconet::cli
