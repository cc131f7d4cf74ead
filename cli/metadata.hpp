#pragma once

// What the command takes from a model's metadata. A model that can run is never refused for
// metadata that can't be read: a notice says what is left unused.

#include <optional>
#include <string>
#include <vector>

#include "falconet/model.hpp"
#include "files/labels.hpp"

namespace falconet::cli {

/// Empty if the key is absent.
std::vector<double> metadata_numbers(const Model& model, const std::string& key);

/// Those under "labels", or in the file that "labels_file" names in a TFLite model's archive.
std::optional<Labels> metadata_labels(const Model& model);

}  // namespace falconet::cli
