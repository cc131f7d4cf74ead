#include "runtime/plan/step_info.hpp"

#include <algorithm>

#include "ir/compact_tensor.hpp"
#include "ops/elementwise/round_activations.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/in_place.hpp"
#include "ops/movement/indexing.hpp"
#include "runtime/plan/residents.hpp"

namespace falconet {
namespace {

/// How much of an input a node reads. One that picks elements reads no more than it writes.
int64_t bytes_read(Value input, const Node* node) {
  const bool picks = node != nullptr && (node->as<ops::Copy>() || node->as<ops::Gather>());
  const size_t most = picks ? node->outputs[0].type().byte_size() : SIZE_MAX;
  return static_cast<int64_t>(std::min(input.type().byte_size(), most));
}

/// For a Step or a StepPart. Constants are left to `count_nodes`, since a kernel may have packed
/// them.
template <class Unit>
StepInfo describe(const Unit& unit, const Backend* backend) {
  StepInfo info{unit.name, unit.origins, backend, unit.outputs};
  const Node* last = unit.outputs.empty() ? nullptr : unit.outputs[0].producer();
  if (!unit.outputs.empty()) info.type = unit.outputs[0].type();
  if (last != nullptr && is_update_in_place(*last)) {
    // It reads and writes only the new rows, and an Overwrite saves the old ones too.
    info.bytes = last->as<ops::Append>() ? 2 * bytes_read(last->inputs[1], nullptr)
                                         : 4 * bytes_read(last->inputs[2], nullptr);
    return info;
  }
  for (const Value& input : unit.inputs) {
    if (input && !input.is_constant()) info.bytes += bytes_read(input, last);
  }
  for (const Value& output : unit.outputs) info.bytes += bytes_read(output, nullptr);
  return info;
}

/// The bytes of a device's step, leaving out its residents.
int64_t bytes_transferred(const Step& step) {
  int64_t bytes = 0;
  for (const Values* values : {&step.inputs, &step.outputs}) {
    for (const Value& value : *values) bytes += bytes_read(value, nullptr);
  }
  for (const Resident& it : step.residents) bytes -= bytes_read(it.value, nullptr);
  return bytes;
}

/// A node that writes no step's output was fused into the step of the node that reads it.
void count_nodes(std::vector<StepInfo>& steps, const Graph& graph, const Uses& uses) {
  std::vector<StepInfo*> writers(graph.value_count());
  const auto claim = [&](const Values& values, StepInfo* writer) {
    for (const Value& value : values) {
      if (value && writers[value.id()] == nullptr) writers[value.id()] = writer;
    }
  };
  for (StepInfo& step : steps) {
    for (StepInfo& part : step.parts) claim(part.outputs, &part);
    claim(step.outputs, &step);
  }
  for (auto live = uses.live_nodes().rbegin(); live != uses.live_nodes().rend(); ++live) {
    const Node& node = **live;
    const auto written =
        std::ranges::find_if(node.outputs, [&](Value output) { return writers[output.id()]; });
    if (written == node.outputs.end()) continue;
    StepInfo& step = *writers[written->id()];
    if (const int64_t count = ops::multiply_adds(node); count > 0) {
      step.multiply_adds = checked_add(step.multiply_adds, count);
      const bool is_bf16 = ops::rounds_to_bfloat16(node.inputs[0].dtype(), node.inputs[1].dtype());
      step.operands = node.inputs[is_bf16 ? 1 : 0].dtype();
    }
    const bool is_compact = step.multiply_adds > 0 && node.inputs.size() > 1 &&
                            step.weight_bytes > 0 && compact_form_of(node.inputs[1]) != nullptr &&
                            step.weight_format != name_of(DType::float32);
    if (is_compact) step.bytes += static_cast<int64_t>(step.weight_bytes);
    if (const Node* source = is_compact ? node.inputs[0].producer() : nullptr;
        source != nullptr && source->as<ops::RoundTo8Bits>()) {
      step.operands = DType::int8;
    }
    for (const Value& input : node.inputs) {
      if (input && input.is_constant() && !(is_compact && input == node.inputs[1]))
        step.bytes += bytes_read(input, &node);
    }
    claim(node.inputs, &step);
  }
}

}  // namespace

std::vector<StepInfo> describe_steps(const std::vector<Step>& steps, const Graph& graph,
                                     const Uses& uses) {
  std::vector<StepInfo> infos;
  infos.reserve(steps.size());
  for (const Step& step : steps) {
    StepInfo& info = infos.emplace_back(describe(step, step.backend));
    if (!step.residents.empty()) info.bytes = bytes_transferred(step);
    info.device_memory = step.device_memory;
    info.weight_format = step.weight_format;
    info.weight_bytes = step.weight_bytes;
    for (const StepPart& part : step.parts) info.parts.push_back(describe(part, step.backend));
  }
  count_nodes(infos, graph, uses);
  return infos;
}

}  // namespace falconet
