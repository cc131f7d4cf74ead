// `verify`: checks the optimiser's rewrites, each step of a run and the outputs against the
// `reference` backend.

#include "runtime/debug/verify.hpp"

#include <algorithm>

#include "passes/weights/float_activations.hpp"
#include "passes/widen_fp16.hpp"
#include "runtime/debug/numbers.hpp"
#include "runtime/debug/rewrite_checker.hpp"
#include "runtime/debug/step_checker.hpp"
#include "runtime/ports.hpp"
#include "runtime/session.hpp"

namespace falconet {
namespace {

Numbers numbers_in(const Tensor& tensor) {
  return {{tensor.dtype(), tensor.shape()}, tensor.data()};
}

/// No layer is blamed for a NaN that it is given, so the input that brings one has to be.
void check_inputs(const std::vector<TensorInfo>& infos, const std::vector<Tensor>& inputs,
                  Verification& verification) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor aligned = inputs[i].clone();
    const int64_t count = numbers_in(aligned).nans();
    if (count == 0) continue;
    verification.findings.push_back(
        {.kind = Finding::Kind::nan,
         .layers = {infos[i].name},
         .detail = text("{} of this input's {} elements are NaN", count, aligned.size())});
  }
}

/// Holds the passes' work on a stage against its graph as the importer gave it.
void check_passes(const Plan& plan, std::span<std::byte* const> addresses, Session::Impl& session,
                  Verification& verification) {
  const FloatMode mode(Denormals::keep);
  // Widening is part of what a float16 graph means here, and narrowing is judged step by step.
  const auto widened = passes::widen_fp16_statistics(*plan.unoptimised, Uses(*plan.unoptimised));
  const Graph& given = widened ? *widened : *plan.unoptimised;
  OptimiseOptions options = session.executor.placement.optimise_options();
  // Without fast math, so are activations that stay float.
  const auto unrounded =
      options.fast_math ? nullptr : passes::keep_activations_float(given, Uses(given));
  const Graph& original = unrounded ? *unrounded : given;
  options.precision = Precision::fp32;
  options.traces_values = true;
  std::vector<Bytes> inputs;
  for (size_t i = 0; const Value& input : original.inputs()) {
    inputs.push_back(Bytes::copy_of(addresses[i++], input.type().byte_size()));
  }
  for (Finding& finding : check_rewrites(original, *optimise(original, options), inputs,
                                         session.model.impl()->weights)) {
    const auto is_same = [&](const Finding& earlier) {
      return earlier.kernel == finding.kernel && earlier.layers == finding.layers;
    };
    if (std::ranges::none_of(verification.findings, is_same)) {
      verification.findings.push_back(std::move(finding));
    }
  }
}

std::vector<Tensor> run_checked(Session::Impl& session, const std::vector<Tensor>& inputs,
                                Verification& verification) {
  StepChecker checker(verification, session.model.impl()->weights);
  Executor& executor = session.executor;
  executor.planner.keeps_graphs = true;
  session.start();
  executor.observer = [&](const Plan& plan, std::span<std::byte* const> addresses) {
    check_passes(plan, addresses, session, verification);
    checker.start(plan, addresses);
  };
  executor.workspace.observer = [&](const StepRun& run) { checker.check(run); };
  std::vector<Tensor> outputs(session.returned.infos.size());
  session.run(inputs, outputs);
  return outputs;
}

OutputError error_of(const TensorInfo& info, const Tensor& output, const Tensor& reference) {
  OutputError error{info.name, output.shape() == reference.shape() ? 0 : INFINITY};
  const Type type = type_of(info, reference.shape());
  const int64_t stride = type.is_per_axis()
                             ? element_count(type.shape, type.quantisation->axis + 1, type.rank())
                             : SymInt(1);
  const Numbers found = numbers_in(output);
  const Numbers wanted = numbers_in(reference);
  for (int64_t i = 0; i < std::min(found.size, wanted.size); ++i) {
    const int64_t channel =
        type.is_per_axis() ? i / stride % std::ssize(type.quantisation->scales) : 0;
    const double scale = type.scale(channel);
    const double magnitude = std::abs(wanted[i] - type.zero_point(channel)) * scale;
    error.largest_error = std::max(error.largest_error, distance(found[i], wanted[i]) * scale);
    if (magnitude > error.largest_magnitude) error.largest_magnitude = magnitude;
  }
  return error;
}

}  // namespace

Verification verify(const Model& model, const std::vector<Tensor>& inputs,
                    const SessionOptions& options, Placement placement) {
  Verification verification{.precision = std::string(info_of(placement.precision()).name)};
  // The reference goes first, since its run also checks the inputs.
  Session reference(model, {.backend = "reference",
                            .threads = 1,
                            .state = options.state,
                            .timeout = options.timeout,
                            .fast_math = options.fast_math,
                            .cancel_flag = options.cancel_flag,
                            .omit_tied_outputs = options.omit_tied_outputs});
  const std::vector<Tensor> expected = reference.run(inputs);
  check_inputs(reference.inputs(), inputs, verification);

  Session::Impl session(model, options, std::move(placement));
  std::vector<Tensor> outputs;
  with_session_locked(session, [&] { outputs = run_checked(session, inputs, verification); });
  for (size_t i = 0; i < outputs.size(); ++i) {
    verification.outputs.push_back(error_of(reference.outputs()[i], outputs[i], expected[i]));
  }
  verification.passed = std::ranges::all_of(verification.findings, [](const Finding& finding) {
    return finding.kind == Finding::Kind::saturated;
  });
  return verification;
}

Verification verify(const Model& model, const std::vector<Tensor>& inputs,
                    const SessionOptions& options) {
  return with_memory_errors([&] { return verify(model, inputs, options, Placement(options)); });
}

}  // namespace falconet
