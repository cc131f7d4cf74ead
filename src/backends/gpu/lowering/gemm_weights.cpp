#include "backends/gpu/lowering/gemm_weights.hpp"

#include <algorithm>

namespace falconet::gpu {
namespace {

/// Calls `visit` with each weight's matrix, depth and column, and its offset in the source.
void for_each_weight(const WeightLayout& layout, const auto& visit) {
  for (int64_t matrix = 0; matrix < layout.matrices; ++matrix) {
    // Working in strips of 16 columns keeps both the source and the target in the cache, whichever
    // axis of the source is contiguous.
    for (int64_t first = 0; first < layout.columns; first += 16) {
      const int64_t end = std::min(first + 16, layout.columns);
      for (int64_t k = 0; k < layout.depth; ++k) {
        const int64_t row = matrix * layout.matrix_stride + k * layout.depth_stride;
        for (int64_t n = first; n < end; ++n) visit(matrix, k, n, row + n * layout.column_stride);
      }
    }
  }
}

template <class T>
Bytes pack_elements(const Bytes& weights, const WeightLayout& layout) {
  const int64_t width = round_up(layout.columns, 4);
  const int64_t height = round_up(layout.depth, 4);
  Bytes packed = Bytes::zeros(layout.matrices * height * width * sizeof(T));
  const T* from = weights.as<T>();
  T* to = packed.as<T>();
  for_each_weight(layout, [&](int64_t matrix, int64_t k, int64_t n, int64_t at) {
    to[(matrix * height + k) * width + n] = from[at];
  });
  return packed;
}

int64_t rows_of_words(const WeightLayout& layout) { return ceil_div(layout.depth, 4) + 1; }

Bytes pack_words(const Bytes& weights, const WeightLayout& layout, int bias) {
  const int64_t width = round_up(layout.columns, 4);
  const int64_t height = rows_of_words(layout);
  Bytes packed = Bytes::zeros(layout.matrices * height * width * sizeof(int32_t));
  const auto* from = weights.as<uint8_t>();
  auto* bytes = packed.as<int8_t>();
  auto* words = packed.as<int32_t>();
  for_each_weight(layout, [&](int64_t matrix, int64_t k, int64_t n, int64_t at) {
    const auto weight = static_cast<int8_t>(from[at] - bias);
    bytes[4 * ((matrix * height + k / 4) * width + n) + k % 4] = weight;
    words[((matrix + 1) * height - 1) * width + n] += weight;
  });
  return packed;
}

void describe_constant(Dispatch& dispatch, Value weights, const WeightLayout& layout, bool as_words,
                       DispatchBuilder& builder) {
  const size_t size = size_of(weights.dtype());
  const int bias = bias_for(weights.dtype());
  Digest key = Digest(weights.constant()->digest()).mix(as_words ? "words" : "packed").mix(size);
  for (const int64_t number : {layout.matrices, layout.depth, layout.columns, layout.depth_stride,
                               layout.column_stride, int64_t{bias}}) {
    key.mix(number);
  }
  const auto pack = [&] {
    const Bytes bytes = weights.constant()->bytes();
    if (as_words) return pack_words(bytes, layout, bias);
    return size == 1   ? pack_elements<uint8_t>(bytes, layout)
           : size == 2 ? pack_elements<uint16_t>(bytes, layout)
                       : pack_elements<uint32_t>(bytes, layout);
  };
  describe_packed_weights(dispatch, weights.dtype(), builder.upload(key, pack), layout.columns);
}

void describe_strided(Dispatch& dispatch, Value weights, const WeightLayout& layout) {
  dispatch.read("w", weights);
  const bool has_whole_quads = layout.depth % 4 == 0;
  const bool is_vectorised =
      layout.column_stride == 1 && layout.columns % 4 == 0 && has_whole_quads;
  dispatch.define("W_VECTORISED", is_vectorised);
  dispatch.define("W_TRANSPOSED", layout.column_stride != 1);
  dispatch.define("W_VECTORISED_IN_DEPTH",
                  !is_vectorised && layout.depth_stride == 1 && has_whole_quads);
  dispatch.set("w_depth_step", layout.depth_stride);
  dispatch.set("w_column_step", layout.column_stride);
}

}  // namespace

int64_t describe_gemm_weights(Dispatch& dispatch, Value weights, const WeightLayout& layout,
                              DispatchBuilder& builder) {
  if (!weights.is_constant()) {
    describe_strided(dispatch, weights, layout);
    return layout.matrix_stride;
  }
  const bool as_words = is_8_bit(weights.dtype());
  describe_constant(dispatch, weights, layout, as_words, builder);
  return (as_words ? rows_of_words(layout) : round_up(layout.depth, 4)) *
         round_up(layout.columns, 4);
}

void describe_window_weights(Dispatch& dispatch, Value weights, int64_t taps, int64_t channels,
                             DispatchBuilder& builder) {
  const WeightLayout layout{1, taps, channels, 0, 1, taps};
  if (weights.is_constant()) return describe_constant(dispatch, weights, layout, false, builder);
  describe_strided(dispatch, weights, layout);
}

void describe_packed_weights(Dispatch& dispatch, DType dtype,
                             std::shared_ptr<const BufferSlice> packed, int64_t columns) {
  dispatch.add({"w", dtype, {}, std::move(packed)});
  dispatch.define("W_PACKED", 1);
  dispatch.define("W_VECTORISED", 1);
  dispatch.define("W_TRANSPOSED", 0);
  dispatch.set("w_depth_step", round_up(columns, 4));
}

}  // namespace falconet::gpu
