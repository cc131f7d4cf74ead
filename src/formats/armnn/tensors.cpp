#include "formats/armnn/tensors.hpp"

#include <array>

#include "formats/armnn/schema.hpp"
#include "formats/declared_types.hpp"
#include "formats/reading.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::armnn {
namespace {

/// By DataType code. Codes 2 and 5 are the older names of codes 6 and 7.
constexpr std::array data_types = {DType::float16, DType::float32, DType::uint8, DType::int32,
                                   DType::boolean, DType::int16,   DType::uint8, DType::int16,
                                   DType::int8,    DType::int8,    DType::int64};

/// Arm NN's scale for a tensor that was given none is 0. The scale of a 32-bit bias follows from
/// its layer's other operands, whatever the file says.
SharedQuantisation read_quantisation(const Table& info, DType dtype) {
  if (!is_integer(dtype) || size_of(dtype) > 2) return nullptr;
  std::vector<float> scales = info.list<float>(field::info::scales);
  if (scales.empty()) scales = {info.scalar<float>(field::info::scale, 1)};
  if (scales.size() == 1 && scales[0] == 0) return nullptr;
  std::ranges::replace(scales, 0.0F, formats::negligible_scale);
  std::vector<int32_t> zero_points(scales.size(), info.integer(field::info::zero_point));
  return share({std::move(scales), std::move(zero_points), info.integer(field::info::axis)});
}

std::optional<Shape> read_shape(const Table& info) {
  enum Dimensionality : uint8_t { unspecified, specified, scalar };
  const auto dimensionality = info.scalar<uint32_t>(field::info::dimensionality, specified);
  require(dimensionality <= scalar, "a tensor's dimensionality, number {}, is unknown",
          dimensionality);
  if (dimensionality == scalar) return Shape();
  Shape shape = unsigned_list(info, field::info::dimensions);
  if (dimensionality == unspecified || shape.empty()) return std::nullopt;
  check_rank(shape.size());
  // Arm NN has no empty tensors, and older files mark an open extent only by making it 0.
  const std::vector<uint8_t> is_specified = info.list<uint8_t>(field::info::specified);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 || (axis < is_specified.size() && is_specified[axis] == 0)) {
      shape[axis] = -1;
    }
  }
  return shape;
}

}  // namespace

Shape unsigned_list(const Table& table, int field) {
  const std::vector<uint32_t> narrow = table.list<uint32_t>(field);
  return {narrow.begin(), narrow.end()};
}

DeclaredType read_type(const Table& info, FieldNotices& notices) {
  require(static_cast<bool>(info), "a tensor has no type");
  notices.check_fields("a tensor", info, field::info::count);
  const int code = info.code(field::info::type);
  if (code >= std::ssize(data_types)) unsupported("a tensor's type, number {}, is unknown", code);
  return {{data_types[code], read_quantisation(info, data_types[code])}, read_shape(info)};
}

ops::ConstantTensor read_constant(const Table& tensor, FieldNotices& notices) {
  notices.check_fields("a constant", tensor, field::constant::count);
  const DeclaredType declared = read_type(tensor.table(field::constant::info), notices);
  const Type type(declared.element, declared.shape.value_or(Shape()));
  require(!declared.shape || declared.is_fixed(), "a constant has the open shape {}", type.shape);
  // The union holds a list of elements of 1, 2, 4 or 8 bytes, and floats are stored as their bits.
  // Arm NN 20.08 writes a list of int8, but leaves the union's kind at 0.
  const int kind = tensor.code(field::constant::data_kind);
  require(kind <= 4, "a constant's kind of data, number {}, is unknown", kind);
  const Bytes data =
      tensor.table(field::constant::data).bytes(0, size_t{1} << std::max(kind - 1, 0));
  require(std::ssize(data.span()) == checked_mul(type.size(), size_of(type.dtype)),
          "a constant of {} {} has {} bytes", type.dtype, type.shape, data.size());
  return {type, stored_elements(data, type.dtype)};
}

Value conform(Value x, const DeclaredType& declared) {
  x = formats::rescale(x, declared.element);
  if (!declared.is_fixed() || x.shape() == *declared.shape) return x;
  Shape computed = x.shape();
  Shape expected = *declared.shape;
  std::erase(computed, 1);
  std::erase(expected, 1);
  require(computed == expected, "its result has the shape {}, but the file declares {}", x.shape(),
          *declared.shape);
  return ops::reshape(x, *declared.shape);
}

}  // namespace falconet::armnn
