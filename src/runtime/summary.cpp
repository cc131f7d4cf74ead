#include <algorithm>

#include "backends/backend.hpp"
#include "ops/contraction.hpp"
#include "passes/specialise.hpp"
#include "runtime/memory_errors.hpp"
#include "runtime/model.hpp"
#include "runtime/ports.hpp"

namespace falconet {
namespace {

std::optional<int64_t> count_multiply_adds(const Source& source, std::span<const Shape> shapes) {
  std::vector<Form> states;
  for (const StateInfo& state : source.states) {
    states.push_back(state.initial ? Form::tensor(state.type) : Form());
  }
  if (source.initialiser) {
    const Ending ending =
        specialise(Position::start_of(*source.initialiser), states, states.size(), 0, evaluate)
            .ending;
    if (ending.kind != Ending::Kind::finished) return std::nullopt;
    for (size_t i = 0; i < states.size(); ++i) states[i] = *ending.results.at(i).form;
  }

  std::vector<Form> arguments;
  for (size_t i = 0; i < source.inputs.size(); ++i) {
    const TensorInfo& info = source.inputs[i].info;
    if (shapes.empty() && !info.shape) return std::nullopt;
    arguments.push_back(
        Form::tensor(type_of(info, shapes.empty() ? default_shape(info) : shapes[i])));
  }
  arguments.insert(arguments.end(), states.begin(), states.end());
  const Stage stage =
      specialise(Position::start_of(*source.main), arguments, states.size(), 0, evaluate);
  if (stage.ending.kind != Ending::Kind::finished) return std::nullopt;

  const Uses uses(*stage.graph);
  int64_t count = 0;
  for (const Node* node : uses.live_nodes()) count = checked_add(count, ops::multiply_adds(*node));
  return count;
}

}  // namespace

ModelSummary Model::summary(std::span<const Shape> shapes) const {
  if (!shapes.empty()) check_input_count(inputs(), shapes.size());
  const Source& source = impl_->source;
  for (size_t i = 0; i < shapes.size(); ++i) {
    check_input_shape(inputs()[i], shapes[i], source.resizable_batch);
  }
  ModelSummary summary{source.format, source.operator_counts, source.parameters};
  try {
    summary.multiply_adds = with_memory_errors([&] { return count_multiply_adds(source, shapes); });
  } catch (const Error&) {
    // Extents of 1 are only a guess, and an image of one pixel suits few networks.
    if (!shapes.empty() || std::ranges::all_of(inputs(), is_fixed)) throw;
  }
  return summary;
}

}  // namespace falconet
