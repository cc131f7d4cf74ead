// The com.microsoft operators that ONNX Runtime's quantiser writes, but for its transformer layers.

#include <numeric>

#include "formats/onnx/nn/layers.hpp"
#include "formats/onnx/quantised/quantised.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

Value real_input(const Site& n, size_t position) {
  return dequantise(quantised_input(n, position));
}

/// Quantises a result by the parameters at `position`. The first input has its DType.
Value result(const Site& n, size_t position, Value y) {
  return raw(requantise(y, quantised_output(n, position, n[0])));
}

template <Scalar op>
Value binary(const Site& n) {
  return result(n, 6, map(op, {real_input(n, 0), real_input(n, 3)}));
}

Value where(const Site& n) {
  const ElementType output = quantised_output(n, 7, n[1]);
  const auto choice = [&](size_t at) { return raw(requantise(quantised_input(n, at), output)); };
  const Value then = choice(1);
  return ops::select(n[0], then, choice(4));
}

Value concatenation(const Site& n) {
  const ElementType output = quantised_output(n, 0, n[2]);
  Values parts;
  for (size_t position = 2; position < n.inputs.size(); position += 3) {
    parts.push_back(requantise(quantised_input(n, position), output));
  }
  return raw(concat(parts, n.integer("axis")));
}

Value quantised_softmax(const Site& n) {
  return raw(softmax_in_opset(n.integer("opset", 13), n.integer("axis", -1), quantised_input(n, 0),
                              quantised_output(n, 3, n[0])));
}

Value quantised_average_pool(const Site& n) {
  const bool last = n.flag("channels_last");
  const Value x = quantised_input(n, 0);
  const Value y = average_pool(n, last ? x : channels_last(x), quantised_output(n, 3, x));
  return raw(last ? y : channels_first(y));
}

Value global_average_pool(const Site& n) {
  std::vector<int64_t> axes(std::max(n[0].rank() - 2, 0));
  std::iota(axes.begin(), axes.end(), n.flag("channels_last") ? 1 : 2);
  return raw(
      reduce(Reduction::mean, quantised_input(n, 0), axes, true, quantised_output(n, 3, n[0])));
}

Value quantised_gemm(const Site& n) {
  MatMul op;
  op.transpose_a = n.flag("transA");
  op.transpose_b = n.flag("transB");
  const double alpha = n.real("alpha", 1);
  const Value c = n[6];
  if (n[7] && alpha == 1 && (!c || c.rank() == 0 || c.size() == c.dim(-1))) {
    op.output = quantised_output(n, 7, n[0]);
    return raw(matmul(quantised_input(n, 0), quantised_input(n, 3, op.transpose_b ? 0 : 1), c, op));
  }
  const Value sums = integer_product(op.transpose_a ? transpose(n[0], {1, 0}) : n[0], n[2],
                                     op.transpose_b ? transpose(n[3], {1, 0}) : n[3], n[5]);
  const Value y = cast(c ? sums + c : sums, DType::float32) * (n[1] * alpha * n[4]);
  return n[7] ? result(n, 7, y) : y;
}

Value dynamic_matmul(const Site& n) {
  const Values a = quantise_dynamically(n[0]);
  return scaled_product({a[0], a[1], a[2]}, {n[1], n[2], n[3]}, n[4]);
}

/// Like a hybrid TFLite operator, this is float arithmetic on dequantised weights.
Values dynamic_lstm(const Site& n) {
  const auto weights = [&](size_t values, size_t scale) {
    const auto by_column = [&](Value parameter) {
      return reshape(parameter, {n[values].dim(0), 1, -1});
    };
    return transpose(dequantise_by(n[values], by_column(n[scale]), by_column(n[scale + 1])),
                     {0, 2, 1});
  };
  const Value input_weights = weights(1, 8);
  return lstm(n, input_weights, weights(2, 10));
}

/// The first `count` numbers of each row of bytes, which hold the first in their lowest bits.
Value unpacked(Value bytes, int64_t rows, int64_t count, int64_t bits) {
  require(bytes.dtype() == DType::uint8, "packed weights must be uint8, not {}", bytes.type());
  std::vector<int64_t> shifts;
  for (int64_t shift = 0; shift < 8; shift += bits) shifts.push_back(shift);
  const Value amounts = bytes.graph().integers(shifts, {DType::uint8, {std::ssize(shifts)}});
  const Value shifted = map(Scalar::shift_right, {reshape(bytes, {bytes.size(), 1}), amounts});
  const Value numbers = map(Scalar::bit_and, {shifted, scalar_like(bytes, (1 << bits) - 1)});
  return slice(reshape(numbers, {rows, -1}), 1, {0, count});
}

Value matmul_n_bits(const Site& n) {
  n.ignore({"accuracy_level"});  // It permits a lower precision, and requires none.
  const int64_t bits = n.integer("bits", 4);
  const int64_t rows = n.integer("N");
  const int64_t depth = n[0].dim(-1);
  const int64_t block = n.integer("block_size");
  if (bits != 2 && bits != 4 && bits != 8) unsupported("weights of {} bits aren't supported", bits);
  if (n[4] || n.flag("weight_prepacked")) {
    unsupported("weights that are reordered (g_idx) or packed for one device aren't supported");
  }
  require(depth == n.integer("K") && block > 0 && block <= max_elements,
          "K = {} and blocks of {} don't suit {}", n.integer("K"), block, n[0].type());
  const int64_t blocks = ceil_div(depth, block);
  const auto by_block = [&](Value parameter) { return reshape(parameter, {rows, blocks, 1}); };

  Value zero_points = n.graph.scalar(1 << (bits - 1), DType::uint8);
  if (n[3])
    zero_points = by_block(is_float(n[3].dtype()) ? n[3] : unpacked(n[3], rows, blocks, bits));
  const Value numbers = reshape(unpacked(n[1], rows, blocks * block, bits), {rows, blocks, block});
  const Value weights = dequantise_by(numbers, by_block(n[2]), zero_points);
  MatMul op;
  op.transpose_b = true;
  return matrix_product(n[0], slice(reshape(weights, {rows, blocks * block}), 1, {0, depth}), n[5],
                        op);
}

