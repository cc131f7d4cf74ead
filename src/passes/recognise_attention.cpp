// Finds attention in its pieces. As a composite it never writes the scores to memory.

#include <cmath>

#include "ops/attention.hpp"
#include "ops/contraction.hpp"
#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/normalisation.hpp"
#include "passes/match.hpp"
#include "passes/rules.hpp"

namespace falconet::passes {
namespace {

using ops::Scalar;

constexpr int max_score_steps = 8;
/// A float32 score that is added to this, or to less, leaves it as it is.
constexpr double absorbs_any_score = -1e30;

/// Something that is added to the scores.
struct Mask {
  Value value;
  /// That of the scores where it meets them.
  Shape scores;
  /// What the scores are multiplied by afterwards.
  double factor = 1;
  /// For a boolean `value`: what is added where it is true, and where it is false.
  std::optional<std::pair<double, double>> choice = {};
};

struct Scores {
  /// The MatMul of queries and keys.
  Value product;
  double scale = 1;
  std::vector<Mask> masks;
};

/// A float32 MatMul that adds no bias and broadcasts neither operand, or null.
const ops::MatMul* plain_product(Value value) {
  const auto* matmul = made_by<ops::MatMul>(value);
  if (!matmul || value.dtype() != DType::float32 || input_of(value, 2)) return nullptr;
  const auto batch = [](Value matrix) {
    return element_count(matrix.shape(), 0, matrix.rank() - 2);
  };
  const bool broadcasts =
      batch(input_of(value, 0)) != batch(value) || batch(input_of(value, 1)) != batch(value);
  return broadcasts || input_of(value).size() == 0 ? nullptr : matmul;
}

/// Follows `value` back to a product, through scaling and masks. `scores` is what comes after it.
std::optional<Scores> trace_scores(Value value, Scores scores, const Uses& uses, int steps_left) {
  if (!value || !value.producer() || !uses.sole_reader(value) || steps_left == 0) return {};
  const auto trace = [&](Value earlier, std::optional<Mask> mask = {}) -> std::optional<Scores> {
    if (!earlier || earlier.size() != value.size()) return {};
    Scores longer = scores;
    if (mask) longer.masks.push_back(*mask);
    return trace_scores(earlier, std::move(longer), uses, steps_left - 1);
  };
  if (plain_product(value)) {
    scores.product = value;
    return scores;
  }
  if (is_plain_view(*value.producer())) return trace(input_of(value));
  if (const Value x = before_scaling(value, scores.scale)) return trace(x);

  const Operation operation = operation_of(value);
  if (operation.op == Scalar::add) {
    for (const auto& [x, mask] : operation.both_ways()) {
      if (!mask.value) continue;
      if (auto found = trace(x.value, Mask{mask.value, value.shape(), scores.scale})) return found;
    }
  }
  const auto& [condition, then, otherwise] = operation.operands;
  if (operation.op != Scalar::select || !condition.value ||
      then.is_literal() == otherwise.is_literal() ||
      (then.is_literal() ? then : otherwise).number > absorbs_any_score) {
    return {};
  }
  return trace(
      then.is_literal() ? otherwise.value : then.value,
      Mask{condition.value, value.shape(), scores.scale, {{then.number, otherwise.number}}});
}

/// x of select(is_nan(x), 0, x), with which PyTorch clears the rows that are masked out whole.
Value before_clearing(Value value) {
  const Operation choice = operation_of(value);
  if (choice.op != Scalar::select || !choice.operands[1].is(0)) return {};
  const Operation test = operation_of(choice.operands[0].value);
  const Value x = choice.operands[2].value;
  return test.op == Scalar::is_nan && test.operands[0].value == x && x.size() == value.size()
             ? x
             : Value();
}

/// All that it takes to build the Attention. Its operands are q, k, v and then the masks.
struct Found {
  Value result;
  Scores scores;
  bool clears_nan = false;
  /// [batch, heads, queries, keys]
  Shape shape;
  std::vector<Shape> mask_shapes;

