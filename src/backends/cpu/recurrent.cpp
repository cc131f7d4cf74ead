#include "ops/linear/recurrent.hpp"

#include "backends/cpu/recurrent_kernels.hpp"
#include "backends/cpu/secondary.hpp"
#include "backends/cpu/split.hpp"

namespace falconet::cpu {
namespace {

/// The layout of RecurrentJob::weights.
struct Packing {
  int64_t hidden;
  int64_t gates;
  int64_t lanes;

  int64_t blocks() const { return ceil_div(hidden, lanes); }
  int64_t size() const { return blocks() * (hidden + 1) * gates * lanes; }

  /// Throws if the call is cancelled.
  void pack(const float* weights, const float* bias, float* packed) const {
    for (int64_t first = 0; first < hidden; first += lanes) {
      throw_if_stopped();
      for (int64_t k = -1; k < hidden; ++k) {
        for (int64_t gate = 0; gate < gates; ++gate) {
          for (int64_t unit = first; unit < first + lanes; ++unit) {
            const int64_t row = gate * hidden + unit;
            const bool is_padding = unit >= hidden || (k < 0 && bias == nullptr);
            *packed++ = is_padding ? 0 : k < 0 ? bias[row] : weights[row * hidden + k];
          }
        }
      }
    }
  }
};

std::shared_ptr<const Bytes> pack_once(const Packing& packing, Value weights, Value bias,
                                       WeightCache& cache) {
  const Digest key = Digest()
                         .mix("recurrent")
                         .mix(packing.hidden)
                         .mix(packing.gates)
                         .mix(packing.lanes)
                         .mix(weights.constant()->digest())
                         .mix(bias ? bias.constant()->digest() : Digest());
  return cache.get<Bytes>(key, [&] {
    Bytes packed = Bytes::allocate(packing.size() * sizeof(float));
    packing.pack(weights.bytes().as<float>(), bias ? bias.bytes().as<float>() : nullptr,
                 packed.as<float>());
    return packed;
  });
}

Value pack_in_each_run(const Packing& packing, const Node& node, Lowering& lowering) {
  Step& step = add_split_step(lowering, node, "pack recurrent weights", {},
                              [packing](const Buffers& buffers, Span /*all*/) {
                                packing.pack(buffers.input<float>(0), buffers.input<float>(1),
                                             buffers.output<float>());
                              });
  step.inputs = {node.inputs[1], node.inputs[2]};
  step.outputs = {lowering.context.graph.temporary({DType::float32, {packing.size()}})};
  return step.outputs[0];
}

}  // namespace

Refusal refuse_recurrent(const Node& node) {
  if (node.inputs[0].dtype() == DType::float32) return std::nullopt;
  return "its recurrent layers take float32";
}

void lower_recurrent(const Node& node, Lowering& lowering) {
  const auto& op = *node.as<ops::Recurrent>();
  const bool is_lstm = op.cell == ops::Cell::lstm;
  const Shape& shape = node.outputs[0].shape();
  RecurrentJob sizes{shape[0], shape[1], shape[2], op.reverse, op.cell_bound};
  const Packing packing{sizes.hidden, is_lstm ? 4 : 3, lowering.target.lanes()};
  const Value weights = node.inputs[1];
  const Value bias = node.inputs[2];
  const bool is_constant = weights.is_constant() && (!bias || bias.is_constant());
  const auto packed =
      is_constant ? pack_once(packing, weights, bias, lowering.context.weights) : nullptr;
  const Value packed_input = is_constant ? Value() : pack_in_each_run(packing, node, lowering);

  const int64_t blocks = packing.blocks();
  const bool by_blocks = sizes.steps == 1 && blocks > sizes.batch;
  const double for_a_row =
      time_for(packing.size(), sizes.batch == 1 ? 0.08 : 0.03) + time_for(blocks, 25);
  const int64_t units = by_blocks ? blocks : sizes.batch;
  // Rows share each read of the weights, so a share stays whole and the kernel makes the checks.
  const Workload load{.units = units,
                      .nanoseconds = time_for(sizes.steps * sizes.batch, for_a_row),
                      .scratch_size = 3 * sizes.batch * blocks * packing.lanes * sizeof(float),
                      .piece_size = units};
  sizes.blocks_between_checks = units_between_checks(sizes.steps * blocks, load.nanoseconds);
  const RecurrentKernels& functions = kernels<RecurrentKernels>(lowering.target.isa);
  Step& step = add_split_step(
      lowering, node, is_lstm ? "lstm" : "gru", load,
      [=, recur = is_lstm ? functions.lstm : functions.gru](const Buffers& buffers, Span share) {
        RecurrentJob job = sizes;
        job.gates = buffers.input<float>(0);
        job.weights = packed ? packed->as<float>() : buffers.input<float>(1);
        job.first_h = buffers.input<float>(3);
        job.every_h = buffers.output<float>(0);
        job.last_h = buffers.output<float>(1);
        if (is_lstm) {
          job.first_c = buffers.input<float>(4);
          job.last_c = buffers.output<float>(2);
        }
        job.first_row = by_blocks ? 0 : share.begin;
        job.rows = by_blocks ? job.batch : share.size();
        job.first_block = by_blocks ? share.begin : 0;
        job.blocks = by_blocks ? share.size() : blocks;
        job.scratch = reinterpret_cast<float*>(buffers.scratch);
        recur(job);
      });
  step.inputs[1] = packed_input;
  step.inputs[2] = {};
}

}  // namespace falconet::cpu
