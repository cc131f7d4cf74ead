#include "runtime/caller_buffers.hpp"

#include <algorithm>

#include "runtime/api_call.hpp"
#include "runtime/buffers/bound_views.hpp"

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

OutputSelection::OutputSelection(const Model& model, const SessionState* state, bool omits_tied) {
  for (size_t i = 0; i < model.outputs().size(); ++i) {
    is_tied.push_back(state != nullptr && state->is_tied_output(i));
    const bool is_omitted = omits_tied && is_tied.back();
    positions.push_back(is_omitted ? -1 : static_cast<int>(infos.size()));
    if (!is_omitted) infos.push_back(model.outputs()[i]);
  }
}

Buffer CallerBuffers::receive(const Tensor& input) {
  if (spares_ != nullptr) spares_->push_back(pool_.take(input.byte_size()));
  const auto overlaps = [&](const Tensor& output) { return overlap(input, output); };
  if (is_aligned(input) && std::ranges::none_of(outputs_, overlaps)) {
    return Buffer::borrowed(input.data());
  }
  return pool_.copy_of(input.data(), input.byte_size());
}

bool CallerBuffers::is_view(int output) const {
  return views_ != nullptr && output >= 0 && views_->has_output(output);
}

DeviceBuffer CallerBuffers::place_on_device(size_t model_output, const ValueType& value_type) {
  const int output = selection_.positions[model_output];
  if (!is_view(output) || selection_.is_tied[model_output]) return nullptr;
  // `place` reports a result of the wrong type.
  const Tensor& tensor = outputs_[output];
  const bool suits =
      tensor.dtype() == value_type.type.dtype && tensor.shape() == value_type.type.shape;
  return suits ? views_->place_on_device(output) : nullptr;
}

std::byte* CallerBuffers::place(size_t model_output, const ValueType& value_type) {
  const int output = selection_.positions[model_output];
  if (output < 0) {
    if (value_type.kind == ValueType::Kind::tensor) return nullptr;
    unsupported("a tied output is a sequence or absent, but only tensors can be state");
  }
  const std::string& name = selection_.infos[output].name;
  if (value_type.kind != ValueType::Kind::tensor) {
    unsupported("output '{}' is {}, but only tensors can be returned", name,
                value_type.kind == ValueType::Kind::sequence ? "a sequence" : "absent");
  }
  const Type& type = value_type.type;
  if (spares_ != nullptr) spares_->push_back(pool_.take(type.byte_size()));
  Tensor& tensor = outputs_[output];
  // Copying less than this takes no longer than deferring it.
  constexpr size_t least_deferred = 4096;
  if (!tensor && !deferred_.empty() && selection_.is_tied[model_output] &&
      type.byte_size() >= least_deferred) {
    return nullptr;
  }
  if (!tensor || tensor.dtype() != type.dtype || tensor.shape() != type.shape) {
    if (tensor.is_view()) {
      fail(Error::Kind::invalid_argument, "output '{}' is {}{}, but the buffer for it is {}{}",
           name, type.dtype, type.shape, tensor.dtype(), tensor.shape());
    }
    tensor = Tensor(type.dtype, type.shape);
    return static_cast<std::byte*>(tensor.data());
  }
  if (is_view(output)) return views_->place_on_host(output);
  for (int other = 0; other < output; ++other) {
    if (overlap(tensor, outputs_[other])) {
      fail(Error::Kind::invalid_argument,
           "the buffers for outputs '{}' and '{}' overlap; give each its own",
           selection_.infos[other].name, name);
    }
  }
  return is_aligned(tensor) ? static_cast<std::byte*>(tensor.data()) : nullptr;
}

void CallerBuffers::deliver(const RuntimeValues& results) {
  for (size_t i = 0; i < selection_.positions.size(); ++i) {
    if (selection_.positions[i] < 0) continue;
    Tensor& output = outputs_[selection_.positions[i]];
    const RuntimeValue& result = results[i];
    if (is_view(selection_.positions[i])) {
      views_->deliver(selection_.positions[i], result);
      continue;
    }
    // Only the pool's memory can be lent.
    if (!output && result.buffer.is_borrowed()) {
      output = Tensor(result.value_type->type.dtype, result.value_type->type.shape);
    }
    if (output && result.buffer.data() != output.data()) result.copy_to(output.data());
  }
}

void CallerBuffers::defer(const RuntimeValues& results) {
  for (size_t i = 0; !deferred_.empty() && i < selection_.positions.size(); ++i) {
    const int output = selection_.positions[i];
    if (output < 0 || outputs_[output]) continue;
    deferred_[output] = [lent = LentValue(results[i])] {
      return with_memory_errors([&] { return lent.to_tensor(); });
    };
  }
}

}  // namespace falconet
