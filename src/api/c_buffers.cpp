// Implements buffers.h over buffers.hpp.

#include "api/c_session.hpp"
#include "falconet/buffers.h"

struct falconet_buffer {
  falconet::RegisteredBuffer buffer;
};

namespace falconet {
namespace {

template <class Register>
falconet_status register_buffer(falconet_buffer** buffer, const Register& make) {
  return status_of([&] {
    *not_null(buffer, "buffer") = nullptr;
    *buffer = new falconet_buffer{make()};
  });
}

void bind_arguments(falconet_session& self, const falconet_tensor_or_view* inputs,
                    const falconet_tensor_or_view* outputs) {
  self.mixed_inputs.resize(self.inputs.size());
  self.mixed_outputs.resize(self.outputs.size());
  for (size_t i = 0; i < self.inputs.size(); ++i) {
    if (inputs[i].view != nullptr) {
      self.mixed_inputs[i] = inputs[i].view->view;
    } else {
      bind_view(self.inputs[i], inputs[i].tensor, self.session.inputs()[i].name);
      self.mixed_inputs[i] = self.inputs[i];
    }
  }
  for (size_t i = 0; i < self.outputs.size(); ++i) {
    const falconet_tensor_or_view given =
        outputs != nullptr ? outputs[i] : falconet_tensor_or_view{};
    if (given.view != nullptr) {
      self.outputs[i] = {};
      self.mixed_outputs[i] = given.view->view;
    } else {
      bind_output(self, i, given.tensor);
      self.mixed_outputs[i] = self.outputs[i];
    }
  }
}

/// A view that the session kept would prolong its buffer's registration.
void forget_views(falconet_session& self) {
  for (std::vector<TensorOrView>* list : {&self.mixed_inputs, &self.mixed_outputs}) {
    for (TensorOrView& item : *list) {
      if (std::holds_alternative<BufferView>(item)) item = Tensor();
    }
  }
}

void run_with_views(falconet_session& self, const falconet_tensor_or_view* inputs,
                    const falconet_tensor_or_view* outputs) {
  try {
    bind_arguments(self, inputs, outputs);
    run_on_buffers(self.session, self.mixed_inputs, self.mixed_outputs);
  } catch (...) {
    forget_views(self);
    throw;
  }
  for (size_t i = 0; i < self.outputs.size(); ++i) {
    if (const auto* result = std::get_if<Tensor>(&self.mixed_outputs[i])) self.outputs[i] = *result;
  }
  forget_views(self);
}

}  // namespace
}  // namespace falconet

falconet_status falconet_buffer_from_memory(const void* data, size_t size, int writable,
                                            falconet_buffer** buffer) {
  using namespace falconet;
  return register_buffer(buffer, [&] {
    return writable != 0 ? RegisteredBuffer::from_memory(const_cast<void*>(data), size)
                         : RegisteredBuffer::from_memory(data, size);
  });
}

falconet_status falconet_buffer_from_descriptor(int descriptor, size_t size,
                                                falconet_buffer** buffer) {
  using namespace falconet;
  return register_buffer(buffer,
                         [&] { return RegisteredBuffer::from_descriptor(descriptor, size); });
}

falconet_status falconet_buffer_from_vulkan(int descriptor, size_t size, uint32_t memory_type,
                                            falconet_buffer** buffer) {
  using namespace falconet;
  return register_buffer(
      buffer, [&] { return RegisteredBuffer::from_vulkan(descriptor, size, memory_type); });
}

void falconet_buffer_free(falconet_buffer* buffer) { delete buffer; }

falconet_status falconet_buffer_view_create(const falconet_buffer* buffer, falconet_dtype dtype,
                                            int32_t rank, const int64_t* shape, size_t offset,
                                            const int64_t* strides, falconet_buffer_view** view) {
  using namespace falconet;
  return status_of([&] {
    *not_null(view, "view") = nullptr;
    const auto extents = checked_shape({.dtype = dtype, .rank = rank, .shape = shape}, "view");
    *view = new falconet_buffer_view{
        BufferView(not_null(buffer, "buffer")->buffer, static_cast<DType>(dtype),
                   Shape(extents.begin(), extents.end()), offset,
                   strides != nullptr ? Shape(strides, strides + rank) : Shape())};
  });
}

void falconet_buffer_view_free(falconet_buffer_view* view) { delete view; }

falconet_status falconet_session_run_on_buffers(falconet_session* session,
                                                const falconet_tensor_or_view* inputs,
                                                size_t input_count,
                                                const falconet_tensor_or_view* outputs,
                                                size_t output_count) {
  using namespace falconet;
  return replace_results(session, [&] {
    check_count(inputs, input_count, session->inputs.size(), "inputs");
    if (output_count != 0) check_count(outputs, output_count, session->outputs.size(), "outputs");
    run_with_views(*session, inputs, output_count != 0 ? outputs : nullptr);
  });
}
