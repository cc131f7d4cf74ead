// The com.microsoft operators that ONNX Runtime's quantisers write: the QLinear family, QGemm, the
// dynamically quantised MatMul and LSTM, and the block-quantised MatMulNBits and
// GatherBlockQuantized. QAttention is in attention.cpp, and QEmbedLayerNormalization in fused.cpp.
//
// In the QLinear family, each quantised input is followed by its scale and zero point.

#include <numeric>

#include "formats/onnx/quantised/quantised.hpp"
#include "formats/onnx/shared_translations.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/elementwise/round_activations.hpp"
#include "ops/linear/compact_weights.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

Value dequantised_input(const LayerContext& layer, size_t position) {
  return dequantise(quantised_input(layer, position));
}

/// Quantises a result by the scale at `position` and the zero point after it. Without a zero point,
/// it takes the first input's DType.
Value quantised_result(const LayerContext& layer, size_t position, Value y) {
  return raw(requantise(y, quantised_output(layer, position, layer.input(0))));
}

template <Scalar op>
Value binary(const LayerContext& layer) {
  return quantised_result(layer, 6,
                          map(op, {dequantised_input(layer, 0), dequantised_input(layer, 3)}));
}

Value translate_qlinear_where(const LayerContext& layer) {
  const ElementType output = quantised_output(layer, 7, layer.input(1));
  const auto choice = [&](size_t at) {
    return raw(requantise(quantised_input(layer, at), output));
  };
  const Value then = choice(1);
  return ops::select(layer.input(0), then, choice(4));
}

Value translate_qlinear_concat(const LayerContext& layer) {
  const ElementType output = quantised_output(layer, 0, layer.input(2));
  Values parts;
  for (size_t position = 2; position < layer.inputs.size(); position += 3) {
    parts.push_back(requantise(quantised_input(layer, position), output));
  }
  return raw(concat(parts, layer.integer("axis")));
}

Value translate_qlinear_softmax(const LayerContext& layer) {
  return raw(softmax_in_opset(layer.integer("opset", 13), layer.integer("axis", -1),
                              quantised_input(layer, 0),
                              quantised_output(layer, 3, layer.input(0))));
}

Value translate_qlinear_average_pool(const LayerContext& layer) {
  const bool last = layer.flag("channels_last");
  const Value x = quantised_input(layer, 0);
  const Value y = average_pool(layer, last ? x : channels_last(x), quantised_output(layer, 3, x));
  return raw(last ? y : channels_first(y));
}

Value translate_qlinear_global_average_pool(const LayerContext& layer) {
  std::vector<int64_t> axes(std::max(layer.input(0).rank() - 2, 0));
  std::iota(axes.begin(), axes.end(), layer.flag("channels_last") ? 1 : 2);
  return raw(reduce(Reduction::mean, quantised_input(layer, 0), axes, true,
                    quantised_output(layer, 3, layer.input(0))));
}

/// The inputs are A, its scale and zero point, B, its scale and zero point, the int32 bias C, and
/// the result's scale and zero point. Without those last two, the result is float.
Value translate_q_gemm(const LayerContext& layer) {
  MatMul op;
  op.transpose_a = layer.flag("transA");
  op.transpose_b = layer.flag("transB");
  const double alpha = layer.real("alpha", 1);
  const Value c = layer.input(6);
  if (layer.input(7) && alpha == 1 && (!c || c.rank() == 0 || c.size() == c.dim(-1))) {
    op.output = quantised_output(layer, 7, layer.input(0));
    return raw(matmul(quantised_input(layer, 0), quantised_input(layer, 3, op.transpose_b ? 0 : 1),
                      c, op));
  }
  const Value sums = integer_matmul(
      op.transpose_a ? transpose(layer.input(0), {1, 0}) : layer.input(0), layer.input(2),
      op.transpose_b ? transpose(layer.input(3), {1, 0}) : layer.input(3), layer.input(5));
  const Value y =
      cast(c ? sums + c : sums, DType::float32) * (layer.input(1) * alpha * layer.input(4));
  return layer.input(7) ? quantised_result(layer, 7, y) : y;
}

Value translate_dynamic_quantise_matmul(const LayerContext& layer) {
  const Values a = quantise_dynamically(layer.input(0));
  return scaled_integer_matmul({a[0], a[1], a[2]}, {layer.input(1), layer.input(2), layer.input(3)},
                               layer.input(4));
}

/// This is computed in floats on dequantised weights. The inputs are
/// LSTM's eight, and then the scale and zero point of W, and those of R.
Values translate_dynamic_quantise_lstm(const LayerContext& layer) {
  const auto weights = [&](size_t values, size_t scale) {
    const auto by_column = [&](Value parameter) {
      return reshape(parameter, {layer.input(values).dim(0), 1, -1});
    };
    return transpose(dequantise_by(layer.input(values), by_column(layer.input(scale)),
                                   by_column(layer.input(scale + 1))),
                     {0, 2, 1});
  };
  const Value input_weights = weights(1, 8);
  return lstm(layer, input_weights, weights(2, 10));
}

