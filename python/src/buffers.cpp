// Binds RegisteredBuffer and BufferView.

#include "buffers.hpp"

#include <nanobind/stl/vector.h>

#include <utility>

#include "arrays.hpp"

namespace falconet::python {
namespace {

/// See BoundBufferView.
struct BoundBuffer {
  nb::object owner;
  RegisteredBuffer buffer;
};

BoundBuffer register_memory(nb::handle contents, bool writable) {
  Tensor bytes = view_of(contents, DType::uint8);
  return {nb::borrow(contents),
          writable ? RegisteredBuffer::from_memory(bytes.data(), bytes.size())
                   : RegisteredBuffer::from_memory(std::as_const(bytes).data(), bytes.size())};
}

BoundBuffer register_descriptor(int descriptor, size_t size) {
  return {nb::none(), RegisteredBuffer::from_descriptor(descriptor, size)};
}

BoundBuffer register_vulkan(int descriptor, size_t size, std::uint32_t memory_type) {
  return {nb::none(), RegisteredBuffer::from_vulkan(descriptor, size, memory_type)};
}

void create_buffer_view(BoundBufferView* self, const BoundBuffer& buffer, nb::handle dtype,
                        const Shape& shape, size_t offset, const Shape& strides) {
  BufferView view(buffer.buffer, from_numpy(dtype), shape, offset, strides);
  new (self) BoundBufferView{buffer.owner, std::move(view)};
}

}  // namespace

void bind_buffers(nb::module_& module) {
  nb::class_<BoundBuffer>(module, "RegisteredBuffer")
      .def_static("from_memory", register_memory)
      .def_static("from_descriptor", register_descriptor)
      .def_static("from_vulkan", register_vulkan)
      .def("size", [](const BoundBuffer& self) { return self.buffer.size(); });
  nb::class_<BoundBufferView>(module, "BufferView").def("__init__", create_buffer_view);
}

}  // namespace falconet::python
