// Combines updates with the rows that their indices name.

#include <algorithm>
#include <type_traits>

#include "backends/cpu/scatter/scatter_kernels.hpp"
#include "backends/cpu/simd/vector.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

using ops::Combine;

template <void (*combine_row)(const std::byte*, std::byte*, int64_t)>
void scatter_rows(const ScatterBatch& shared) {
  const ScatterBatch batch = shared;  // No store to the result can change a copy.
  for (int64_t i = 0; i < batch.count; ++i) {
    const int64_t row = batch.rows[i];
    if (row < batch.first_row || row >= batch.end_row) continue;
    combine_row(batch.updates + i * batch.row_bytes, batch.result + row * batch.row_bytes,
                batch.bytes);
  }
}

/// `fixed_bytes` is the size of a row, or 0 if that is known only at run time.
template <int64_t fixed_bytes>
HWY_INLINE void replace_row(const std::byte* update, std::byte* row, int64_t bytes) {
  std::memcpy(row, update, fixed_bytes > 0 ? fixed_bytes : bytes);
}

template <Combine combine, class D>
HWY_INLINE hn::Vec<D> combined_floats(D /*d*/, hn::Vec<D> old, hn::Vec<D> update) {
  if constexpr (combine == Combine::add) return old + update;
  if constexpr (combine == Combine::mul) return old * update;
  // A NaN on either side is the result.
  const auto wins = combine == Combine::max ? hn::Gt(update, old) : hn::Lt(update, old);
  return hn::IfThenElse(hn::Or(wins, hn::IsNaN(update)), update, old);
}

/// The tail goes an element at a time. A partial store would hold up the next load from that row,
/// and rows of one element are common.
template <Combine combine>
HWY_INLINE void combine_float_row(const std::byte* update, std::byte* row, int64_t bytes) {
  const auto* from = reinterpret_cast<const float*>(update);
  auto* to = reinterpret_cast<float*>(row);
  const auto step = [&](auto d, int64_t i) HWY_ATTR {
    hn::StoreU(combined_floats<combine>(d, hn::LoadU(d, to + i), hn::LoadU(d, from + i)), d,
               to + i);
  };
  const int64_t count = bytes / 4;
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) step(df, i);
  for (; i < count; ++i) step(hn::CappedTag<float, 1>(), i);
}

/// Integers are counts and positions, whose rows are short.
template <Combine combine, class T>
HWY_INLINE void combine_integer_row(const std::byte* update, std::byte* row, int64_t bytes) {
  using Wrapping = std::make_unsigned_t<T>;
  const auto* from = reinterpret_cast<const T*>(update);
  auto* to = reinterpret_cast<T*>(row);
  for (size_t i = 0; i < bytes / sizeof(T); ++i) {
    const auto a = static_cast<Wrapping>(to[i]);
    const auto b = static_cast<Wrapping>(from[i]);
    if constexpr (combine == Combine::add) to[i] = static_cast<T>(a + b);
    if constexpr (combine == Combine::mul) to[i] = static_cast<T>(a * b);
    if constexpr (combine == Combine::min) to[i] = std::min(to[i], from[i]);
    if constexpr (combine == Combine::max) to[i] = std::max(to[i], from[i]);
  }
}

template <Combine combine>
ScatterFunction choose_combining_scatter(DType dtype) {
  switch (dtype) {
    case DType::float32: return scatter_rows<combine_float_row<combine>>;
    case DType::int32: return scatter_rows<combine_integer_row<combine, int32_t>>;
    case DType::int64: return scatter_rows<combine_integer_row<combine, int64_t>>;
    default: return nullptr;
  }
}

ScatterFunction choose_scatter(Combine combine, DType dtype, int64_t row_bytes) {
  if (combine == Combine::add) return choose_combining_scatter<Combine::add>(dtype);
  if (combine == Combine::mul) return choose_combining_scatter<Combine::mul>(dtype);
  if (combine == Combine::min) return choose_combining_scatter<Combine::min>(dtype);
  if (combine == Combine::max) return choose_combining_scatter<Combine::max>(dtype);
  switch (row_bytes) {
    case 1: return scatter_rows<replace_row<1>>;
    case 2: return scatter_rows<replace_row<2>>;
    case 4: return scatter_rows<replace_row<4>>;
    case 8: return scatter_rows<replace_row<8>>;
    case 16: return scatter_rows<replace_row<16>>;
    default: return scatter_rows<replace_row<0>>;
  }
}

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const ScatterKernels& kernels_for<ScatterKernels, this_isa>() {
  static constexpr ScatterKernels table{FALCONET_SIMD_ISA::choose_scatter};
  return table;
}

}  // namespace falconet::cpu
