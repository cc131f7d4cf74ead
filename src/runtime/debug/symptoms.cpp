#include "runtime/debug/symptoms.hpp"

#include <algorithm>

#include "ops/elementwise/elementwise.hpp"
#include "ops/reduction/reduction.hpp"
#include "passes/match.hpp"
#include "runtime/debug/numbers.hpp"

namespace falconet {
namespace {

bool any_input_has(int64_t (Numbers::*count)() const, const Node& node, const Lookup& expected) {
  return std::ranges::any_of(node.inputs, [&](Value input) {
    return input && !input.is_constant() &&
           (Numbers(input.type(), expected(input).data()).*count)() > 0;
  });
}

/// Converters end a range where an activation does: at 0 and 6 for the ReLUs, and at 1 and -1 for
/// the sigmoid and tanh. A float that is quantised to the latter is more likely unscaled pixels.
bool is_activations_bound(double end, double scale, const Node& node) {
  const auto is = [&](double bound) { return std::abs(end - bound) <= 1.01 * scale; };
  const bool quantises = !node.inputs.empty() && is_float(node.inputs[0].dtype());
  return is(0) || is(6) || (!quantises && (is(1) || is(-1)));
}

}  // namespace

bool has_non_finite_inputs(const Node& node, const Lookup& expected) {
  // Masks rightly hold infinities. A sum's result for them depends on how it is done.
  const bool sums = passes::is_contraction(node) || node.as<ops::Pool>() || node.as<ops::Reduce>();
  return any_input_has(&Numbers::nans, node, expected) ||
         (sums && any_input_has(&Numbers::infinities, node, expected));
}

std::optional<std::string> overflow_in(const Evaluation& evaluation, const Lookup& expected) {
  const Node& node = *evaluation.nodes[0];
  const Value output = evaluation.outputs[0];
  if (output.dtype() != DType::float16) return std::nullopt;
  const Numbers found(output.type(), evaluation.results[0].data());
  const int64_t count = found.infinities() + found.nans();
  if (count == 0 || any_input_has(&Numbers::infinities, node, expected)) return std::nullopt;
  const auto is_lost_weight = [&](Value input) {
    return input && input.is_constant() && input.dtype() == DType::float16 &&
           Numbers(input.type(), input.constant()->bytes().data()).infinities() > 0;
  };
  if (passes::is_contraction(node) && std::ranges::any_of(node.inputs, is_lost_weight)) {
    return "its weights pass 65504, the largest float16";
  }
  if (found.infinities() == 0) return std::nullopt;
  return text("{} of {} numbers pass 65504, the largest float16", count, found.size);
}

std::optional<std::string> nan_in(const Evaluation& evaluation) {
  for (size_t i = 0; i < evaluation.outputs.size(); ++i) {
    const Numbers found(evaluation.outputs[i].type(), evaluation.results[i].data());
    if (const int64_t count = found.nans(); count > 0) {
      return text("{} of its {} results are NaN, though its inputs hold none", count, found.size);
    }
  }
  return std::nullopt;
}

std::optional<std::string> saturation_in(const Evaluation& evaluation) {
  constexpr int64_t fewest = 2;
  constexpr double least_share = 0.1;
  const Node& node = *evaluation.nodes[0];
  const Type& type = evaluation.outputs[0].type();
  const bool computes =
      passes::is_contraction(node) || node.as<ops::Map>() || node.as<ops::Reduce>();
  if (!computes || !type.is_quantised() || type.is_per_axis()) return std::nullopt;
  const Numbers found(type, evaluation.results[0].data());
  const auto real = [&](int64_t raw) {
    return static_cast<double>(raw - type.zero_point()) * type.scale();
  };
  const int64_t ends[] = {lowest_of(type.dtype), highest_of(type.dtype)};
  int64_t count = 0;
  for (const int64_t end : ends) {
    if (is_activations_bound(real(end), type.scale(), node)) continue;
    count += found.count_if([&](double raw) { return raw == static_cast<double>(end); });
  }
  const double share = static_cast<double>(count) / static_cast<double>(found.size);
  if (count < fewest || share < least_share) return std::nullopt;
  return text("{:.0f}% of its {} results lie at an end of their range, {:.4g} to {:.4g}",
              100 * share, type.dtype, real(ends[0]), real(ends[1]));
}

}  // namespace falconet
