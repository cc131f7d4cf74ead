#pragma once

// What the command takes from a model's metadata. A model that can run is never refused for
// metadata that can't be read: a notice says what is left unused.

#include <optional>
#include <string>
#include <vector>

#include "falconet/model.hpp"
#include "files/labels.hpp"

namespace falconet::cli {

/// Parses the list of numbers under a key. The result is empty if the key is absent, or if its
/// value can't be read.
std::vector<double> metadata_numbers(const Model& model, const std::string& key);

/// The labels under the key "labels", or else those in the file that "labels_file" names, which
/// lies in the zip archive at the end of a TFLite model.
std::optional<Labels> metadata_labels(const Model& model);

}  // namespace falconet::cli