/// The same along the last axis of any tensor. Numbers of 8 bits need no unpacking.
Value unpacked_rows(Value bytes, int64_t count, int64_t bits) {
  if (bits == 8) return bytes;
  Shape shape = bytes.shape();
  shape.back() = count;
  if (bytes.size() == 0) return reshape(bytes, shape);
  return reshape(unpacked(bytes, bytes.size() / bytes.dim(-1), count, bits), shape);
}

/// Only the gathered part of the table is unpacked and dequantised.
Value gather_block_quantised(const Site& n) {
  const Value table = n[0];
  const int axis = normalise_axis(n.integer("gather_axis", 0), table.rank());
  const int blocked_axis = normalise_axis(n.integer("quantize_axis", 1), table.rank());
  const int64_t block = n.integer("block_size", 128);
  const int64_t bits = n.integer("bits", 4);
  require(is_8_bit(table.dtype()) && (bits == 2 || bits == 4 || bits == 8),
          "the table must be int4, uint4 or uint8, and bits 2, 4 or 8");
  require(block > 0 && block <= max_elements, "the block size can't be {}", block);
  // The reader has widened int4 and uint4 already, whereas uint8 holds several numbers in a byte.
  const bool is_bytes = n.narrow_bits(0) == 0 && table.dtype() == DType::uint8;
  const int64_t stored_bits = is_bytes ? bits : 8;
  const int64_t per_byte = 8 / stored_bits;
  require(per_byte == 1 || (blocked_axis == table.rank() - 1 && axis != blocked_axis),
          "a packed table must be quantised along its last axis, and gathered along another");

  const int64_t length = table.dim(blocked_axis) * per_byte;
  const int64_t blocks = ceil_div(length, block);
  Shape shape = table.shape();
  shape[blocked_axis] = blocks;
  require(n[2].shape() == shape, "the scales must have the shape {}", shape);
  shape[blocked_axis] = ceil_div(blocks, per_byte);
  require(!n[3] || n[3].type() == Type(table.dtype(), shape), "the zero points must be {}",
          Type(table.dtype(), shape));

  require(is_integer(n[1].dtype()), "indices must be integers, but are {}", n[1].type());
  const Value given = cast(n[1], DType::int64);
  const auto extent = static_cast<double>(table.dim(axis));
  const Value bounded = clamp(given, -extent, extent - 1);
  const Value indices = map(Scalar::floor_mod, {bounded, scalar_like(given, extent)});
  const auto for_each_number = [&](Value parameter, int64_t parameter_bits) {
    const auto size = static_cast<double>(block);
    if (axis == blocked_axis) return gather(parameter, indices / size, axis);
    const Value picked = unpacked_rows(gather(parameter, indices, axis), blocks, parameter_bits);
    return gather(picked, iota(n.graph, length, DType::int64) / size,
                  blocked_axis < axis ? blocked_axis : blocked_axis + indices.rank() - 1);
  };
  const Value numbers = unpacked_rows(gather(table, indices, axis), length, stored_bits);
  const Value zero_points = n[3] ? for_each_number(n[3], stored_bits)
                                 : scalar_like(table, is_bytes ? 1 << (bits - 1) : 0);
  const Value y = dequantise_by(numbers, for_each_number(n[2], 8), zero_points);

  // Unlike Gather, this operator gives zeros for an index that is out of range.
  Shape along = given.shape();
  along.resize(along.size() + table.rank() - 1 - axis, 1);
  const Value is_inside = reshape(map(Scalar::equal, {given, bounded}), along);
  return cast(ops::select(is_inside, y, scalar_like(y, 0)), n[2].dtype());
}

}  // namespace

Rules microsoft_quantised_rules() {
  return {
      {"DequantizeLinear", dequantise_linear},
      {"DynamicQuantizeLSTM", dynamic_lstm},
      {"DynamicQuantizeMatMul", dynamic_matmul},
      {"GatherBlockQuantized", gather_block_quantised},
      {"MatMulIntegerToFloat",
       [](const Site& n) { return scaled_product({n[0], n[2], n[4]}, {n[1], n[3], n[5]}, n[6]); }},
      {"MatMulNBits", matmul_n_bits},
      {"QGemm", quantised_gemm},
      {"QLinearAdd", binary<Scalar::add>},
      {"QLinearAveragePool", quantised_average_pool},
      {"QLinearConcat", concatenation},
      {"QLinearConv", quantised_conv},
      {"QLinearGlobalAveragePool", global_average_pool},
      {"QLinearLeakyRelu",
       [](const Site& n) {
         return result(n, 3, leaky_relu(real_input(n, 0), n.real("alpha", 0.01F)));
       }},
      {"QLinearMul", binary<Scalar::mul>},
      {"QLinearSigmoid", [](const Site& n) { return result(n, 3, sigmoid(real_input(n, 0))); }},
      {"QLinearSoftmax", quantised_softmax},
      {"QLinearWhere", where},
      {"QuantizeLinear", quantise_linear},
  };
}

}  // namespace falconet::onnx
