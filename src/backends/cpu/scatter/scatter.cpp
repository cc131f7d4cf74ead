// Lowers Scatter. Each task owns a range of the result's rows. It copies them from x, and then goes
// through all the updates for those that fall in its range, so they are combined in their order.

#include <array>
#include <cstring>

#include "backends/cpu/lowerings.hpp"
#include "backends/cpu/parallel_step.hpp"
#include "backends/cpu/scatter/scatter_kernels.hpp"
#include "backends/indices.hpp"
#include "base/pacer.hpp"

namespace falconet::cpu {
namespace {

struct ScatterJob {
  ScatterFunction scatter;
  DType index_type;
  int64_t updates;
  int64_t rows;
  int64_t row_bytes;

  /// Throws Error if one of these indices is out of range.
  void find_rows(const std::byte* indices, IndexRange some, int64_t* found) const {
    for (int64_t i = some.begin; i < some.end; ++i)
      *found++ = checked_index(indices, index_type, i, rows);
  }

  void copy_rows(const Buffers& buffers, IndexRange own) const {
    in_pieces({own.begin * row_bytes, own.end * row_bytes}, tuning::scatter_max_unchecked_bytes,
              [&](IndexRange piece) {
                std::memcpy(buffers.outputs[0] + piece.begin, buffers.inputs[0] + piece.begin,
                            piece.size());
              });
  }

  /// Applies those of `some` updates that fall in the rows `own`. `found` has each one's row.
  void apply(const Buffers& buffers, IndexRange some, const int64_t* found, IndexRange own) const {
    constexpr int64_t most_bytes = tuning::scatter_max_unchecked_bytes;
    in_pieces(some, ceil_div(most_bytes, row_bytes + 64), [&](IndexRange piece) {
      in_pieces({0, row_bytes}, most_bytes, [&](IndexRange part) {
        scatter({found + (piece.begin - some.begin),
                 buffers.inputs[2] + piece.begin * row_bytes + part.begin, piece.size(),
                 buffers.outputs[0] + part.begin, row_bytes, part.size(), own.begin, own.end});
      });
    });
  }

  /// The whole of a step with one task, which checks the indices as it goes.
  void run_alone(const Buffers& buffers) const {
    copy_rows(buffers, {0, rows});
    std::array<int64_t, 1024> found;
    in_pieces({0, updates}, found.size(), [&](IndexRange some) {
      find_rows(buffers.inputs[1], some, found.data());
      apply(buffers, some, found.data(), {0, rows});
    });
  }
};

}  // namespace

void lower_scatter(const Node& node, StepBuilder& builder) {
  const Value x = node.inputs[0];
  const Value indices = node.inputs[1];
  const int64_t row_bytes = x.dim(1) * static_cast<int64_t>(size_of(x.dtype()));
  const ScatterJob job{kernels<ScatterKernels>(builder.target.isa)
                           .choose(node.as<ops::Scatter>()->combine, x.dtype(), row_bytes),
                       indices.dtype(), indices.size(), x.dim(0), row_bytes};
  if (job.scatter == nullptr) return lower_to_reference(node, builder);

  // Threads share the bytes, but each of them has to read every index.
  const double nanoseconds =
      time_for(job.rows + job.updates, time_for(row_bytes, tuning::copy_byte_ns));
  const int64_t tasks =
      std::min<int64_t>(builder.task_count(nanoseconds, job.rows), builder.context.threads);
  if (tasks == 1 || time_for(job.updates, tuning::scatter_passed_index_ns) > nanoseconds / 2) {
    add_parallel_step(
        builder, node, "scatter", {},
        [job](const Buffers& buffers, IndexRange /*all*/) { job.run_alone(buffers); });
    return;
  }
  // Only a step with a single task may throw, so a separate step checks the indices.
  const Value found = builder.context.graph.temporary({DType::int64, indices.shape()});
  Step& check = add_parallel_step(
      builder, node, "check indices", {}, [job](const Buffers& buffers, IndexRange /*all*/) {
        Pacer().for_each_range(job.updates, [&](int64_t begin, int64_t end) {
          job.find_rows(buffers.inputs[0], {begin, end}, buffers.output<int64_t>() + begin);
        });
      });
  check.inputs = {indices};
  check.outputs = {found};
  add_parallel_step(builder, node, "scatter", {tasks, nanoseconds},
                    [job, tasks](const Buffers& buffers, IndexRange shares) {
                      const IndexRange own{share_of(job.rows, shares.begin, tasks).begin,
                                           share_of(job.rows, shares.end - 1, tasks).end};
                      job.copy_rows(buffers, own);
                      job.apply(buffers, {0, job.updates}, buffers.input<int64_t>(1), own);
                    })
      .inputs[1] = found;
}

}  // namespace falconet::cpu
