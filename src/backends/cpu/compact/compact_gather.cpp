// Looks up rows of a compact table, such as an embedding, and expands only those.

#include "backends/cpu/compact/compact_choice.hpp"
#include "backends/cpu/parallel_step.hpp"
#include "backends/indices.hpp"

namespace falconet::cpu {
namespace {

/// `read(row, to)` writes one row of the table.
template <class Read>
Step& add_lookup_step(const Node& node, StepBuilder& builder, Read read) {
  const int64_t rows = node.inputs[0].dim(0);
  const int64_t width = node.inputs[0].size() / rows;
  const int64_t count = node.inputs[1].size();
  const DType index_type = node.inputs[1].dtype();
  const int64_t piece_size =
      units_between_checks(count, time_for(count * width, tuning::compact_lookup_element_ns));
  // The step has a single task, so that it may throw for an index that is out of range.
  Step& step = add_parallel_step(builder, node, "gather compact", {},
                                 [=](const Buffers& buffers, IndexRange /*all*/) {
                                   in_pieces({0, count}, piece_size, [&](IndexRange piece) {
                                     for (int64_t i = piece.begin; i < piece.end; ++i) {
                                       read(checked_index(buffers.inputs[1], index_type, i, rows),
                                            buffers.output<float>() + i * width);
                                     }
                                   });
                                 });
  step.inputs[0] = {};
  return step;
}

}  // namespace

void lower_compact_gather(const Node& node, StepBuilder& builder) {
  const Value table = node.inputs[0];
  const CompactTensor& form = *compact_form_of(table);
  const std::optional<CompactMatrix> matrix = CompactMatrix::of(table, table.dim(0), true);
  if (form.is_tied && matrix && can_pack(*matrix)) {
    // The MatMul's step accounts for these bytes.
    const PackedMatrix packed(*matrix, builder);
    add_lookup_step(node, builder,
                    [packed](int64_t row, float* to) { packed.read_channel(row, to); });
    return;
  }
  const CompactPart& part = form.parts.front();
  const auto reader = builder.context.weights.get<PartReader>(part.digest().mix("reader"),
                                                              [&] { return PartReader(part); });
  const int64_t width = table.size() / table.dim(0);
  Step& step = add_lookup_step(
      node, builder, [=](int64_t row, float* to) { reader->read(row * width, width, to); });
  step.weight_format = matrix ? matrix->format() : text("int{}", part.codes.bits());
  for (const StoredNumbers* numbers : {&part.codes, &part.scales, &part.zero_points})
    step.weight_bytes += numbers->contents ? numbers->contents->size() : 0;
}

}  // namespace falconet::cpu
