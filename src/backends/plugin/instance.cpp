#include "backends/plugin/instance.hpp"

#include <algorithm>

#include "base/call_context.hpp"

namespace falconet::plugin {
namespace {

/// The plug-in may have filled the buffer without ending the text.
std::string reason_in(const falconet_plugin_message& message, std::string_view if_empty) {
  const std::string reason(message.text, std::ranges::find(message.text, '\0'));
  return reason.empty() ? std::string(if_empty) : reason;
}

constexpr std::string_view no_reason = "it gave no reason";

/// "float32[1, 10] in 40 bytes", for a tensor whose fields may be anything.
std::string reported_text(const falconet_tensor& tensor) {
  if (tensor.dtype < 0 || tensor.dtype > FALCONET_COMPLEX64)
    return text("the unknown type {}", tensor.dtype);
  if (tensor.rank < 0 || tensor.rank > FALCONET_PLUGIN_MAX_RANK)
    return text("rank {}", tensor.rank);
  if (tensor.rank > 0 && tensor.shape == nullptr) return "no shape";
  return text("{}{} in {} bytes", static_cast<DType>(tensor.dtype),
              Shape(tensor.shape, tensor.shape + tensor.rank), tensor.byte_size);
}

}  // namespace

Instance::Instance(const falconet_plugin& plugin, std::string given_options,
                   std::function<void(std::string)> notify_session)
    : plugin_(plugin),
      options_(std::move(given_options)),
      name_(options_.empty() ? plugin.name : text("{}:{}", plugin.name, options_)),
      notify_(std::move(notify_session)) {
  options = options_.c_str();
  should_stop = []() noexcept -> int32_t { return falconet::should_stop(); };
  notify = [](const falconet_plugin_host* host, const char* notice) noexcept {
    const auto& self = *static_cast<const Instance*>(host);
    try {
      if (self.notify_ && notice != nullptr) self.notify_(text("{}: {}", self.name_, notice));
    } catch (const std::bad_alloc&) {
      // Nothing may be thrown through the plug-in, and a notice isn't worth ending the call.
    }
  };
  falconet_plugin_message message{};
  const falconet_status status = plugin_.create(this, &backend_, &message);
  if (status == FALCONET_UNSUPPORTED)
    unsupported("{} is unavailable: {}", name_, reason_in(message, no_reason));
  if (status != FALCONET_OK) fail_to("start", status, message);
}

std::optional<std::string> Instance::refusal(const falconet_plugin_layer& layer) const {
  falconet_plugin_message message{};
  const falconet_status status = plugin_.supports(backend_, &layer, &message);
  if (status == FALCONET_OK) return std::nullopt;
  if (status != FALCONET_UNSUPPORTED)
    fail_to(text("examine the {} of '{}'", layer.kind_name, layer.name), status, message);
  return reason_in(message, text("it doesn't support this {}", layer.kind_name));
}

void Instance::fail_to(std::string_view action, falconet_status status,
                       const falconet_plugin_message& message) const {
  if (status == FALCONET_CANCELLED) throw_if_stopped();
  Error::Kind kind = Error::Kind::device;
  if (status == FALCONET_LIMIT) kind = Error::Kind::limit;
  if (status == FALCONET_INVALID_ARGUMENT) kind = Error::Kind::invalid_argument;
  fail(kind, "the plug-in '{}' failed to {}: {} (status {})", name_, action,
       reason_in(message, no_reason), status);
}

Program::Program(std::shared_ptr<const Instance> instance, std::unique_ptr<Description> description,
                 const Step& step)
    : instance_(std::move(instance)), description_(std::move(description)) {
  const falconet_plugin& plugin = instance_->plugin_;
  const falconet_plugin_partition& partition = description_->finish(step.inputs, step.outputs);
  falconet_plugin_message message{};
  void* program = nullptr;
  const falconet_status status =
      plugin.compile(instance_->backend_, &partition, &program, &message);
  if (status == FALCONET_UNSUPPORTED || status == FALCONET_LIMIT)
    throw Declined{"it failed to compile: " + reason_in(message, no_reason)};
  if (status != FALCONET_OK) {
    instance_->fail_to(text("compile the partition that starts at '{}'", partition.layers[0].name),
                       status, message);
  }
  program_.reset(program, plugin.destroy_program);
  description_->drop_constants();
  for (int32_t i = 0; i < partition.output_count; ++i) check_output(i, step.outputs[i]);
}

void Program::check_output(int32_t index, Value expected) const {
  falconet_tensor reported{.rank = -1};
  instance_->plugin_.describe_output(program_.get(), index, &reported);
  const Shape shape = expected.shape();
  const std::string wanted =
      reported_text({static_cast<falconet_dtype>(expected.dtype()), expected.rank(), shape.data(),
                     nullptr, expected.type().byte_size()});
  const std::string found = reported_text(reported);
  if (found == wanted) return;
  const Origins& origins = expected.producer()->origins;
  fail(Error::Kind::device,
       "the plug-in '{}' compiled '{}' to a result of {}, but the model needs {}; report this to "
       "its vendor, or choose another backend",
       instance_->name(), origins.empty() ? "" : origins.front(), found, wanted);
}

void Program::call(const Buffers& buffers, double* layer_seconds) const {
  falconet_plugin_message message{};
  const falconet_status status = instance_->plugin_.run(
      program_.get(), reinterpret_cast<const void* const*>(buffers.inputs),
      reinterpret_cast<void* const*>(buffers.outputs), layer_seconds, &message);
  if (status != FALCONET_OK) instance_->fail_to("run", status, message);
}

void Program::run_timed(const Buffers& buffers, std::span<PartTime> times) const {
  constexpr double longest_seconds = 86400;
  std::vector<double> seconds(times.size());
  call(buffers, seconds.data());
  std::chrono::nanoseconds start{};
  for (size_t i = 0; i < times.size(); ++i) {
    if (!(seconds[i] >= 0 && seconds[i] <= longest_seconds)) {
      fail(Error::Kind::device, "the plug-in '{}' says that a layer took {} seconds",
           instance_->name(), seconds[i]);
    }
    times[i] = {start, std::chrono::nanoseconds(static_cast<int64_t>(seconds[i] * 1e9))};
    start += times[i].duration;
  }
}

}  // namespace falconet::plugin
