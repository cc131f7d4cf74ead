// Finds attention in its pieces. As a composite it never writes the scores to memory.

#include <cmath>

#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/attention.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "passes/match.hpp"
#include "passes/permutation.hpp"
#include "passes/rules.hpp"

namespace falconet::passes {
namespace {

using ops::Scalar;

constexpr int max_score_steps = 8;

/// One thing that the graph does to the scores between the first MatMul and the softmax.
struct ScoreStep {
  enum class Kind : std::uint8_t { scale, add, replace_where_true, replace_where_false };

  Kind kind = Kind::scale;
  /// The factor, or what replaces a score.
  double number = 0;
  /// The added mask, or the condition.
  Value mask = {};
  /// The shape of the scores where the mask meets them.
  SymShape scores = {};
};

struct Scores {
  /// The MatMul of queries and keys.
  Value product;
  /// In the order in which the graph applies them.
  std::vector<ScoreStep> steps;
};

/// A float32 MatMul that adds no bias and broadcasts neither operand, or null.
const ops::MatMul* plain_matmul(Value value) {
  const auto* matmul = made_by<ops::MatMul>(value);
  if (!matmul || value.dtype() != DType::float32 || input_of(value, 2)) return nullptr;
  const auto batch = [](Value matrix) {
    return element_count(matrix.shape(), 0, matrix.rank() - 2);
  };
  const bool broadcasts =
      batch(input_of(value, 0)) != batch(value) || batch(input_of(value, 1)) != batch(value);
  return broadcasts || input_of(value).size() == 0 ? nullptr : matmul;
}

/// Follows `value` back to a MatMul, through scaling and masks.
std::optional<Scores> trace_scores(Value value, const Uses& uses, int steps_left) {
  using enum ScoreStep::Kind;
  if (!value || !value.producer() || !uses.sole_reader(value) || steps_left == 0) return {};
  const auto trace = [&](Value earlier, std::optional<ScoreStep> step) -> std::optional<Scores> {
    if (!earlier || earlier.size() != value.size()) return {};
    auto scores = trace_scores(earlier, uses, steps_left - 1);
    if (scores && step) scores->steps.push_back(std::move(*step));
    return scores;
  };
  if (plain_matmul(value)) return Scores{value, {}};
  if (is_plain_view(*value.producer())) return trace(input_of(value), {});
  double factor = 1;
  if (const Value x = before_scaling(value, factor)) return trace(x, ScoreStep{scale, factor});

  const Operation operation = operation_of(value);
  if (operation.op == Scalar::add) {
    for (const auto& [x, mask] : operation.both_ways()) {
      if (!mask.value) continue;
      if (auto found = trace(x.value, ScoreStep{add, 0, mask.value, value.shape()})) return found;
    }
  }
  const auto& [condition, then, otherwise] = operation.operands;
  if (operation.op != Scalar::select || !condition.value) return {};
  if (then.is_literal()) {
    return trace(otherwise.value,
                 ScoreStep{replace_where_true, then.number, condition.value, value.shape()});
  }
  if (!otherwise.is_literal()) return {};
  return trace(then.value,
               ScoreStep{replace_where_false, otherwise.number, condition.value, value.shape()});
}

/// If `value` is `select(is_nan(x), 0, x)`, returns x. PyTorch clears fully masked rows in this
/// way.
Value before_clearing(Value value) {
  const Operation choice = operation_of(value);
  if (choice.op != Scalar::select || !choice.operands[1].is(0)) return {};
  const Operation test = operation_of(choice.operands[0].value);
  const Value x = choice.operands[2].value;
  return test.op == Scalar::is_nan && test.operands[0].value == x && x.size() == value.size()
             ? x
             : Value();
}

/// If `value` is x with its last two axes exchanged, returns x. Otherwise returns an absent value.
Value before_transposing(Value value) {
  const auto* transpose = made_by<ops::Transpose>(value);
  const bool matches = transpose && transpose->order == with_last_two_swapped(value.rank());
  return matches ? input_of(value) : Value();
}

/// All that it takes to build the Attention. Its operands are q, k, v and then the masks.
struct MatchedAttention {
  Value result;
  Scores scores;
  ops::Attention op;
  /// Whether the operand k holds matrices of [depth, keys].
  bool are_keys_depth_first = false;
  /// [batch, heads, queries, keys]
  SymShape shape;
  std::vector<SymShape> mask_shapes;

  /// Splits the MatMul's batch axes into a batch and this many heads. Returns false if a mask
  /// doesn't broadcast under that split.
  bool split_batch(SymInt heads) {
    const Value product = scores.product;
    shape = {element_count(product.shape(), 0, product.rank() - 2) / heads, heads, product.dim(-2),
             product.dim(-1)};
    mask_shapes.clear();
    for (const ScoreStep& step : scores.steps) {
      if (!step.mask) continue;
      const auto mask_shape = regroup(step.mask.shape(), step.scores, shape);
      if (!mask_shape) return false;
      mask_shapes.push_back(*mask_shape);
    }
    return true;
  }