/// Unpacks `rows` rows of `bits`-bit integers, lowest bits first, and keeps the first `count` of
/// each.
Value unpacked(Value bytes, int64_t rows, int64_t count, int64_t bits) {
  require(bytes.dtype() == DType::uint8, "packed weights must be uint8, not {}", bytes.type());
  if (bits == 8) return slice(reshape(bytes, {rows, -1}), 1, {0, count});
  if (bytes.is_constant()) {
    const int64_t size = bytes.size() * (8 / bits);
    const Value numbers = bytes.graph().constant(
        {DType::uint8, {size}},
        widen_sub_bytes(bytes.constant(), size, static_cast<int>(bits), DType::uint8));
    return slice(reshape(numbers, {rows, -1}), 1, {0, count});
  }
  std::vector<int64_t> shifts;
  for (int64_t shift = 0; shift < 8; shift += bits) shifts.push_back(shift);
  const Value amounts = bytes.graph().integers(shifts, {DType::uint8, {std::ssize(shifts)}});
  const Value shifted = map(Scalar::shift_right, {reshape(bytes, {bytes.size(), 1}), amounts});
  const Value numbers = map(Scalar::bit_and, {shifted, scalar_like(bytes, (1 << bits) - 1)});
  return slice(reshape(numbers, {rows, -1}), 1, {0, count});
}

/// A * B^T + bias, where B [N, K] is quantised in blocks along K. The inputs are A, the packed B,
/// its scales, its zero points, g_idx and the bias. The default zero point is the middle of the
/// range.
Value translate_matmul_n_bits(const LayerContext& layer) {
  // Level 4 permits 8-bit activations. The lower ones permit 16 bits, which would gain nothing.
  const bool rounds = layer.integer("accuracy_level", 0) == 4;
  const int64_t bits = layer.integer("bits", 4);
  const int64_t rows = layer.integer("N");
  const SymInt depth = layer.input(0).dim(-1);
  const int64_t block = layer.integer("block_size");
  if (bits != 2 && bits != 4 && bits != 8) unsupported("weights of {} bits aren't supported", bits);
  if (layer.input(4) || layer.flag("weight_prepacked")) {
    unsupported("weights that are reordered (g_idx) or packed for one device aren't supported");
  }
  require(depth == layer.integer("K") && block > 0 && block <= max_elements,
          "K = {} and blocks of {} don't suit {}", layer.integer("K"), block,
          layer.input(0).type());
  const int64_t blocks = ceil_div(depth, block);
  const auto by_block = [&](Value parameter) { return reshape(parameter, {rows, blocks, 1}); };

  Value zero_points = layer.graph.scalar(1 << (bits - 1), DType::uint8);
  if (layer.input(3))
    zero_points =
        by_block(is_float(layer.input(3).dtype()) ? layer.input(3)
                                                  : unpacked(layer.input(3), rows, blocks, bits));
  const Value numbers =
      reshape(unpacked(layer.input(1), rows, blocks * block, bits), {rows, blocks, block});
  const Value weights = dequantise_by(numbers, by_block(layer.input(2)), zero_points);
  MatMul op;
  op.transpose_b = true;
  const Value x = widened(layer.input(0));
  const Value y = numpy_matmul(
      rounds && repays_rounding(weights) ? round_to_8_bits(x, -1, block) : x,
      slice(reshape(weights, {rows, blocks * block}), 1, {0, depth}), layer.input(5), op);
  return cast(y, layer.input(0).dtype());
}

/// Unpacks the last axis of a tensor of any rank into `count` integers. 8-bit ones need no
/// unpacking.
Value unpacked_rows(Value bytes, int64_t count, int64_t bits) {
  if (bits == 8) return bytes;
  SymShape shape = bytes.shape();
  shape.back() = count;
  if (bytes.size() == 0) return reshape(bytes, shape);
  return reshape(unpacked(bytes, bytes.size() / bytes.dim(-1), count, bits), shape);
}

