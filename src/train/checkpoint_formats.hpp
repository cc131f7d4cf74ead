#pragma once

// The interface between checkpoint.cpp, which matches a checkpoint to a trainer, and the file of
// each format. Every reader treats its input as untrusted, and throws Error if it is damaged.

#include <optional>

#include "train/checkpoint.hpp"
#include "train/safetensors.hpp"

namespace falconet::train {

/// A checkpoint that has passed its checksum, but has yet to be matched to a trainer.
struct ParsedCheckpoint {
  struct SavedTensor {
    std::string key;
    /// As `to_text` prints it.
    std::string shape;
    /// The float32 elements, as a view of the file.
    std::string_view bytes;
  };

  Counters counters;
  std::string progress;
  std::vector<SavedTensor> tensors;
  std::optional<ModelIdentity> model;
};

// checkpoint_format1.cpp

bool is_format1(std::string_view file);
ParsedCheckpoint read_format1(std::string_view file);
/// The key under which each variable is stored.
std::vector<std::string> format1_keys(const std::vector<NamedVariable>& variables);
/// The 16 bytes that follow `body` at the end of a file.
std::string format1_checksum(std::string_view body);

// checkpoint_format2.cpp

std::string write_format2(const TrainingState& state, const CheckpointInfo& info);
ParsedCheckpoint read_format2(std::string_view file);
std::vector<std::string> format2_keys(const std::vector<NamedVariable>& variables);
/// The value of the metadata's "checksum". It covers all other metadata and every tensor, but not
/// their order in the file, so another safetensors writer may copy a checkpoint.
std::string format2_checksum(const Safetensors& contents);

}  // namespace falconet::train
