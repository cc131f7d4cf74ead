#include "formats/onnx/export/export_context.hpp"

#include "ir/shape_tensor.hpp"

namespace falconet::onnx::writer {
namespace {

/// Adds a QuantizeLinear or a DequantizeLinear with the element type's scales and zero points.
OnnxValue convert(OnnxGraph& target, const char* type, OnnxValue x, const ElementType& element) {
  const auto& [scales, zero_points, axis] = *element.quantisation;
  if (size_of(element.dtype) == 2) target.need_opset(21);
  const Shape shape = element.is_per_axis() ? Shape{std::ssize(scales)} : Shape{};
  OnnxValue scale = reals({scales.begin(), scales.end()}, {DType::float32, shape});
  OnnxValue zero_point = integers({zero_points.begin(), zero_points.end()}, {element.dtype, shape});
  scale.name = "scale";
  zero_point.name = "zero_point";
  return target.add(type, {std::move(x), std::move(scale), std::move(zero_point)},
                    element.is_per_axis() ? OnnxAttributes{{"axis", axis}} : OnnxAttributes{});
}

/// Only integers have formulas that ONNX can compute. Any other tensor is specialised.
OnnxValue write_shape_tensor(OnnxGraph& target, const ShapeTensor& tensor) {
  const Type& type = tensor.type;
  if (!is_integer(type.dtype)) {
    return {"constant", type, Constant::stored(elements_of(type, tensor.words))};
  }
  OnnxValue y = target.sym_vector(tensor.words);
  if (type.rank() != 1) y = target.reshape(y, type.shape);
  return type.dtype == DType::int64 ? y : target.cast(y, type.dtype);
}

}  // namespace

OnnxValue ExportContext::raw_value(Value value, std::string_view role) const {
  if (!value) return {};
  if (const ShapeTensor* tensor = shape_tensor_of(value))
    return write_shape_tensor(target, *tensor);
  if (!value.is_constant()) return written[value.id()];
  return {target.layer.empty() ? std::string(role) : text("{}/{}", target.layer, role),
          {value.dtype(), Shape(value.shape())},
          value.constant()};
}

OnnxValue ExportContext::real_value(Value value, std::string_view role) const {
  if (!value || !value.type().is_quantised()) return raw_value(value, role);
  return dequantise_linear(target, raw_value(value, role), value.type());
}

OnnxValue ExportContext::to_result_type(OnnxValue numbers) const {
  const Type& type = output().type();
  return type.is_quantised() ? quantise_linear(target, std::move(numbers), type) : numbers;
}

OnnxValue dequantise_linear(OnnxGraph& target, OnnxValue x, const ElementType& element) {
  if (size_of(element.dtype) > 2 && element.dtype != DType::int32) {
    unsupported("ONNX can't dequantise {}", element.dtype);
  }
  return convert(target, "DequantizeLinear", std::move(x), element);
}

OnnxValue quantise_linear(OnnxGraph& target, OnnxValue x, const ElementType& element) {
  if (size_of(element.dtype) > 2) unsupported("ONNX can't quantise to {}", element.dtype);
  return convert(target, "QuantizeLinear", std::move(x), element);
}

}  // namespace falconet::onnx::writer
