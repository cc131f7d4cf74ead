// The table of ops that the GPU supports, the checks that all of them share, and the probes of a
// device's float arithmetic.

#include "backends/gpu/gpu.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/compile_failure.hpp"
#include "backends/gpu/execution/imported_memory.hpp"
#include "backends/gpu/execution/partition.hpp"
#include "backends/gpu/execution/programs.hpp"
#include "backends/gpu/execution/state_memory.hpp"
#include "backends/gpu/lowering/compact.hpp"
#include "backends/gpu/lowering/epilogue.hpp"
#include "backends/gpu/lowering/supported_ops.hpp"
#include "backends/gpu/tuning.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace falconet {
namespace gpu {
namespace {

/// How the GPU backend checks and lowers one op.
struct SupportedOp {
  std::string_view op;
  /// Says why a node can't run within the limits. It is null if the op has no checks of its own.
  Refusal (*refuse)(const Node&, const driver::Limits&);
  void (*lower)(const Node&, DispatchBuilder&);
  /// Whether a quantised result depends on how the device rounds floats.
  bool depends_on_rounding = true;
};

constexpr SupportedOp supported_ops[] = {
    {"Conv", refuse_contraction, lower_conv},
    {"MatMul", refuse_contraction, lower_matmul},
    {"Attention", refuse_attention, lower_attention},
    {"Map", refuse_map, lower_map},
    {"Pool", refuse_pool, lower_pool},
    {"Reduce", refuse_reduce, lower_reduce},
    {"Softmax", refuse_normalise, lower_normalise},
    {"Normalise", refuse_normalise, lower_normalise},
    {"Resize", refuse_resize, lower_resize},
    {"Copy", refuse_copy, lower_copy, false},
    {"Gather", refuse_gather, lower_gather, false},
    {"Scatter", refuse_scatter, lower_scatter, false},
    {"Append", nullptr, lower_append, false},
    {"Overwrite", refuse_scatter, lower_overwrite, false},
};

const SupportedOp* find_supported_op(const Node& node) {
  const auto* supported = std::ranges::find(supported_ops, node.op->name(), &SupportedOp::op);
  return supported != std::end(supported_ops) ? supported : nullptr;
}

void lower(const Node& node, DispatchBuilder& builder) {
  find_supported_op(node)->lower(node, builder);
}

driver::Limits within_32_bits(driver::Limits limits) {
  // Kernels index with int32, and the last work-group's threads may start past the end of a tensor,
  // so this leaves a margin below 2^31.
  limits.buffer_size =
      std::min<size_t>(limits.buffer_size, 2000 << 20) / driver::alignment * driver::alignment;
  return limits;
}

class GpuBackend final : public Backend, public MemoryImporter {
 public:
  GpuBackend(std::shared_ptr<Device> device, Settings settings)
      : device_(std::move(device)),
        limits_(within_32_bits(settings.limits.value_or(device_->description.limits))),
        choose_(settings.choose ? std::move(settings.choose) : stored_variant_selector(*device_)),
        notify_(std::move(settings.notify)) {}

  std::string_view name() const override { return device_->name; }
  bool is_device() const override { return true; }

  std::shared_ptr<DeviceMemory> allocate(size_t size) const override {
    return std::make_shared<StateMemory>(*device_, size);
  }
  bool can_reach(const DeviceMemory& memory) const override {
    const auto* state = dynamic_cast<const StateMemory*>(&memory);
    return state != nullptr && &state->device == device_.get();
  }

  std::unique_ptr<ImportedMemory> import(const ExternalMemory& memory) const override {
    return std::make_unique<ImportedBuffer>(*device_, memory);
  }
  bool has_imported(const ImportedMemory& memory) const override {
    const auto* buffer = dynamic_cast<const ImportedBuffer*>(&memory);
    return buffer != nullptr && &buffer->device == device_.get();
  }

  /// fp16 is always offered, since it halves the memory traffic even on a device that computes in
  /// float32.
  bool supports(Precision /*precision*/) const override { return true; }
  bool gains_from(Precision /*precision*/, const Node& contraction) const override {
    return !refusal(contraction);
  }

  bool keeps_compact(const Node& node, bool /*fast_math*/) const override {
    return compact_weights_of(node, limits_).has_value();
  }

