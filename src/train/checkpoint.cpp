#include "train/checkpoint.hpp"

#include <cmath>
#include <map>

#include "platform/paths.hpp"
#include "train/arguments.hpp"
#include "train/atomic_file.hpp"
#include "train/checkpoint_formats.hpp"

namespace falconet::train {
namespace {

using SavedTensor = ParsedCheckpoint::SavedTensor;

constexpr std::string_view mismatch_remedy =
    "give the model, and the options for what trains and for the optimiser, that it was made with";

void check_counters(const Counters& counters) {
  constexpr int64_t most_steps = int64_t{1} << 62;
  expect(counters.updates >= 0 && counters.accumulated >= 0 && counters.updates <= counters.steps &&
             counters.accumulated <= counters.steps && counters.steps < most_steps &&
             counters.accumulated_weight >= 0 && std::isfinite(counters.accumulated_weight),
         "its count of steps is damaged; use an earlier one");
}

/// Finds the saved tensor of each variable by its key. Throws Error unless they pair off exactly.
std::vector<const SavedTensor*> match_tensors(const std::vector<SavedTensor>& tensors,
                                              const std::vector<NamedVariable>& variables,
                                              const std::vector<std::string>& keys) {
  expect(tensors.size() == variables.size(), "it holds {} tensors, but this trainer has {}; {}",
         tensors.size(), variables.size(), mismatch_remedy);
  // Format 1 may repeat a key, and tensors with equal keys are then paired in their order.
  std::multimap<std::string_view, const SavedTensor*> unmatched;
  for (const SavedTensor& tensor : tensors) unmatched.emplace(tensor.key, &tensor);
  std::vector<const SavedTensor*> matched(keys.size());
  for (size_t i = 0; i < keys.size(); ++i) {
    const auto [first, last] = unmatched.equal_range(keys[i]);
    if (first == last) continue;
    matched[i] = first->second;
    unmatched.erase(first);
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    const Type& type = variables[i].type();
    const SavedTensor& saved = matched[i] != nullptr ? *matched[i] : *unmatched.begin()->second;
    expect(matched[i] != nullptr && saved.shape == to_text(type.shape),
           "it holds '{}' {} where this trainer has '{}' {}; {}", saved.key, saved.shape, keys[i],
           type.shape, mismatch_remedy);
    expect(saved.bytes.size() == type.byte_size(),
           "it is damaged ('{}' has {} bytes, but needs {}); use an earlier one", saved.key,
           saved.bytes.size(), type.byte_size());
  }
  return matched;
}

bool is_same_model(const ModelIdentity& saved, const ModelIdentity& model) {
  return (!model.file.empty() && saved.file == model.file) || saved.frozen == model.frozen;
}

LoadedCheckpoint restore(std::string_view file, const ModelIdentity& model, TrainingState& state,
                         BufferPool& pool) {
  const bool is_old = is_format1(file);
  ParsedCheckpoint saved = is_old ? read_format1(file) : read_format2(file);
  check_counters(saved.counters);
  const std::vector<const SavedTensor*> tensors =
      match_tensors(saved.tensors, state.variables,
                    is_old ? format1_keys(state.variables) : format2_keys(state.variables));
  expect(!saved.model || is_same_model(*saved.model, model),
         "it is of a model with other layers or other frozen weights; {}", mismatch_remedy);

  std::vector<Buffer> buffers;
  for (const SavedTensor* it : tensors)
    buffers.push_back(pool.copy_of(it->bytes.data(), it->bytes.size()));

  // Nothing below throws, so a checkpoint is loaded whole or not at all.
  for (size_t i = 0; i < tensors.size(); ++i) {
    state.variables[i].value.buffer = std::move(buffers[i]);
    state.variables[i].value.device_buffer = nullptr;
  }
  state.counters = saved.counters;
  return {std::move(saved.progress), saved.model.has_value()};
}

}  // namespace

void save_checkpoint(const std::filesystem::path& path, const TrainingState& state,
                     const CheckpointInfo& info) {
  write_atomically(path, write_format2(state, info));
}

LoadedCheckpoint load_checkpoint(const std::filesystem::path& path, const ModelIdentity& model,
                                 TrainingState& state, BufferPool& pool) {
  const Bytes file = Bytes::read_file(path);
  try {
    return restore({file.as<char>(), file.size()}, model, state, pool);
  } catch (const Error& error) {
    fail(error.kind(), "can't continue from '{}': {}", to_utf8(path), error.what());
  }
}

}  // namespace falconet::train
