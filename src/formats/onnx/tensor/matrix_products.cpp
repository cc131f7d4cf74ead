#include "formats/onnx/nn/layers.hpp"
#include "formats/onnx/precision.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

Value scaled(Value x, double factor) {
  return factor == 1 ? x : cast(as_real(x) * factor, x.dtype());
}

Value grouped_matmul(const Site& n) {
  MatMul op;
  op.transpose_b = n.flag("transB");
  require(n[0].rank() == 2 && n[1].rank() == 3 && n[2].rank() == 2,
          "the input, weights and indices must have the ranks 2, 3 and 2");
  const Value rows = unsqueeze(widened(n[0]), {1, 2});
  const Value y = squeeze(matmul(rows, gather(n[1], n[2], 0), {}, op), {2});
  return cast(n[3] ? y + widened(gather(n[3], n[2], 0)) : y, n[0].dtype());
}

}  // namespace

Value matrix_product(Value a, Value b, Value bias, MatMul op, Value zero_point) {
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

Value gemm(const Site& n) {
  require(n[1].rank() == 2, "B must be a matrix, but is {}", n[1].type());
  if (n.opset < 7) n.ignore({"broadcast"});  // It only permits what C's shape says already.
  MatMul op;
  op.transpose_a = n.flag("transA");
  op.transpose_b = n.flag("transB");
  const double alpha = n.real("alpha", 1);
  const double beta = n.real("beta", 1);
  const Value c = n[2] && beta != 0 ? scaled(widened(n[2]), beta) : Value();
  const bool is_bias = c && alpha == 1 && (c.rank() == 0 || c.size() == c.dim(-1));
  Value y = scaled(matrix_product(widened(n[0]), n[1], is_bias ? c : Value(), op), alpha);
  if (c && !is_bias) {
    require(broadcast_shapes(c.shape(), y.shape()) == y.shape(), "C is {}, but the product is {}",
            c.type(), y.type());
    y = y + c;
  }
  return cast(y, n[0].dtype());
}

Rules matrix_product_rules() {
  return {
      {"Gemm", gemm},
      {"GroupedMatMul", grouped_matmul},
      {"MatMul", [](const Site& n) { return matrix_product(n[0], n[1]); }},
  };
}

}  // namespace falconet::onnx
