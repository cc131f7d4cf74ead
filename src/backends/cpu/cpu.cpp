// The cpu backend: the table of the ops that it runs, and its side of the Backend interface.

#include "backends/cpu/cpu.hpp"

#include <algorithm>

#include "backends/cpu/compact/compact_choice.hpp"
#include "backends/cpu/gemm/microkernel.hpp"
#include "backends/cpu/lowerings.hpp"
#include "backends/reference/reference.hpp"

namespace falconet {
namespace cpu {
namespace {

struct OpLowering {
  /// As Op::name() gives it.
  std::string_view op;
  /// Null if every node of this op is accepted.
  Refusal (*refuse)(const Node&, Target);
  void (*lower)(const Node&, StepBuilder&);
};

constexpr OpLowering op_lowerings[] = {
    {"Copy", nullptr, lower_copy},
    {"FFT", nullptr, lower_fft},
    {"Gather", nullptr, lower_gather},
    {"NonMaxSuppression", nullptr, lower_non_max_suppression},
    {"NonZero", nullptr, lower_non_zero},
    {"Pool", nullptr, lower_pool},
    {"ReadFrame", nullptr, lower_read_frame},
    {"Reduce", nullptr, lower_reduce},
    {"Resize", nullptr, lower_resize},
    {"RoundTo8Bits", nullptr, lower_round_to_8_bits},
    {"Scatter", nullptr, lower_scatter},
    {"TopK", nullptr, lower_top_k},
    {"GridSample", refuse_grid_sample, lower_grid_sample},
    {"Normalise", refuse_normalise, lower_normalise},
    {"Recurrent", refuse_recurrent, lower_recurrent},
    {"RoiAlign", refuse_roi_align, lower_roi_align},
    {"Softmax", refuse_softmax, lower_softmax},
    {"Append", nullptr, lower_to_reference},
    {"CallOut", nullptr, lower_to_reference},
    {"Iota", nullptr, lower_to_reference},
    {"Overwrite", nullptr, lower_to_reference},
    {"Random", nullptr, lower_to_reference},
    {"Scan", nullptr, lower_to_reference},
    {"ShapeTensor", nullptr, lower_to_reference},
    {"Map", nullptr, lower_map},
    {"Conv", refuse_contraction, lower_conv},
    {"MatMul", refuse_contraction, lower_matmul},
    {"Rotate", refuse_rotate, lower_rotate},
    {"Attention", refuse_attention, lower_attention},
};

const OpLowering* lowering_for(const Node& node) {
  const auto* found = std::ranges::find(op_lowerings, node.op->name(), &OpLowering::op);
  return found != std::end(op_lowerings) ? found : nullptr;
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(Target target) : target_(target) {}

  std::string_view name() const override { return "cpu"; }

  Refusal refusal(const Node& node) const override {
    if (node.op->is_view()) return std::nullopt;
    const OpLowering* found = lowering_for(node);
    if (found == nullptr) return text("it has no kernel for {}", node.op->name());
    return found->refuse != nullptr ? found->refuse(node, target_) : std::nullopt;
  }

  bool supports(Precision precision) const override {
    return std::ranges::any_of(supported_microkernels(target_), [&](const Microkernel* kernel) {
      return kernel->a_type == info_of(precision).dtype;
    });
  }

  bool gains_from(Precision precision, const Node& contraction) const override {
    return !refusal(contraction) && is_faster_in(precision, contraction);
  }

  bool keeps_compact(const Node& node, bool fast_math) const override {
    return looks_up_compact_rows(node) || choose_compact(node, fast_math);
  }

  std::vector<Step> compile(std::span<const Node* const> partition,
                            const CompileContext& context) const override {
    return StepBuilder(partition, context, target_).build();
  }

 private:
  Target target_;
};

}  // namespace

void StepBuilder::lower(const Node& node) { lowering_for(node)->lower(node, *this); }

void lower_to_reference(const Node& node, StepBuilder& builder) {
  Step scalar = reference_step(node);
  builder.add_step(node, {}, nullptr) = std::move(scalar);
}

}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(cpu::Target target) {
  return std::make_unique<cpu::CpuBackend>(target);
}

}  // namespace falconet
