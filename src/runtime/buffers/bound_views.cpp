#include "runtime/buffers/bound_views.hpp"

#include <algorithm>

#include "platform/errors.hpp"

namespace falconet {
namespace {

bool share_bytes(std::span<const std::byte> a, std::span<const std::byte> b) {
  const std::less<> is_before;
  return !a.empty() && !b.empty() && is_before(a.data(), b.data() + b.size()) &&
         is_before(b.data(), a.data() + a.size());
}

std::span<const std::byte> bytes_of_tensor(const Tensor& tensor) {
  return {static_cast<const std::byte*>(tensor.data()), tensor ? tensor.byte_size() : 0};
}

constexpr const char* has_padding = "its strides leave gaps, and kernels work on dense tensors";

}  // namespace

BoundViews::BoundViews(const std::vector<TensorInfo>& input_infos, const OutputSelection& selection,
                       Executor& executor)
    : inputs(input_infos.size()),
      outputs(selection.infos.size()),
      selection_(selection),
      executor_(executor),
      input_views_(inputs.size()),
      output_views_(outputs.size()) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    input_views_[i].label = text("input '{}'", input_infos[i].name);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    output_views_[i].label = text("output '{}'", selection.infos[i].name);
    output_views_[i].is_output = true;
  }
}

void BoundViews::bind_port(Port& port, const TensorOrView& given, Tensor& tensor) {
  const auto* view = std::get_if<BufferView>(&given);
  tensor = view != nullptr ? view->impl().tensor : std::get<Tensor>(given);
  if (view == nullptr) return;
  port.view = &view->impl();
  const ExternalMemory& memory = port.view->memory();
  if (port.is_output && !memory.is_writable) {
    fail(Error::Kind::invalid_argument,
         "the buffer for {} is read-only: register writable memory, or a descriptor that is open "
         "for reading and writing",
         port.label);
  }
  RegisteredBuffer::Impl& buffer = port.view->buffer.impl();
  buffer.check_size();
  if (tensor.size() == 0) return;
  const Backend& first = executor_.placement.first();
  if (executor_.can_keep_on_device()) {
    port.on_device = buffer.on_device(first, *port.view, port.is_output);
  }
  if (!memory.is_mapped && !port.on_device.part) {
    unsupported("the buffer for {} is {}, and {} can't use it{}", port.label,
                memory.kind == ExternalMemory::Kind::vulkan ? "a Vulkan device's memory"
                                                            : "a dma-buf that its driver won't map",
                first.name(),
                port.on_device.refusal ? text(": {}", *port.on_device.refusal)
                                       : ": make its GPU the first backend");
  }
  if (port.on_device.part && memory.kind == ExternalMemory::Kind::dma_buf) {
    if (const std::error_code error = memory.shared->wait_for_devices(port.is_output)) {
      fail(Error::Kind::device, "waiting for the dma-buf of {} failed: {}", port.label,
           platform::message_of(error));
    }
  }
}

void BoundViews::bind(std::span<const TensorOrView> given_inputs,
                      std::span<const TensorOrView> given_outputs) {
  for (size_t i = 0; i < inputs.size(); ++i) bind_port(input_views_[i], given_inputs[i], inputs[i]);
  for (size_t i = 0; i < outputs.size(); ++i) {
    bind_port(output_views_[i], given_outputs[i], outputs[i]);
    for (size_t other = 0; other < i; ++other) {
      if (!share_bytes(output_bytes(i), output_bytes(other))) continue;
      fail(Error::Kind::invalid_argument, "the buffers for {} and {} overlap; give each its own",
           output_views_[other].label, output_views_[i].label);
    }
  }
  for (size_t i = 0; i < selection_.positions.size(); ++i) {
    // A tied output becomes state, which needs memory of the session's own.
    const int output = selection_.positions[i];
    if (output >= 0 && !selection_.is_tied[i] && place_on_device(output)) {
      executor_.registered_outputs.push_back(i);
    }
  }
}

void BoundViews::finish() {
  for (std::vector<Port>* ports : {&input_views_, &output_views_}) {
    for (Port& port : *ports) {
      if (port.access) port.access->end();
    }
  }
}

void BoundViews::release() noexcept {
  executor_.registered_outputs.clear();
  for (std::vector<Port>* ports : {&input_views_, &output_views_}) {
    for (Port& port : *ports) {
      port.access.reset();
      port.on_device = {};
      port.view = nullptr;
    }
  }
  // A tensor that owns its memory is dropped. The others keep their shapes' storage.
  const Tensor none;
  std::ranges::fill(inputs, none);
  std::ranges::fill(outputs, none);
}

std::span<const std::byte> BoundViews::output_bytes(size_t output) const {
  if (has_output(output)) return output_views_[output].view->bytes();
  return bytes_of_tensor(outputs[output]);
}

bool BoundViews::is_overwritten(std::span<const std::byte> bytes) const {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (share_bytes(bytes, output_bytes(i))) return true;
  }
  return false;
}

