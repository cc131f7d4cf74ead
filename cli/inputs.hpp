#pragma once

#include <optional>
#include <string>
#include <vector>

#include "image_input.hpp"
#include "ports.hpp"

namespace falconet::cli {

/// Reads the files of -i. The result has a tensor for each port, without storage where no file
/// gives one. Types and shapes are left for the session to check.
std::vector<Tensor> read_inputs(const Ports& ports, const Options& options);

/// An image file's contents, and how they were fed to the model.
struct Picture {
  std::string bytes;
  Framing framing;
};

/// The input that a run's results are about: a folder of images, or else the first image.
struct Pictures {
  std::string path;
  size_t port = 0;
  ImageInput input;
  /// Empty for a folder.
  std::optional<Picture> single;

  bool is_folder() const { return !single; }
};

struct Inputs {
  std::vector<Tensor> tensors;
  std::optional<Pictures> pictures;
};

/// As `read_inputs`, but one input may be a folder, whose tensor is left without storage.
Inputs collect_inputs(const Ports& ports, const Options& options);

}  // namespace falconet::cli
