#include "runtime/caller_buffers.hpp"

#include <algorithm>
#include <cstring>

namespace falconet {
namespace {

uintptr_t address_of(const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data()); }

bool is_aligned(const Tensor& tensor) {
  return (address_of(tensor) & (size_of(tensor.dtype()) - 1)) == 0;
}

bool overlap(const Tensor& a, const Tensor& b) {
  const bool a_is_first = address_of(a) <= address_of(b);
  const Tensor& first = a_is_first ? a : b;
  const Tensor& second = a_is_first ? b : a;
  return second.size() > 0 && address_of(second) - address_of(first) < first.byte_size();
}

}  // namespace

Buffer CallerBuffers::receive(const Tensor& input) {
  if (spares_ != nullptr) spares_->push_back(pool_.take(input.byte_size()));
  const auto overlaps = [&](const Tensor& output) { return overlap(input, output); };
  if (is_aligned(input) && std::ranges::none_of(outputs_, overlaps)) {
    return Buffer::borrowed(input.data());
  }
  return pool_.copy_of(input.data(), input.byte_size());
}

std::byte* CallerBuffers::place(size_t output, const ValueType& value_type) {
  const std::string& name = infos_[output].name;
  if (value_type.kind != ValueType::Kind::tensor) {
    unsupported("output '{}' is {}, but only tensors can be returned", name,
                value_type.kind == ValueType::Kind::sequence ? "a sequence" : "absent");
  }
  const Type& type = value_type.type;
  if (spares_ != nullptr) spares_->push_back(pool_.take(type.byte_size()));
  Tensor& tensor = outputs_[output];
  if (!tensor || tensor.dtype() != type.dtype || tensor.shape() != type.shape) {
    if (tensor.is_view()) {
      fail(Error::Kind::invalid_argument, "output '{}' is {}{}, but the buffer for it is {}{}",
           name, type.dtype, type.shape, tensor.dtype(), tensor.shape());
    }
    tensor = Tensor(type.dtype, type.shape);
    return static_cast<std::byte*>(tensor.data());
  }
  for (size_t other = 0; other < output; ++other) {
    if (overlap(tensor, outputs_[other])) {
      fail(Error::Kind::invalid_argument,
           "the buffers for outputs '{}' and '{}' overlap; give each its own", infos_[other].name,
           name);
    }
  }
  return is_aligned(tensor) ? static_cast<std::byte*>(tensor.data()) : nullptr;
}

void CallerBuffers::deliver(const RuntimeValues& results) {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const std::byte* const result = results[i].buffer.data();
    if (result != outputs_[i].data())
      std::memcpy(outputs_[i].data(), result, outputs_[i].byte_size());
  }
}

}  // namespace falconet
