// MatMul, Gemm and GroupedMatMul.

#include "formats/onnx/float_promotion.hpp"
#include "formats/onnx/shared_translations.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

Value scaled(Value x, double factor) {
  return factor == 1 ? x : cast(promoted_to_float(x) * factor, x.dtype());
}

/// The matmul of a mixture of experts. Each row of the input is multiplied by the matrices that its
/// row of indices selects. The inputs are x, the weights, the indices and an optional bias.
Value translate_grouped_matmul(const LayerContext& layer) {
  MatMul op;
  op.transpose_b = layer.flag("transB");
  require(layer.input(0).rank() == 2 && layer.input(1).rank() == 3 && layer.input(2).rank() == 2,
          "the input, weights and indices must have the ranks 2, 3 and 2");
  const Value rows = unsqueeze(widened(layer.input(0)), {1, 2});
  const Value y = squeeze(matmul(rows, gather(layer.input(1), layer.input(2), 0), {}, op), {2});
  return cast(layer.input(3) ? y + widened(gather(layer.input(3), layer.input(2), 0)) : y,
              layer.input(0).dtype());
}

}  // namespace

Value numpy_matmul(Value a, Value b, Value bias, MatMul op, Value zero_point) {
  std::vector<int64_t> added;
  if (a.rank() == 1) {
    a = unsqueeze(a, {0});
    op.transpose_a = false;
    added.push_back(-2);
  }
  if (b.rank() == 1) {
    b = unsqueeze(b, {1});
    op.transpose_b = false;
    added.push_back(-1);
  }
  return squeeze(matmul(a, b, bias, std::move(op), zero_point), added);
}

Value translate_gemm(const LayerContext& layer) {
  require(layer.input(1).rank() == 2, "B must be a matrix, but is {}", layer.input(1).type());
  if (layer.opset < 7)
    layer.ignore({"broadcast"});  // C's shape already says whether it broadcasts.
  MatMul op;
  op.transpose_a = layer.flag("transA");
  op.transpose_b = layer.flag("transB");
  const double alpha = layer.real("alpha", 1);
  const double beta = layer.real("beta", 1);
  const Value c = layer.input(2) && beta != 0 ? scaled(widened(layer.input(2)), beta) : Value();
  // C becomes the MatMul's bias where it is the same for every row, and otherwise is added after
  // it.
  const bool is_bias = c && alpha == 1 && (c.rank() == 0 || c.size() == c.dim(-1));
  Value y = scaled(numpy_matmul(widened(layer.input(0)), layer.input(1), is_bias ? c : Value(), op),
                   alpha);
  if (c && !is_bias) {
    require(broadcast_shapes(c.shape(), y.shape()) == y.shape(), "C is {}, but the product is {}",
            c.type(), y.type());
    y = y + c;
  }
  return cast(y, layer.input(0).dtype());
}

OperatorTable matmul_operators() {
  return {
      {"Gemm", translate_gemm},
      {"GroupedMatMul", translate_grouped_matmul},
      {"MatMul",
       [](const LayerContext& layer) { return numpy_matmul(layer.input(0), layer.input(1)); }},
  };
}

}  // namespace falconet::onnx
