#include "runtime/plan/residents.hpp"

#include <algorithm>
#include <unordered_set>

#include "ops/movement/in_place.hpp"

namespace falconet {

bool is_update_in_place(const Node& node) {
  return node.as<ops::Append>() != nullptr || node.as<ops::Overwrite>() != nullptr;
}

std::vector<Resident> residents_of(const Graph& graph, const Residency& residency) {
  std::vector<Resident> residents;
  for (size_t i = 0; i < residency.inputs.size(); ++i) {
    if (residency.inputs[i]) residents.push_back({graph.inputs()[i], i});
  }
  const bool has_inputs = !residents.empty();
  if (!has_inputs && residency.registered_outputs.empty()) return residents;
  std::unordered_set<int> listed;
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    Value value = graph.outputs[i];
    while (value.producer() != nullptr && value.producer()->op->is_view())
      value = value.producer()->inputs[0];
    const Node* producer = value.producer();
    if (producer == nullptr) continue;
    const bool stays = (i < residency.outputs.size() && residency.outputs[i]) ||
                       (is_update_in_place(*producer) && value == producer->outputs[0]);
    const bool is_registered = std::ranges::count(residency.registered_outputs, i) > 0;
    if (((has_inputs && stays) || is_registered) && listed.insert(value.id()).second)
      residents.push_back({value, graph.inputs().size() + i});
  }
  return residents;
}

}  // namespace falconet
