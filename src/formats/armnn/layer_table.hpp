#pragma once

// Looks a kind of layer up in the tables of all the families.

#include "formats/armnn/layer.hpp"

namespace falconet::armnn {

/// The codes of the layers that the importer deals with itself.
constexpr int constant_code = 5;
constexpr int input_code = 9;
constexpr int output_code = 11;

/// Null for an unsupported layer, and for a Constant or an Input.
const LayerEntry* find_layer(int code);

/// It names an unsupported layer too.
std::string layer_name(int code);

/// The sorted names of the supported layers.
std::vector<std::string> layer_names();

}  // namespace falconet::armnn
