// The experimental operators that ONNX dropped in opset 10. Models from that time still hold them,
// such as those converted from Core ML and Caffe2, and ONNX Runtime still runs most of them.

#include "formats/onnx/operators.hpp"
#include "formats/onnx/precision.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

Value affine(const Site& n) {
  return cast(as_real(n[0]) * n.real("alpha", 1) + n.real("beta", 0), n[0].dtype());
}

/// alpha * function(beta * x)
template <Value (*function)(Value)>
Value scaled_activation(const Site& n) {
  return cast(function(as_real(n[0]) * n.real("beta", 1)) * n.real("alpha", 1), n[0].dtype());
}

Value image_scaler(const Site& n) {
  require(n[0].rank() == 4, "it needs images of [batch, channels, height, width]");
  const Value x = as_real(n[0]);
  const std::vector<float> bias = n.reals("bias");
  const Value y = x * n.real("scale", 1);
  if (bias.empty()) return cast(y, n[0].dtype());
  require(std::ssize(bias) == x.dim(1), "it has {} biases for {} channels", bias.size(), x.dim(1));
  return cast(y + n.graph.reals({bias.begin(), bias.end()}, {x.dtype(), {x.dim(1), 1, 1}}),
              n[0].dtype());
}

/// `border` is (left, top, right, bottom). `scale`, if it is given, is the height and width to
/// keep.
Value crop(const Site& n) {
  const std::vector<int64_t> border = n.integers("border");
  const std::vector<int64_t> size = n.integers("scale");
  require(n[0].rank() == 4, "it needs images of [batch, channels, height, width]");
  require(border.size() == 4 && (size.empty() || size.size() == 2),
          "'border' must hold four numbers, and 'scale' two or none");
  Value y = n[0];
  for (const int axis : {2, 3}) {
    const int64_t extent = y.dim(axis);
    const int64_t before = border[3 - axis];
    const int64_t after = border[5 - axis];
    require(before >= 0 && after >= 0 && before <= extent && after <= extent - before,
            "the border {} doesn't fit within {}", border, n[0].shape());
    const int64_t count = size.empty() ? extent - before - after : size[axis - 2];
    require(count >= 0 && count <= extent - before,
            "the size {} doesn't fit within {} after the border {}", size, n[0].shape(), border);
    y = slice(y, axis, {before, count});
  }
  return y;
}

/// The shape that Caffe2's fill operators give.
Shape fill_shape(const Site& n) {
  const bool input_is_shape = n.flag("input_as_shape");
  const Shape extra = n.integers("extra_shape");
  Shape shape = n.integers("shape");
  if (n[0]) {
    require(shape.empty(), "it can't take both an input and the attribute 'shape'");
    shape = input_is_shape ? n[0].integers() : n[0].shape();
  }
  shape.insert(shape.end(), extra.begin(), extra.end());
  return shape;
}

Value constant_fill(const Site& n) {
  return filled(n.graph, {dtype_from(n.integer("dtype", 1)), fill_shape(n)}, n.real("value", 0));
}

Value given_tensor_fill(const Site& n) {
  const std::vector<float> values = n.reals("values");
  const Type type(DType::float32, fill_shape(n));
  require(std::ssize(values) == type.size(), "it has {} values for {}", values.size(), type);
  return n.graph.reals({values.begin(), values.end()}, type);
}

}  // namespace

Rules experimental_rules() {
  return {
      {"Affine", affine},
      {"ConstantFill", constant_fill},
      {"Crop", crop},
      {"DynamicSlice", [](const Site& n) { return (*find_rule("", "Slice"))(n); }},
      {"GivenTensorFill", given_tensor_fill},
      {"ImageScaler", image_scaler},
      {"ParametricSoftplus", scaled_activation<softplus>},
      {"Scale",
       [](const Site& n) { return cast(as_real(n[0]) * n.real("scale", 1), n[0].dtype()); }},
      {"ScaledTanh", scaled_activation<ops::tanh>},
  };
}

}  // namespace falconet::onnx
