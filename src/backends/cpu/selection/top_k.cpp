// Lowers TopK.

#include "backends/cpu/lowerings.hpp"
#include "backends/cpu/parallel_step.hpp"
#include "backends/cpu/selection/ranker.hpp"
#include "ops/reduction/selection.hpp"

namespace falconet::cpu {
namespace {

struct TopKJob {
  const SelectionKernels* kernels;
  KeyFunction make_keys;
  int64_t extent;
  int64_t k;
  bool largest;

  /// `Element` is an integer of the elements' size.
  template <class Element>
  void run(const Buffers& buffers, IndexRange rows) const {
    const Ranker ranker(*kernels, extent, buffers.scratch);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Element* x = buffers.input<Element>(0) + row * extent;
      in_pieces({0, extent}, tuning::selection_max_unchecked_elements, [&](IndexRange piece) {
        make_keys(reinterpret_cast<const std::byte*>(x + piece.begin), piece.size(), largest,
                  ranker.keys() + piece.begin);
      });
      const int32_t* const best = ranker.best(k);
      if (best == nullptr) return;
      Element* const values = buffers.output<Element>(0) + row * k;
      int64_t* const positions = buffers.output<int64_t>(1) + row * k;
      in_pieces({0, k}, tuning::selection_max_unchecked_elements, [&](IndexRange piece) {
        for (int64_t i = piece.begin; i < piece.end; ++i) {
          values[i] = x[best[i]];
          positions[i] = best[i];
        }
      });
    }
  }
};

}  // namespace

void lower_top_k(const Node& node, StepBuilder& builder) {
  const auto& op = *node.as<ops::TopK>();
  const Value x = node.inputs[0];
  const auto& family = kernels<SelectionKernels>(builder.target.isa);
  const TopKJob job{&family, family.keys_of(x.dtype()), x.dim(-1), op.k, op.largest};
  if (job.make_keys == nullptr || job.extent > Ranker::max_length)
    return lower_to_reference(node, builder);
  const int64_t rows = x.size() / job.extent;
  const double row_ns = tuning::rank_list_ns + time_for(job.extent, tuning::rank_key_ns) +
                        time_for(job.k, tuning::rank_sorted_key_ns);
  const size_t size = size_of(x.dtype());
  const auto run = size == 1   ? &TopKJob::run<uint8_t>
                   : size == 2 ? &TopKJob::run<uint16_t>
                               : &TopKJob::run<uint32_t>;
  add_parallel_step(
      builder, node, "top-k", {rows, time_for(rows, row_ns), Ranker::scratch_size(job.extent)},
      [job, run](const Buffers& buffers, IndexRange some) { (job.*run)(buffers, some); });
}

}  // namespace falconet::cpu
