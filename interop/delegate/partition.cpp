#include "delegate/partition.hpp"

#include "delegate/model_writer.hpp"
#include "runtime/interop.hpp"

namespace falconet::interop {
namespace {

/// Makes `view` a view of the host's tensor, which may have moved since the last run.
void bind_view(Tensor& view, const TfLiteTensor& tensor, DType dtype) {
  // An empty tensor of the host's has no address, but a Tensor needs one.
  static constexpr std::max_align_t nowhere{};
  const void* data = tensor.data == nullptr ? &nowhere : tensor.data;
  if (view && has_shape(tensor, view.shape())) {
    view.rebind(data);
  } else {
    view = Tensor::view(data, dtype, shape_of(tensor));
  }
  // Some of the host's kernels change the type that the file gives their output.
  if (view.byte_size() != (tensor.data == nullptr ? 0 : tensor.bytes)) {
    throw Error(Error::Kind::invalid_model,
                "the memory of tensor '" + std::string(tensor.name == nullptr ? "" : tensor.name) +
                    "' doesn't suit its shape and its declared type");
  }
}

/// Takes a tensor out of the host's arena, so that it can be resized during a run.
void make_dynamic(TfLiteTensor& tensor) {
  using enum TfLiteAllocationType;
  const bool is_on_heap =
      tensor.allocation_type == dynamic || tensor.allocation_type == persistent_ro;
  if (!is_on_heap) tensor.data = nullptr;
  tensor.allocation_type = dynamic;
}

void resize_tensor(TfLiteContext& context, TfLiteTensor& tensor, const Shape& shape) {
  check(context.ResizeTensor(&context, &tensor, make_dims(shape).release()), "resize a tensor");
}

}  // namespace

Partition::Partition(const TfLiteContext& context, Fragment fragment, SessionOptions options)
    : fragment_(std::move(fragment)),
      options_(std::move(options)),
      variable_shapes_(shapes_of(context, fragment_.variables)),
      session_(open_session(context)),
      inputs_(fragment_.inputs.size()) {
  for (const int variable : fragment_.variables) state_names_.push_back(state_name_of(variable));
}

Session Partition::open_session(const TfLiteContext& context) const {
  Session session(model_of(context, fragment_, {.resizable = true}), options_);
  open_input_shapes(session);
  return session;
}

void Partition::prepare(TfLiteContext& context) {
  // An application may resize a recurrent layer's state for another batch, but a model fixes it.
  if (auto shapes = shapes_of(context, fragment_.variables); shapes != variable_shapes_) {
    session_ = open_session(context);
    variable_shapes_ = std::move(shapes);
  }
  const auto planned = plan_outputs(session_, shapes_of(context, fragment_.inputs));
  has_dynamic_outputs_ = !planned;
  outputs_.assign(session_.outputs().size(), Tensor());
  for (size_t i = 0; i < fragment_.outputs.size(); ++i) {
    TfLiteTensor& output = context.tensors[fragment_.outputs[i]];
    // If the host prepared its own kernel earlier, that may have marked its result as constant.
    // Later nodes would then read it before this one has run.
    if (!planned || output.allocation_type == TfLiteAllocationType::persistent_ro) {
      make_dynamic(output);
    }
    if (planned) resize_tensor(context, output, (*planned)[i]);
  }
}

void Partition::invoke(TfLiteContext& context) {
  const size_t count = fragment_.outputs.size();
  for (size_t i = 0; i < inputs_.size(); ++i) {
    bind_view(inputs_[i], context.tensors[fragment_.inputs[i]], session_.inputs()[i].dtype);
  }
  for (size_t i = 0; i < count && !has_dynamic_outputs_; ++i) {
    bind_view(outputs_[i], context.tensors[fragment_.outputs[i]], session_.outputs()[i].dtype);
  }
  // The host owns the variables, and may have reset or overwritten them since the last run.
  for (size_t i = 0; i < fragment_.variables.size(); ++i) {
    Tensor& variable = outputs_[count + i];
    bind_view(variable, context.tensors[fragment_.variables[i]],
              session_.outputs()[count + i].dtype);
    session_.set_state(state_names_[i], variable);
  }

  session_.run(inputs_, outputs_);

  for (size_t i = 0; i < count && has_dynamic_outputs_; ++i) {
    TfLiteTensor& output = context.tensors[fragment_.outputs[i]];
    resize_tensor(context, output, outputs_[i].shape());
    Tensor target;
    bind_view(target, output, outputs_[i].dtype());
    std::copy_n(static_cast<const std::byte*>(outputs_[i].data()), target.byte_size(),
                static_cast<std::byte*>(target.data()));
  }
}

}  // namespace falconet::interop
