#pragma once

// The forms of `falconet run` that give a line of JSON for each of many pictures.

#include <algorithm>
#include <ranges>

#include "files/file.hpp"
#include "inputs.hpp"
#include "message.hpp"

namespace falconet::cli {

inline bool writes_json(const Options& options) { return extension_of(options.output) == ".jsonl"; }

/// Calls `run`, which runs a model on a picture in `input`. Many models leave their size open, but
/// take only multiples of their stride, so an error then says how to choose one.
template <class Run>
auto with_size_hint(const TensorInfo& input, const Run& run) {
  try {
    return run();
  } catch (const Error& error) {
    const bool is_open =
        !input.shape || std::ranges::count(*input.shape | std::views::drop(1), -1) > 0;
    if (!is_open || error.kind() != Error::Kind::invalid_argument) throw;
    fail(error.what(),
         ". If the model takes only some sizes, such as multiples of 32, give input '", input.name,
         "' one with --shape");
  }
}

/// `inputs.pictures` is a folder.
void run_on_folder(Session& session, const Inputs& inputs, const Options& options);

/// `inputs.pictures` is a stream of frames.
void run_on_frames(const InputPorts& ports, const Inputs& inputs, const Options& options);

}  // namespace falconet::cli
