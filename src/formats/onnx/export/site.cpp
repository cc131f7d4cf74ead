#include "formats/onnx/export/site.hpp"

namespace falconet::onnx::writer {
namespace {

Term convert(Draft& draft, const char* type, Term x, const ElementType& element) {
  const auto& [scales, zero_points, axis] = *element.quantisation;
  if (size_of(element.dtype) == 2) draft.need_opset(21);
  const Shape shape = element.is_per_axis() ? Shape{std::ssize(scales)} : Shape{};
  Term scale = reals({scales.begin(), scales.end()}, {DType::float32, shape});
  Term zero_point = integers({zero_points.begin(), zero_points.end()}, {element.dtype, shape});
  scale.name = "scale";
  zero_point.name = "zero_point";
  return draft.add(type, {std::move(x), std::move(scale), std::move(zero_point)},
                   element.is_per_axis() ? Attributes{{"axis", axis}} : Attributes{});
}

}  // namespace

Term Site::raw(Value value, std::string_view role) const {
  if (!value) return {};
  if (!value.is_constant()) return terms[value.id()];
  return {draft.layer.empty() ? std::string(role) : text("{}/{}", draft.layer, role),
          {value.dtype(), value.shape()},
          value.constant()};
}

Term Site::real(Value value, std::string_view role) const {
  if (!value || !value.type().is_quantised()) return raw(value, role);
  return dequantise_linear(draft, raw(value, role), value.type());
}

Term Site::stored(Term numbers) const {
  const Type& type = output().type();
  return type.is_quantised() ? quantise_linear(draft, std::move(numbers), type) : numbers;
}

Term dequantise_linear(Draft& draft, Term x, const ElementType& element) {
  if (size_of(element.dtype) > 2 && element.dtype != DType::int32) {
    unsupported("ONNX can't dequantise {}", element.dtype);
  }
  return convert(draft, "DequantizeLinear", std::move(x), element);
}

Term quantise_linear(Draft& draft, Term x, const ElementType& element) {
  if (size_of(element.dtype) > 2) unsupported("ONNX can't quantise to {}", element.dtype);
  return convert(draft, "QuantizeLinear", std::move(x), element);
}

}  // namespace falconet::onnx::writer
