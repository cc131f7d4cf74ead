#include "backends/cpu/compact/compact_choice.hpp"

#include "backends/cpu/conv/conv.hpp"
#include "backends/cpu/winograd/winograd_conv.hpp"
#include "ops/elementwise/round_activations.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/linear/recurrent.hpp"
#include "ops/movement/indexing.hpp"

namespace falconet::cpu {
namespace {

std::optional<CompactMatrix> matrix_of_weights(const Node& node) {
  const Value weights = node.inputs[1];
  if (const auto* matmul = node.as<ops::MatMul>()) {
    const bool is_one_matrix = weights.size() == weights.dim(-1) * weights.dim(-2);
    if (matmul->transpose_a || !is_one_matrix) return {};
    return CompactMatrix::of(weights, node.outputs[0].dim(-1), matmul->transpose_b);
  }
  const auto* conv = node.as<ops::Conv>();
  const bool has_rows = conv != nullptr ? conv->groups == 1 && conv->window.size() <= 2
                                        : node.as<ops::Recurrent>() != nullptr;
  return has_rows ? CompactMatrix::of(weights, weights.dim(0), true) : std::nullopt;
}

/// The rounding that the graph asks for, if the integer kernels can do it for this matrix.
Rounding rounding_for(const Node& node, const CompactMatrix& matrix) {
  if (!matrix.is_quantised()) return Rounding::none;
  if (const auto* recurrent = node.as<ops::Recurrent>())
    return recurrent->rounds_state ? Rounding::asymmetric : Rounding::none;
  const Value x = node.inputs[0];
  const auto* round = x.producer() != nullptr ? x.producer()->as<ops::RoundTo8Bits>() : nullptr;
  const bool is_conv = node.as<ops::Conv>() != nullptr;
  if (round == nullptr || round->first_axis != (is_conv ? 1 : x.rank() - 1)) return Rounding::none;
  if (round->block == 0) return Rounding::asymmetric;
  const bool has_same_blocks = std::min(round->block, matrix.depth) == matrix.block;
  return has_same_blocks && !is_conv && matrix.block <= max_compact_block
             ? Rounding::symmetric_blocks
             : Rounding::none;
}

/// With float activations, the compact kernels gain only by reading and holding less.
bool gains_without_rounding(const Node& node, const CompactMatrix& matrix, bool fast_math) {
  if (matrix.channels * matrix.depth < tuning::compact_min_weights) return false;
  if (node.as<ops::Conv>() == nullptr) return true;
  // A convolution uses each weight for many pixels, so memory doesn't bound it.
  return matrix.is_quantised() &&
         !(fast_math && suits_winograd(geometry_of(node), ContractionOperands(node)));
}

}  // namespace

std::optional<CompactChoice> choose_compact(const Node& node, bool fast_math) {
  if (node.inputs.size() < 2 || compact_form_of(node.inputs[1]) == nullptr) return {};
  std::optional<CompactMatrix> matrix = matrix_of_weights(node);
  if (!matrix || !can_pack(*matrix)) return {};
  const Rounding rounding = rounding_for(node, *matrix);
  if (rounding == Rounding::none && !gains_without_rounding(node, *matrix, fast_math)) return {};
  Value x = node.inputs[0];
  if (rounding != Rounding::none && node.as<ops::Recurrent>() == nullptr)
    x = x.producer()->inputs[0];
  return CompactChoice{std::move(*matrix), rounding, x};
}

bool looks_up_compact_rows(const Node& node) {
  const auto* gather = node.as<ops::Gather>();
  if (gather == nullptr || gather->axis != 0 || gather->batch_axes != 0) return false;
  const Value table = node.inputs[0];
  const CompactTensor* form = compact_form_of(table);
  return form != nullptr && form->dtype == DType::float32 && form->parts.size() == 1 &&
         table.size() >= tuning::compact_min_weights;
}

}  // namespace falconet::cpu
