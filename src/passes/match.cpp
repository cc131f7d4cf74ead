#include "passes/match.hpp"

#include <cmath>

#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"

namespace falconet::passes {

using ops::Scalar;

Value input_of(Value value, size_t index) {
  const Node* node = value.producer();
  return node && index < node->inputs.size() ? node->inputs[index] : Value();
}

Operation operation_of(Value value) {
  const auto* map = made_by<ops::Map>(value);
  if (!map) return {};
  const ops::Instruction& last = map->expression.back();
  if (last.op == Scalar::input || last.op == Scalar::literal) return {};
  Operation operation{last.op, {}};
  for (int i = 0; i < ops::operand_count(last.op); ++i) {
    const ops::Instruction& leaf = map->expression[last.operands[i]];
    if (leaf.op == Scalar::input) {
      operation.operands[i].value = input_of(value, leaf.operands[0]);
    } else if (leaf.op == Scalar::literal) {
      operation.operands[i].number =
          is_float(leaf.dtype) ? leaf.real : static_cast<double>(leaf.integer);
    } else {
      return {};
    }
  }
  return operation;
}

Value before_scaling(Value value, double& scale) {
  const Operation operation = operation_of(value);
  const bool is_swapped = operation.op == Scalar::mul && operation.operands[0].is_literal();
  const auto [x, literal] = operation.both_ways()[is_swapped ? 1 : 0];
  if (operation.op != Scalar::mul && operation.op != Scalar::div) return {};
  if (!x.value || !literal.is_literal() || x.value.shape() != value.shape()) return {};
  scale *= operation.op == Scalar::mul ? literal.number : 1 / literal.number;
  return x.value;
}

std::optional<std::pair<double, double>> bounds_of(Value value) {
  return value && is_float(value.dtype()) ? stored_bounds_of(value) : std::nullopt;
}

std::optional<std::pair<double, double>> stored_bounds_of(Value value) {
  const auto* map = made_by<ops::Map>(value);
  if (!map || !input_of(value) || input_of(value).type() != value.type()) return {};
  std::pair bounds{-HUGE_VAL, HUGE_VAL};
  const ops::Instruction* step = &map->expression.back();
  for (const Scalar op : {Scalar::min, Scalar::max}) {
    if (step->op != op) continue;
    const ops::Instruction& bound = map->expression[step->operands[1]];
    if (bound.op != Scalar::literal || std::isnan(bound.real)) return {};
    (op == Scalar::min ? bounds.second : bounds.first) =
        is_float(bound.dtype) ? bound.real : static_cast<double>(bound.integer);
    step = &map->expression[step->operands[0]];
  }
  if (step->op != Scalar::input || step->operands[0] != 0) return {};
  return bounds;
}

bool is_contraction(const Node& node) {
  return node.as<ops::Conv>() || node.as<ops::MatMul>() || node.as<ops::ConvTranspose>();
}

bool is_plain_view(const Node& node) {
  return node.op->is_view() && node.inputs.front().dtype() == node.outputs.front().dtype();
}

Value behind_views(Value value) {
  while (value && value.producer() && is_plain_view(*value.producer())) value = input_of(value);
  return value;
}

std::optional<SymShape> regroup(const SymShape& operand, const SymShape& from, const SymShape& to) {
  if (from == to) return with_rank(operand, to.size());
  if (element_count(from) == 0) return {};
  const SymShape aligned = with_rank(operand, from.size());
  SymShape result(to.size(), 1);
  // Each axis of `to` has to lie within a run of axes along which the operand repeats, or doesn't.
  size_t next = 0;
  SymInt left = 1;
  bool repeats = false;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    while (left % to[axis] != 0) {
      const SymInt extent = from[next];
      const bool repeats_here = aligned[next++] == 1;
      if (extent == 1) continue;
      if (left > 1 && repeats != repeats_here) return {};
      repeats = repeats_here;
      left *= extent;
    }
    left /= to[axis];
    if (!repeats) result[axis] = to[axis];
  }
  return result;
}

SymShape with_rank(SymShape shape, size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

}  // namespace falconet::passes
