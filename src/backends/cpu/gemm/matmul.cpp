// Lowers MatMul, and any contraction whose weights have to be packed at run time.

#include <algorithm>
#include <numeric>

#include "backends/cpu/compact/compact_choice.hpp"
#include "backends/cpu/conv/conv_chain.hpp"
#include "backends/cpu/gemm/gemm_conv.hpp"
#include "backends/cpu/gemm/matmul.hpp"
#include "backends/cpu/lowerings.hpp"
#include "base/pacer.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::cpu {
namespace {

/// Each task packs some panels of one image's weights, and then multiplies by them.
class RunTimePackingKernel final : public Kernel {
 public:
  std::unique_ptr<GemmConv> conv;
  BatchSources sources;
  int64_t input_row_bytes = 0;
  int64_t output_row_bytes = 0;
  int64_t weight_bytes = 0;
  int64_t tasks = 1;
  /// If so, each task packs all of the only image's weights, and multiplies some rows by them.
  bool splits_rows = false;
  uint64_t packed_at = 0;
  /// Whether it takes long enough to check for cancellation between images.
  bool is_long = false;

  void run(const Buffers& buffers, int64_t task) const override {
    const ConvGeometry& g = conv->geometry;
    const int64_t input_bytes = g.input[z_axis] * g.input[y_axis] * input_row_bytes;
    const int64_t height = g.output[y_axis];
    const IndexRange rows = splits_rows ? share_of(height, task, tasks) : IndexRange{0, height};
    const IndexRange share = splits_rows ? IndexRange{0, conv->channel_blocks}
                                         : share_of(g.images() * conv->channel_blocks, task, tasks);
    // The matrix of B that is wholly packed already, or -1. A convolution's weights are packed only
    // for its first image.
    int64_t packed_matrix = -1;
    for (int64_t at = share.begin; at < share.end;) {
      if (is_long && should_stop()) return;
      const int64_t image = at / conv->channel_blocks;
      const int64_t first = at % conv->channel_blocks;
      const bool one_panel = conv->packer().holds_one_panel;
      const IndexRange channel_blocks{
          first, one_panel
                     ? first + 1
                     : std::min(share.end - image * conv->channel_blocks, conv->channel_blocks)};
      const auto [a, b] =
          sources.empty() ? BatchSources::value_type{image / g.output[z_axis], 0} : sources[image];
      std::byte* packed = buffers.scratch + packed_at;
      const std::byte* weights = buffers.inputs[1] + b * weight_bytes;
      if (b != packed_matrix) {
        conv->packer().pack(weights, buffers.inputs[2], channel_blocks, packed);
        packed_matrix = channel_blocks.size() == conv->channel_blocks ? b : -1;
      }
      conv->run(
          {{const_cast<std::byte*>(buffers.inputs[0]) + a * input_bytes, input_row_bytes},
           buffers.outputs[0] + (image * height + rows.begin) * output_row_bytes,
           image,
           rows,
           channel_blocks,
           buffers.inputs + 3,
           buffers.scratch,
           true,
           conv->epilogue.sequel ? buffers.outputs[1] : nullptr,
           one_panel ? conv->packer().source_of(weights, first + 1) : std::span<const std::byte>()},
          packed);
      at += channel_blocks.size();
    }
  }
};

/// Works out which matrices of A and B broadcast to each matrix of the result.
BatchSources broadcast_sources(const Shape& a, const Shape& b, const Shape& result) {
  const auto batch_of = [](const Shape& shape) { return Shape(shape.begin(), shape.end() - 2); };
  const Shape batch = batch_of(result);
  const Shape a_strides = broadcast_strides(batch_of(a), batch);
  const Shape b_strides = broadcast_strides(batch_of(b), batch);
  BatchSources sources(element_count(batch));
  Pacer().for_each(std::ssize(sources), [&](int64_t i) {
    int64_t rest = i;
    for (size_t axis = batch.size(); axis-- > 0; rest /= batch[axis]) {
      sources[i].first += rest % batch[axis] * a_strides[axis];
      sources[i].second += rest % batch[axis] * b_strides[axis];
    }
  });
  return sources;
}

/// Returns x with its last two axes exchanged. It adds a step for that, unless no element has to
/// move.
Value add_transpose(Value x, StepBuilder& builder) {
  ops::Transpose op;
  op.order.resize(x.rank());
  std::iota(op.order.begin(), op.order.end(), 0);
  std::swap(op.order.end()[-1], op.order.end()[-2]);
  const size_t nodes = x.graph().nodes().size();
  const Value result = op.decompose({x}).front();
  if (x.graph().nodes().size() > nodes && !result.producer()->op->is_view())
    builder.lower(*result.producer());
  return result;
}

}  // namespace

