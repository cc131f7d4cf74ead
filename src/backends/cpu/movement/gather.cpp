// Lowers Gather.

#include <algorithm>

#include "backends/cpu/compact/compact_choice.hpp"
#include "backends/cpu/lane_types.hpp"
#include "backends/cpu/lowerings.hpp"
#include "backends/cpu/movement/copy_kernels.hpp"
#include "backends/cpu/parallel_step.hpp"
#include "backends/indices.hpp"
#include "base/pacer.hpp"
#include "base/sizes.hpp"
#include "ops/movement/indexing.hpp"

namespace falconet::cpu {
namespace {

/// A Gather, with x seen as a series of tables that each hold `extent` items. The indices are one
/// list for each entry of the batch axes, and each list picks from `tables_per_list` consecutive
/// tables.
struct GatherJob {
  PickFunction pick;
  DType index_type;
  int64_t indices;
  int64_t list_length;
  int64_t tables_per_list;
  int64_t extent;
  int64_t item_bytes;

  /// Turns the indices into byte offsets within a table. Throws Error if one is out of range.
  void find_offsets(const std::byte* from, int64_t* offsets) const {
    Pacer().for_each(indices, [&](int64_t i) {
      offsets[i] = checked_index(from, index_type, i, extent) * item_bytes;
    });
  }

  void move(const std::byte* x, const int64_t* offsets, std::byte* results,
            IndexRange items) const {
    int64_t table = items.begin / list_length;
    int64_t first = items.begin % list_length;
    for (int64_t at = items.begin; at < items.end; ++table, first = 0) {
      const int64_t count = std::min(list_length - first, items.end - at);
      const int64_t list = indices == list_length ? 0 : table / tables_per_list;
      pick(x + table * extent * item_bytes, offsets + list * list_length + first, count, item_bytes,
           results + at * item_bytes);
      at += count;
    }
  }
};

}  // namespace

void lower_gather(const Node& node, StepBuilder& builder) {
  if (looks_up_compact_rows(node)) return lower_compact_gather(node, builder);
  const auto& op = *node.as<ops::Gather>();
  const Value x = node.inputs[0];
  const Value indices = node.inputs[1];
  const AxisView view(x.shape(), op.axis, op.axis + 1);
  const int64_t lists = element_count(x.shape(), 0, op.batch_axes);
  const int64_t item_bytes = view.inner * static_cast<int64_t>(size_of(x.dtype()));
  const GatherJob job{kernels<CopyKernels>(builder.target.isa).pick(item_bytes),
                      indices.dtype(),
                      indices.size(),
                      indices.size() / lists,
                      view.outer / lists,
                      view.extent,
                      item_bytes};
  const int64_t items = view.outer * job.list_length;
  const double nanoseconds = time_for(items, tuning::gather_item_ns) +
                             time_for(items * item_bytes, tuning::gather_byte_ns);
  // The kernel holds on to a constant x itself. As an input of the step, the runtime would copy it
  // if it were unaligned, and an embedding table can be very large.
  const Bytes held = x.is_constant() ? x.constant()->stored_bytes() : Bytes();
  const Value table = held.data() != nullptr ? Value() : x;
  const auto table_in = [held](const Buffers& buffers) {
    return held.data() != nullptr ? held.data() : buffers.inputs[0];
  };
  if (builder.task_count(nanoseconds, items) == 1) {
    add_parallel_step(builder, node, "gather", {.scratch_size = bytes_for<int64_t>(job.indices)},
                      [job, items, table_in, piece_size = units_between_checks(items, nanoseconds)](
                          const Buffers& buffers, IndexRange /*all*/) {
                        auto* offsets = reinterpret_cast<int64_t*>(buffers.scratch);
                        job.find_offsets(buffers.inputs[1], offsets);
                        in_pieces({0, items}, piece_size, [&](IndexRange piece) {
                          job.move(table_in(buffers), offsets, buffers.outputs[0], piece);
                        });
                      })
        .inputs = {table, indices};
    return;
  }
  // Only a step with a single task may throw, so a separate step checks the indices.
  const Value offsets = builder.context.graph.temporary({DType::int64, indices.shape()});
  Step& check = add_parallel_step(builder, node, "check indices", {},
                                  [job](const Buffers& buffers, IndexRange /*all*/) {
                                    job.find_offsets(buffers.inputs[0], buffers.output<int64_t>());
                                  });
  check.inputs = {indices};
  check.outputs = {offsets};
  add_parallel_step(builder, node, "gather", {items, nanoseconds},
                    [job, table_in](const Buffers& buffers, IndexRange share) {
                      job.move(table_in(buffers), buffers.input<int64_t>(1), buffers.outputs[0],
                               share);
                    })
      .inputs = {table, offsets};
}

}  // namespace falconet::cpu