const char* BoundViews::host_refusal(const BufferView::Impl& view) {
  if (!view.memory().is_mapped) return "the CPU needs it, and can't map its buffer";
  if (!view.layout.is_dense()) return has_padding;
  if (reinterpret_cast<uintptr_t>(view.tensor.data()) % size_of(view.tensor.dtype()) != 0) {
    return "it isn't aligned to the size of its elements";
  }
  return nullptr;
}

void BoundViews::report_copy(Port& port, std::string_view reason) {
  if (std::exchange(port.has_notice, true)) return;
  const std::string notice = text("{} is copied {} its registered buffer in each run, since {}",
                                  port.label, port.is_output ? "to" : "from", reason);
  executor_.placement.notify_once(notice, notice);
}

void BoundViews::report_device_refusal(Port& port) {
  if (port.has_notice || !port.on_device.refusal) return;
  report_copy(port, text("{} can't use it in place: {}", executor_.placement.first().name(),
                         *port.on_device.refusal));
}

std::byte* BoundViews::address_for_host(Port& port) {
  if (!port.access) port.access.emplace(port.view->memory(), port.is_output);
  return port.view->bytes().data();
}

Buffer BoundViews::gathered(Port& port) {
  const BufferView::Impl& view = *port.view;
  Buffer dense = executor_.pool.take(view.tensor.byte_size());
  if (view.memory().is_mapped) {
    view.layout.gather(address_for_host(port), dense.data());
    return dense;
  }
  const Buffer fetched = executor_.pool.take(view.layout.extent());
  port.on_device.part->memory->fetch({fetched.data(), view.layout.extent()});
  view.layout.gather(fetched.data(), dense.data());
  return dense;
}

RuntimeValue BoundViews::receive(size_t input, const std::shared_ptr<const ValueType>& value_type) {
  Port& port = input_views_[input];
  const BufferView::Impl& view = *port.view;
  if (view.tensor.size() == 0) return {.buffer = executor_.pool.take(0)};
  if (is_overwritten(view.bytes())) {
    report_copy(port, "an output overlaps it");
    return {.buffer = gathered(port)};
  }
  report_device_refusal(port);
  const char* const refusal = host_refusal(view);
  if (const auto lanes = view.layout.as_lanes();
      lanes && port.on_device.part && !port.on_device.refusal) {
    RuntimeValue value{.value_type = value_type,
                       .device_buffer = port.on_device.part,
                       .lanes = *lanes,
                       .is_resident = true};
    if (!lanes->is_dense()) {
      report_copy(port, "its strides leave gaps, which the GPU closes before its first kernel");
      value.make_dense(executor_.pool, executor_.device_pool);
    } else if (refusal == nullptr && view.memory().kind == ExternalMemory::Kind::host) {
      // Either side may read it. A dma-buf's caches are synchronised only if the CPU asks for it.
      value.buffer = Buffer::borrowed(view.tensor.data());
    }
    return value;
  }
  if (refusal == nullptr) return {.buffer = Buffer::borrowed(address_for_host(port))};
  report_copy(port, view.layout.is_dense() ? refusal : has_padding);
  return {.buffer = gathered(port)};
}

std::byte* BoundViews::place_on_host(size_t output) {
  Port& port = output_views_[output];
  return host_refusal(*port.view) == nullptr ? address_for_host(port) : nullptr;
}

DeviceBuffer BoundViews::place_on_device(size_t output) const {
  const Port& port = output_views_[output];
  const bool suits =
      port.view != nullptr && port.view->layout.is_dense() && !port.on_device.refusal;
  return suits ? port.on_device.part : nullptr;
}

void BoundViews::deliver(size_t output, const RuntimeValue& result) {
  Port& port = output_views_[output];
  const BufferView::Impl& view = *port.view;
  if (view.tensor.size() == 0) return;
  if (port.on_device.part && result.device_buffer == port.on_device.part) return;
  if (view.layout.is_dense()) report_device_refusal(port);
  if (result.buffer.data() == view.tensor.data()) return;

  const char* const refusal = view.layout.is_dense() ? host_refusal(view) : has_padding;
  report_copy(port, refusal != nullptr ? refusal
                                       : "the result is also an input, a state or another output, "
                                         "or is needed by a later step");
  if (view.memory().is_mapped && view.layout.is_dense()) {
    return result.copy_to(address_for_host(port));
  }
  RuntimeValue dense = result;
  if (!dense.lanes.is_dense()) dense.move_to_new_buffer({}, executor_.pool);
  const std::byte* source = dense.on_host(executor_.pool);
  if (view.memory().is_mapped) return view.layout.scatter(source, address_for_host(port));
  std::vector<DeviceMemory::Piece> rows;
  view.layout.for_each_row([&](size_t offset, size_t dense_offset, size_t length) {
    rows.push_back({offset, {source + dense_offset, length}});
  });
  port.on_device.part->memory->send(rows);
}

}  // namespace falconet
