// Lowers RoundTo8Bits. It usually needs no step, since the kernels that read it round as they go.

#include <algorithm>

#include "backends/cpu/compact/compact_choice.hpp"
#include "backends/cpu/lowerings.hpp"
#include "backends/cpu/parallel_step.hpp"
#include "ops/elementwise/round_activations.hpp"

namespace falconet::cpu {
namespace {

bool is_done_by_readers(Value rounded, const CompileContext& context) {
  const auto rounds_itself = [&](const Node* reader) {
    const std::optional<CompactChoice> choice = choose_compact(*reader, context.fast_math);
    return choice && choice->x != reader->inputs[0] &&
           std::ranges::count(reader->inputs, rounded) == 1 && reader->inputs[0] == rounded;
  };
  return !context.uses.is_output(rounded) &&
         std::ranges::all_of(context.uses.readers(rounded), rounds_itself);
}

/// Rounds one group of elements. `codes` is scratch memory with a byte for each.
void round_group(const CompactKernels& kernels, bool is_symmetric, std::span<const float> x,
                 int8_t* codes, float* y) {
  RoundedBlock group{};
  if (is_symmetric) {
    kernels.round_blocks(x.data(), std::ssize(x), std::ssize(x), codes, &group);
  } else {
    const RoundingLevels levels = kernels.levels_of(x.data(), std::ssize(x));
    kernels.round_to_levels(x.data(), std::ssize(x), levels, codes);
    group = {levels.step, static_cast<float>(levels.shift)};
  }
  for (size_t i = 0; i < x.size(); ++i)
    y[i] = (static_cast<float>(codes[i]) + group.shift) * group.step;
}

}  // namespace

void lower_round_to_8_bits(const Node& node, StepBuilder& builder) {
  if (is_done_by_readers(node.outputs[0], builder.context)) return;
  const auto& op = *node.as<ops::RoundTo8Bits>();
  const Value x = node.inputs[0];
  const int64_t rows = element_count(x.shape(), 0, op.first_axis);
  const int64_t length = x.size() / rows;
  const bool is_symmetric = op.block > 0;
  const int64_t group = is_symmetric ? std::min(op.block, length) : length;
  const CompactKernels& functions = kernels<CompactKernels>(builder.target.isa);
  const Workload load{rows, time_for(x.size(), tuning::round_element_ns),
                      static_cast<size_t>(group)};
  add_parallel_step(
      builder, node, "round to 8 bits", load,
      [=, &functions](const Buffers& buffers, IndexRange share) {
        for (int64_t row = share.begin; row < share.end; ++row) {
          for (int64_t first = 0; first < length; first += group) {
            const int64_t at = row * length + first;
            const auto count = static_cast<size_t>(std::min(group, length - first));
            round_group(functions, is_symmetric, {buffers.input<float>(0) + at, count},
                        reinterpret_cast<int8_t*>(buffers.scratch), buffers.output<float>() + at);
          }
        }
      });
}

}  // namespace falconet::cpu
