#pragma once

// The forms of `falconet run` that give a line of JSON for each of many pictures.

#include "files/file.hpp"
#include "inputs.hpp"

namespace falconet::cli {

inline bool writes_json(const Options& options) { return extension_of(options.output) == ".jsonl"; }

/// `inputs.pictures` is a folder.
void run_on_folder(Session& session, const Inputs& inputs, const Options& options);

/// `inputs.pictures` is a stream of frames.
void run_on_frames(const InputPorts& ports, const Inputs& inputs, const Options& options);

}  // namespace falconet::cli