void lower_with_run_time_packing(const Node& node, const ContractionOperands& operands,
                                 const ConvGeometry& g, bool depth_is_innermost,
                                 BatchSources sources, StepBuilder& builder) {
  auto kernel = std::make_unique<RunTimePackingKernel>();
  Epilogue fused(node, true, builder);
  fused.absorb_sequel(builder);
  kernel->conv =
      std::make_unique<GemmConv>(g, operands, depth_is_innermost, std::move(fused), builder);
  const GemmConv& conv = *kernel->conv;
  const Epilogue& epilogue = conv.epilogue;
  const auto bytes = [](const Value& value, int64_t count) {
    return count * static_cast<int64_t>(size_of(value.dtype()));
  };
  kernel->sources = std::move(sources);
  kernel->input_row_bytes = bytes(operands.x, g.input[x_axis] * g.input_channels);
  kernel->output_row_bytes = bytes(epilogue.output, g.output[x_axis] * g.output_channels);
  kernel->weight_bytes = bytes(operands.weights, g.input_channels * g.output_channels);
  kernel->packed_at = conv.scratch_size;
  const double packing =
      tuning::packing_byte_ns * static_cast<double>(g.images() * conv.weight_bytes);
  kernel->splits_rows = conv.streams_epilogue() && g.images() == 1;
  const int64_t units = kernel->splits_rows
                            ? std::min<int64_t>(builder.context.threads, g.output[y_axis])
                            : g.images() * conv.channel_blocks;
  const int64_t tasks = kernel->tasks = builder.task_count(conv.nanoseconds + packing, units);
  kernel->is_long = conv.nanoseconds + packing > tuning::check_interval_ns;
  const size_t table_bytes = conv.footprint() + heap_bytes(kernel->sources);
  Step& step = builder.add_step(node, "packing " + conv.name, std::move(kernel), tasks,
                                conv.scratch_size + conv.packer().byte_size());
  step.inputs = {operands.x, operands.weights, operands.bias};
  step.inputs.insert(step.inputs.end(), epilogue.inputs.begin(), epilogue.inputs.end());
  step.outputs = {epilogue.output};
  if (epilogue.sequel) step.outputs.push_back(epilogue.sequel->output);
  step.origins = epilogue.origins;
  step.table_bytes = table_bytes;
}

void lower_matmul(const Node& node, StepBuilder& builder) {
  if (const auto choice = choose_compact(node, builder.context.fast_math))
    return lower_compact_contraction(node, *choice, builder);
  const auto& op = *node.as<ops::MatMul>();
  ContractionOperands operands(node);
  if (op.transpose_a) operands.x = add_transpose(operands.x, builder);
  const Shape& result = node.outputs[0].shape();
  const int64_t matrices = operands.weights.size() / (operands.x.dim(-1) * result.back());
  // If B is a single matrix, A's batch is treated as one tall matrix.
  const int64_t rows = matrices == 1 ? operands.x.size() / operands.x.dim(-1) : operands.x.dim(-2);
  const ConvGeometry geometry{.batch = node.outputs[0].size() / (rows * result.back()),
                              .input = {1, rows, 1},
                              .output = {1, rows, 1},
                              .input_channels = operands.x.dim(-1),
                              .output_channels = result.back()};
  if (matrices > 1 || !operands.is_constant()) {
    BatchSources sources =
        matrices == 1 ? BatchSources()
                      : broadcast_sources(operands.x.shape(), operands.weights.shape(), result);
    return lower_with_run_time_packing(node, operands, geometry, op.transpose_b, std::move(sources),
                                       builder);
  }
  auto conv = std::make_unique<GemmConv>(geometry, operands, op.transpose_b,
                                         Epilogue(node, true, builder), builder);
  ConvChain(operands.x, std::move(conv)).lower(node, builder);
}

}  // namespace falconet::cpu
