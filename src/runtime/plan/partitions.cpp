#include "runtime/plan/partitions.hpp"

#include <algorithm>
#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "ops/linear/contraction.hpp"

namespace falconet {
namespace {

/// The node that computes a value's bytes, or null for an input or a constant.
const Node* maker_of(Value value) {
  const Node* node = value ? value.producer() : nullptr;
  while (node != nullptr && node->op->is_view()) node = node->inputs[0].producer();
  return node;
}

/// Stays with one backend while any of its nodes can run, and otherwise keeps the order.
std::vector<Place> in_long_runs(const std::vector<Place>& places, const Backend* first) {
  std::unordered_map<const Node*, size_t> positions;
  std::vector<std::vector<size_t>> readers(places.size());
  std::vector<int> awaited(places.size());
  std::map<const Backend*, std::priority_queue<size_t, std::vector<size_t>, std::greater<>>> ready;
  for (size_t i = 0; i < places.size(); ++i) {
    positions[places[i].node] = i;
    for (const Value& input : places[i].node->inputs) {
      const Node* maker = maker_of(input);
      if (maker == nullptr) continue;
      readers[positions.at(maker)].push_back(i);
      ++awaited[i];
    }
    if (awaited[i] == 0) ready[places[i].backend].push(i);
  }

  std::vector<Place> ordered;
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

std::vector<std::span<Place>> runs_on_devices(std::span<Place> places) {
  std::vector<std::span<Place>> runs;
  for (size_t begin = 0, end = 0; begin < places.size(); begin = end) {
    while (end < places.size() && places[end].backend == places[begin].backend) ++end;
    if (places[begin].backend->is_device()) runs.push_back(places.subspan(begin, end - begin));
  }
  return runs;
}

void order(std::vector<Place>& places) {
  // Which side should start depends on the graph.
  const auto other = std::ranges::find_if(
      places, [&](const Place& it) { return it.backend != places[0].backend; });
  if (other == places.end()) return;
  std::vector<Place> one = in_long_runs(places, places[0].backend);
  std::vector<Place> two = in_long_runs(places, other->backend);
  places = std::move(runs_on_devices(two).size() < runs_on_devices(one).size() ? two : one);
}

/// A rough comparison, in nanoseconds, of the host's work with a submission and its transfers.
bool repays_the_trip(std::span<const Place> run) {
  constexpr double submission = 100'000;
  constexpr double byte_sent = 0.2;
  constexpr double element_computed = 0.5;
  constexpr double multiply_add = 0.02;
  std::unordered_set<const Node*> inside;
  double trip =
      submission + byte_sent * static_cast<double>(run.back().node->outputs[0].type().byte_size());
  double work = 0;
  for (const Place& place : run) {
    work += multiply_add * static_cast<double>(ops::multiply_adds(*place.node)) +
            element_computed * static_cast<double>(place.node->outputs[0].size());
    for (const Value& input : place.node->inputs) {
      if (!input || input.is_constant() || inside.contains(maker_of(input))) continue;
      trip += byte_sent * static_cast<double>(input.type().byte_size());
    }
    inside.insert(place.node);
  }
  return work > trip;
}

}  // namespace

void gather_partitions(std::vector<Place>& places, const Backend* host) {
  const auto is_on_device = [](const Place& it) { return it.backend->is_device(); };
  // A graph that the device runs whole stays there, however small: the user asked for that.
  if (std::ranges::all_of(places, is_on_device) || std::ranges::none_of(places, is_on_device))
    return;
  order(places);
  if (host == nullptr) return;
  for (const std::span<Place> run : runs_on_devices(places)) {
    const auto is_refused = [&](const Place& it) { return host->refusal(*it.node).has_value(); };
    if (repays_the_trip(run) || std::ranges::any_of(run, is_refused)) continue;
    for (Place& place : run) {
      place.reasons.push_back(
          text("{}: the transfers would cost more than it saves", place.backend->name()));
      place.backend = host;
    }
  }
  order(places);
}

}  // namespace falconet
