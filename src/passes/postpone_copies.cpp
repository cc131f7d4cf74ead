// Rules that move a Copy later, past work that doesn't care where its elements lie. They mostly
// meet the Copy that interleaves the phases of a transposed convolution or a pixel shuffle.

#include <algorithm>

#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/copy.hpp"
#include "passes/match.hpp"
#include "passes/rules.hpp"

namespace falconet::passes {
namespace {

/// The value behind `value`'s views, if nothing else reads it or them. Otherwise absent.
Value solely_behind_views(Value value, const Uses& uses) {
  for (; uses.sole_reader(value); value = input_of(value)) {
    if (!value.producer() || !is_plain_view(*value.producer())) return value;
  }
  return {};
}

/// The Copy that alone feeds `input`, if it crops little of what it rearranges.
const Node* shuffle_before(Value input, const Uses& uses) {
  const Value copied = solely_behind_views(input, uses);
  if (!made_by<ops::Copy>(copied)) return nullptr;
  SymInt source_size = 0;
  for (const Value& source : copied.producer()->inputs) source_size += source.size();
  return source_size.hint() <= copied.size().hint() * 5 / 4 ? copied.producer() : nullptr;
}

bool is_pointwise(const ops::Conv& conv) {
  return std::ranges::all_of(conv.window, [](const auto& axis) {
    return axis.size == 1 && axis.stride == 1 && axis.before == 0 && axis.after == 0;
  });
}

/// Changes a region so that it moves the same pixels when they have `to` channels rather than
/// `from`. Returns false if the region splits pixels.
bool change_channels(ops::CopyRegion& region, SymInt from, SymInt to) {
  bool is_whole = region.source_strides.back() == 1 && region.target_strides.back() == 1;
  const auto convert = [&](SymInt& count) {
    is_whole = is_whole && count % from == 0;
    count = count / from * to;
  };
  convert(region.extents.back());
  convert(region.source_offset);
  convert(region.target_offset);
  for (size_t axis = 0; axis + 1 < region.extents.size(); ++axis) {
    convert(region.source_strides[axis]);
    convert(region.target_strides[axis]);
  }
  return is_whole;
}

}  // namespace

/// Pattern: `Map(Copy(contraction, ...))` with a Map of one input. It becomes
/// `Copy(Map(contraction), ...)`, where the Map is the contraction's epilogue and needs no pass
/// over memory of its own.
///
/// It is always valid, since such a Map treats every element alike.
Match map_before_copy(const Node& node, const Uses& uses) {
  const auto* map = node.as<ops::Map>();
  const Value result = node.outputs.front();
  if (!map || node.inputs.size() != 1 || node.inputs[0].size() != result.size()) return {};
  const Node* shuffle = shuffle_before(node.inputs[0], uses);
  if (!shuffle || size_of(result.dtype()) > size_of(node.inputs[0].dtype())) return {};
  Values products;
  for (const Value& source : shuffle->inputs) {
    const Value product = products.emplace_back(solely_behind_views(source, uses));
    if (!product || !product.producer() || !is_contraction(*product.producer())) return {};
  }
  return Replacement{products, [=](Values in) {
                       for (Value& product : in) {
                         ops::Map early;
                         early.expression = map->expression;
                         early.shape = product.shape();
                         product = product.graph().apply(std::move(early), {product});
                       }
                       return ops::copy(in, result.type(), shuffle->as<ops::Copy>()->regions);
                     }};
}

/// Pattern: a 1x1 `Conv(Copy(x))` that has fewer output channels than input channels. It becomes
/// `Copy(Conv(x))`, which leaves less to copy.
///
/// It is valid when the Copy moves whole pixels.
Match narrow_before_copy(const Node& node, const Uses& uses) {
  const auto* conv = node.as<ops::Conv>();
  if (!conv || !is_pointwise(*conv)) return {};
  const Value result = node.outputs.front();
  const Value x = node.inputs[0];
  const Node* shuffle = shuffle_before(x, uses);
  if (!shuffle || shuffle->inputs.size() != 1 || result.dim(-1) >= x.dim(-1) ||
      shuffle->inputs[0].size() % x.dim(-1) != 0)
    return {};
  std::vector<ops::CopyRegion> regions = shuffle->as<ops::Copy>()->regions;
  for (ops::CopyRegion& region : regions) {
    if (!change_channels(region, x.dim(-1), result.dim(-1))) return {};
  }
  // Pointwise work sees no order, so any shape with the right channels will do. This one keeps the
  // rows of the tensor before.
  Values operands = node.inputs;
  operands[0] = behind_views(shuffle->inputs[0]);
  SymShape shape(x.rank(), 1);
  const SymInt pixels = operands[0].size() / x.dim(-1);
  if (x.rank() > 3 && operands[0].rank() > 1 && pixels % operands[0].dim(1) == 0) {
    shape.end()[-3] = operands[0].dim(1);
  }
  shape.end()[-2] = pixels / element_count(shape);
  shape.back() = x.dim(-1);
  return Replacement{operands, [=, op = node.op](Values in) {
                       in[0] = ops::view(in[0], {x.type().element(), shape});
                       return ops::copy(in[0].graph().add(op, in), result.type(), regions);
                     }};
}

}  // namespace falconet::passes
