#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "falconet/export.h"

namespace falconet {

/// The type of a tensor's elements. A `boolean` is one byte, 0 or 1.
enum class DType : std::uint8_t {
  float32,
  float16,
  bfloat16,
  float64,
  boolean,
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  uint64,
  complex64,
};

/// NumPy's name for the type, such as "float32" or "bool".
FALCONET_API std::string_view name_of(DType dtype);

/// The bytes that one element takes.
FALCONET_API std::size_t size_of(DType dtype);

/// The DType whose elements are the C++ type `T`.
template <class T>
constexpr DType dtype_of() {
  using U = std::remove_cv_t<T>;
  static_assert(std::is_arithmetic_v<U> && sizeof(U) <= 8, "No DType has elements of this type");
  if (std::is_same_v<U, bool>) return DType::boolean;
  if (std::is_floating_point_v<U>) return sizeof(U) == 4 ? DType::float32 : DType::float64;
  constexpr bool is_signed = std::is_signed_v<U>;
  if (sizeof(U) == 1) return is_signed ? DType::int8 : DType::uint8;
  if (sizeof(U) == 2) return is_signed ? DType::int16 : DType::uint16;
  if (sizeof(U) == 4) return is_signed ? DType::int32 : DType::uint32;
  return is_signed ? DType::int64 : DType::uint64;
}

/// Extents, outermost first.
using Shape = std::vector<std::int64_t>;

/// How integers stand for real numbers: real = (integer - zero point) * scale.
/// There is one scale and zero point for the tensor, or one for each index along `axis`.
struct Quantisation {
  std::vector<float> scales;
  std::vector<std::int32_t> zero_points;
  int axis = 0;

  bool operator==(const Quantisation&) const = default;
};

/// What a model declares of one of its inputs or outputs.
struct TensorInfo {
  std::string name;
  DType dtype = DType::float32;
  /// -1 marks an open dimension. There is no shape where even the rank is open.
  std::optional<Shape> shape;
  std::optional<Quantisation> quantisation;
  /// One entry for each dimension of `shape`: the name that the model gives an open dimension
  /// (ONNX's `dim_param`), or an empty string for a dimension that is fixed or has no name.
  std::vector<std::string> dimension_names;
};

/// A dense row-major array. Copies of a Tensor share its elements; `clone` makes new ones.
class FALCONET_API Tensor {
 public:
  /// A tensor without storage, which converts to false.
  Tensor() = default;

  /// Allocates a tensor of zeros.
  Tensor(DType dtype, Shape shape);

  /// Wraps the caller's memory, which must outlive every use of the result. It needs no alignment,
  /// and nothing beyond the tensor's own bytes is touched. Falconet writes only to output tensors.
  static Tensor view(const void* data, DType dtype, Shape shape);

  /// The same, with the type taken from the pointer.
  template <class T>
  static Tensor view(const T* data, Shape shape) {
    return view(data, dtype_of<T>(), std::move(shape));
  }

  /// Makes this a view of other memory, with the same type and shape. Unlike `view` it allocates
  /// nothing, which suits a callback that is handed a different buffer each time.
  void rebind(const void* data);

  Tensor clone() const;

  explicit operator bool() const { return data_ != nullptr; }
  bool is_view() const { return data_ != nullptr && owner_ == nullptr; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  std::size_t size() const { return size_; }
  std::size_t byte_size() const { return size_ * size_of(dtype_); }
  void* data() { return data_; }
  const void* data() const { return data_; }

  /// The elements. Throws Error unless they are of type `T`.
  template <class T>
  std::span<T> values() {
    expect(dtype_of<T>());
    return {static_cast<T*>(data_), size_};
  }
  template <class T>
  std::span<const T> values() const {
    expect(dtype_of<T>());
    return {static_cast<const T*>(data_), size_};
  }

 private:
  void expect(DType dtype) const;

  DType dtype_ = DType::float32;
  Shape shape_;
  std::size_t size_ = 0;
  void* data_ = nullptr;
  std::shared_ptr<void> owner_;
};

/// Converts real numbers to a new tensor of `dtype`: round(value / scale) + zero point. Ties round
/// to even, results saturate, and NaN counts as 0. The division is in float32, as it is within a
/// model, unless `values` are float64. A negative axis counts from the end.
///
/// Without a quantisation, each value becomes the nearest one of `dtype`, which may be a float
/// type. So `quantise(x, info.dtype, info.quantisation)` suits float and quantised inputs alike.
///
/// Throws Error for complex numbers, or if the quantisation doesn't suit the shape or `dtype`.
FALCONET_API Tensor quantise(const Tensor& values, DType dtype,
                             const std::optional<Quantisation>& quantisation);

/// The real numbers that a tensor stands for, (integer - zero point) * scale, as a new tensor of
/// float32 or float64. Without a quantisation, the elements are only converted to that type.
FALCONET_API Tensor dequantise(const Tensor& stored,
                               const std::optional<Quantisation>& quantisation,
                               DType dtype = DType::float32);

}  // namespace falconet
