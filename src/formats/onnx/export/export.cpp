// Runs the phases of an export, which phases.hpp describes. If the result isn't right for every
// extent of a dimension, that dimension is fixed and the phases run again.

#include <algorithm>

#include "formats/onnx/export/phases.hpp"

namespace falconet::onnx {
namespace {

constexpr const char* batch_name = "batch";

void rename_dimension(std::vector<TensorInfo>& inputs, std::string from, const std::string& to) {
  for (TensorInfo& input : inputs) std::ranges::replace(input.dimension_names, from, to);
}

/// Names the first axis "batch", and any other open dimension without a name after its place.
std::vector<TensorInfo> with_all_dimensions_named(std::vector<TensorInfo> inputs) {
  writer::UniqueNames taken;
  for (const TensorInfo& input : inputs) {
    for (const std::string& name : input.dimension_names) taken.take(name);
  }
  const auto starts_with_batch = [](const TensorInfo& input) {
    return input.dimension_names[0] == batch_name;
  };
  if (std::ranges::none_of(inputs, starts_with_batch)) {
    rename_dimension(inputs, batch_name, taken.take(batch_name));
  }
  for (TensorInfo& input : inputs) {
    std::vector<std::string>& names = input.dimension_names;
    if (!names[0].empty()) rename_dimension(inputs, names[0], batch_name);
    names[0] = batch_name;
    for (size_t axis = 1; axis < names.size(); ++axis) {
      if ((*input.shape)[axis] >= 0 || !names[axis].empty()) continue;
      names[axis] = taken.take(text("{}_{}", input.name, axis));
    }
  }
  return inputs;
}

/// Whether the model rejects a change to this symbol alone.
bool rejects_own_extent(const writer::TracedModel& model, size_t symbol,
                        const GraphForShapes& graph_for) {
  Shape extents = model.inputs.symbols.hints();
  extents[symbol] *= 2;
  try {
    graph_for(passes::SymbolicInputs(model.dimensions, extents).shapes);
    return false;
  } catch (const Error&) {
    return true;
  }
}

/// If the model needs two dimensions to be equal, gives them one name and returns true.
bool merge_equal_dimensions(std::vector<TensorInfo>& inputs, const writer::TracedModel& model,
                            const GraphForShapes& graph_for) {
  const SymShape& symbols = model.inputs.symbols;
  const auto position = [&](SymInt number) -> size_t {
    return std::ranges::find_if(symbols, [&](SymInt it) { return it.is_same(number); }) -
           symbols.begin();
  };
  for (const ShapeTrace::Guard& guard : model.inputs.trace->guards()) {
    const auto [first, second] = std::minmax({position(guard.a), position(guard.b)});
    if (guard.relation != ShapeTrace::Relation::equal || second == symbols.size()) continue;
    if (first == second || !rejects_own_extent(model, second, graph_for)) continue;
    rename_dimension(inputs, model.dimensions.names()[second], model.dimensions.names()[first]);
    return true;
  }
  return false;
}

/// Gives a dimension its extent in the sample shapes, and returns that.
int64_t fix_dimension(std::vector<TensorInfo>& inputs, const std::string& name,
                      const std::vector<Shape>& sample_shapes) {
  std::optional<int64_t> extent;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (size_t axis = 0; axis < inputs[i].shape->size(); ++axis) {
      if (inputs[i].dimension_names[axis] != name) continue;
      extent = (*inputs[i].shape)[axis] = extent.value_or(sample_shapes[i][axis]);
      inputs[i].dimension_names[axis].clear();
    }
  }
  return extent.value();
}

}  // namespace

Export export_model(const GraphForShapes& graph_for, const Interface& interface) {
  using namespace writer;
  std::vector<TensorInfo> inputs = with_all_dimensions_named(interface.inputs);
  Export result;
  const auto fix = [&](const std::string& name, std::string_view reason) {
    result.notices.push_back(text("the exported model has the dimension '{}' fixed at {}, since {}",
                                  name, fix_dimension(inputs, name, interface.sample_shapes),
                                  reason));
  };
  while (true) {
    const passes::OpenDimensions dimensions(inputs);
    const std::vector<std::string>& names = dimensions.names();
    std::unique_ptr<Graph> graph;
    std::optional<passes::SymbolicInputs> traced;
    try {
      traced = passes::trace_open(dimensions, [&](const passes::SymbolicInputs& given) {
        graph = graph_for(given.shapes);
      });
    } catch (const Error& error) {
      if (names.size() == 1) throw;
      fix(names.back(), text("the model rejects other extents: {}", error.what()));
      continue;
    }
    const TracedModel model{dimensions, *traced, *graph, traced->trace->guards().size()};
    if (merge_equal_dimensions(inputs, model, graph_for)) continue;
    OnnxGraph written = write_graph(*to_onnx_layout(*graph), interface, *traced->trace);
    const std::optional<Restriction> restriction = find_restriction(model, graph_for);
    if (!restriction) {
      result.bytes = serialise(std::move(written), interface, names);
      return result;
    }
    const std::string culprit =
        restriction->layer.empty() ? "the model" : text("layer '{}'", restriction->layer);
    if (restriction->symbol == 0) {
      unsupported(
          "{} can't be exported to ONNX with an open batch size: what it does depends on that size",
          culprit);
    }
    fix(names[restriction->symbol], text("what {} does depends on its extent", culprit));
  }
}

}  // namespace falconet::onnx
