#include "formats/armnn/layer_table.hpp"

#include <array>

namespace falconet::armnn {
namespace {

constexpr std::array families = {contraction_layers, elementwise_layers, image_layers,
                                 movement_layers,    recurrent_layers,   reduction_layers};

/// A parser's placeholder for an operator that Arm NN lacks. The file doesn't say what it computes.
constexpr int stand_in_code = 54;

}  // namespace

const LayerEntry* find_layer(int code) {
  for (const auto family : families) {
    for (const LayerEntry& entry : family()) {
      if (entry.code == code) return &entry;
    }
  }
  return nullptr;
}

std::string layer_name(int code) {
  if (code == constant_code) return "Constant";
  if (code == input_code) return "Input";
  if (code == stand_in_code) return "StandIn";
  const LayerEntry* entry = find_layer(code);
  return entry != nullptr ? std::string(entry->name) : text("layer type {}", code);
}

std::vector<std::string> layer_names() {
  std::vector<std::string> names{layer_name(constant_code), layer_name(input_code)};
  for (const auto family : families) {
    for (const LayerEntry& entry : family()) names.emplace_back(entry.name);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace falconet::armnn
