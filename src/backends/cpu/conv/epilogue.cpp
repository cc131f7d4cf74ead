#include "backends/cpu/conv/epilogue.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace falconet::cpu {
namespace {

using ops::Expression;
using ops::Instruction;
using ops::Scalar;

std::span<const int> operands_of(const Instruction& instruction) {
  const bool leaf = instruction.op == Scalar::input || instruction.op == Scalar::literal;
  return std::span(instruction.operands).first(leaf ? 0 : ops::operand_count(instruction.op));
}

/// Returns the only instruction that uses instruction `index`, or -1 if it has no use or several.
int sole_use(const Expression& expression, int index) {
  int use = -1;
  for (int i = index + 1; i < std::ssize(expression); ++i) {
    for (const int operand : operands_of(expression[i])) {
      if (operand != index) continue;
      if (use >= 0) return -1;
      use = i;
    }
  }
  return use;
}

OutputParams unclamped_output_params(const Type& type) {
  if (is_float(type.dtype) || type.dtype == DType::int32) {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    return {type.dtype, -infinity, infinity};
  }
  return {type.dtype, static_cast<float>(lowest_of(type.dtype)),
          static_cast<float>(highest_of(type.dtype)), type.zero_point()};
}

/// Finds the residual add and clamps at the start of `expression`, whose input 0 is the kernel's
/// result, and records them in the epilogue for the kernel to do. Returns the instruction whose
/// value the kernel then produces, or -1 if it can take over nothing.
int fold_into_kernel(const Expression& expression, bool takes_residual, Epilogue& epilogue) {
  const auto is_result = [](const Instruction& it) {
    return it.op == Scalar::input && it.operands[0] == 0;
  };
  if (std::ranges::count_if(expression, is_result) != 1 ||
      epilogue.output_params.dtype == DType::int32)
    return -1;
  int at = static_cast<int>(std::ranges::find_if(expression, is_result) - expression.begin());
  OutputParams& output_params = epilogue.output_params;
  for (int use = 0; (use = sole_use(expression, at)) >= 0; at = use, takes_residual = false) {
    const Instruction& it = expression[use];
    if (operands_of(it).size() != 2) break;
    const Instruction& other = expression[it.operands[it.operands[0] == at ? 1 : 0]];
    if ((it.op == Scalar::max || it.op == Scalar::min) && other.op == Scalar::literal &&
        !std::isnan(other.real)) {
      const float bound = is_float(other.dtype) ? static_cast<float>(other.real)
                                                : static_cast<float>(other.integer);
      // Both bounds move if the new one lies beyond the other.
      const auto tighten = [&](float old) {
        return it.op == Scalar::max ? std::max(old, bound) : std::min(old, bound);
      };
      output_params.low = tighten(output_params.low);
      output_params.high = tighten(output_params.high);
    } else if (takes_residual && it.op == Scalar::add && is_float(it.dtype) &&
               other.op == Scalar::input &&
               epilogue.inputs[other.operands[0]].size() == epilogue.output.size()) {
      epilogue.residual = other.operands[0];
    } else {
      break;
    }
  }
  return at;
}

/// A Map's expression with its inputs renumbered, and the types of those inputs.
struct AbsorbedMap {
  Expression expression;
  std::vector<Type> types;
};

/// Makes the Map `reader` part of the epilogue's step. `result` becomes its input 0, and its other
/// inputs are appended to the epilogue's, whose last entry stands for input 0.
AbsorbedMap absorb_map(const Node& reader, Value result, Epilogue& epilogue, StepBuilder& builder) {
  builder.absorb(reader);
  for (const auto origin : reader.origins) {
    if (std::ranges::count(epilogue.origins, origin) == 0) epilogue.origins.push_back(origin);
  }
  AbsorbedMap absorbed{reader.as<ops::Map>()->expression, {result.type()}};
  std::vector<int> positions;
  for (const Value& input : reader.inputs) {
    positions.push_back(input == result ? 0 : static_cast<int>(absorbed.types.size()));
    if (input == result) continue;
    epilogue.inputs.push_back(input);
    absorbed.types.push_back(input.type());
  }
  for (Instruction& it : absorbed.expression) {
    if (it.op == Scalar::input) it.operands[0] = positions[it.operands[0]];
  }
  return absorbed;
}

}  // namespace

Epilogue::Epilogue(const Node& node, bool takes_residual, StepBuilder& builder)
    : output_params(unclamped_output_params(node.outputs[0].type())),
      output(node.outputs[0]),
      origins(node.origins) {
  const Value result = output;
  const Node* reader = builder.absorbable_reader(result);
  const auto* fused = reader != nullptr ? reader->as<ops::Map>() : nullptr;
  if (fused == nullptr || fused->shape != result.shape()) return;
  output = reader->outputs[0];
  auto [expression, types] = absorb_map(*reader, result, *this, builder);
  const int given = fold_into_kernel(expression, takes_residual, *this);
  if (given + 1 == std::ssize(expression)) return;
  // That instruction becomes input 0. The ones before it are then dead, and VectorProgram leaves
  // them out.
  if (given >= 0) expression[given] = {Scalar::input, result.dtype(), {0}};
  map.emplace(expression, types, result.shape(), builder.target.isa);
}

void Epilogue::absorb_sequel(StepBuilder& builder) {
  const Uses& uses = builder.context.uses;
  if (!map || !uses.is_output(output) || uses.readers(output).size() != 1) return;
  const Node& reader = *uses.readers(output).front();
  const Value result = reader.outputs[0];
  if (reader.as<ops::Map>() == nullptr || !builder.is_pending(reader) ||
      result.shape() != output.shape() || result.dtype() != output.dtype()) {
    return;
  }
  const size_t inputs_at = inputs.size();
  inputs.emplace_back();
  const auto [expression, types] = absorb_map(reader, output, *this, builder);
  sequel.emplace(
      Sequel{MapRunner(expression, types, result.shape(), builder.target.isa), inputs_at, result});
}

}  // namespace falconet::cpu
