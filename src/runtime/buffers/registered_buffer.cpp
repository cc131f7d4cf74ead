#include "runtime/buffers/registered_buffer.hpp"

#include "base/sizes.hpp"
#include "platform/errors.hpp"

namespace falconet {
namespace {

using platform::SharedMemory;

void check_buffer_size(size_t size) {
  if (size > 0 && size <= max_buffer_size) return;
  fail(Error::Kind::invalid_argument, "a buffer of {} bytes can't be registered: it needs 1 to {}",
       size, max_buffer_size);
}

ExternalMemory host_memory(const void* data, size_t size, bool is_writable) {
  if (data == nullptr) fail(Error::Kind::invalid_argument, "the memory to register is null");
  check_buffer_size(size);
  return {.bytes = {static_cast<std::byte*>(const_cast<void*>(data)), size},
          .is_writable = is_writable};
}

std::unique_ptr<SharedMemory> duplicated(int descriptor) {
  try {
    return std::make_unique<SharedMemory>(descriptor);
  } catch (const std::system_error& error) {
    const bool is_closed = error.code() == std::errc::bad_file_descriptor;
    fail(is_closed ? Error::Kind::invalid_argument : Error::Kind::limit,
         "descriptor {} can't be registered: {}", descriptor,
         is_closed ? "it isn't open" : error.what());
  }
}

/// Completes a description that lacks only its bytes, for memory that the CPU can't reach.
ExternalMemory unmapped(ExternalMemory memory, size_t size) {
  if (const std::error_code error = memory.shared->reserve(size)) {
    fail(Error::Kind::limit, "a buffer of {} bytes can't be registered: {}", size,
         platform::message_of(error));
  }
  memory.bytes = {memory.shared->data(), size};
  memory.is_mapped = false;
  return memory;
}

ExternalMemory descriptor_memory(int descriptor, size_t size) {
  ExternalMemory memory{.shared = duplicated(descriptor)};
  SharedMemory& shared = *memory.shared;
  if (shared.kind() == SharedMemory::Kind::other) {
    fail(Error::Kind::invalid_argument,
         "descriptor {} is no dma-buf, memfd, shared memory object or file. If it is a device's, "
         "map it yourself and register that memory",
         descriptor);
  }
  if (size > shared.size() || shared.size() == 0) {
    fail(Error::Kind::invalid_argument, "descriptor {} has {} bytes, but {} to be registered",
         descriptor, shared.size(), size == 0 ? "needs some" : text("{} are", size));
  }
  if (size == 0) size = shared.size();
  check_buffer_size(size);
  memory.is_writable = shared.is_writable();
  if (shared.kind() == SharedMemory::Kind::dma_buf) memory.kind = ExternalMemory::Kind::dma_buf;
  if (const std::error_code error = shared.map(size)) {
    // A driver needn't let the CPU map its dma-bufs, and a GPU may still import them.
    if (memory.kind == ExternalMemory::Kind::dma_buf) return unmapped(std::move(memory), size);
    fail(Error::Kind::io, "descriptor {} can't be mapped: {}", descriptor,
         platform::message_of(error));
  }
  memory.bytes = {shared.data(), size};
  return memory;
}

}  // namespace

RegisteredBuffer RegisteredBuffer::from_memory(void* data, size_t size) {
  return RegisteredBuffer(std::make_shared<Impl>(host_memory(data, size, true)));
}

RegisteredBuffer RegisteredBuffer::from_memory(const void* data, size_t size) {
  return RegisteredBuffer(std::make_shared<Impl>(host_memory(data, size, false)));
}

RegisteredBuffer RegisteredBuffer::from_descriptor(int descriptor, size_t size) {
  return RegisteredBuffer(std::make_shared<Impl>(descriptor_memory(descriptor, size)));
}

RegisteredBuffer RegisteredBuffer::from_vulkan(int descriptor, size_t size, uint32_t memory_type) {
  check_buffer_size(size);
  ExternalMemory memory{.kind = ExternalMemory::Kind::vulkan,
                        .shared = duplicated(descriptor),
                        .memory_type = memory_type};
  // Drivers trust the size. Most export a dma-buf or a file, whose own size can be checked.
  if (const size_t most = memory.shared->size(); most != 0 && size > most) {
    fail(Error::Kind::invalid_argument,
         "descriptor {} has only {} bytes, so {} isn't the size that it was allocated with",
         descriptor, most, size);
  }
  return RegisteredBuffer(std::make_shared<Impl>(unmapped(std::move(memory), size)));
}

size_t RegisteredBuffer::size() const { return impl_->memory.bytes.size(); }

void RegisteredBuffer::Impl::check_size() const {
  if (!memory.is_mapped || !memory.shared || !memory.shared->can_shrink()) return;
  if (const size_t size = memory.shared->size(); size < memory.bytes.size()) {
    fail(Error::Kind::invalid_argument,
         "a buffer's file has shrunk to {} bytes since {} were registered: register it again", size,
         memory.bytes.size());
  }
}

RegisteredBuffer::Impl::Import& RegisteredBuffer::Impl::import_by(const Backend& device) {
  const auto* importer = dynamic_cast<const MemoryImporter*>(&device);
  for (Import& import : imports_) {
    if (import.device_name != device.name()) continue;
    // A device that was lost and opened again keeps its name.
    if (!import.imported || (importer != nullptr && importer->has_imported(*import.imported))) {
      return import;
    }
  }
  Import import{.device_name = std::string(device.name())};
  try {
    if (importer == nullptr) unsupported("it imports no memory");
    import.imported = importer->import(memory);
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::unsupported) throw;
    import.refusal = std::make_shared<const std::string>(error.what());
  }
  return imports_.emplace_back(std::move(import));
}

