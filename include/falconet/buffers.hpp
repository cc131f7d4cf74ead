#pragma once

// Memory of the application's that is registered once, and then used by many runs.

#include <variant>

#include "falconet/session.hpp"

namespace falconet {

/// A block of the application's memory, which any session and thread may use. It is mapped once,
/// and imported once by each GPU that meets it. Copies share the registration, which ends with the
/// last of them and of their views.
class FALCONET_API RegisteredBuffer {
 public:
  /// Host memory, which must outlive the registration. A GPU can use it in place only if it starts
  /// on a page boundary.
  static RegisteredBuffer from_memory(void* data, std::size_t size);
  /// The same, for memory that only inputs may use.
  static RegisteredBuffer from_memory(const void* data, std::size_t size);

  /// The first `size` bytes of a dma-buf, memfd, shared memory object or file, or with 0, all of
  /// them. The descriptor is duplicated, so the caller may close its own. Outputs need one that was
  /// opened for reading and writing.
  static RegisteredBuffer from_descriptor(int descriptor, std::size_t size = 0);

  /// Memory that vkGetMemoryFdKHR exported as an opaque descriptor, with the `allocationSize` and
  /// `memoryTypeIndex` that it was allocated with. Only a session whose first backend is that
  /// Vulkan device can use it. The descriptor is duplicated.
  static RegisteredBuffer from_vulkan(int descriptor, std::size_t size, std::uint32_t memory_type);

  std::size_t size() const;

  /// Internal to Falconet.
  struct Impl;
  Impl& impl() const { return *impl_; }

 private:
  explicit RegisteredBuffer(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<Impl> impl_;
};

/// Where a tensor lies in a registered buffer. It never changes, and copies of it are cheap.
class FALCONET_API BufferView {
 public:
  /// The tensor starts `offset` bytes into the buffer. `strides` gives the bytes from one index to
  /// the next along each axis, and is empty for a dense tensor. The axes must be in row-major
  /// order, with any padding after a pixel, row or plane, and a run never writes to that padding.
  /// Throws Error unless the elements are distinct, and all lie within the buffer.
  BufferView(RegisteredBuffer buffer, DType dtype, Shape shape, std::size_t offset = 0,
             const Shape& strides = {});

  /// Internal to Falconet.
  struct Impl;
  const Impl& impl() const { return *impl_; }

 private:
  std::shared_ptr<const Impl> impl_;
};

using TensorOrView = std::variant<Tensor, BufferView>;

/// As `Session::run`, but any input or output may be a view, which the kernels then use in place.
/// Where they can't, it is copied, and the session's log says why. The view of an output must have
/// the result's type and shape. When this returns, the outputs are complete for the CPU and for
/// other devices.
FALCONET_API void run_on_buffers(Session& session, std::span<const TensorOrView> inputs,
                                 std::span<TensorOrView> outputs);

}  // namespace falconet
