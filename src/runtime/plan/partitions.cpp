#include "runtime/plan/partitions.hpp"

#include <algorithm>
#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "ops/linear/contraction.hpp"

namespace falconet {
namespace {

Value behind_views(Value value) {
  while (value.producer() != nullptr && value.producer()->op->is_view())
    value = value.producer()->inputs[0];
  return value;
}

/// The node that computes a value's bytes, or null for an input or a constant.
const Node* producer_behind_views(Value value) {
  return value ? behind_views(value).producer() : nullptr;
}

/// A topological order that starts with backend `first`, and stays with a backend as long as any of
/// its nodes is ready. Otherwise it keeps the given order.
std::vector<NodePlacement> grouped_by_backend(const std::vector<NodePlacement>& places,
                                              const Backend* first) {
  std::unordered_map<const Node*, size_t> positions;
  std::vector<std::vector<size_t>> readers(places.size());
  std::vector<int> awaited(places.size());
  std::map<const Backend*, std::priority_queue<size_t, std::vector<size_t>, std::greater<>>> ready;
  for (size_t i = 0; i < places.size(); ++i) {
    positions[places[i].node] = i;
    for (const Value& input : places[i].node->inputs) {
      const Node* producer = producer_behind_views(input);
      if (producer == nullptr) continue;
      readers[positions.at(producer)].push_back(i);
      ++awaited[i];
    }
    if (awaited[i] == 0) ready[places[i].backend].push(i);
  }

  std::vector<NodePlacement> ordered;
  for (auto* queue = &ready[first]; ordered.size() < places.size();) {
    if (queue->empty()) {
      queue = &std::ranges::min_element(ready, {}, [](const auto& entry) {
                 return entry.second.empty() ? SIZE_MAX : entry.second.top();
               })->second;
    }
    const size_t next = queue->top();
    queue->pop();
    ordered.push_back(places[next]);
    for (const size_t reader : readers[next]) {
      if (--awaited[reader] == 0) ready[places[reader].backend].push(reader);
    }
  }
  return ordered;
}

std::vector<std::span<NodePlacement>> device_partitions(std::span<NodePlacement> places) {
  std::vector<std::span<NodePlacement>> partitions;
  for (size_t begin = 0, end = 0; begin < places.size(); begin = end) {
    while (end < places.size() && places[end].backend == places[begin].backend) ++end;
    if (places[begin].backend->is_device())
      partitions.push_back(places.subspan(begin, end - begin));
  }
  return partitions;
}

void order(std::vector<NodePlacement>& places) {
  // Which side should start depends on the graph.
  const auto other = std::ranges::find_if(
      places, [&](const NodePlacement& it) { return it.backend != places[0].backend; });
  if (other == places.end()) return;
  std::vector<NodePlacement> one = grouped_by_backend(places, places[0].backend);
  std::vector<NodePlacement> two = grouped_by_backend(places, other->backend);
  places = std::move(device_partitions(two).size() < device_partitions(one).size() ? two : one);
}

/// Whether the CPU would take longer over this partition than a submission and its transfers do.
/// The costs are rough estimates in nanoseconds.
bool is_worth_transferring(std::span<const NodePlacement> partition,
                           const std::unordered_set<int>& resident_ids) {
  constexpr double submission = 100'000;
  constexpr double byte_sent = 0.2;
  constexpr double element_computed = 0.5;
  constexpr double multiply_add = 0.02;
  std::unordered_set<const Node*> inside;
  const auto cost_of_sending = [&](Value value) {
    if (resident_ids.contains(behind_views(value).id())) return 0.0;
    return byte_sent * static_cast<double>(value.type().byte_size());
  };
  double transfer_cost = submission + cost_of_sending(partition.back().node->outputs[0]);
  double work = 0;
  for (const NodePlacement& place : partition) {
    work += multiply_add * static_cast<double>(ops::multiply_adds(*place.node)) +
            element_computed * static_cast<double>(place.node->outputs[0].size());
    for (const Value& input : place.node->inputs) {
      if (!input || input.is_constant() || inside.contains(producer_behind_views(input))) continue;
      transfer_cost += cost_of_sending(input);
    }
    inside.insert(place.node);
  }
  return work > transfer_cost;
}

}  // namespace

void gather_partitions(std::vector<NodePlacement>& places, const Backend* host,
                       std::span<const Resident> residents) {
  const auto is_on_device = [](const NodePlacement& it) { return it.backend->is_device(); };
  // A graph that the device runs whole stays there, however small: the user asked for that.
  if (std::ranges::all_of(places, is_on_device) || std::ranges::none_of(places, is_on_device))
    return;
  order(places);
  if (host == nullptr) return;
  std::unordered_set<int> resident_ids;
  for (const Resident& it : residents) resident_ids.insert(it.value.id());
  for (const std::span<NodePlacement> partition : device_partitions(places)) {
    const auto is_refused = [&](const NodePlacement& it) {
      return host->refusal(*it.node).has_value();
    };
    if (is_worth_transferring(partition, resident_ids) ||
        std::ranges::any_of(partition, is_refused))
      continue;
    for (NodePlacement& place : partition) {
      place.reasons.push_back(
          text("{}: the transfers would cost more than it saves", place.backend->name()));
      place.backend = host;
    }
  }
  order(places);
}

}  // namespace falconet
