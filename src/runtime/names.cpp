#include "runtime/names.hpp"

#include <algorithm>

namespace falconet {
namespace {

/// How many names a message gives of a list that isn't short.
constexpr size_t sample_size = 3;

/// From the name of a layer, or of one of its results, to the layer's.
using LayerIndex = std::multimap<std::string_view, std::string_view>;

std::vector<const Region*> bodies_of(const Operator& op) {
  if (const auto* call = std::get_if<Call>(&op.action)) return {call->body.get()};
  if (const auto* loop = std::get_if<Loop>(&op.action)) return {loop->body.get()};
  const auto* branches = std::get_if<If>(&op.action);
  if (branches == nullptr) return {};
  return {branches->then_body.get(), branches->else_body.get()};
}

LayerIndex all_layers(const ImportedModel& source) {
  LayerIndex layers;
  std::set<const Region*> seen;
  for (std::vector<const Region*> pending{source.main.get()}; !pending.empty();) {
    const Region& region = *pending.back();
    pending.pop_back();
    for (const Operator& op : region.operators) {
      const std::string_view layer = op.name.empty() ? op.kind : op.name;
      layers.emplace(layer, layer);
      for (const Slot slot : op.outputs) {
        if (slot != no_slot) layers.emplace(region.slots[slot].name, layer);
      }
      for (const Region* body : bodies_of(op)) {
        if (seen.insert(body).second) pending.push_back(body);
      }
    }
  }
  layers.erase("");
  return layers;
}

/// TFLite's converter joins the names of all the layers that it fused with ';'. A user may give
/// just the first of them, and this returns the full name.
std::string_view in_full(std::string_view name, const LayerIndex& layers) {
  if (layers.contains(name)) return name;
  const std::string start =
      text("{};", name.ends_with(";...") ? name.substr(0, name.size() - 4) : name);
  const auto begins_so = [&](auto entry) {
    return entry != layers.end() && entry->first.starts_with(start);
  };
  const auto first = layers.lower_bound(start);
  if (!begins_so(first)) return name;
  if (begins_so(layers.upper_bound(first->first))) {
    fail(Error::Kind::invalid_argument, "several names start with '{}': give one in full", start);
  }
  return first->first;
}

/// Scores how similar two names are: the number of three-letter substrings of `wanted` that occur
/// in `name`, less a little for each extra letter.
double likeness(std::string_view wanted, std::string_view name) {
  constexpr size_t most_letters = 256;
  double shared = 0;
  for (size_t at = 0; at < std::min(wanted.size(), most_letters); ++at) {
    shared += name.find(wanted.substr(at, 3)) != std::string_view::npos ? 1 : 0;
  }
  return shared - static_cast<double>(name.size()) / most_letters;
}

[[noreturn]] void fail_to_find(std::string_view what, std::string_view wanted,
                               const LayerIndex& layers) {
  std::vector<std::string_view> names;
  for (const auto& [name, layer] : layers) names.push_back(name);
  fail(Error::Kind::invalid_argument, "the model has no {} named '{}'; the nearest names are: {}",
       what, wanted, nearest_to(wanted, names));
}

Slot tensor_named(const ImportedModel& source, std::string_view given, const LayerIndex& layers) {
  const Region& main = *source.main;
  const bool is_exact = std::ranges::count(main.slots, given, &SlotInfo::name) > 0;
  const std::string_view name = is_exact ? given : in_full(given, layers);
  std::vector<Slot> found;
  for (Slot slot = 0; slot < std::ssize(main.slots) && !name.empty(); ++slot) {
    if (main.slots[slot].name == name) found.push_back(slot);
  }
  const bool is_tensor = !found.empty();
  for (const Operator& op : main.operators) {
    const auto first = std::ranges::find_if(op.outputs, [](Slot slot) { return slot != no_slot; });
    if (!is_tensor && op.name == name && first != op.outputs.end()) found.push_back(*first);
  }
  // A variable has a slot for each time that it is read.
  const bool is_variable = std::ranges::count(source.states, name, &StateInfo::name) > 0;
  if (found.size() > 1 && !is_variable) {
    fail(Error::Kind::invalid_argument, "the name '{}' is ambiguous: {} of the model's {} have it",
         name, found.size(), is_tensor ? "tensors" : "layers");
  }
  if (!found.empty()) return found.back();
  if (!layers.contains(name)) fail_to_find("tensor or layer", name, layers);
  fail(Error::Kind::invalid_argument,
       "'{}' lies within a branch or a loop, where it may have no value or many: ask for a tensor "
       "of the main graph",
       name);
}

}  // namespace

std::string list_of(std::span<const std::string_view> names) {
  if (names.empty()) return "none";
  const size_t listed = names.size() <= short_list_size ? names.size() : sample_size;
  std::string list;
  for (size_t i = 0; i < listed; ++i) list += text("{}'{}'", i == 0 ? "" : ", ", names[i]);
  return listed == names.size() ? list : text("{} and {} more", list, names.size() - listed);
}

std::string nearest_to(std::string_view wanted, std::span<const std::string_view> names) {
  std::set<std::pair<double, std::string_view>> ranked;
  for (const std::string_view name : names) ranked.emplace(-likeness(wanted, name), name);
  std::vector<std::string_view> nearest;
  for (const auto& [rank, name] : ranked) {
    if (nearest.size() < sample_size) nearest.push_back(name);
  }
  return list_of(nearest);
}

std::set<std::string_view> layers_named(const ImportedModel& source,
                                        const std::vector<std::string>& names) {
  if (names.empty()) return {};
  const LayerIndex layers = all_layers(source);
  std::set<std::string_view> found;
  for (const std::string& name : names) {
    auto [first, last] = layers.equal_range(in_full(name, layers));
    if (first == last) fail_to_find("layer", name, layers);
    for (; first != last; ++first) found.insert(first->second);
  }
  return found;
}

std::vector<Slot> tensors_named(const ImportedModel& source,
                                const std::vector<std::string>& names) {
  const LayerIndex layers = all_layers(source);
  std::vector<Slot> slots;
  for (const std::string& name : names) slots.push_back(tensor_named(source, name, layers));
  return slots;
}

}  // namespace falconet
