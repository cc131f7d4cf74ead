#include <algorithm>

#include "backends/cpu/copy_kernels.hpp"
#include "backends/cpu/lanes.hpp"
#include "backends/cpu/secondary.hpp"
#include "backends/cpu/split.hpp"
#include "backends/indices.hpp"
#include "base/pacer.hpp"
#include "ops/movement/indexing.hpp"

namespace falconet::cpu {
namespace {

/// x is tables of items. Each of the indices' lists picks from `tables_per_list` of them in turn.
struct Gathering {
  PickFunction pick;
  DType index_type;
  int64_t indices;
  int64_t list_length;
  int64_t tables_per_list;
  int64_t extent;
  int64_t item_bytes;

  void find_offsets(const std::byte* from, int64_t* offsets) const {
    Pacer().for_each(indices, [&](int64_t i) {
      offsets[i] = checked_index(from, index_type, i, extent) * item_bytes;
    });
  }

  void move(const std::byte* x, const int64_t* offsets, std::byte* results, Span items) const {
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

void lower_gather(const Node& node, Lowering& lowering) {
  const auto& op = *node.as<ops::Gather>();
  const Value x = node.inputs[0];
  const Value indices = node.inputs[1];
  const Along along(x.shape(), op.axis, op.axis + 1);
  const int64_t lists = element_count(x.shape(), 0, op.batch_axes);
  const int64_t item_bytes = along.inner * static_cast<int64_t>(size_of(x.dtype()));
  const Gathering job{kernels<CopyKernels>(lowering.target.isa).pick(item_bytes),
                      indices.dtype(),
                      indices.size(),
                      indices.size() / lists,
                      along.outer / lists,
                      along.extent,
                      item_bytes};
  const int64_t items = along.outer * job.list_length;
  const double nanoseconds = time_for(items, 0.7) + time_for(items * item_bytes, 0.06);
  // The kernel holds a stored table itself, as the runtime would copy one that is unaligned.
  const Bytes held = x.is_constant() ? x.constant()->stored_bytes() : Bytes();
  const Value table = held.data() != nullptr ? Value() : x;
  const auto table_in = [held](const Buffers& buffers) {
    return held.data() != nullptr ? held.data() : buffers.inputs[0];
  };
  if (lowering.task_count(nanoseconds, items) == 1) {
    add_split_step(lowering, node, "gather", {.scratch_size = job.indices * sizeof(int64_t)},
                   [job, items, table_in, piece_size = units_between_checks(items, nanoseconds)](
                       const Buffers& buffers, Span /*all*/) {
                     auto* offsets = reinterpret_cast<int64_t*>(buffers.scratch);
                     job.find_offsets(buffers.inputs[1], offsets);
                     in_pieces({0, items}, piece_size, [&](Span piece) {
                       job.move(table_in(buffers), offsets, buffers.outputs[0], piece);
                     });
                   })
        .inputs = {table, indices};
    return;
  }
  // Only a step of one task may throw, so the indices are checked in one of their own.
  const Value offsets = lowering.context.graph.temporary({DType::int64, indices.shape()});
  Step& check = add_split_step(lowering, node, "check indices", {},
                               [job](const Buffers& buffers, Span /*all*/) {
                                 job.find_offsets(buffers.inputs[0], buffers.output<int64_t>());
                               });
  check.inputs = {indices};
  check.outputs = {offsets};
  add_split_step(lowering, node, "gather", {items, nanoseconds},
                 [job, table_in](const Buffers& buffers, Span share) {
                   job.move(table_in(buffers), buffers.input<int64_t>(1), buffers.outputs[0],
                            share);
                 })
      .inputs = {table, offsets};
}

}  // namespace falconet::cpu
