// Feature pyramids and segmentation heads upsample some feature maps, concatenate them, and mix the
// channels with a 1x1 convolution. That convolution commutes with the upsampling, so most of it can
// be done on the small maps, and the concatenation need never be made.

#include <algorithm>
#include <cmath>

#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/linear/resize.hpp"
#include "ops/movement/movement.hpp"
#include "passes/match.hpp"
#include "passes/rules.hpp"

namespace falconet::passes {
namespace {

/// Multiplying two layers' weights is work for the constant folder, which is slow.
constexpr int64_t most_folded_multiply_adds = 1 << 24;
/// No sum of so many products of numbers below this can overflow.
constexpr double largest_folded_weight = 0x1p40;

/// One input of the concatenation.
struct ConcatPart {
  /// The channels of the concatenation that it fills.
  ops::Range channels;
  /// The Resize that computes it, if that is to come after the convolution.
  SharedOp resize;
  /// Its shape before that.
  SymShape shape;
  /// The place among the Replacement's operands of its value before that.
  size_t operand = 0;
  /// Set if that value is instead the input of a dense layer, whose weights and bias follow it.
  std::optional<ops::MatMul> dense;

  bool is_convolved_apart() const { return resize || dense; }
};

bool is_pointwise_float_conv(const Node& node) {
  const auto* conv = node.as<ops::Conv>();
  const auto is_one_pixel = [](const ops::SymWindowAxis& axis) {
    return axis.size == 1 && axis.stride == 1 && axis.before == 0 && axis.after == 0;
  };
  return conv && conv->groups == 1 && std::ranges::all_of(conv->window, is_one_pixel) &&
         node.inputs[0].dtype() == DType::float32 && node.inputs[1].is_constant();
}

/// Whether `value` is upsampled so far that it is quicker to upsample `outputs` channels instead.
bool is_worth_upsampling_later(Value value, SymInt outputs, const Uses& uses) {
  const auto* resize = made_by<ops::Resize>(value);
  const auto is_spatial = [&](const ops::ResizeAxis& along) {
    return along.axis > 0 && along.axis < value.rank() - 1 &&
           value.dim(along.axis).hint() >= input_of(value).dim(along.axis).hint();
  };
  return resize && uses.sole_reader(value) && std::ranges::all_of(resize->axes, is_spatial) &&
         value.size().hint() >= 2 * input_of(value).size().hint() &&
         outputs.hint() <= 4 * value.dim(-1).hint();
}

bool has_moderate_numbers(Value constant) {
  return !constant ||
         (constant.is_constant() && std::ranges::all_of(constant.reals(), [](double number) {
            return std::abs(number) < largest_folded_weight;
          }));
}

/// The result of a dense layer that `value` is a view of, if it is quicker to merge that layer with
/// the convolution's `weights`. Otherwise it is absent.
Value mergeable_dense_layer(Value value, Value weights, const Uses& uses) {
  const SymInt middle = value.dim(-1);
  while (uses.sole_reader(value) && value.producer() && is_plain_view(*value.producer()))
    value = input_of(value);
  const auto* matmul = made_by<ops::MatMul>(value);
  if (!matmul || matmul->transpose_a || !uses.sole_reader(value) || value.dim(-1) != middle)
    return {};
  const Value own = input_of(value, 1);
  if (!own.is_constant() || own.rank() != 2 || own.dtype() != DType::float32) return {};
  const SymInt inputs = input_of(value).dim(-1);
  const SymInt outputs = weights.dim(0);
  const bool pays = inputs * outputs <= (inputs + outputs) * middle && outputs > 0 &&
                    own.size() <= most_folded_multiply_adds / outputs;
  return pays && has_moderate_numbers(own) && has_moderate_numbers(input_of(value, 2)) &&
                 has_moderate_numbers(weights)
             ? value
             : Value();
}

/// The part's share of the convolution, at the part's own resolution.
Value convolve_part(const ConcatPart& part, Value weights, const Values& in) {
  const Value x = in[part.operand];
  if (!part.dense) return ops::conv(x, weights, {}, {});
  const SymInt outputs = weights.dim(0);
  const Value mixer = ops::reshape(weights, {outputs, weights.dim(-1)});
  const auto mixed = [&](Value rows, bool is_transposed) {
    ops::MatMul op;
    op.transpose_a = is_transposed;
    op.transpose_b = true;
    return ops::matmul(rows, mixer, {}, op);
  };
  const Value bias = in[part.operand + 2];
  const Value y = ops::matmul(x, mixed(in[part.operand + 1], part.dense->transpose_b),
                              bias ? mixed(ops::reshape(bias, {1, bias.size()}), false) : bias);
  SymShape shape = part.shape;
  shape.back() = outputs;
  return ops::reshape(y, shape);
}

/// `in` starts with the convolution's weights and bias.
Value convolve_parts(const std::vector<ConcatPart>& parts, const Values& in) {
  using ops::operator+;
  Value sum;
  Values others;
  Values other_weights;
  for (const ConcatPart& part : parts) {
    const Value weights = ops::slice(in[0], -1, part.channels);
    if (!part.is_convolved_apart()) {
      others.push_back(in[part.operand]);
      other_weights.push_back(weights);
      continue;
    }
    Value term = convolve_part(part, weights, in);
    if (part.resize) term = term.graph().add(part.resize, {term}).front();
    sum = sum ? sum + term : term;
  }
  if (others.empty()) return in[1] ? sum + ops::reshape(in[1], {in[1].size()}) : sum;
  return ops::conv(ops::concat(others, -1), ops::concat(other_weights, -1), in[1], {}) + sum;
}

}  // namespace

/// Pattern: `Conv(Concat(Resize(a), b, ...))`, where the Conv is 1x1 in float32, the Concat is
/// along the channels or absent, and at least one part is upsampled. It becomes `Resize(Conv(a)) +
/// Conv(Concat(b, ...))`, in which each Conv has its own slice of the weights. Where a part comes
/// straight from a dense layer, the two layers' weights are multiplied into one.
///
/// It is valid because a Resize is linear, and treats all channels alike. It reorders sums, so it
/// needs fast math.
Match convolve_before_upsampling(const Node& node, const Uses& uses) {
  if (!is_pointwise_float_conv(node) || !uses.sole_reader(node.inputs[0])) return {};
  const Value x = node.inputs[0];
  const Value weights = node.inputs[1];
  const auto* concat = made_by<ops::Concat>(x);
  const Values inputs = concat && concat->axis == x.rank() - 1 ? x.producer()->inputs : Values{x};
  const auto moves = [&](Value input) {
    return is_worth_upsampling_later(input, weights.dim(0), uses);
  };
  if (std::ranges::none_of(inputs, moves)) return {};

  Values operands{weights, input_of(node.outputs[0], 2)};
  std::vector<ConcatPart> parts;
  SymInt channel = 0;
  for (Value input : inputs) {
    ConcatPart& part = parts.emplace_back();
    part.channels = {channel, input.dim(-1)};
    channel += input.dim(-1);
    if (moves(input)) {
      part.resize = input.producer()->op;
      input = input_of(input);
    }
    part.shape = input.shape();
    part.operand = operands.size();
    if (const Value dense = mergeable_dense_layer(input, weights, uses)) {
      part.dense = *made_by<ops::MatMul>(dense);
      operands.insert(operands.end(), {input_of(dense), input_of(dense, 1), input_of(dense, 2)});
    } else {
      operands.push_back(input);
    }
  }
  return Replacement{operands, [parts](const Values& in) { return convolve_parts(parts, in); }};
}

}  // namespace falconet::passes
