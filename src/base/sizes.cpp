#include "base/sizes.hpp"

#include <algorithm>
#include <bit>

#include "base/error.hpp"

namespace falconet {
namespace {

constexpr const char* advice_for_32_bits =
    sizeof(size_t) < 8 ? " in a 32-bit program; use a smaller model or input, or a 64-bit system"
                       : "";

}  // namespace

size_t addressable(uint64_t bytes) {
  if (bytes > uint64_t{PTRDIFF_MAX}) {
    fail(Error::Kind::limit, "out of memory: {} MB in one piece are more than can be addressed{}",
         bytes >> 20, advice_for_32_bits);
  }
  return static_cast<size_t>(bytes);
}

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  require(!__builtin_add_overflow(a, b, &sum), "the size {} + {} is too large", a, b);
  return sum;
}

int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  require(!__builtin_mul_overflow(a, b, &product), "the size {} * {} is too large", a, b);
  return product;
}

int64_t element_count(std::span<const int64_t> shape) {
  int64_t count = 1;
  bool empty = false;
  for (const int64_t extent : shape) {
    if (extent < 0) {
      fail(Error::Kind::invalid_model, "the shape {} has a negative extent",
           Shape(shape.begin(), shape.end()));
    }
    if (extent == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(count, extent, &count) || count > max_elements) {
      fail(Error::Kind::limit, "the shape {} is too large: a tensor holds at most 2^{} elements{}",
           Shape(shape.begin(), shape.end()), std::countr_zero(uint64_t{max_elements}),
           advice_for_32_bits);
    }
  }
  // An empty tensor takes no room in its file, whatever its other extents are. Planning still
  // builds tables of those lengths, so they need a bound of their own.
  if (empty && std::ranges::max(shape) > int64_t{1} << 24) {
    fail(Error::Kind::limit,
         "the shape {} is too large: an empty tensor's other extents are at most 2^24",
         Shape(shape.begin(), shape.end()));
  }
  return empty ? 0 : count;
}

int64_t element_count(const Shape& shape, int begin, int end) {
  return element_count(std::span(shape).subspan(begin, end - begin));
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

}  // namespace falconet
