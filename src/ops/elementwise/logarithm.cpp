#include "ops/elementwise/logarithm.hpp"

#include "ops/elementwise/elementwise.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::ops {
namespace {

/// The node that computes `value`, if it is just `op` of its inputs, in their order.
const Node* map_of(Scalar op, Value value) {
  const Node* node = value.producer();
  const Map* made = node ? node->as<Map>() : nullptr;
  const int count = operand_count(op);
  if (!made || std::ssize(node->inputs) != count || std::ssize(made->expression) != count + 1) {
    return nullptr;
  }
  const Instruction& last = made->expression.back();
  return last.op == op && last.operands[0] == 0 ? node : nullptr;
}

/// Looks past a cast between floats, as lies on either side of a reduction of half floats.
Value before_cast(Value value) {
  const Node* node = map_of(Scalar::cast, value);
  return node && is_float(value.dtype()) && is_float(node->inputs[0].dtype()) ? node->inputs[0]
                                                                              : value;
}

struct Reduced {
  Value terms;
  std::vector<int64_t> axes;
};

/// `terms` is absent unless `value` is a reduction of that kind.
Reduced reduced_from(Reduction kind, Value value) {
  const Node* node = before_cast(value).producer();
  const Reduce* made = node ? node->as<Reduce>() : nullptr;
  if (!made || made->kind != kind) return {};
  return {before_cast(node->inputs[0]), {made->axes.begin(), made->axes.end()}};
}

/// Whether `value` is x - max(x), with the maximum taken over `axes`.
bool is_below_largest(Value value, const std::vector<int64_t>& axes) {
  const Node* difference = map_of(Scalar::sub, value);
  if (!difference) return false;
  const Reduced largest = reduced_from(Reduction::max, difference->inputs[1]);
  return largest.axes == axes && largest.terms == before_cast(difference->inputs[0]);
}

}  // namespace

Value log_sum_of_powers(Value shifted, const std::vector<int64_t>& axes) {
  // The largest term is 1. Keeping it out of the sum keeps a confident class's tiny logarithm.
  const Value zero = scalar_like(shifted, 0);
  const Value is_largest = map(Scalar::equal, {shifted, zero});
  const auto sum = [&](Value terms) { return reduce(Reduction::sum, terms, axes, true); };
  const Value rest = sum(select(is_largest, zero, map(Scalar::exp, {shifted}))) +
                     (sum(cast(is_largest, zero.dtype())) - 1.0);
  return map(Scalar::log1p, {rest});
}

Value logarithm(Value x) {
  const auto [terms, axes] = reduced_from(Reduction::sum, x);
  const Node* powers = terms ? map_of(Scalar::exp, terms) : nullptr;
  if (!powers || !is_below_largest(powers->inputs[0], axes)) return map(Scalar::log, {x});
  return cast(log_sum_of_powers(widened(powers->inputs[0]), axes), x.dtype());
}

}  // namespace falconet::ops
