#include "backends/gpu/gpu.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/gpu/epilogue.hpp"
#include "backends/gpu/layers.hpp"
#include "backends/gpu/partition.hpp"
#include "backends/gpu/tuning.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace falconet {
namespace gpu {
namespace {

struct Rule {
  std::string_view op;
  /// Null if every node of this op is accepted.
  Refusal (*refuse)(const Node&, const driver::Limits&);
  void (*lower)(const Node&, Lowering&);
  /// Whether an integer result depends on how floats are rounded.
  bool rounds = true;
};

constexpr Rule rules[] = {
    {"Conv", refuse_contraction, lower_conv},
    {"MatMul", refuse_contraction, lower_matmul},
    {"Map", refuse_map, lower_map},
    {"Pool", refuse_pool, lower_pool},
    {"Reduce", refuse_reduce, lower_reduce},
    {"Softmax", refuse_normalise, lower_normalise},
    {"Normalise", refuse_normalise, lower_normalise},
    {"Resize", refuse_resize, lower_resize},
    {"Copy", refuse_copy, lower_copy, false},
    {"Gather", nullptr, lower_gather, false},
};

const Rule* rule_for(const Node& node) {
  const auto* rule = std::ranges::find(rules, node.op->name(), &Rule::op);
  return rule != std::end(rules) ? rule : nullptr;
}

void lower(const Node& node, Lowering& lowering) { rule_for(node)->lower(node, lowering); }

driver::Limits within_32_bits(driver::Limits limits) {
  // Kernels count in int32, and a few threads start past the end.
  limits.buffer_size =
      std::min<size_t>(limits.buffer_size, 2000 << 20) / driver::alignment * driver::alignment;
  return limits;
}

class GpuBackend final : public Backend {
 public:
  GpuBackend(std::shared_ptr<Device> device, Settings settings)
      : device_(std::move(device)),
        limits_(within_32_bits(settings.limits.value_or(device_->description.limits))),
        choose_(settings.choose ? std::move(settings.choose) : stored_choices(*device_)) {}

  std::string_view name() const override { return device_->name; }
  bool is_device() const override { return true; }

  /// Half the bytes are a gain even where the arithmetic is float32.
  bool supports(Precision /*precision*/) const override { return true; }
  bool gains_from(Precision /*precision*/, const Node& contraction) const override {
    return !refusal(contraction);
  }

  Refusal refusal(const Node& node) const override {
    if (node.op->is_view()) return std::nullopt;
    const Rule* rule = rule_for(node);
    if (rule == nullptr) return text("it has no kernel for {}", node.op->name());
    for (const Values* values : {&node.inputs, &node.outputs}) {
      for (const Value& value : *values) {
        if (value && value.size() == 0) return "an operand is empty";
        if (value && value.type().byte_size() > limits_.buffer_size) {
          return text("a tensor of {} bytes is beyond the buffer limit of {}",
                      value.type().byte_size(), limits_.buffer_size);
        }
      }
    }
    if (Refusal reason = rule->refuse != nullptr ? rule->refuse(node, limits_) : std::nullopt)
      return reason;
    if (rule->rounds && node.outputs[0].type().is_quantised() && !rounds_rightly()) {
      return "the device doesn't round floats as 8-bit results need";
    }
    return std::nullopt;
  }

  std::vector<Step> compile(std::span<const Node* const> partition,
                            const CompileContext& context) const override {
    Lowering lowering(partition, context, *device_, limits_, choose_);
    const std::vector<Dispatch> dispatches = lowering.run(lower);
    std::vector<Step> steps;
    steps.push_back(make_step(partition, dispatches, lowering, arena_));
    return steps;
  }

  std::optional<double> peak_flops() const override { return measure_peak(*device_); }

  bool can_keep_denormals() const override;

 private:
  static constexpr int probe_size = 64;
  using Probe = std::array<float, probe_size>;

  /// Runs a Map of one input on the device. Drivers promise less than many of them do, so trying is
  /// the way to know.
  Probe run_probe(ops::Expression expression, const Probe& xs) const;
  bool rounds_rightly() const;

  std::shared_ptr<Device> device_;
  driver::Limits limits_;
  Chooser choose_;
  mutable Arena arena_;
  mutable std::optional<bool> rounds_rightly_;
  mutable std::optional<bool> keeps_denormals_;
};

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
  const Probe doubled = run_probe({{ops::Scalar::input}, {ops::Scalar::add}}, xs);
  return *(keeps_denormals_ = std::bit_cast<uint32_t>(doubled[0]) == 2 * denormal_bits);
}

/// Tries ties, and products whose rounding error shows if they are fused with a sum or cut short.
bool GpuBackend::rounds_rightly() const {
  if (rounds_rightly_) return *rounds_rightly_;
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
  return *(rounds_rightly_ = found == expected);
}

}  // namespace
}  // namespace gpu

std::unique_ptr<Backend> make_gpu_backend(std::shared_ptr<gpu::Device> device,
                                          gpu::Settings settings) {
  return std::make_unique<gpu::GpuBackend>(std::move(device), std::move(settings));
}

}  // namespace falconet
