#include "ops/elementwise/logarithm.hpp"

#include "ops/elementwise/elementwise.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::ops {
namespace {

/// Returns the node that computes `value` if that is a Map of `op` alone, applied to its inputs in
/// their order. Otherwise it returns null.
const Node* map_of(Scalar op, Value value) {
  const Node* node = value.producer();
  const Map* matched = node ? node->as<Map>() : nullptr;
  const int count = operand_count(op);
  if (!matched || std::ssize(node->inputs) != count ||
      std::ssize(matched->expression) != count + 1) {
    return nullptr;
  }
  const Instruction& last = matched->expression.back();
  return last.op == op && last.operands[0] == 0 ? node : nullptr;
}

/// Looks through a cast between float types, such as those around a reduction of fp16.
Value before_cast(Value value) {
  const Node* node = map_of(Scalar::cast, value);
  return node && is_float(value.dtype()) && is_float(node->inputs[0].dtype()) ? node->inputs[0]
                                                                              : value;
}

struct Reduced {
  Value terms;
  std::vector<int64_t> axes;
};

/// The input and the axes of the reduction that computes `value`. `terms` is absent unless that is
/// a reduction of this kind.
Reduced reduced_from(Reduction kind, Value value) {
  const Node* node = before_cast(value).producer();
  const Reduce* matched = node ? node->as<Reduce>() : nullptr;
  if (!matched || matched->kind != kind) return {};
  return {before_cast(node->inputs[0]), {matched->axes.begin(), matched->axes.end()}};
}

/// Whether `value` is x - max(x), with the maximum taken over `axes`.
bool is_minus_max(Value value, const std::vector<int64_t>& axes) {
  const Node* difference = map_of(Scalar::sub, value);
  if (!difference) return false;
  const Reduced largest = reduced_from(Reduction::max, difference->inputs[1]);
  return largest.axes == axes && largest.terms == before_cast(difference->inputs[0]);
}

}  // namespace

Value log_sum_of_powers(Value shifted, const std::vector<int64_t>& axes) {
  // The largest term is exp(0) = 1. Leaving it out of the sum and using log1p preserves the tiny
  // log-probability of a confident class.
  const Value zero = scalar_like(shifted, 0);
  const Value is_largest = map(Scalar::equal, {shifted, zero});
  const auto sum = [&](Value terms) { return reduce(Reduction::sum, terms, axes, true); };
  const Value rest = sum(select(is_largest, zero, map(Scalar::exp, {shifted}))) +
                     (sum(cast(is_largest, zero.dtype())) - 1.0);
  return map(Scalar::log1p, {rest});
}

Value logarithm(Value x) {
  const auto [terms, axes] = reduced_from(Reduction::sum, x);
  const Node* exponentials = terms ? map_of(Scalar::exp, terms) : nullptr;
  if (!exponentials || !is_minus_max(exponentials->inputs[0], axes)) return map(Scalar::log, {x});
  return cast(log_sum_of_powers(widened(exponentials->inputs[0]), axes), x.dtype());
}

}  // namespace falconet::ops