  /// Matrices of [positions, depth], or the reverse, as [batch, heads, positions, depth].
  Value by_head(Value x, bool is_depth_first) const {
    x = ops::reshape(x, {shape[0], shape[1], x.dim(-2), x.dim(-1)});
    return is_depth_first ? ops::transpose(x, {0, 1, 3, 2}) : x;
  }

  /// Attention's `mask` and `hidden`. The mask is what the steps make of a score of zero, so a
  /// replaced score goes through exactly the arithmetic that it has in the graph.
  std::pair<Value, Value> masks(const Values& operands) const {
    using enum ScoreStep::Kind;
    const auto number = [&](double x) { return operands[0].graph().scalar(x, DType::float32); };
    Value mask;
    Value hidden;
    for (size_t index = 0; const ScoreStep& step : scores.steps) {
      if (step.kind == scale) {
        if (mask && step.number != 1) mask = ops::map(Scalar::mul, {mask, number(step.number)});
        continue;
      }
      Value operand = ops::reshape(operands[3 + index], mask_shapes[index]);
      ++index;
      if (step.kind == add) {
        mask = mask ? ops::map(Scalar::add, {mask, operand}) : operand;
        continue;
      }
      if (step.kind == replace_where_false) operand = ops::map(Scalar::bit_not, {operand});
      mask = ops::select(operand, number(step.number), mask ? mask : number(0));
      hidden = hidden ? ops::map(Scalar::bit_or, {hidden, operand}) : operand;
    }
    return {mask, hidden};
  }

  Value build(const Values& in) const {
    // The layout pass usually cancels the Transposes of q and y against those that split and merge
    // the heads, and gives the op the layout in which k and v are stored.
    const Value q = by_head(in[0], made_by<ops::MatMul>(scores.product)->transpose_a);
    const auto [mask, hidden] = masks(in);
    const Value y = in[0].graph().apply(
        op, {ops::transpose(q, {0, 2, 1, 3}), by_head(in[1], are_keys_depth_first),
             by_head(in[2], made_by<ops::MatMul>(result)->transpose_b), mask, hidden});
    return ops::reshape(ops::transpose(y, {0, 2, 1, 3}), result.shape());
  }
};

}  // namespace

/// Pattern: `MatMul(Softmax(steps(MatMul(q, k'))), v)`. The steps are any run of scaling by a
/// literal, adding a mask, and `Where(condition, scores, literal)` either way round. q and k may be
/// scaled too, and NaN weights may be replaced by zeros.
///
/// It is valid when the total scale is a positive normal number. It adds the masks to each other
/// before it adds them to the scores, so it needs fast math. A softmax's beta above 1 could make a
/// finite mask infinite, and isn't matched.
Match recognise_attention(const Node& node, const Uses& uses) {
  const Value result = node.outputs.front();
  const ops::MatMul* second = plain_matmul(result);
  if (!second || second->transpose_a) return {};
  const Value weights = node.inputs[0];
  const Value cleared = before_clearing(behind_views(weights));
  const Value shares = behind_views(cleared ? cleared : weights);
  const auto* softmax = made_by<ops::Softmax>(shares);
  if (!softmax || softmax->axis != shares.rank() - 1 || shares.dim(-1) != weights.dim(-1) ||
      softmax->beta > 1)
    return {};
  if (uses.is_output(shares) || uses.readers(shares).size() > (cleared ? 2 : 1)) return {};
  auto scores = trace_scores(input_of(shares), uses, max_score_steps);
  if (!scores) return {};
  scores->steps.push_back({ScoreStep::Kind::scale, softmax->beta});
  const Value product = scores->product;
  if (product.dim(-1) != weights.dim(-1) || product.dim(-2) != weights.dim(-2)) return {};

  Values operands{input_of(product, 0), input_of(product, 1), node.inputs[1]};
  double scale = 1;
  for (Value& operand : std::span(operands).first(2)) {
    if (const Value x = before_scaling(operand, scale)) operand = x;
  }
  bool are_keys_depth_first = !made_by<ops::MatMul>(product)->transpose_b;
  if (const Value k = before_transposing(operands[1])) {
    const Value unscaled = before_scaling(k, scale);
    operands[1] = unscaled ? unscaled : k;
    are_keys_depth_first = !are_keys_depth_first;
  }
  for (const ScoreStep& step : scores->steps) {
    if (step.mask) operands.push_back(step.mask);
    if (step.kind == ScoreStep::Kind::scale) scale *= step.number;
  }
  ops::Attention op;
  op.scale = static_cast<float>(scale);
  op.heads_first = true;
  op.zeroes_nan_weights = static_cast<bool>(cleared);
  if (!std::isnormal(op.scale) || scale < 0) return {};

  // Queries that no Transpose has split into heads are best read as they lie, as a batch.
  MatchedAttention found{result, std::move(*scores), op, are_keys_depth_first, {}, {}};
  const SymInt heads = product.rank() > 2 ? product.dim(-3) : SymInt(1);
  const bool is_split = product.rank() > 3 || made_by<ops::Transpose>(behind_views(operands[0]));
  if (!(!is_split && found.split_batch(1)) && !found.split_batch(heads)) return {};
  return Replacement{operands, [found](const Values& in) { return found.build(in); }};
}

}  // namespace falconet::passes
