#include "ir/type.hpp"

#include <cmath>

#include "base/call_context.hpp"

namespace falconet {

SharedQuantisation share(Quantisation quantisation) {
  require(
      !quantisation.scales.empty() && quantisation.scales.size() == quantisation.zero_points.size(),
      "quantisation has {} scales and {} zero points, but needs one zero point for each scale",
      quantisation.scales.size(), quantisation.zero_points.size());
  for (const float scale : quantisation.scales) {
    require(scale > 0 && std::isfinite(scale), "a quantisation scale is {}, but must be positive",
            scale);
  }
  if (quantisation.scales.size() == 1) quantisation.axis = 0;
  return std::make_shared<const Quantisation>(std::move(quantisation));
}

SharedQuantisation per_tensor(float scale, int32_t zero_point) {
  return share({{scale}, {zero_point}});
}

bool ElementType::operator==(const ElementType& other) const {
  if (dtype != other.dtype) return false;
  return quantisation == other.quantisation ||
         (quantisation && other.quantisation && *quantisation == *other.quantisation);
}

void check_rank(size_t rank) {
  if (static_cast<int64_t>(rank) > limits().rank) {
    fail(Error::Kind::limit,
         "a shape has {} dimensions, which is more than {}; raise the limit 'rank'", rank,
         limits().rank);
  }
}

void Type::verify() const {
  check_rank(shape.size());
  element_count(shape);
  if (!quantisation) return;
  require(is_integer(dtype), "{} can't be quantised: only integers can", dtype);
  const int64_t lowest = lowest_of(dtype);
  const int64_t highest = highest_of(dtype);
  for (const int32_t zero : quantisation->zero_points) {
    require(zero >= lowest && zero <= highest, "the zero point {} lies outside {}", zero, dtype);
  }
  const int axis = quantisation->axis;
  require(!is_per_axis() ||
              (axis >= 0 && axis < rank() && shape[axis] == std::ssize(quantisation->scales)),
          "{} scales don't suit axis {} of the shape {}", quantisation->scales.size(), axis, shape);
}

std::string to_text(const Type& type) {
  std::string plain = text("{}{}", type.dtype, type.shape);
  if (type.is_per_axis()) return text("{} (scales along axis {})", plain, type.quantisation->axis);
  if (type.is_quantised()) {
    return text("{} (scale {}, zero point {})", plain, type.scale(), type.zero_point());
  }
  return plain;
}

int normalise_axis(int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "axis {} doesn't exist in a tensor of rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

SymShape broadcast_shapes(const SymShape& a, const SymShape& b) {
  SymShape result = a.size() >= b.size() ? a : b;
  const SymShape& shorter = a.size() >= b.size() ? b : a;
  const size_t skipped = result.size() - shorter.size();
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    SymInt& extent = result[skipped + axis];
    require(extent.is_same(shorter[axis]) || extent == 1 || shorter[axis] == 1 ||
                extent == shorter[axis],
            "the shapes {} and {} can't be broadcast together", a, b);
    if (extent == 1) extent = shorter[axis];
  }
  return result;
}

SymShape broadcast_strides(const SymShape& shape, const SymShape& target) {
  SymShape strides(target.size(), 0);
  SymInt stride = 1;
  for (size_t back = 1; back <= shape.size(); ++back) {
    const SymInt extent = shape[shape.size() - back];
    if (extent != 1) strides[target.size() - back] = stride;
    stride *= extent;
  }
  return strides;
}

}  // namespace falconet
