#include "backends/gpu/lowering/compact.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/gpu/lowering/accumulators.hpp"
#include "backends/gpu/lowering/gemm_weights.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/indexing.hpp"

namespace falconet::gpu {
namespace {

/// Where the three matrices of compact.hpp lie, in words.
struct CompactLayout {
  explicit CompactLayout(const CompactMatrix& matrix)
      : codes_in_word(32 / matrix.codes().bits()),
        width(round_up(matrix.channels, 4)),
        has_zero_points(std::ranges::any_of(matrix.bands,
                                            [&](const CompactMatrix::Band& it) {
                                              return it.part.zero_points.contents != nullptr ||
                                                     it.part.shared_zero_point !=
                                                         matrix.bands[0].part.shared_zero_point;
                                            })),
        scales_at(ceil_div(matrix.depth, codes_in_word) * width),
        zero_points_at(scales_at + ceil_div(matrix.depth, matrix.block) * width),
        size(has_zero_points ? 2 * zero_points_at - scales_at : zero_points_at) {}

  int64_t codes_in_word;
  int64_t width;
  bool has_zero_points;
  int64_t scales_at;
  int64_t zero_points_at;
  int64_t size;
};

void pack_band(const CompactMatrix& matrix, const CompactMatrix::Band& band,
               const CompactLayout& layout, uint32_t* words) {
  const PartReader reader(band.part);
  const int bits = matrix.codes().bits();
  // A code's position is that of its row's first code, plus a step that is the same in every row.
  std::vector<int64_t> steps;
  for (int64_t k = 0; k < matrix.depth; ++k)
    steps.push_back(band.part.offsets_of(k).code - band.part.start.code);
  for (int64_t row = 0; row < band.channels; ++row) {
    uint32_t* column = words + band.first_channel + row;
    const int64_t first = band.part.offsets_of(row * matrix.depth).code;
    for (int64_t k = 0, at = 0; k < matrix.depth; at += layout.width) {
      uint32_t word = 0;
      for (int shift = 0; shift < 32 && k < matrix.depth; shift += bits)
        word |= reader.codes.bits_at(first + steps[k++]) << shift;
      column[at] = word;
    }
    for (int64_t k = 0, at = 0; k < matrix.depth; k += matrix.block, at += layout.width) {
      const CompactOffsets offsets = band.part.offsets_of(row * matrix.depth + k);
      column[layout.scales_at + at] = std::bit_cast<uint32_t>(reader.scale_at(offsets));
      if (layout.has_zero_points)
        column[layout.zero_points_at + at] = std::bit_cast<uint32_t>(reader.zero_point_at(offsets));
    }
  }
}

std::optional<CompactMatrix> matrix_of(const Node& node) {
  if (const auto* gather = node.as<ops::Gather>()) {
    if (gather->axis != 0 || gather->batch_axes != 0) return {};
    return CompactMatrix::of(node.inputs[0], node.inputs[0].dim(0), true);
  }
  const auto* matmul = node.as<ops::MatMul>();
  const auto* conv = node.as<ops::Conv>();
  const bool is_one_matrix =
      matmul != nullptr ? element_count(node.inputs[1].shape(), 0, node.inputs[1].rank() - 2) == 1
                        : conv != nullptr && conv->groups == 1;
  if (!is_one_matrix) return {};
  return CompactMatrix::of(node.inputs[1], node.outputs[0].dim(-1),
                           matmul == nullptr || matmul->transpose_b);
}

/// The ways to share a row's depth among threads. The first is the one with the fewest splits that
/// still has enough threads to keep a GPU's memory busy.
std::vector<Variant> row_variants(int64_t columns, int64_t runs, const DispatchBuilder& builder) {
  const int threads = builder.group_size();
  const int64_t enough_threads = builder.is_software() ? 1 : 8192;
  std::vector<Variant> variants;
  bool has_default = false;
  for (const int splits : {1, 4, 16}) {
    if (splits > threads) break;
    const auto apply = [=](Dispatch& it) {
      it.define("K_SPLITS", splits);
      it.launch(ceil_div(ceil_div(columns, 4), threads / splits), threads);
    };
    variants.insert(has_default ? variants.end() : variants.begin(),
                    {text("in {} splits", splits), apply});
    has_default = has_default || ceil_div(columns, 4) * splits >= enough_threads || splits >= runs;
  }
  return variants;
}

}  // namespace

std::optional<CompactMatrix> compact_weights_of(const Node& node, const driver::Limits& limits) {
  const auto is_quantised = [](Value input) {
    const CompactTensor* form = input ? compact_form_of(input) : nullptr;
    return form != nullptr && form->is_quantised() && input.size() > 0;
  };
  if (std::ranges::none_of(node.inputs, is_quantised)) return {};
  std::optional<CompactMatrix> matrix = matrix_of(node);
  if (!matrix || !matrix->is_quantised()) return {};
  // A kernel takes four depths at a time, with one scale, and has one way to widen a code.
  const bool suits = (matrix->block % 4 == 0 || matrix->block == matrix->depth) &&
                     std::ranges::all_of(matrix->bands, [&](const CompactMatrix::Band& it) {
                       return it.part.codes.dtype == matrix->codes().dtype;
                     });
  if (!suits || CompactLayout(*matrix).size * sizeof(uint32_t) > limits.buffer_size) return {};
  return matrix;
}

void describe_compact_weights(Dispatch& dispatch, const CompactMatrix& matrix,
                              DispatchBuilder& builder) {
  const CompactLayout layout(matrix);
  const auto pack = [&] {
    Bytes packed = Bytes::zeros(layout.size * sizeof(uint32_t));
    for (const CompactMatrix::Band& band : matrix.bands)
      pack_band(matrix, band, layout, packed.as<uint32_t>());
    return packed;
  };
  describe_packed_weights(dispatch, DType::int32,
                          builder.upload(matrix.digest().mix("compact"), pack), matrix.channels);
  dispatch.name += text(" on {}", matrix.format());
  dispatch.files.insert(dispatch.files.begin(), "compact");
  dispatch.define("CODE_BITS", matrix.codes().bits());
  dispatch.define("SIGNED_CODES", matrix.codes().dtype == DType::int8);
  dispatch.define("BLOCK_ZERO_POINTS", layout.has_zero_points);
  dispatch.set_divisor("block", matrix.block);
  dispatch.set("scales_at", layout.scales_at);
  dispatch.set("block_zero_points_at", layout.zero_points_at);
  dispatch.set_float("shared_zero_point",
                     static_cast<float>(matrix.bands[0].part.shared_zero_point));
}

bool lower_compact_row(const Node& node, const CompactMatrix& matrix, DispatchBuilder& builder) {
  const int64_t codes_in_word = CompactLayout(matrix).codes_in_word;
  const int64_t run = std::gcd(std::gcd(matrix.depth, matrix.block), int64_t{32});
  if (run < codes_in_word) return false;
  Dispatch dispatch("gemv float32", {"accumulators", "compact_gemv"}, node.origins);
  builder.add_table(dispatch, describe_accumulators(dispatch, node));
  describe_compact_weights(dispatch, matrix, builder);
  dispatch.define("RUN_WORDS", run / codes_in_word);
  dispatch.define("RESULT_VECTORISED", matrix.channels % 4 == 0);
  dispatch.set("columns", matrix.channels);
  dispatch.set("depth", matrix.depth);
  builder.add_with_maps(std::move(dispatch), node,
                        row_variants(matrix.channels, matrix.depth / run, builder));
  return true;
}

}  // namespace falconet::gpu
