// Finds rotary position embedding in its pieces, which would be five steps and as many copies.

#include "ops/elementwise/rotate.hpp"
#include "ops/movement/movement.hpp"
#include "passes/match.hpp"
#include "passes/rules.hpp"

namespace falconet::passes {
namespace {

/// The one axis that a Slice shortens, if it takes consecutive positions. Otherwise -1.
int sole_sliced_axis(Value sliced) {
  const auto* slice = made_by<ops::Slice>(sliced);
  int found = -1;
  for (int axis = 0; slice != nullptr && axis < sliced.rank(); ++axis) {
    const ops::Range& range = slice->ranges[axis];
    if (!range.step.is_same(1)) return -1;
    if (range.count == input_of(sliced).dim(axis)) continue;
    if (found >= 0) return -1;
    found = axis;
  }
  return found;
}

/// Whether two values are the same elements in the same shape, though perhaps through other views.
bool are_alike(Value a, Value b) {
  if (!a || !b || a.type() != b.type()) return false;
  if (a.is_constant() && b.is_constant()) return a.constant()->digest() == b.constant()->digest();
  return behind_views(a) == behind_views(b);
}

/// If `part` is half number `which` of x along the last axis, returns x.
Value whole_of_half(Value part, int which) {
  if (!part || part.rank() == 0 || sole_sliced_axis(part) != part.rank() - 1) return {};
  const ops::Range& range = made_by<ops::Slice>(part)->ranges.back();
  const bool is_half =
      range.count * 2 == input_of(part).dim(-1) && range.start == range.count * which;
  return is_half ? input_of(part) : Value();
}

/// The two parts of a Concat along the last axis, or absent values.
std::pair<Value, Value> two_parts_of(Value whole) {
  const auto* concat = made_by<ops::Concat>(whole);
  if (!concat || concat->axis != whole.rank() - 1 || whole.producer()->inputs.size() != 2)
    return {};
  return {input_of(whole, 0), input_of(whole, 1)};
}

/// A product of a term that `source_of` knows, and an angle's cosine or sine.
struct RotatedTerm {
  Value x;
  Value factor;
};

template <class SourceOf>
RotatedTerm rotated_term(Value product, const SourceOf& source_of) {
  const Operation operation = operation_of(product);
  if (operation.op != ops::Scalar::mul) return {};
  for (const auto& [term, factor] : operation.both_ways()) {
    if (!term.value || !factor.value || term.value.shape() != product.shape()) continue;
    if (const Value x = source_of(term.value)) return {x, factor.value};
  }
  return {};
}

/// If `turned` is `Concat(-high(x), low(x))`, returns x.
Value before_quarter_turn(Value turned) {
  const auto [negated, low] = two_parts_of(turned);
  const Operation negation = operation_of(negated);
  if (negation.op != ops::Scalar::neg) return {};
  const Value x = whole_of_half(low, 0);
  return are_alike(x, whole_of_half(negation.operands[0].value, 1)) ? x : Value();
}

/// x, its cosines and its sines, or nothing.
Values rotation_of_whole_heads(Value result) {
  const Operation sum = operation_of(result);
  if (sum.op != ops::Scalar::add) return {};
  for (const auto& [straight, turned] : sum.both_ways()) {
    const RotatedTerm sine = rotated_term(turned.value, before_quarter_turn);
    if (!sine.x) continue;
    const RotatedTerm cosine =
        rotated_term(straight.value, [&](Value x) { return are_alike(x, sine.x) ? x : Value(); });
    if (cosine.x && cosine.factor.rank() > 0 && cosine.factor.dim(-1) == result.dim(-1)) {
      return {sine.x, cosine.factor, sine.factor};
    }
  }
  return {};
}

Values rotation_of_halves(Value result) {
  const auto [first, second] = two_parts_of(result);
  const Operation difference = operation_of(first);
  const Operation sum = operation_of(second);
  if (difference.op != ops::Scalar::sub || sum.op != ops::Scalar::add) return {};
  const auto term = [](const Operand& product, int half) {
    return rotated_term(product.value, [=](Value part) { return whole_of_half(part, half); });
  };
  const RotatedTerm cosine = term(difference.operands[0], 0);
  const RotatedTerm sine = term(difference.operands[1], 1);
  const auto is_same = [](const RotatedTerm& a, const RotatedTerm& b) {
    return are_alike(a.x, b.x) && are_alike(a.factor, b.factor);
  };
  if (!are_alike(cosine.x, sine.x) || cosine.factor.rank() == 0 ||
      cosine.factor.dim(-1) != first.dim(-1)) {
    return {};
  }
  for (const auto& [straight, turned] : sum.both_ways()) {
    if (is_same(term(straight, 1), cosine) && is_same(term(turned, 0), sine)) {
      return {cosine.x, cosine.factor, sine.factor};
    }
  }
  return {};
}

}  // namespace

/// Pattern: `x * cos + Concat(-b, a) * sin`, as `transformers` writes it, or
/// `Concat(a * cos - b * sin, b * cos + a * sin)`, where a and b are the halves of x's last axis.
/// It becomes a Rotate.
///
/// It is valid when neither table broadcasts x to a larger shape. Each number is rounded as before.
Match recognise_rotation(const Node& node, const Uses& /*uses*/) {
  const Value result = node.outputs.front();
  if (result.dtype() != DType::float32 || result.rank() == 0 || result.rank() > 4) return {};
  const Values operands =
      node.as<ops::Concat>() ? rotation_of_halves(result) : rotation_of_whole_heads(result);
  if (operands.empty() || operands[0].type() != result.type() ||
      with_rank(operands[1].shape(), 4) != with_rank(operands[2].shape(), 4)) {
    return {};
  }
  return Replacement{operands, [result](Values in) {
                       for (Value& x : in) x = ops::reshape(x, with_rank(x.shape(), 4));
                       return ops::reshape(in[0].graph().apply(ops::Rotate(), in), result.shape());
                     }};
}

/// Pattern: `Rotate(Slice(x))`, where the Slice takes whole heads from each of x's rows. The Rotate
/// reads them where they lie. It is always valid.
Match rotate_within_slice(const Node& node, const Uses& /*uses*/) {
  const auto* rotate = node.as<ops::Rotate>();
  if (!rotate || rotate->heads_before != 0 || rotate->heads_after != 0) return {};
  const Value sliced = behind_views(node.inputs[0]);
  const int axis = sole_sliced_axis(sliced);
  if (axis < 0) return {};
  const Value whole = input_of(sliced);
  const ops::Range& range = made_by<ops::Slice>(sliced)->ranges[axis];
  const SymInt unit = element_count(whole.shape(), axis + 1, whole.rank());
  const SymInt before = range.start * unit;
  const SymInt after = (whole.dim(axis) - range.start - range.count) * unit;
  SymShape shape = node.inputs[0].shape();
  if (before.is_symbolic() || after.is_symbolic() || range.count * unit != shape[2] * shape[3] ||
      before % shape[3] != 0 || after % shape[3] != 0) {
    return {};
  }
  ops::Rotate op;
  op.heads_before = before / shape[3];
  op.heads_after = after / shape[3];
  shape[2] += op.heads_before + op.heads_after;
  return Replacement{{whole, node.inputs[1], node.inputs[2]}, [=](const Values& in) {
                       return in[0].graph().apply(op, {ops::reshape(in[0], shape), in[1], in[2]});
                     }};
}

}  // namespace falconet::passes
