#include "runtime/runtime_value.hpp"

namespace falconet {
namespace {

/// A tensor to be copied. Either of its addresses may be null.
struct CopySource {
  explicit CopySource(const RuntimeValue& value)
      : host(value.buffer.data()),
        device(value.device_buffer ? value.device_buffer->memory.get() : nullptr),
        lanes(value.lanes),
        size(value.byte_size()) {}

  explicit CopySource(const LentValue& value)
      : host(value.bytes ? value.bytes->data() : nullptr),
        device(value.device_memory.get()),
        lanes(value.lanes),
        size(value.value_type->type.byte_size()) {}

  void copy_to(std::byte* target, Lanes layout) const {
    if (size == 0) return;
    if (host != nullptr) return copy_lanes(host, lanes, target, layout, size);
    if (layout == lanes) return device->fetch({target, lanes.buffer_size(size)});
    const Bytes fetched = Bytes::allocate(lanes.buffer_size(size));
    device->fetch({fetched.data(), fetched.size()});
    copy_lanes(fetched.data(), lanes, target, layout, size);
  }

  void copy_to(DeviceMemory& target, Lanes layout) const {
    if (size == 0) return;
    if (device != nullptr)
      return target.copy_from(*device, described(lanes), described(layout), size);
    DeviceMemory::Piece whole{0, {host, layout.buffer_size(size)}};
    Bytes arranged;
    if (layout != lanes) {
      arranged = Bytes::zeros(whole.bytes.size());
      copy_to(arranged.data(), layout);
      whole.bytes = arranged.span();
    }
    target.send({&whole, 1});
  }

  DeviceMemory::Layout described(Lanes layout) const {
    if (layout.is_dense()) return {size, size};
    return {size / layout.count, layout.pitch};
  }

  const std::byte* host;
  const DeviceMemory* device;
  Lanes lanes;
  size_t size;
};

Buffer copy_in(BufferPool& pool, const CopySource& source, Lanes layout) {
  Buffer buffer = pool.take(layout.buffer_size(source.size));
  source.copy_to(buffer.data(), layout);
  return buffer;
}

DeviceBuffer copy_in(DevicePool& pool, const CopySource& source, Lanes layout) {
  DeviceBuffer buffer = pool.take(layout.buffer_size(source.size));
  source.copy_to(*buffer->memory, layout);
  return buffer;
}

}  // namespace

void RuntimeValue::copy_to(void* target) const {
  CopySource(*this).copy_to(static_cast<std::byte*>(target), {});
}

std::byte* RuntimeValue::on_host(BufferPool& pool) {
  if (is_only_on_device()) buffer = copy_in(pool, CopySource(*this), lanes);
  return buffer.data();
}

DeviceMemory* RuntimeValue::on_device(DevicePool& pool) {
  if (!device_buffer) device_buffer = copy_in(pool, CopySource(*this), lanes);
  return device_buffer->memory.get();
}

void RuntimeValue::move_to_new_buffer(Lanes layout, BufferPool& pool) {
  buffer = copy_in(pool, CopySource(*this), layout);
  device_buffer = nullptr;
  lanes = layout;
  is_exclusive = true;
}

void RuntimeValue::move_to_new_buffer(Lanes layout, DevicePool& pool) {
  device_buffer = copy_in(pool, CopySource(*this), layout);
  buffer = {};
  lanes = layout;
  is_exclusive = true;
}

void RuntimeValue::make_dense(BufferPool& pool, DevicePool& device_pool) {
  if (lanes.is_dense()) return;
  if (device_buffer && byte_size() > 0) return move_to_new_buffer({}, device_pool);
  move_to_new_buffer({}, pool);
}

LentValue::LentValue(const RuntimeValue& value)
    : value_type(value.value_type),
      bytes(value.buffer.lend()),
      device_memory(value.device_buffer ? value.device_buffer->memory : nullptr),
      lanes(value.lanes) {}

Tensor LentValue::to_tensor() const {
  Tensor tensor(value_type->type.dtype, value_type->type.shape);
  CopySource(*this).copy_to(static_cast<std::byte*>(tensor.data()), {});
  return tensor;
}

RuntimeValue LentValue::copy_into(BufferPool& pool, DevicePool& device_pool) const {
  RuntimeValue value{.value_type = value_type, .lanes = lanes, .is_exclusive = true};
  if (device_memory && device_pool.can_reach(*device_memory)) {
    value.device_buffer = copy_in(device_pool, CopySource(*this), lanes);
  } else if (bytes || device_memory) {
    value.buffer = copy_in(pool, CopySource(*this), lanes);
  }
  return value;
}

}  // namespace falconet
