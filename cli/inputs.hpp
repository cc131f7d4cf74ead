#pragma once

// Reads the files that -i names, and matches them to the model's inputs.

#include <optional>
#include <string>
#include <vector>

#include "image_input.hpp"
#include "ports.hpp"

namespace falconet::cli {

/// Returns a tensor for each port, which has no storage if no file was given for it. The session
/// checks their types and shapes later.
std::vector<Tensor> read_inputs(const InputPorts& ports, const Options& options);

/// An image file's bytes, and how the picture was resized for the model.
struct SingleImage {
  std::string bytes;
  ImageGeometry geometry;
};

/// The image input that a run's results refer to: the folder of images if one was given, and
/// otherwise the first image.
struct ImageSource {
  std::string path;
  size_t port = 0;
  ImagePreprocessor preprocessor;
  /// Empty for a folder.
  std::optional<SingleImage> single;

  bool is_folder() const { return !single; }
};

struct Inputs {
  std::vector<Tensor> tensors;
  std::optional<ImageSource> pictures;
};

/// As `read_inputs`, but one input may be a folder, whose tensor is left without storage.
Inputs collect_inputs(const InputPorts& ports, const Options& options);

}  // namespace falconet::cli
