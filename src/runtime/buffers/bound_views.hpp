#pragma once

#include "runtime/buffers/registered_buffer.hpp"
#include "runtime/caller_buffers.hpp"

namespace falconet {

/// The views among the inputs and outputs of a run. It gives each to the session's device or to the
/// CPU in place where it can, and otherwise copies it and says why. A session keeps one, so that
/// later runs allocate nothing.
class BoundViews {
 public:
  /// All three must outlive it.
  BoundViews(const std::vector<TensorInfo>& input_infos, const OutputSelection& selection,
             Executor& executor);

  /// Checks a run's views, and fills `inputs` and `outputs`. The views must last until `release`.
  void bind(std::span<const TensorOrView> given_inputs,
            std::span<const TensorOrView> given_outputs);
  /// Ends the CPU's access to the views, after a run that succeeded.
  void finish();
  /// Forgets the views, after any run.
  void release() noexcept;

  bool has_input(size_t input) const { return input_views_[input].view != nullptr; }
  bool has_output(size_t output) const { return output_views_[output].view != nullptr; }

  /// The value from which kernels read an input.
  RuntimeValue receive(size_t input, const std::shared_ptr<const ValueType>& value_type);

  /// Each gives the memory in which kernels on that side can write an output, or null.
  std::byte* place_on_host(size_t output);
  DeviceBuffer place_on_device(size_t output) const;

  /// Copies a result to its view, unless it is there.
  void deliver(size_t output, const RuntimeValue& result);

  /// The tensors of the run. A view's has the right type and shape, but only this class may use its
  /// address.
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;

 private:
  struct Port {
    /// Such as "input 'image'".
    std::string label;
    bool is_output = false;
    bool has_notice = false;
    /// The rest is for one run, and is empty unless the port has a view.
    const BufferView::Impl* view = nullptr;
    RegisteredBuffer::Impl::OnDevice on_device = {};
    std::optional<HostAccess> access = {};
  };

  void bind_port(Port& port, const TensorOrView& given, Tensor& tensor);
  /// The bytes that an output spans, if the caller has given it any.
  std::span<const std::byte> output_bytes(size_t output) const;
  bool is_overwritten(std::span<const std::byte> bytes) const;
  Buffer gathered(Port& port);
  std::byte* address_for_host(Port& port);
  /// Why kernels on the CPU can't work on the view in place, or null if they can.
  static const char* host_refusal(const BufferView::Impl& view);
  /// Says why a port's view is copied, unless the port has had such a notice.
  void report_copy(Port& port, std::string_view reason);
  void report_device_refusal(Port& port);

  const OutputSelection& selection_;
  Executor& executor_;
  /// They are never resized.
  std::vector<Port> input_views_;
  std::vector<Port> output_views_;
};

}  // namespace falconet
