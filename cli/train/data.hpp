#pragma once

// Data as it lies on disk, before anything is known of the model.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "files/npz.hpp"

namespace falconet::cli {

/// A set of samples. The first axis of each tensor indexes the samples.
struct Samples {
  /// Where they came from, for messages.
  std::string source;
  /// An array for each input, under the input's name. For a model of one input, the name may be
  /// empty.
  std::vector<NamedTensor> arrays;
  /// For a folder of images, there are no arrays, but a file for each sample.
  std::vector<std::string> files;
  /// It has no storage if the samples have no labels.
  Tensor targets;
  /// The samples' weights in the loss. It has no storage if there are none.
  Tensor weights;
  /// For a folder of images: the subfolders' names, by the class indices in `targets`.
  std::vector<std::string> classes;

  size_t size() const { return arrays.empty() ? files.size() : arrays[0].tensor.shape()[0]; }
};

struct DataSet {
  Samples training;
  std::optional<Samples> validation;
};

enum class Targets : uint8_t { required, optional };

/// Gives the arrays of the .npz file at a path.
using NpzReader = std::function<std::vector<NamedTensor>(const std::string& path)>;

/// Reads IDX files, a .npz file or a folder of images. An array whose name is among `input_names`
/// feeds that input. Each split of the result has at least one sample. Without `read_arrays`, a
/// .npz file is read whole.
DataSet read_data(const std::string& path, const std::vector<std::string>& input_names,
                  Targets targets = Targets::required, const NpzReader& read_arrays = {});

/// Lists the images in each subfolder, which is a class. If `targets` are optional and there are
/// no subfolders, it lists the folder's own, without labels. Throws for a file that has an image's
/// extension but not its signature.
Samples list_images(const std::string& folder, Targets targets);

/// Changes each sample's class index to its folder's position in `classes`. Throws if a folder
/// isn't among them.
void renumber(Samples& samples, const std::vector<std::string>& classes);

std::string lower_case(std::string text);

}  // namespace falconet::cli
