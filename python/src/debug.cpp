// Binds `verify`, `inspect` and `tune`. Each struct goes to the package as a tuple of its fields,
// in the order of the dataclass that the package makes from it.

#include "falconet/debug.hpp"

#include <array>

#include "arrays.hpp"
#include "bindings.hpp"
#include "falconet/devices.hpp"
#include "interrupt.hpp"

namespace falconet::python {
namespace {

/// Calls `verify`, `inspect` or `tune` without the GIL, and lets Ctrl-C cancel it.
template <class Function>
auto call_on_arrays(Function function, const Model& model, const nb::list& arrays,
                    SessionOptions options) {
  const std::vector<Tensor> inputs = tensors_of(arrays);
  std::atomic<bool> is_cancelled = false;
  options.cancel_flag = &is_cancelled;
  return interruptibly(is_cancelled, [&] { return function(model, inputs, options); });
}

nb::tuple finding_fields(const Finding& finding) {
  // In the order of Finding::Kind.
  constexpr std::array kinds{"mismatch", "nan", "overflow", "saturated"};
  return nb::make_tuple(kinds.at(static_cast<size_t>(finding.kind)), to_strs(finding.layers),
                        to_str(finding.backend), to_str(finding.kernel), to_str(finding.detail));
}

nb::tuple output_error_fields(const OutputError& output) {
  return nb::make_tuple(to_str(output.name), output.largest_error, output.largest_magnitude);
}

nb::tuple verify_arrays(const Model& model, const nb::list& arrays, const SessionOptions& options) {
  const Verification result = call_on_arrays(verify, model, arrays, options);
  nb::dict steps;
  for (const auto& [backend, count] : result.steps) steps[to_str(backend)] = count;
  return nb::make_tuple(tuple_of(result.findings, finding_fields),
                        tuple_of(result.outputs, output_error_fields), steps,
                        to_str(result.precision), result.passed);
}

nb::tuple value_fields(const StagePlan::Value& value) {
  return nb::make_tuple(to_numpy(value.dtype), to_tuple(value.shape), value.is_constant);
}

nb::tuple node_fields(const StagePlan::Node& node) {
  return nb::make_tuple(to_str(node.operation), to_str(node.attributes), to_strs(node.layers),
                        to_tuple(node.inputs), to_tuple(node.outputs), to_str(node.backend),
                        to_strs(node.refusals));
}

nb::tuple step_fields(const StagePlan::Step& step) {
  return nb::make_tuple(to_strs(step.layers), to_str(step.backend), to_str(step.kernel),
                        to_str(step.weight_format), step.weight_bytes);
}

nb::tuple stage_fields(const StagePlan& stage) {
  return nb::make_tuple(tuple_of(stage.values, value_fields), to_tuple(stage.inputs),
                        to_tuple(stage.outputs), tuple_of(stage.nodes, node_fields),
                        tuple_of(stage.steps, step_fields), stage.arena_bytes, stage.scratch_bytes,
                        stage.device_bytes, stage.weight_bytes);
}

nb::tuple inspect_arrays(const Model& model, const nb::list& arrays,
                         const SessionOptions& options) {
  return tuple_of(call_on_arrays(inspect, model, arrays, options), stage_fields);
}

/// Returns the lines that `tune` logs. They aren't passed to Python as they come, because the
/// library holds its locks then, and taking the GIL could deadlock with a thread that forks.
nb::tuple tune_arrays(const Model& model, const nb::list& arrays, SessionOptions options) {
  std::vector<std::string> lines;
  options.log = [&](std::string_view line) { lines.emplace_back(line); };
  call_on_arrays(tune, model, arrays, std::move(options));
  return to_strs(lines);
}

}  // namespace

void bind_debug(nb::module_& module) {
  module.def("verify", verify_arrays);
  module.def("inspect", inspect_arrays);
  module.def("tune", tune_arrays);
}

}  // namespace falconet::python
