#include "quantise/network.hpp"

#include <cmath>

namespace falconet::quantiser {
namespace {

/// Fewer weights than this would save less than the operators that expand them take.
constexpr int64_t least_stored_weights = 256;
constexpr float largest_float16 = 65504;

std::string obstacle_for(const Layer& layer, const Target& target, bool is_in_main_graph) {
  const Weights& weights = *layer.weights;
  if (target.quantises_activations() && !is_in_main_graph)
    return "calibration doesn't reach a branch, a loop or another signature";
  if (weights.size() < (layer.is_contraction() ? 1 : least_stored_weights))
    return "it has too few weights to gain anything";
  const float largest = largest_magnitude(weights);
  if (!std::isfinite(largest)) return "its weights aren't all finite";
  if (target.weight_bits == 16 && weights.dtype == DType::float16)
    return "its weights are fp16 already";
  if (target.weight_bits == 16 && largest > largest_float16)
    return "its weights are too large for fp16";
  return {};
}

}  // namespace

void settle_role(Layer& layer, const Target& target, bool is_in_main_graph) {
  if (!target.quantises_activations()) layer.role = Role::stores_weights;
  if (layer.obstacle.empty()) layer.obstacle = obstacle_for(layer, target, is_in_main_graph);
  if (!layer.obstacle.empty()) layer.role = Role::none;
}

}  // namespace falconet::quantiser
