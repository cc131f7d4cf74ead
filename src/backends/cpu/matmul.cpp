#include <algorithm>
#include <numeric>

#include "backends/cpu/chain.hpp"
#include "backends/cpu/contraction.hpp"
#include "backends/cpu/product_layer.hpp"
#include "base/pacer.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::cpu {
namespace {

using Sources = std::vector<std::pair<int64_t, int64_t>>;

/// Each task packs some panels of one image's weights, and then multiplies by them.
class PackingKernel final : public Kernel {
 public:
  std::unique_ptr<ProductLayer> layer;
  Sources sources;
  int64_t input_row_bytes = 0;
  int64_t output_row_bytes = 0;
  int64_t weight_bytes = 0;
  int64_t tasks = 1;
  size_t packed_at = 0;
  /// Whether it takes long enough to check for cancellation between images.
  bool is_long = false;

  void run(const Buffers& buffers, int64_t task) const override {
    const Geometry& g = layer->geometry;
    const int64_t input_bytes = g.input[Geometry::z] * g.input[Geometry::y] * input_row_bytes;
    const int64_t height = g.output[Geometry::y];
    const Span mine = share_of(g.images() * layer->parts, task, tasks);
    // The matrix of weights that is packed whole already, as a convolution's is after one image.
    int64_t ready = -1;
    for (int64_t at = mine.begin; at < mine.end;) {
      if (is_long && should_stop()) return;
      const int64_t image = at / layer->parts;
      const Span parts{at % layer->parts, std::min(mine.end - image * layer->parts, layer->parts)};
      const auto [a, b] =
          sources.empty() ? Sources::value_type{image / g.output[Geometry::z], 0} : sources[image];
      std::byte* packed = buffers.scratch + packed_at;
      if (b != ready) {
        layer->packer().pack(buffers.inputs[1] + b * weight_bytes, buffers.inputs[2], parts,
                             packed);
        ready = parts.size() == layer->parts ? b : -1;
      }
      layer->run({{const_cast<std::byte*>(buffers.inputs[0]) + a * input_bytes, input_row_bytes},
                  buffers.outputs[0] + image * height * output_row_bytes,
                  image,
                  {0, height},
                  parts,
                  buffers.inputs + 3,
                  buffers.scratch},
                 packed);
      at += parts.size();
    }
  }
};

/// For each matrix of the result, those of the two operands that it comes from.
Sources broadcast_sources(const Shape& a, const Shape& b, const Shape& result) {
  const auto batch_of = [](const Shape& shape) { return Shape(shape.begin(), shape.end() - 2); };
  const Shape batch = batch_of(result);
  const Shape a_strides = broadcast_strides(batch_of(a), batch);
  const Shape b_strides = broadcast_strides(batch_of(b), batch);
  Sources sources(element_count(batch));
  Pacer().for_each(std::ssize(sources), [&](int64_t i) {
    int64_t rest = i;
    for (size_t axis = batch.size(); axis-- > 0; rest /= batch[axis]) {
      sources[i].first += rest % batch[axis] * a_strides[axis];
      sources[i].second += rest % batch[axis] * b_strides[axis];
    }
  });
  return sources;
}

/// Adds a step that exchanges the last two axes, unless that moves nothing.
Value transposed(Value x, Lowering& lowering) {
  ops::Transpose op;
  op.order.resize(x.rank());
  std::iota(op.order.begin(), op.order.end(), 0);
  std::swap(op.order.end()[-1], op.order.end()[-2]);
  const size_t nodes = x.graph().nodes().size();
  const Value result = op.decompose({x}).front();
  if (x.graph().nodes().size() > nodes && !result.producer()->op->is_view())
    lowering.lower(*result.producer());
  return result;
}

}  // namespace

void lower_with_packing(const Node& node, const Operands& operands, const Geometry& g,
                        bool depth_is_innermost, Sources sources, Lowering& lowering) {
  auto kernel = std::make_unique<PackingKernel>();
  kernel->layer = std::make_unique<ProductLayer>(g, operands, depth_is_innermost,
                                                 Epilogue(node, true, lowering), lowering);
  const ProductLayer& layer = *kernel->layer;
  const Epilogue& epilogue = layer.epilogue;
  const auto bytes = [](const Value& value, int64_t count) {
    return count * static_cast<int64_t>(size_of(value.dtype()));
  };
  kernel->sources = std::move(sources);
  kernel->input_row_bytes = bytes(operands.x, g.input[Geometry::x] * g.input_channels);
  kernel->output_row_bytes = bytes(epilogue.output, g.output[Geometry::x] * g.output_channels);
  kernel->weight_bytes = bytes(operands.weights, g.input_channels * g.output_channels);
  kernel->packed_at = layer.scratch_size;
  const double packing = 0.1 * static_cast<double>(g.images() * layer.weight_bytes);
  const int64_t tasks = kernel->tasks =
      lowering.task_count(layer.nanoseconds + packing, g.images() * layer.parts);
  kernel->is_long = layer.nanoseconds + packing > check_interval;
  const size_t table_bytes = layer.footprint() + heap_bytes(kernel->sources);
  Step& step = lowering.add_step(node, "packing " + layer.name, std::move(kernel), tasks,
                                 layer.scratch_size + layer.packer().byte_size());
  step.inputs = {operands.x, operands.weights, operands.bias};
  step.inputs.insert(step.inputs.end(), epilogue.inputs.begin(), epilogue.inputs.end());
  step.outputs = {epilogue.output};
  step.origins = epilogue.origins;
  step.table_bytes = table_bytes;
}

void lower_matmul(const Node& node, Lowering& lowering) {
  const auto& op = *node.as<ops::MatMul>();
  Operands operands(node);
  if (op.transpose_a) operands.x = transposed(operands.x, lowering);
  const Shape& result = node.outputs[0].shape();
  const int64_t matrices = operands.weights.size() / (operands.x.dim(-1) * result.back());
  // With one B, all of A's matrices are one tall one.
  const int64_t rows = matrices == 1 ? operands.x.size() / operands.x.dim(-1) : operands.x.dim(-2);
  const Geometry geometry{.batch = node.outputs[0].size() / (rows * result.back()),
                          .input = {1, rows, 1},
                          .output = {1, rows, 1},
                          .input_channels = operands.x.dim(-1),
                          .output_channels = result.back()};
  if (matrices > 1 || !operands.is_constant()) {
    Sources sources = matrices == 1
                          ? Sources()
                          : broadcast_sources(operands.x.shape(), operands.weights.shape(), result);
    return lower_with_packing(node, operands, geometry, op.transpose_b, std::move(sources),
                              lowering);
  }
  auto layer = std::make_unique<ProductLayer>(geometry, operands, op.transpose_b,
                                              Epilogue(node, true, lowering), lowering);
  Chain(operands.x, std::move(layer)).lower(node, lowering);
}

}  // namespace falconet::cpu
