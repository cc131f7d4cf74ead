// Lowers Recurrent, the loop over time of an LSTM or GRU.

#include "ops/linear/recurrent.hpp"

#include <cstring>

#include "backends/cpu/compact/compact_choice.hpp"
#include "backends/cpu/lowerings.hpp"
#include "backends/cpu/parallel_step.hpp"
#include "backends/cpu/recurrent/recurrent_kernels.hpp"
#include "base/sizes.hpp"

namespace falconet::cpu {
namespace {

/// The layout of RecurrentJob::weights.
struct RecurrentPacking {
  int64_t hidden;
  int64_t gates;
  int64_t lanes;

  int64_t blocks() const { return ceil_div(hidden, lanes); }
  int64_t block_size() const { return (hidden + 1) * gates * lanes; }
  int64_t size() const { return blocks() * block_size(); }

  /// Calls `visit(at, row, k)` for each element of a block that isn't padding. `at` is its index
  /// in the packed form, and `k` is -1 for the bias.
  template <class Visit>
  void for_each_element(int64_t block, const Visit& visit) const {
    const int64_t units = std::min(lanes, hidden - block * lanes);
    int64_t at = block * block_size();
    for (int64_t k = -1; k < hidden; ++k) {
      for (int64_t gate = 0; gate < gates; ++gate, at += lanes) {
        for (int64_t i = 0; i < units; ++i) visit(at + i, gate * hidden + block * lanes + i, k);
      }
    }
  }

  /// The weights and the bias, which may be null, needn't be aligned. Throws if the call is
  /// cancelled.
  void pack(const std::byte* weights, const std::byte* bias, IndexRange some_blocks,
            std::byte* packed) const {
    for (int64_t block = some_blocks.begin; block < some_blocks.end; ++block) {
      throw_if_stopped();
      std::memset(packed + block * block_size() * 4, 0, block_size() * 4);
      for_each_element(block, [&](int64_t at, int64_t row, int64_t k) {
        if (k >= 0) {
          std::memcpy(packed + at * 4, weights + (row * hidden + k) * 4, 4);
        } else if (bias != nullptr) {
          std::memcpy(packed + at * 4, bias + row * 4, 4);
        }
      });
    }
  }

  void unpack(const std::byte* packed, std::byte* weights) const {
    for (int64_t block = 0; block < blocks(); ++block) {
      for_each_element(block, [&](int64_t at, int64_t row, int64_t k) {
        if (k >= 0) std::memcpy(weights + (row * hidden + k) * 4, packed + at * 4, 4);
      });
    }
  }
};

std::shared_ptr<const Bytes> pack_recurrent_weights(const RecurrentPacking& packing, Value weights,
                                                    Value bias, const CompileContext& context) {
  const Digest key = Digest()
                         .mix("recurrent")
                         .mix(packing.hidden)
                         .mix(packing.gates)
                         .mix(packing.lanes)
                         .mix(weights.constant()->digest())
                         .mix(bias ? bias.constant()->digest() : Digest());
  const auto pack = [packing](std::span<const Bytes> sources, int64_t begin, int64_t end,
                              std::byte* packed) {
    packing.pack(sources[0].data(), sources[1].data(), {begin, end}, packed);
  };
  const auto unpack = [packing](const std::byte* packed, std::byte* bytes) {
    packing.unpack(packed, bytes);
  };
  return context.weights.pack(key, context.threads, [&] {
    return Packing{.size = addressable(bytes_for<float>(packing.size())),
                   .units = packing.blocks(),
                   .sources = {{weights.constant(), unpack}, {bias ? bias.constant() : nullptr}},
                   .pack = pack};
  });
}

Value add_recurrent_packing_step(const RecurrentPacking& packing, const Node& node,
                                 StepBuilder& builder) {
  Step& step = add_parallel_step(builder, node, "pack recurrent weights", {},
                                 [packing](const Buffers& buffers, IndexRange /*all*/) {
                                   packing.pack(buffers.inputs[0], buffers.inputs[1],
                                                {0, packing.blocks()}, buffers.outputs[0]);
                                 });
  step.inputs = {node.inputs[1], node.inputs[2]};
  step.outputs = {builder.context.graph.temporary({DType::float32, {packing.size()}})};
  return step.outputs[0];
}

/// The job for some rows of the batch and every block of hidden units, without its weights.
RecurrentJob job_for(RecurrentJob job, bool is_lstm, const Buffers& buffers, IndexRange rows,
                     int64_t blocks) {
  job.gates = buffers.input<float>(0);
  job.first_h = buffers.input<float>(3);
  job.every_h = buffers.output<float>(0);
  job.last_h = buffers.output<float>(1);
  if (is_lstm) {
    job.first_c = buffers.input<float>(4);
    job.last_c = buffers.output<float>(2);
  }
  job.first_row = rows.begin;
  job.rows = rows.size();
  job.blocks = blocks;
  job.scratch = reinterpret_cast<float*>(buffers.scratch);
  return job;
}

/// RecurrentJob::project_state for compact weights.
struct CompactProjection {
  const CompactGemm& gemm;
  const float* bias;
  int64_t rows;
  std::byte* staged;
  std::byte* results;