RegisteredBuffer::Impl::OnDevice RegisteredBuffer::Impl::on_device(const Backend& device,
                                                                   const BufferView::Impl& view,
                                                                   bool is_written) {
  const std::scoped_lock lock(mutex_);
  Import& import = import_by(device);
  if (!import.imported) return {nullptr, import.refusal};
  const size_t size = view.layout.extent();
  const size_t element_size = size_of(view.tensor.dtype());
  const std::tuple key(view.offset, size, element_size, is_written);
  if (const auto found = import.parts.find(key); found != import.parts.end()) return found->second;

  // This bounds the memory for an application that slides a window along the buffer.
  constexpr size_t max_parts = 1024;
  if (import.parts.size() == max_parts) import.parts.clear();
  OnDevice seen{std::make_shared<const DeviceBlock>(DeviceBlock{
      .memory = import.imported->part(view.offset, size, element_size), .is_registered = true})};
  if (auto reason = import.imported->refusal(view.offset, size, element_size, is_written)) {
    seen.refusal = std::make_shared<const std::string>(std::move(*reason));
  }
  return import.parts[key] = std::move(seen);
}

const ExternalMemory& BufferView::Impl::memory() const { return buffer.impl().memory; }

BufferView::BufferView(RegisteredBuffer buffer, DType dtype, Shape shape, size_t offset,
                       const Shape& strides) {
  StridedLayout layout(dtype, shape, strides);
  if (offset > buffer.size() || layout.extent() > buffer.size() - offset) {
    fail(Error::Kind::invalid_argument,
         "a view of {}{}{} takes {} bytes from offset {}, but its buffer has only {}", dtype, shape,
         strides.empty() ? "" : text(" with the strides {}", strides), layout.extent(), offset,
         buffer.size());
  }
  const std::byte* start = buffer.impl().memory.bytes.data() + offset;
  impl_ = std::make_shared<const Impl>(Impl{std::move(buffer), offset, std::move(layout),
                                            Tensor::view(start, dtype, std::move(shape))});
}

}  // namespace falconet