  /// Makes this many heads of the product's batch axes, if the masks allow it.
  bool split_batch(int64_t heads) {
    const Value product = scores.product;
    shape = {product.size() / (heads * product.dim(-2) * product.dim(-1)), heads, product.dim(-2),
             product.dim(-1)};
    mask_shapes.clear();
    for (const Mask& mask : scores.masks) {
      const auto mask_shape = regroup(mask.value.shape(), mask.scores, shape);
      if (!mask_shape) return false;
      mask_shapes.push_back(*mask_shape);
    }
    return true;
  }

  /// Matrices of [positions, depth], or the reverse, as [batch, positions, heads, depth]. The
  /// Transpose usually cancels the one that split the heads.
  Value by_position(Value x, bool is_depth_first) const {
    x = ops::reshape(x, {shape[0], shape[1], x.dim(-2), x.dim(-1)});
    return ops::transpose(x, is_depth_first ? Shape{0, 3, 1, 2} : Shape{0, 2, 1, 3});
  }

  Value total_mask(const Values& operands) const {
    Value total;
    for (size_t i = 0; i < scores.masks.size(); ++i) {
      const Mask& mask = scores.masks[i];
      Value term = ops::reshape(operands[3 + i], mask_shapes[i]);
      const auto number = [&](double value) { return term.graph().scalar(value, DType::float32); };
      if (mask.choice) {
        term = ops::select(term, number(mask.choice->first), number(mask.choice->second));
      }
      if (mask.factor != 1) term = ops::map(Scalar::mul, {term, number(mask.factor)});
      total = total ? ops::map(Scalar::add, {total, term}) : term;
    }
    return total;
  }

  Value build(const Values& in) const {
    const ops::MatMul& first = *made_by<ops::MatMul>(scores.product);
    ops::Attention op;
    op.scale = static_cast<float>(scores.scale);
    Value y = in[0].graph().apply(
        op, {by_position(in[0], first.transpose_a), by_position(in[1], !first.transpose_b),
             by_position(in[2], made_by<ops::MatMul>(result)->transpose_b), total_mask(in)});
    if (clears_nan) y = ops::select(ops::map(Scalar::is_nan, {y}), ops::scalar_like(y, 0), y);
    return ops::reshape(ops::transpose(y, {0, 2, 1, 3}), result.shape());
  }
};

}  // namespace

/// softmax(scale * q k' + masks) v, with the scale on q, k or the scores.
Match recognise_attention(const Node& node, const Uses& uses) {
  const Value result = node.outputs.front();
  const ops::MatMul* second = plain_product(result);
  if (!second || second->transpose_a) return {};
  const Value weights = node.inputs[0];
  const Value cleared = before_clearing(behind_views(weights));
  const Value shares = behind_views(cleared ? cleared : weights);
  const auto* softmax = made_by<ops::Softmax>(shares);
  if (!softmax || softmax->axis != shares.rank() - 1 || shares.dim(-1) != weights.dim(-1))
    return {};
  if (uses.is_output(shares) || uses.readers(shares).size() > (cleared ? 2 : 1)) return {};
  auto scores = trace_scores(input_of(shares), {{}, softmax->beta, {}}, uses, max_score_steps);
  if (!scores) return {};
  const Value product = scores->product;
  if (product.dim(-1) != weights.dim(-1) || product.dim(-2) != weights.dim(-2)) return {};

  Values operands{input_of(product, 0), input_of(product, 1), node.inputs[1]};
  for (Value& operand : std::span(operands).first(2)) {
    if (const Value x = before_scaling(operand, scores->scale)) operand = x;
  }
  if (!std::isnormal(static_cast<float>(scores->scale)) || scores->scale < 0) return {};
  for (const Mask& mask : scores->masks) operands.push_back(mask.value);

  // Queries that no Transpose has split into heads are best read as they lie, as a batch.
  Found found{result, std::move(*scores), static_cast<bool>(cleared), {}, {}};
  const int64_t heads = product.rank() > 2 ? product.dim(-3) : 1;
  const bool is_split = product.rank() > 3 || made_by<ops::Transpose>(behind_views(operands[0]));
  if (!(!is_split && found.split_batch(1)) && !found.split_batch(heads)) return {};
  return Replacement{operands, [found](const Values& in) { return found.build(in); }};
}

}  // namespace falconet::passes
