// Finds keys and values whose heads a model repeats for grouped-query attention.

#include <algorithm>

#include "ops/linear/attention.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/movement.hpp"
#include "passes/match.hpp"
#include "passes/rules.hpp"

namespace falconet::passes {
namespace {

/// Keys or values that are copies of fewer heads.
struct RepeatedHeads {
  /// The elements before they were repeated, in any shape, and the shape of rank 4 that they have.
  Value source;
  SymShape shape;
  int64_t repeats = 1;
  /// Whether the heads and the keys change places between the copy and the Attention.
  bool is_transposed = false;

  /// The Attention's new operand, given the new graph's value for `source`.
  Value operand(Value elements) const {
    const Value x = ops::reshape(elements, shape);
    return is_transposed ? ops::transpose(x, {0, 2, 1, 3}) : x;
  }
};

std::optional<RepeatedHeads> repeated_heads(Value x, int head_axis) {
  const auto* transpose = made_by<ops::Transpose>(x);
  const bool is_transposed = transpose && transpose->order == std::vector{0, 2, 1, 3};
  if (is_transposed) {
    x = input_of(x);
    head_axis = 3 - head_axis;
  }
  const Value copied = behind_views(x);
  const auto* copy = made_by<ops::Copy>(copied);
  if (!copy || copy->regions.size() != 1) return {};
  const ops::CopyRegion& region = copy->regions.front();
  const auto repeating =
      std::ranges::find_if(region.source_strides, [](SymInt stride) { return stride.is_same(0); });
  if (repeating == region.source_strides.end()) return {};
  const SymInt repeats = region.extents[repeating - region.source_strides.begin()];
  if (x.dim(head_axis) % repeats != 0) return {};

  SymShape shape = x.shape();
  shape[head_axis] /= repeats;
  const SymInt heads = element_count(shape, 0, head_axis + 1);
  const SymInt head_size = element_count(shape, head_axis + 1, 4);
  const ops::CopyRegion expected =
      ops::CopyRegion{.extents = {heads, repeats, head_size},
                      .source_strides = {head_size, 0, 1},
                      .target_strides = {repeats * head_size, head_size, 1}}
          .simplified();
  const Value source = input_of(copied, region.input);
  if (source.size() != heads * head_size || region.extents != expected.extents ||
      region.source_strides != expected.source_strides ||
      region.target_strides != expected.target_strides) {
    return {};
  }
  return RepeatedHeads{source, std::move(shape), repeats, is_transposed};
}

}  // namespace

/// Pattern: `Attention(q, repeat(k), repeat(v))`, where `repeat` copies each head several times in
/// a row, as `Reshape(Expand(Unsqueeze(k)))` does. The op shares the heads itself. It is always
/// valid.
Match share_repeated_heads(const Node& node, const Uses& /*uses*/) {
  const auto* op = node.as<ops::Attention>();
  if (!op) return {};
  const auto keys = repeated_heads(node.inputs[1], op->head_axis());
  const auto values = repeated_heads(node.inputs[2], op->head_axis());
  if (!keys || !values || keys->repeats != values->repeats) return {};
  Values operands = node.inputs;
  operands[1] = keys->source;
  operands[2] = values->source;
  return Replacement{operands, [shared = node.op, keys, values](Values in) {
                       in[1] = keys->operand(in[1]);
                       in[2] = values->operand(in[2]);
                       return in[0].graph().add(shared, in).front();
                     }};
}

}  // namespace falconet::passes
