// Joins two models into one, by laying their operators end to end in one region.

#include "falconet/join.hpp"

#include <algorithm>
#include <set>

#include "ops/elementwise/quantise.hpp"
#include "runtime/api_call.hpp"
#include "runtime/model.hpp"
#include "runtime/ports.hpp"

namespace falconet {
namespace {

/// For each linked input of the second model, the output of the first.
using LinkedPorts = std::map<size_t, size_t>;

LinkedPorts linked_ports(const Model& first, const Model& second,
                         const std::map<std::string, std::string>& links) {
  LinkedPorts linked;
  for (const auto& [input, output] : links)
    linked[second.input_index(input)] = first.output_index(output);
  if (!links.empty()) return linked;
  if (first.outputs().size() != second.inputs().size() || second.inputs().empty()) {
    fail(Error::Kind::invalid_argument,
         "the first model has {} outputs, and the second {} inputs: say which to link",
         first.outputs().size(), second.inputs().size());
  }
  for (size_t i = 0; i < second.inputs().size(); ++i) linked[i] = i;
  return linked;
}

void check_link(const TensorInfo& output, const TensorInfo& input, const ImportedModel& second) {
  if (output.dtype != input.dtype && !output.quantisation && !input.quantisation) {
    fail(Error::Kind::invalid_argument, "output '{}' is {}, so it can't feed input '{}' of {}",
         output.name, output.dtype, input.name, input.dtype);
  }
  if (!output.shape || !input.shape) return;
  // An open extent may turn out to be whatever the input needs.
  Shape shape = *output.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t needed = axis < input.shape->size() ? (*input.shape)[axis] : 1;
    if (shape[axis] < 0) shape[axis] = std::max<int64_t>(needed, 1);
  }
  check_input_shape(input, shape, second);
}

/// It keeps both models alive, since their translations may refer to their files.
Translation link_translation(const Model& first, const Model& second, size_t index) {
  return [first, second, index](const Operands& it) {
    const TensorInfo& input = second.inputs()[index];
    const Value x = it.inputs[0];
    Shape shape;
    for (int axis = 0; axis < x.rank(); ++axis) {
      // Converting an extent guards it, which an open dimension mustn't suffer.
      const bool is_declared =
          input.shape && axis < std::ssize(*input.shape) && (*input.shape)[axis] >= 0;
      shape.push_back(is_declared ? int64_t{x.dim(axis)} : x.dim(axis).hint());
    }
    check_input_shape(input, shape, second.impl()->source);
    const ElementType element = type_of(input, {}).element();
    if (x.type().element() == element) return Values{x};
    // Plain integers are the raw values of a quantised tensor of their type.
    if (x.dtype() == element.dtype && !(x.type().is_quantised() && element.is_quantised())) {
      return Values{element.is_quantised() ? ops::marked(x, element.quantisation) : ops::raw(x)};
    }
    return Values{ops::quantise(x, element)};
  };
}

void check_distinct_names(const std::vector<Port>& ports, std::string_view role) {
  std::set<std::string_view> names;
  for (const Port& port : ports) {
    if (names.insert(port.info.name).second) continue;
    fail(Error::Kind::invalid_argument, "the joined model would have two {}s named '{}'", role,
         port.info.name);
  }
}

/// Fills in the result's region and ports.
void join_regions(const Model& first, const Model& second, const LinkedPorts& linked,
                  ImportedModel& joined) {
  const ImportedModel& head = first.impl()->source;
  const ImportedModel& tail = second.impl()->source;
  const auto main = std::make_shared<Region>(*head.main);
  const auto moved = [offset = static_cast<Slot>(main->slots.size())](Slot slot) {
    return slot == no_slot ? no_slot : slot + offset;
  };
  main->slots.insert(main->slots.end(), tail.main->slots.begin(), tail.main->slots.end());
  joined.inputs = head.inputs;
  std::set<size_t> used;
  for (size_t i = 0; i < tail.inputs.size(); ++i) {
    const Slot slot = moved(tail.main->inputs[i]);
    if (const auto link = linked.find(i); link != linked.end()) {
      check_link(first.outputs()[link->second], second.inputs()[i], tail);
      used.insert(link->second);
      main->operators.push_back({tail.inputs[i].info.name,
                                 "Link",
                                 {head.main->outputs[link->second]},
                                 {slot},
                                 link_translation(first, second, i)});
    } else {
      main->inputs.push_back(slot);
      joined.inputs.push_back(tail.inputs[i]);
    }
  }
  for (Operator op : tail.main->operators) {
    std::ranges::transform(op.inputs, op.inputs.begin(), moved);
    std::ranges::transform(op.outputs, op.outputs.begin(), moved);
    main->operators.push_back(std::move(op));
  }
  joined.outputs = tail.outputs;
  main->outputs.clear();
  std::ranges::transform(tail.main->outputs, std::back_inserter(main->outputs), moved);
  for (size_t i = 0; i < head.outputs.size(); ++i) {
    if (used.contains(i)) continue;
    main->outputs.push_back(head.main->outputs[i]);
    joined.outputs.push_back(head.outputs[i]);
  }
  joined.main = main;
}

Model join_models(const Model& first, const Model& second, const LinkedPorts& linked) {
  const ImportedModel& head = first.impl()->source;
  const ImportedModel& tail = second.impl()->source;
  // A translation finds a variable by its index, so two lists of them can't be merged.
  if (!head.states.empty() && !tail.states.empty()) {
    unsupported("both models have variables, so they can't be joined: give each a session");
  }
  const ImportedModel& stateful = head.states.empty() ? tail : head;
  ImportedModel joined{.format = head.format == tail.format ? head.format : "builder",
                       .resizable_batch = head.resizable_batch && tail.resizable_batch,
                       .resizable = head.resizable,
                       .states = stateful.states,
                       .initialiser = stateful.initialiser,
                       .operator_counts = head.operator_counts,
                       .parameters = head.parameters + tail.parameters,
                       .notices = head.notices};
  for (const auto& [kind, count] : tail.operator_counts) joined.operator_counts[kind] += count;
  joined.notices.insert(joined.notices.end(), tail.notices.begin(), tail.notices.end());
  join_regions(first, second, linked, joined);
  check_distinct_names(joined.inputs, "input");
  check_distinct_names(joined.outputs, "output");

  // There is one cache of packed weights, and it pays to share the larger model's.
  const Model& larger = head.parameters > tail.parameters ? first : second;
  Model result = derived_model(*larger.impl(), std::move(joined));
  Model::Impl& made = *result.impl();
  made.metadata = second.impl()->metadata;
  made.metadata_fault = second.impl()->metadata_fault;
  for (const char* key : {"mean", "std"}) {
    made.metadata.erase(key);
    const auto found = first.impl()->metadata.find(key);
    if (found != first.impl()->metadata.end()) made.metadata.insert(*found);
  }
  return result;
}

}  // namespace

Model join(const Model& first, const Model& second,
           const std::map<std::string, std::string>& links) {
  return within(second.impl()->budget, [&] {
    return join_models(runnable(first), runnable(second), linked_ports(first, second, links));
  });
}

}  // namespace falconet
