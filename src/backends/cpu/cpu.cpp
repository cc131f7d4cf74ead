#include "backends/cpu/cpu.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "backends/cpu/attention.hpp"
#include "backends/cpu/contraction.hpp"
#include "backends/cpu/lowering.hpp"
#include "backends/cpu/map.hpp"
#include "backends/cpu/secondary.hpp"

namespace falconet {
namespace cpu {
namespace {

struct Rule {
  std::string_view op;
  /// Null if every node of this op is accepted.
  Refusal (*refuse)(const Node&);
  void (*lower)(const Node&, Lowering&);
};

constexpr Rule rules[] = {
    {"Copy", nullptr, lower_copy},
    {"FFT", nullptr, lower_fft},
    {"Gather", nullptr, lower_gather},
    {"Pool", nullptr, lower_pool},
    {"Reduce", nullptr, lower_reduce},
    {"Resize", nullptr, lower_resize},
    {"Normalise", refuse_normalise, lower_normalise},
    {"Recurrent", refuse_recurrent, lower_recurrent},
    {"Softmax", refuse_softmax, lower_softmax},
    {"Iota", nullptr, lower_scalar},
    {"NonMaxSuppression", nullptr, lower_scalar},
    {"NonZero", nullptr, lower_scalar},
    {"Random", nullptr, lower_scalar},
    {"Scan", nullptr, lower_scalar},
    {"Scatter", nullptr, lower_scalar},
    {"TopK", nullptr, lower_scalar},
    {"Map", nullptr, lower_map},
    {"Conv", refuse_contraction, lower_conv},
    {"MatMul", refuse_contraction, lower_matmul},
    {"Attention", refuse_attention, lower_attention},
};

const Rule* rule_for(const Node& node) {
  const auto* rule = std::ranges::find(rules, node.op->name(), &Rule::op);
  return rule != std::end(rules) ? rule : nullptr;
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(Target target) : target_(target) {}

  std::string_view name() const override { return "cpu"; }

  Refusal refusal(const Node& node) const override {
    if (node.op->is_view()) return std::nullopt;
    const Rule* rule = rule_for(node);
    if (rule == nullptr) return text("it has no kernel for {}", node.op->name());
    if (rule->refuse == refuse_contraction && node.inputs[0].dtype() == DType::float16 &&
        !target_.halves) {
      return "this CPU has no half-precision arithmetic";
    }
    return rule->refuse != nullptr ? rule->refuse(node) : std::nullopt;
  }

  bool supports(Precision precision) const override {
    return precision == Precision::fp32 || target_.halves;
  }

  bool gains_from(Precision /*precision*/, const Node& contraction) const override {
    return !refusal(contraction) && is_faster_in_halves(contraction);
  }

  std::vector<Step> compile(std::span<const Node* const> partition,
                            const CompileContext& context) const override {
    return Lowering(partition, context, target_).run();
  }

 private:
  Target target_;
};

}  // namespace

Lowering::Lowering(std::span<const Node* const> partition, const CompileContext& context,
                   Target target)
    : context(context),
      target(target),
      partition_(partition),
      pending_(partition.begin(), partition.end()) {}

void Lowering::lower(const Node& node) { rule_for(node)->lower(node, *this); }

Step& Lowering::add_step(const Node& node, std::string_view name,
                         std::unique_ptr<const Kernel> kernel, int64_t tasks, size_t scratch_size) {
  return steps_.emplace_back(Step{text("{} {}", name, target.name()), node.origins, node.inputs,
                                  node.outputs, std::move(kernel), tasks, scratch_size});
}

int64_t Lowering::task_count(double nanoseconds, int64_t units) const {
  // Handing work to another core, and fetching its results back, takes a microsecond or two.
  constexpr double least_for_a_thread = 1500;
  // Beyond a task for each thread, more of them let a thread that is done help one that is slow.
  constexpr double least_for_a_spare_task = 100000;
  const double threads = std::min<double>(context.threads, nanoseconds / least_for_a_thread);
  if (threads < 2) return 1;
  const double each = std::clamp(nanoseconds / threads / least_for_a_spare_task, 1.0, 4.0);
  return std::clamp<int64_t>(units, 1, static_cast<int64_t>(threads) * static_cast<int64_t>(each));
}

const Node* Lowering::absorbable_reader(Value value) const {
  const Node* reader = context.uses.sole_reader(value);
  return pending_.contains(reader) ? reader : nullptr;
}

void Lowering::absorb(const Node& node) {
  pending_.erase(&node);
  last_absorbed_ = &node;
}

std::vector<Step> Lowering::run() {
  std::vector<Step> ordered;
  std::unordered_map<const Node*, std::vector<Step>> waiting;
  for (const Node* node : partition_) {
    if (pending_.erase(node) != 0) {
      throw_if_stopped();
      last_absorbed_ = node;
      lower(*node);
      waiting[last_absorbed_] = std::exchange(steps_, {});
    }
    if (auto due = waiting.extract(node))
      std::ranges::move(due.mapped(), std::back_inserter(ordered));
  }
  return ordered;
}

}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(cpu::Target target) {
  return std::make_unique<cpu::CpuBackend>(target);
}

}  // namespace falconet
