#include "backends/cpu/attention/packed_head.hpp"

#include <algorithm>
#include <limits>

namespace falconet::cpu {
namespace {

/// The columns of a panel that are among the first `length`.
IndexRange columns_within(const PanelLayout& layout, int64_t panel, int64_t length) {
  return {layout.starts[panel], std::min(layout.starts[panel + 1], length)};
}

void pack_corner(const PanelLayout& layout, const WeightMatrix& b, int64_t k_steps, int64_t columns,
                 std::byte* packed) {
  for (int64_t panel = 0; layout.starts[panel] < columns; ++panel) {
    pack_float_columns(layout, columns_within(layout, panel, columns), k_steps, b,
                       packed + layout.offset_of(layout.starts[panel]));
  }
}

}  // namespace

PackedHead::PackedHead(Target target, int64_t max_keys, int64_t depth, int64_t value_depth,
                       int64_t score_stride)
    : keys_(f32_microkernel(target), target.isa, 1, depth, max_keys),
      values_(f32_microkernel(target), target.isa, 1, max_keys, value_depth),
      values_at_(keys_.offset_of(keys_.padded_columns)),
      zeros_(keys_.code.panel_columns),
      query_offsets_(even_offsets(tuning::attention_block_rows, depth * 4)),
      score_offsets_(even_offsets(tuning::attention_block_rows, score_stride * 4)),
      k_offsets_(even_offsets(std::max(depth, max_keys), 4)) {}

void PackedHead::pack(const HeadRows& keys, const HeadRows& values, std::byte* packed) const {
  const auto bytes = [](const float* data) { return reinterpret_cast<const std::byte*>(data); };
  pack_corner(keys_, {bytes(keys.data), nullptr, 1, keys.stride}, keys.depth, keys.count, packed);
  pack_corner(values_, {bytes(values.data), nullptr, values.stride, 1}, values.count, values.depth,
              packed + values_at_);
}

void PackedHead::score(const float* queries, const std::byte* packed, int64_t keys, int64_t length,
                       const ScoreBlock& scores) const {
  multiply(keys_, packed, keys, length,
           {.a = reinterpret_cast<const std::byte*>(queries),
            .row_offsets = query_offsets_.data(),
            .rows = scores.rows,
            .k_steps = keys_.k_steps,
            .out = reinterpret_cast<std::byte*>(scores.data),
            .out_stride = scores.stride * 4});
}

void PackedHead::weigh(const ScoreBlock& weights, const std::byte* packed, int64_t keys,
                       float* sums, int64_t sum_stride) const {
  multiply(values_, packed + values_at_, values_.columns, values_.columns,
           {.a = reinterpret_cast<const std::byte*>(weights.data),
            .row_offsets = score_offsets_.data(),
            .rows = weights.rows,
            .k_steps = keys,
            .out = reinterpret_cast<std::byte*>(sums),
            .out_stride = sum_stride * 4});
}

void PackedHead::multiply(const PanelLayout& layout, const std::byte* packed, int64_t wanted,
                          int64_t length, GemmArgs gemm) const {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  gemm.k_offsets = k_offsets_.data();
  gemm.k_steps_per_segment = gemm.k_steps;
  gemm.bias = zeros_.data();
  gemm.output_params = {DType::float32, -infinity, infinity};
  for (int64_t panel = 0; layout.starts[panel] < wanted; ++panel) {
    gemm.panel = packed + layout.offset_of(layout.starts[panel]);
    gemm.columns = static_cast<int>(columns_within(layout, panel, length).size());
    layout.code.multiply(gemm);
    gemm.out += int64_t{gemm.columns} * 4;
  }
}

}  // namespace falconet::cpu
