#include "support/compact_weights.hpp"

#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/compact_weights.hpp"

namespace falconet::testing {

Value random_compact_weights(Dice& dice, Graph& graph, const Shape& shape, const Shape& block) {
  const int bits = dice.pick({2, 4, 4, 8});
  const DType dtype = dice.pick({DType::int8, DType::uint8});
  const auto codes_of = [&](const Shape& extents) {
    const int64_t count = element_count(extents);
    const SharedConstant bytes =
        Constant::stored(dice.tensor({dtype, {ceil_div(count * bits, 8)}}));
    return graph.constant({dtype, extents},
                          bits == 8 ? bytes : ops::widen_sub_bytes(bytes, count, bits, dtype));
  };
  Shape grid;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    grid.push_back(ceil_div(shape[axis], block[axis]));
  const auto floats_of = [&](DType type, double low, double high) {
    return graph.constant({type, grid}, Constant::stored(dice.tensor({type, grid}, low, high)));
  };

  const double largest = 1.0 / (1 << bits);
  Value scales =
      floats_of(dice.pick({DType::float32, DType::float16, DType::bfloat16}), -largest, largest);
  // These are float32 scales that bfloat16 can hold.
  if (scales.dtype() == DType::bfloat16 && dice.chance(0.5)) {
    scales = graph.constant({DType::float32, grid}, Constant::stored(ops::widened(scales).bytes()));
  }
  const int lowest = dtype == DType::int8 ? -(1 << (bits - 1)) : 0;
  Value zero_points;
  switch (dice.between(0, 5)) {
    case 0: zero_points = codes_of(grid); break;
    case 1: zero_points = codes_of({}); break;
    case 2: zero_points = floats_of(DType::float32, lowest, lowest + (1 << bits)); break;
    case 3:  // These have a byte each, whatever the codes have.
      zero_points = graph.constant({dtype, grid}, Constant::stored(codes_of(grid).bytes()));
      break;
    case 4: zero_points = graph.scalar(dtype == DType::uint8 ? 1 << (bits - 1) : 0, dtype); break;
    default: break;
  }
  return ops::dequantise_blocks(codes_of(shape), scales, zero_points, block);
}

}  // namespace falconet::testing
