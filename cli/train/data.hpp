#pragma once

// Labelled data as it lies on disk, before anything is known of the model.

#include <optional>
#include <string>
#include <vector>

#include "files/npz.hpp"

namespace falconet::cli {

/// The first axis of each tensor counts the samples.
struct Samples {
  /// Where they came from, for messages.
  std::string source;
  /// Arrays under the names of the inputs that they are for, or one with no name for a sole input.
  std::vector<NamedTensor> arrays;
  /// Instead of those, an image file for each sample.
  std::vector<std::string> files;
  Tensor targets;
  /// May be absent.
  Tensor weights;
  /// For files: the folders' names, in the order in which `targets` numbers them.
  std::vector<std::string> classes;

  size_t size() const { return targets.shape()[0]; }
};

struct DataSet {
  Samples training;
  std::optional<Samples> validation;
};

/// Reads IDX files, a .npz file or a folder of images. An array under one of `input_names` is for
/// that input. There is at least one sample in each part.
DataSet read_data(const std::string& path, const std::vector<std::string>& input_names);

/// Lists the images in each subfolder, and names any that doesn't start as an image does.
Samples list_images(const std::string& folder);

/// Numbers the folders' classes by their places in `classes`. Throws if one isn't there.
void renumber(Samples& samples, const std::vector<std::string>& classes);

std::string lower_case(std::string text);

}  // namespace falconet::cli
