#include "runtime/debug/rounding.hpp"

#include <algorithm>
#include <random>

#include "ops/elementwise/elementwise.hpp"
#include "ops/plugin_layer.hpp"
#include "runtime/debug/numbers.hpp"

namespace falconet {
namespace {

/// What a float type's rounding allows.
struct Tolerance {
  /// The error of an element, as a share of its size plus the tensor's root mean square. It covers
  /// Winograd's transforms in float32, and sums of thousands of terms in float16.
  double error;
  /// The relative amount by which operands are perturbed to see how much the nodes magnify
  /// rounding.
  double disturbance;
  /// Smaller numbers may be flushed to zero.
  double least;
};

/// Larger numbers are marks, such as the lowest float in a mask. They say nothing of a tensor's
/// typical size, and rounding doesn't move them.
constexpr double sentinel = 1e30;

Tolerance tolerance_of(DType dtype) {
  if (dtype == DType::float16) return {2e-2, 4e-3, 6.2e-5};
  if (dtype == DType::bfloat16) return {2e-2, 8e-3, 1.2e-38};
  return {1e-4, 2e-5, 1.2e-38};
}

/// Whether it has a function, such as exp, that backends approximate each in their own way.
bool approximates(const Node& node) {
  // A plug-in needn't follow the rule for quantised arithmetic to the bit.
  if (node.as<ops::PluginLayer>()) return true;
  const bool gives_bytes = is_8_bit(node.outputs[0].dtype());
  const auto* map = node.as<ops::Map>();
  if (map == nullptr) return node.op->is_composite() && !gives_bytes;
  // A function of one 8-bit value is a table that the reference makes.
  if (gives_bytes && node.inputs.size() == 1 && is_8_bit(node.inputs[0].dtype())) return false;
  return std::ranges::any_of(map->expression, [](const ops::Instruction& it) {
    return is_float(it.dtype) && !ops::is_exact(it.op);
  });
}

/// An element may be `absolute` plus `relative` times its size from the reference's.
struct Allowance {
  double absolute = 0;
  double relative = 0;
};

Allowance allowance_for(const Evaluation& evaluation, Value output, const Numbers& expected) {
  const Nodes& nodes = evaluation.nodes;
  if (evaluation.is_rewritten && output.type().is_quantised()) return {1};
  const bool is_approximate =
      std::ranges::any_of(nodes, [](const Node* node) { return approximates(*node); });
  if (!is_float(expected.dtype)) return {is_approximate && output.type().is_quantised() ? 1. : 0.};
  Tolerance coarsest = tolerance_of(expected.dtype);
  for (const Node* node : nodes) {
    if (const auto* layer = node->as<ops::PluginLayer>(); layer && layer->allows_fp16)
      coarsest = tolerance_of(DType::float16);
    for (const Value& input : node->inputs) {
      // Widening alone is exact, but what the nodes themselves narrowed may have rounded otherwise.
      if (input && is_16_bit_float(input.dtype()) &&
          std::ranges::count(nodes, input.producer()) > 0) {
        coarsest = tolerance_of(input.dtype());
      }
    }
  }
  double squares = 0;
  for (int64_t i = 0; i < expected.size; ++i) {
    const double number = expected[i];
    if (std::abs(number) < sentinel) squares += number * number;
  }
  const double typical = std::sqrt(squares / std::max(static_cast<double>(expected.size), 1.0));
  // An approximation is good to some millionths, however small its result.
  const double least = std::max(coarsest.least, is_approximate ? 1e-6 : 0);
  return {coarsest.error * typical + least, coarsest.error};
}

/// The elements that exceed an allowance.
struct Outliers {
  int64_t count = 0;
  double largest = 0;
  int64_t worst = 0;
};

Outliers outliers_of(const Numbers& found, const Numbers& expected, const Allowance& allowance) {
  Outliers outliers;
  for (int64_t i = 0; i < expected.size; ++i) {
    double error = distance(found[i], expected[i]);
    // A double can't tell all 64-bit integers apart.
    if (error == 0 && is_integer(found.dtype) && size_of(found.dtype) == 8) {
      error =
          load_integer(found.data, DType::int64, i) != load_integer(expected.data, DType::int64, i);
    }
    const double size = std::isfinite(error) && error > 0 ? std::abs(expected[i]) : 0;
    if (error <= allowance.absolute + allowance.relative * size) continue;
    ++outliers.count;
    if (error > outliers.largest) outliers = {outliers.count, error, i};
  }
  return outliers;
}

Bytes disturbed(Value value, const Bytes& contents, int direction) {
  const Numbers numbers(value.type(), contents.data());
  if (!is_float(numbers.dtype)) return contents;
  Bytes result = Bytes::allocate(contents.size());
  const double share = direction * tolerance_of(numbers.dtype).disturbance;
  std::mt19937 coin(value.id());
  for (int64_t i = 0; i < numbers.size; ++i) {
    const double factor = coin() % 2 ? 1 + share : 1 - share;
    store_real(result.data(), numbers.dtype, i,
               std::abs(numbers[i]) < sentinel ? numbers[i] * factor : numbers[i]);
  }
  return result;
}

/// The reference's result when every float operand is a little off. That shows how much the nodes
/// magnify rounding, by cancelling, or by a step such as a comparison.
Bytes disturbed_result(const Nodes& nodes, Value output, int direction, const Lookup& expected,
                       const Backend& reference, WeightCache& weights) {
  std::map<int, Bytes> computed;
  const Lookup lookup = [&](Value value) {
    const auto found = computed.find(value.id());
    return disturbed(value, found != computed.end() ? found->second : expected(value), direction);
  };
  for (const Node* node : nodes) {
    const std::vector<Bytes> results = run_nodes({node}, node->outputs, lookup, reference, weights);
    for (size_t i = 0; i < results.size(); ++i) computed[node->outputs[i].id()] = results[i];
  }
  return computed.at(output.id());
}

}  // namespace

std::optional<std::string> beyond_rounding(const Evaluation& evaluation, const Lookup& expected,
                                           const Backend& reference, WeightCache& weights) {
  for (size_t i = 0; i < evaluation.outputs.size(); ++i) {
    const Value output = evaluation.outputs[i];
    const Bytes contents = expected(output);
    if (std::ranges::equal(contents.span(), evaluation.results[i].span())) continue;
    const Numbers wanted(output.type(), contents.data());
    const Numbers found(output.type(), evaluation.results[i].data());
    const Allowance allowance = allowance_for(evaluation, output, wanted);
    const Outliers outliers = outliers_of(found, wanted, allowance);

    const auto is_explained = [&](int direction) {
      constexpr int margin = 4;
      const Bytes other =
          disturbed_result(evaluation.nodes, output, direction, expected, reference, weights);
      const Outliers moved = outliers_of({output.type(), other.data()}, wanted, allowance);
      return outliers.count <= margin * moved.count && outliers.largest <= margin * moved.largest;
    };
    if (outliers.count == 0 || is_explained(1) || is_explained(-1)) continue;
    return text(
        "{} of the {} elements of its {}{} result differ: element {} is {:.7g}, but the "
        "reference gives {:.7g}",
        outliers.count, wanted.size, output.dtype(), output.shape(), outliers.worst,
        found[outliers.worst], wanted[outliers.worst]);
  }
  return std::nullopt;
}

}  // namespace falconet