  static const float* run(const void* context, const float* h, int64_t stride) {
    const auto& [gemm, bias, rows, staged, results] =
        *static_cast<const CompactProjection*>(context);
    const int64_t width = gemm.weights.layout.channels;
    for (int64_t row = 0; row < rows; ++row)
      gemm.stage(h + row * stride, staged + row * gemm.row_bytes());
    gemm.multiply({0, width}, {.a = staged,
                               .a_stride = gemm.row_bytes(),
                               .rows = rows,
                               .bias = bias,
                               .out = results,
                               .out_stride = width * int64_t{sizeof(float)}});
    return reinterpret_cast<const float*>(results);
  }
};

void lower_compact_recurrent(const Node& node, const CompactChoice& choice, RecurrentJob sizes,
                             StepBuilder& builder) {
  const bool is_lstm = node.as<ops::Recurrent>()->cell == ops::Cell::lstm;
  const CompactGemm gemm(choice.matrix, choice.rounding, builder);
  const int64_t lanes = builder.target.lanes();
  const int64_t blocks = ceil_div(sizes.hidden, lanes);
  const int64_t staged_at = round_up(3 * sizes.batch * blocks * lanes * 4, 64);
  const int64_t results_at = staged_at + sizes.batch * gemm.row_bytes();
  const Workload load{
      .units = sizes.batch,
      .nanoseconds = time_for(sizes.time_steps, gemm.nanoseconds(sizes.batch)),
      .scratch_size = static_cast<uint64_t>(results_at + sizes.batch * choice.matrix.channels * 4),
      .piece_size = sizes.batch};
  sizes.blocks_between_checks = units_between_checks(sizes.time_steps * blocks, load.nanoseconds);
  const RecurrentKernels& functions = kernels<RecurrentKernels>(builder.target.isa);
  Step& step =
      add_parallel_step(builder, node, text("{} {}", is_lstm ? "lstm" : "gru", gemm.name()), load,
                        [=, recur = is_lstm ? functions.lstm : functions.gru](
                            const Buffers& buffers, IndexRange rows) {
                          const CompactProjection projection{
                              gemm, buffers.input<float>(2), rows.size(),
                              buffers.scratch + staged_at, buffers.scratch + results_at};
                          RecurrentJob job = job_for(sizes, is_lstm, buffers, rows, blocks);
                          job.project_state = CompactProjection::run;
                          job.context = &projection;
                          recur(job);
                        });
  step.inputs[1] = {};
  step.weight_format = choice.matrix.format();
  step.weight_bytes = gemm.weights.byte_size();
}

}  // namespace

Refusal refuse_recurrent(const Node& node, Target /*target*/) {
  if (node.as<ops::Recurrent>()->rounds_state && !choose_compact(node, true))
    return "it rounds a recurrent layer's state only for compact weights";
  if (node.inputs[0].dtype() == DType::float32) return std::nullopt;
  return "its recurrent layers take float32";
}

void lower_recurrent(const Node& node, StepBuilder& builder) {
  const auto& op = *node.as<ops::Recurrent>();
  const bool is_lstm = op.cell == ops::Cell::lstm;
  const Shape& shape = node.outputs[0].shape();
  RecurrentJob sizes{shape[0], shape[1], shape[2], op.reverse, op.cell_bound};
  if (const auto choice = choose_compact(node, builder.context.fast_math))
    return lower_compact_recurrent(node, *choice, sizes, builder);
  const RecurrentPacking packing{sizes.hidden, is_lstm ? 4 : 3, builder.target.lanes()};
  const Value weights = node.inputs[1];
  const Value bias = node.inputs[2];
  const bool is_constant = weights.is_constant() && (!bias || bias.is_constant());
  const auto packed =
      is_constant ? pack_recurrent_weights(packing, weights, bias, builder.context) : nullptr;
  const Value packed_input =
      is_constant ? Value() : add_recurrent_packing_step(packing, node, builder);

  const int64_t blocks = packing.blocks();
  const bool by_blocks = sizes.time_steps == 1 && blocks > sizes.batch;
  const double for_a_row =
      time_for(packing.size(), sizes.batch == 1 ? tuning::recurrent_single_row_weight_ns
                                                : tuning::recurrent_batched_weight_ns) +
      time_for(blocks, tuning::recurrent_activation_ns);
  const int64_t units = by_blocks ? blocks : sizes.batch;
  // A task's rows share each read of the weights, so they aren't cut into pieces. The kernel checks
  // for cancellation itself.
  const Workload load{.units = units,
                      .nanoseconds = time_for(sizes.time_steps * sizes.batch, for_a_row),
                      .scratch_size = bytes_for<float>(3 * sizes.batch * blocks * packing.lanes),
                      .piece_size = units};
  sizes.blocks_between_checks = units_between_checks(sizes.time_steps * blocks, load.nanoseconds);
  const RecurrentKernels& functions = kernels<RecurrentKernels>(builder.target.isa);
  Step& step =
      add_parallel_step(builder, node, is_lstm ? "lstm" : "gru", load,
                        [=, recur = is_lstm ? functions.lstm : functions.gru](
                            const Buffers& buffers, IndexRange share) {
                          RecurrentJob job = job_for(sizes, is_lstm, buffers,
                                                     by_blocks ? IndexRange{0, sizes.batch} : share,
                                                     by_blocks ? share.size() : blocks);
                          job.first_block = by_blocks ? share.begin : 0;
                          job.weights = packed ? packed->as<float>() : buffers.input<float>(1);
                          recur(job);
                        });
  step.inputs[1] = packed_input;
  step.inputs[2] = {};
  if (!packed) return;
  step.weight_format = name_of(DType::float32);
  step.weight_bytes = packed->size();
}

}  // namespace falconet::cpu