/// Gather from a block-quantised table, such as an embedding. The inputs are the table, the
/// indices, the scales and the zero points. Only the gathered part is unpacked and dequantised.
Value translate_gather_block_quantised(const LayerContext& layer) {
  const Value table = layer.input(0);
  const int axis = normalise_axis(layer.integer("gather_axis", 0), table.rank());
  const int blocked_axis = normalise_axis(layer.integer("quantize_axis", 1), table.rank());
  const int64_t block = layer.integer("block_size", 128);
  const int64_t bits = layer.integer("bits", 4);
  require(is_8_bit(table.dtype()) && (bits == 2 || bits == 4 || bits == 8),
          "the table must be int4, uint4 or uint8, and bits 2, 4 or 8");
  require(block > 0 && block <= max_elements, "the block size can't be {}", block);
  // The reader has widened int4 and uint4 already, whereas uint8 holds several numbers in a byte.
  const bool is_packed_uint8 = layer.sub_byte_bits(0) == 0 && table.dtype() == DType::uint8;
  const int64_t stored_bits = is_packed_uint8 ? bits : 8;
  const int64_t per_byte = 8 / stored_bits;
  require(per_byte == 1 || (blocked_axis == table.rank() - 1 && axis != blocked_axis),
          "a packed table must be quantised along its last axis, and gathered along another");

  const SymInt length = table.dim(blocked_axis) * per_byte;
  const int64_t blocks = ceil_div(length, block);
  SymShape shape = table.shape();
  shape[blocked_axis] = blocks;
  require(layer.input(2).shape() == shape, "the scales must have the shape {}", shape);
  shape[blocked_axis] = ceil_div(blocks, per_byte);
  require(!layer.input(3) || layer.input(3).type() == Type(table.dtype(), shape),
          "the zero points must be {}", Type(table.dtype(), shape));

  require(is_integer(layer.input(1).dtype()), "indices must be integers, but are {}",
          layer.input(1).type());
  const Value given = cast(layer.input(1), DType::int64);
  const auto extent = static_cast<double>(table.dim(axis));
  const Value bounded = clamp(given, -extent, extent - 1);
  const Value indices = map(Scalar::floor_mod, {bounded, scalar_like(given, extent)});
  const auto for_each_number = [&](Value parameter, int64_t parameter_bits) {
    const auto size = static_cast<double>(block);
    if (axis == blocked_axis) return gather(parameter, indices / size, axis);
    const Value picked = unpacked_rows(gather(parameter, indices, axis), blocks, parameter_bits);
    return gather(picked, iota(layer.graph, length, DType::int64) / size,
                  blocked_axis < axis ? blocked_axis : blocked_axis + indices.rank() - 1);
  };
  const Value default_zero_point = scalar_like(table, is_packed_uint8 ? 1 << (bits - 1) : 0);
  Value y;
  if (axis == 0 && !indices.is_constant() &&
      are_quantised_weights(table, layer.input(2), layer.input(3))) {
    // The whole table keeps a compact form, which a MatMul that is tied to it can share.
    Shape extents(table.rank(), 1);
    extents[blocked_axis] = block;
    const Value zero_points =
        layer.input(3) ? unpacked_rows(layer.input(3), blocks, stored_bits) : default_zero_point;
    const Value numbers = unpacked_rows(table, length, stored_bits);
    y = gather(dequantise_blocks(numbers, layer.input(2), zero_points, extents), indices, 0);
  } else {
    const Value numbers = unpacked_rows(gather(table, indices, axis), length, stored_bits);
    const Value zero_points =
        layer.input(3) ? for_each_number(layer.input(3), stored_bits) : default_zero_point;
    y = dequantise_by(numbers, for_each_number(layer.input(2), 8), zero_points);
  }

  // Unlike Gather, this operator gives zeros for an index that is out of range.
  SymShape along = given.shape();
  along.resize(along.size() + table.rank() - 1 - axis, 1);
  const Value is_inside = reshape(map(Scalar::equal, {given, bounded}), along);
  return cast(ops::select(is_inside, y, scalar_like(y, 0)), layer.input(2).dtype());
}

}  // namespace

OperatorTable microsoft_quantised_operators() {
  return {
      {"DequantizeLinear", translate_dequantise_linear},
      {"DynamicQuantizeLSTM", translate_dynamic_quantise_lstm},
      {"DynamicQuantizeMatMul", translate_dynamic_quantise_matmul},
      {"GatherBlockQuantized", translate_gather_block_quantised},
      {"MatMulIntegerToFloat",
       [](const LayerContext& layer) {
         return scaled_integer_matmul({layer.input(0), layer.input(2), layer.input(4)},
                                      {layer.input(1), layer.input(3), layer.input(5)},
                                      layer.input(6));
       }},
      {"MatMulNBits", translate_matmul_n_bits},
      {"QGemm", translate_q_gemm},
      {"QLinearAdd", binary<Scalar::add>},
      {"QLinearAveragePool", translate_qlinear_average_pool},
      {"QLinearConcat", translate_qlinear_concat},
      {"QLinearConv", translate_qlinear_conv},
      {"QLinearGlobalAveragePool", translate_qlinear_global_average_pool},
      {"QLinearLeakyRelu",
       [](const LayerContext& layer) {
         return quantised_result(
             layer, 3, leaky_relu(dequantised_input(layer, 0), layer.real("alpha", 0.01F)));
       }},
      {"QLinearMul", binary<Scalar::mul>},
      {"QLinearSigmoid",
       [](const LayerContext& layer) {
         return quantised_result(layer, 3, sigmoid(dequantised_input(layer, 0)));
       }},
      {"QLinearSoftmax", translate_qlinear_softmax},
      {"QLinearWhere", translate_qlinear_where},
      {"QuantizeLinear", translate_quantise_linear},
  };
}

}  // namespace falconet::onnx
