#pragma once

#include <memory>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "ir/sym_int.hpp"

namespace falconet {

/// A Quantisation that many types share. Null means that the elements stand for themselves.
using SharedQuantisation = std::shared_ptr<const Quantisation>;

/// Throws unless the scales are positive and finite, with one zero point each.
SharedQuantisation share(Quantisation quantisation);
SharedQuantisation per_tensor(float scale, std::int32_t zero_point);

/// What one element is: a type without its shape.
struct ElementType {
  DType dtype = DType::float32;
  SharedQuantisation quantisation = nullptr;

  bool is_quantised() const { return quantisation != nullptr; }
  bool is_per_axis() const { return quantisation && quantisation->scales.size() > 1; }

  /// Those of `index` along the quantised axis. Plain elements have scale 1 and zero point 0.
  float scale(int64_t index = 0) const {
    return quantisation ? quantisation->scales[is_per_axis() ? index : 0] : 1.0F;
  }
  std::int32_t zero_point(int64_t index = 0) const {
    return quantisation ? quantisation->zero_points[is_per_axis() ? index : 0] : 0;
  }

  bool operator==(const ElementType& other) const;
};

/// Throws Error if the shape has more dimensions than the limit.
void check_rank(size_t rank);

/// The type of a value in a specialised graph. Every extent has a known value, and storage is
/// row-major.
struct Type : ElementType {
  SymShape shape;

  Type() = default;
  Type(DType dtype, SymShape extents) : ElementType{dtype}, shape(std::move(extents)) {}
  Type(ElementType element, SymShape extents)
      : ElementType(std::move(element)), shape(std::move(extents)) {}

  const ElementType& element() const { return *this; }
  int rank() const { return static_cast<int>(shape.size()); }
  SymInt size() const { return element_count(shape); }
  /// It specialises the shape, so it is for code that works on memory.
  size_t byte_size() const { return static_cast<int64_t>(size()) * size_of(dtype); }

  /// Throws unless the shape is within limits and the quantisation suits the shape and DType.
  void verify() const;

  bool operator==(const Type& other) const = default;
};

/// "int8[1, 7, 7, 32] (scale 0.5, zero point -3)"
std::string to_text(const Type& type);

/// Turns an axis in [-rank, rank) into one in [0, rank), or throws.
int normalise_axis(int64_t axis, int rank);

/// The shape that NumPy's rule broadcasts both to, or throws.
SymShape broadcast_shapes(const SymShape& a, const SymShape& b);

/// The strides, in elements, that read a dense array of `shape` as if broadcast to `target`.
SymShape broadcast_strides(const SymShape& shape, const SymShape& target);

}  // namespace falconet

template <>
struct fmt::formatter<falconet::Type> : falconet::TextFormatter<falconet::Type> {};
