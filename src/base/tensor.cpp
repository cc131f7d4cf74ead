#include "falconet/tensor.hpp"

#include <cstring>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/sizes.hpp"

namespace falconet {
namespace {

size_t size_of_shape(const Shape& shape) {
  for (const int64_t extent : shape) {
    if (extent < 0) {
      fail(Error::Kind::invalid_argument, "a tensor can't have the shape {}: give every dimension",
           shape);
    }
  }
  return element_count(shape);
}

}  // namespace

Tensor::Tensor(DType dtype, Shape shape)
    : dtype_(dtype), shape_(std::move(shape)), size_(size_of_shape(shape_)) {
  auto bytes = std::make_shared<Bytes>(Bytes::zeros(byte_size()));
  data_ = bytes->data();
  owner_ = std::move(bytes);
}

Tensor Tensor::view(const void* data, DType dtype, Shape shape) {
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.size_ = size_of_shape(shape);
  tensor.shape_ = std::move(shape);
  tensor.rebind(data);
  return tensor;
}

void Tensor::rebind(const void* data) {
  if (data == nullptr && size_ > 0) {
    fail(Error::Kind::invalid_argument, "a view of {}{} needs memory, but the pointer is null",
         dtype_, shape_);
  }
  // An empty std::vector has a null pointer, but a view of it must still convert to true.
  static std::max_align_t nothing;
  data_ = data != nullptr ? const_cast<void*>(data) : &nothing;
  owner_ = nullptr;
}

Tensor Tensor::clone() const {
  if (!*this) return {};
  Tensor copy(dtype_, shape_);
  std::memcpy(copy.data_, data_, byte_size());
  return copy;
}

void Tensor::expect(DType dtype) const {
  if (dtype != dtype_) {
    fail(Error::Kind::invalid_argument, "the tensor holds {}, so it can't be read as {}", dtype_,
         dtype);
  }
}

}  // namespace falconet
