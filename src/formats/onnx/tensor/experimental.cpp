// The experimental operators that ONNX dropped in opset 10. Models from that time still hold them,
// such as those converted from Core ML and Caffe2, and ONNX Runtime still runs most of them.

#include "formats/onnx/float_promotion.hpp"
#include "formats/onnx/operators.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

Value translate_affine(const LayerContext& layer) {
  return cast(promoted_to_float(layer.input(0)) * layer.real("alpha", 1) + layer.real("beta", 0),
              layer.input(0).dtype());
}

/// alpha * function(beta * x)
template <Value (*function)(Value)>
Value scaled_activation(const LayerContext& layer) {
  return cast(
      function(promoted_to_float(layer.input(0)) * layer.real("beta", 1)) * layer.real("alpha", 1),
      layer.input(0).dtype());
}

Value translate_image_scaler(const LayerContext& layer) {
  require(layer.input(0).rank() == 4, "it needs images of [batch, channels, height, width]");
  const Value x = promoted_to_float(layer.input(0));
  const std::vector<float> bias = layer.reals("bias");
  const Value y = x * layer.real("scale", 1);
  if (bias.empty()) return cast(y, layer.input(0).dtype());
  require(std::ssize(bias) == x.dim(1), "it has {} biases for {} channels", bias.size(), x.dim(1));
  return cast(y + layer.graph.reals({bias.begin(), bias.end()}, {x.dtype(), {x.dim(1), 1, 1}}),
              layer.input(0).dtype());
}

/// `border` is (left, top, right, bottom). `scale`, if it is given, is the height and width to
/// keep.
Value translate_crop(const LayerContext& layer) {
  const std::vector<int64_t> border = layer.integers("border");
  const std::vector<int64_t> size = layer.integers("scale");
  require(layer.input(0).rank() == 4, "it needs images of [batch, channels, height, width]");
  require(border.size() == 4 && (size.empty() || size.size() == 2),
          "'border' must hold four numbers, and 'scale' two or none");
  Value y = layer.input(0);
  for (const int axis : {2, 3}) {
    const SymInt extent = y.dim(axis);
    const int64_t before = border[3 - axis];
    const int64_t after = border[5 - axis];
    require(before >= 0 && after >= 0 && before <= extent && after <= extent - before,
            "the border {} doesn't fit within {}", border, layer.input(0).shape());
    const int64_t count = size.empty() ? extent - before - after : SymInt(size[axis - 2]);
    require(count >= 0 && count <= extent - before,
            "the size {} doesn't fit within {} after the border {}", size, layer.input(0).shape(),
            border);
    y = slice(y, axis, {before, count});
  }
  return y;
}

/// The result's shape for ConstantFill and GivenTensorFill, which come from Caffe2.
SymShape fill_shape(const LayerContext& layer) {
  const bool input_is_shape = layer.flag("input_as_shape");
  const SymShape extra = layer.integers("extra_shape");
  SymShape shape = layer.integers("shape");
  if (layer.input(0)) {
    require(shape.empty(), "it can't take both an input and the attribute 'shape'");
    shape = input_is_shape ? layer.input(0).sym_integers() : layer.input(0).shape();
  }
  shape.insert(shape.end(), extra.begin(), extra.end());
  return shape;
}

Value translate_constant_fill(const LayerContext& layer) {
  return filled(layer.graph, {dtype_from(layer.integer("dtype", 1)), fill_shape(layer)},
                layer.real("value", 0));
}

Value translate_given_tensor_fill(const LayerContext& layer) {
  const std::vector<float> values = layer.reals("values");
  const Type type(DType::float32, fill_shape(layer));
  require(std::ssize(values) == type.size(), "it has {} values for {}", values.size(), type);
  return layer.graph.reals({values.begin(), values.end()}, type);
}

}  // namespace

OperatorTable experimental_operators() {
  return {
      {"Affine", translate_affine},
      {"ConstantFill", translate_constant_fill},
      {"Crop", translate_crop},
      {"DynamicSlice",
       [](const LayerContext& layer) { return (*find_operator("", "Slice"))(layer); }},
      {"GivenTensorFill", translate_given_tensor_fill},
      {"ImageScaler", translate_image_scaler},
      {"ParametricSoftplus", scaled_activation<softplus>},
      {"Scale",
       [](const LayerContext& layer) {
         return cast(promoted_to_float(layer.input(0)) * layer.real("scale", 1),
                     layer.input(0).dtype());
       }},
      {"ScaledTanh", scaled_activation<ops::tanh>},
  };
}

}  // namespace falconet::onnx
