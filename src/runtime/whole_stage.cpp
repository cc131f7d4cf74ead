#include "runtime/whole_stage.hpp"

#include "backends/backend.hpp"
#include "runtime/ports.hpp"

namespace falconet {

std::optional<Stage> whole_stage(const ImportedModel& source, const Region& region,
                                 std::span<const SymShape> shapes, ShapeTrace* trace) {
  std::vector<ValueType> states;
  for (const StateInfo& state : source.states) {
    states.push_back(state.initial ? ValueType::tensor(state.type) : ValueType());
  }
  if (source.initialiser) {
    const StageTerminator terminator =
        specialise(StageStart::start_of(*source.initialiser), states, states.size(), 0, evaluate)
            .terminator;
    if (terminator.kind != StageTerminator::Kind::finished) return std::nullopt;
    for (size_t i = 0; i < states.size(); ++i) states[i] = *terminator.results.at(i).value_type;
  }

  std::vector<ValueType> arguments;
  for (size_t i = 0; i < source.inputs.size(); ++i) {
    const ElementType element = type_of(source.inputs[i].info, shapes[i].hints());
    arguments.push_back(ValueType::tensor({element, shapes[i]}));
  }
  arguments.insert(arguments.end(), states.begin(), states.end());
  Stage stage =
      specialise(StageStart::start_of(region), arguments, states.size(), 0, evaluate, trace);
  if (stage.terminator.kind != StageTerminator::Kind::finished) return std::nullopt;
  return stage;
}

}  // namespace falconet