  Refusal refusal(const Node& node) const override {
    if (node.op->is_view()) return std::nullopt;
    const SupportedOp* supported = find_supported_op(node);
    if (supported == nullptr) return text("it has no kernel for {}", node.op->name());
    for (const Values* values : {&node.inputs, &node.outputs}) {
      for (const Value& value : *values) {
        if (value && value.size() == 0) return "an operand is empty";
        if (value && value.type().byte_size() > limits_.buffer_size &&
            !(compact_form_of(value) != nullptr && compact_weights_of(node, limits_))) {
          return text("a tensor of {} bytes is beyond the buffer limit of {}",
                      value.type().byte_size(), limits_.buffer_size);
        }
      }
    }
    if (Refusal reason =
            supported->refuse != nullptr ? supported->refuse(node, limits_) : std::nullopt)
      return reason;
    if (!supported->depends_on_rounding || !node.outputs[0].type().is_quantised())
      return std::nullopt;
    try {
      if (rounds_correctly()) return std::nullopt;
      return "the device doesn't round floats as 8-bit results need";
    } catch (const CompileFailure& failure) {
      return text("its rounding can't be tested: {}", failure.what());
    }
  }

  std::vector<Step> compile(std::span<const Node* const> partition,
                            const CompileContext& context) const override {
    try {
      return {compile_step(partition, context)};
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::limit) throw;
      throw CompileFailure(error, {partition.begin(), partition.end()});
    }
  }

  std::optional<double> peak_flops() const override { return measure_peak(*device_); }

  bool can_keep_denormals() const override;

 private:
  static constexpr int probe_size = 64;
  using Probe = std::array<float, probe_size>;

  Step compile_step(std::span<const Node* const> partition, const CompileContext& context) const;

  /// Runs a Map of one input on the device. Vulkan and OpenCL guarantee less about float arithmetic
  /// than many devices deliver, so the only way to know is to try.
  Probe run_probe(ops::Expression expression, const Probe& xs) const;
  bool rounds_correctly() const;

  std::shared_ptr<Device> device_;
  driver::Limits limits_;
  VariantSelector choose_;
  std::function<void(std::string)> notify_;
  mutable DeviceArena arena_;
  mutable std::optional<bool> rounds_correctly_;
  mutable std::optional<bool> keeps_denormals_;
};

Step GpuBackend::compile_step(std::span<const Node* const> partition,
                              const CompileContext& context) const {
  const auto [builder, dispatches] = lower_until_compiled([&] {
    auto attempt =
        std::make_unique<DispatchBuilder>(partition, context, *device_, limits_, choose_);
    std::vector<Dispatch> made = attempt->build(lower);
    return LoweredPartition{std::move(attempt), std::move(made)};
  });
  device_->finish_uploads();
  for (const std::string& line : builder->substitutions) {
    if (notify_) notify_(text("{}: {}", name(), line));
  }
  return make_step(partition, dispatches, *builder, arena_);
}

GpuBackend::Probe GpuBackend::run_probe(ops::Expression expression, const Probe& xs) const {
  Graph graph(evaluate);
  const Value x = graph.input({DType::float32, {probe_size}});
  ops::Map probe;
  probe.shape = x.shape();
  probe.expression = std::move(expression);
  graph.outputs = {graph.apply(probe, {x})};

  const Uses uses(graph);
  WeightCache weights;
  Probe found{};
  const auto* input = reinterpret_cast<const std::byte*>(xs.data());
  auto* output = reinterpret_cast<std::byte*>(found.data());
  compile(uses.live_nodes(), {graph, uses, weights}).front().kernel->run({&input, &output}, 0);
  return found;
}

bool GpuBackend::can_keep_denormals() const {
  if (keeps_denormals_) return *keeps_denormals_;
  constexpr uint32_t denormal_bits = 1000;
  Probe xs{};
  xs.fill(std::bit_cast<float>(denormal_bits));
  try {
    const Probe doubled = run_probe({{ops::Scalar::input}, {ops::Scalar::add}}, xs);
    return *(keeps_denormals_ = std::bit_cast<uint32_t>(doubled[0]) == 2 * denormal_bits);
  } catch (const CompileFailure&) {
    return false;
  }
}

/// Computes x * x - round(x) on the device and on the host. The two differ if the device doesn't
/// round ties to even, fuses the multiplication with the subtraction, or truncates the product.
bool GpuBackend::rounds_correctly() const {
  if (rounds_correctly_) return *rounds_correctly_;
  if (device_->description.only_compiles) return true;
  using namespace ops;
  Probe xs{};
  Probe expected{};
  for (int i = 0; i < probe_size; ++i) {
    const float x = static_cast<float>(i) - static_cast<float>(probe_size) / 2;
    xs[i] = i % 3 == 0 ? x + 0.5F : x / 7;
    expected[i] = xs[i] * xs[i] - std::rint(xs[i]);
  }
  const Probe found = run_probe(
      {{Scalar::input}, {Scalar::mul}, {Scalar::round}, {Scalar::sub, DType::float32, {1, 2}}}, xs);
  return *(rounds_correctly_ = found == expected);
}

}  // namespace
}  // namespace gpu

std::unique_ptr<Backend> make_gpu_backend(std::shared_ptr<gpu::Device> device,
                                          gpu::Settings settings) {
  return std::make_unique<gpu::GpuBackend>(std::move(device), std::move(settings));
}

}  // namespace falconet
