#include "ops/linear/compact_weights.hpp"

#include <algorithm>

#include "ops/elementwise/elementwise.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {
namespace {

ConstantTensor constant_tensor_of(Value value) {
  return value ? ConstantTensor{value.type(), value.constant()} : ConstantTensor{};
}

/// A tensor's numbers in the fewest bits in which they are stored.
StoredNumbers stored_numbers_of(const ConstantTensor& tensor) {
  if (!tensor.contents) return {};
  const DType dtype = tensor.type.dtype;
  const CompactTensor* form = tensor.contents->compact_form().get();
  if (is_integer(dtype) && form != nullptr && form->dtype == dtype && form->parts.size() == 1) {
    const CompactPart& part = form->parts.front();
    if (part.start.code == 0 && part.axes.size() == 1 && part.axes[0].strides.code == 1)
      return part.codes;
  }
  return {tensor.contents, dtype};
}

/// The strides that read a tensor of scales or zero points at each position of the `grid` of
/// blocks.
Shape strides_over_blocks(const Shape& grid, const ConstantTensor& numbers) {
  if (!numbers.contents || numbers.type.size() == 1) return Shape(grid.size(), 0);
  if (numbers.type.size() == element_count(grid)) return dense_strides(grid);
  const auto broadcasts = [](int64_t from, int64_t to) { return from == to || from == 1; };
  const SymShape& shape = numbers.type.shape;
  require(shape.size() <= grid.size() &&
              std::equal(shape.rbegin(), shape.rend(), grid.rbegin(), broadcasts),
          "its blocks need scales and zero points of the shape {}, but it has {}", grid,
          numbers.type);
  return broadcast_strides(shape, grid);
}

/// Each plan makes these again, so the digest has to come from the contents.
template <class Number>
StoredNumbers numbers_of_quantisation(const SharedQuantisation& owner,
                                      const std::vector<Number>& numbers) {
  const std::span bytes = std::as_bytes(std::span(numbers));
  const auto copy = [owner, bytes] { return Bytes::copy_of(bytes.data(), bytes.size()); };
  return {Constant::deferred(bytes.size(), copy, Digest().mix(bytes)), dtype_of<Number>()};
}

}  // namespace

SharedConstant widen_sub_bytes(SharedConstant packed, int64_t count, int bits, DType dtype) {
  require(static_cast<int64_t>(packed->size()) >= ceil_div(count, 8 / bits),
          "it has {} bytes, too few for {} elements of {} bits", packed->size(), count, bits);
  return expanded({dtype, {dense_part({std::move(packed), dtype, bits}, count)}});
}

ConstantTensor dequantise_blocks(const ConstantTensor& codes, const ConstantTensor& scales,
                                 const ConstantTensor& zero_points, const Shape& block) {
  const Type type(DType::float32, codes.type.shape);
  const Shape shape = type.shape;
  require(!shape.empty() && block.size() == shape.size() && std::ranges::min(block) > 0,
          "blocks of {} don't suit the shape {}", block, shape);
  const DType zero_dtype = zero_points.type.dtype;
  require(is_integer(codes.type.dtype) && is_float(scales.type.dtype) &&
              (is_integer(zero_dtype) || is_float(zero_dtype)),
          "{} can't have scales of {} and zero points of {}", codes.type, scales.type.dtype,
          zero_dtype);
  if (type.size() == 0) return {type, Constant::stored({})};
  Shape grid;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    grid.push_back((shape[axis] - 1) / block[axis] + 1);
  const Shape code_strides = dense_strides(shape);
  const Shape scale_strides = strides_over_blocks(grid, scales);
  const Shape zero_strides = strides_over_blocks(grid, zero_points);
  CompactPart part{stored_numbers_of(codes), stored_numbers_of(scales)};
  if (zero_points.contents && zero_points.type.size() == 1 && is_8_bit(zero_dtype)) {
    part.shared_zero_point =
        static_cast<int32_t>(load_integer(zero_points.contents->bytes().data(), zero_dtype, 0));
  } else {
    part.zero_points = stored_numbers_of(zero_points);
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    part.axes.push_back(
        {shape[axis], {code_strides[axis], scale_strides[axis], zero_strides[axis]}, block[axis]});
  }
  return {type, expanded({DType::float32, {std::move(part)}})};
}

Value dequantise_blocks(Value codes, Value scales, Value zero_points, const Shape& block) {
  const ConstantTensor reals =
      dequantise_blocks(constant_tensor_of(codes), constant_tensor_of(scales),
                        constant_tensor_of(zero_points), block);
  return codes.graph().constant(reals.type, reals.contents);
}

bool are_quantised_weights(Value codes, Value scales, Value zero_points) {
  return codes.is_constant() && is_8_bit(codes.dtype()) && codes.size() > Constant::small_size &&
         scales.is_constant() && is_float(scales.dtype()) &&
         (!zero_points || (zero_points.is_constant() && is_number(zero_points.dtype())));
}

Value dequantise_weights(Value weights) {
  const Type& type = weights.type();
  const Quantisation& quantisation = *type.quantisation;
  CompactPart part{stored_numbers_of(constant_tensor_of(weights)),
                   numbers_of_quantisation(type.quantisation, quantisation.scales)};
  const bool shares_zero_point = std::ranges::count(quantisation.zero_points, type.zero_point()) ==
                                 std::ssize(quantisation.zero_points);
  if (shares_zero_point) {
    part.shared_zero_point = type.zero_point();
  } else {
    part.zero_points = numbers_of_quantisation(type.quantisation, quantisation.zero_points);
  }
  const Shape shape = type.shape;
  const Shape strides = dense_strides(shape);
  for (int axis = 0; axis < type.rank(); ++axis) {
    const int64_t step = type.is_per_axis() && axis == quantisation.axis ? 1 : 0;
    part.axes.push_back({shape[axis], {strides[axis], step, shares_zero_point ? 0 : step}});
  }
  return weights.graph().constant({DType::float32, shape},
                                  expanded({DType::float32, {std::move(part)}}));
}

Value widened_weights(Value weights) {
  const CompactTensor* form = compact_form_of(weights);
  if (form == nullptr || !is_16_bit_float(weights.dtype()) || form->parts.empty() ||
      !form->is_quantised()) {
    return widened(weights);
  }
  return weights.graph().constant({DType::float32, weights.shape()},
                                  expanded({DType::float32, form->parts}));
}

}  // namespace falconet::ops
