// The dot-product depthwise kernel, which dot_kernels.hpp describes.

#include "backends/cpu/depthwise/dot_kernels.hpp"
#include "backends/cpu/simd/requantise.hpp"
#include "backends/cpu/simd/vnni.hpp"

// The kernel needs loads and stores that are masked by byte, which AVX2 lacks.
#if HWY_TARGET == HWY_AVX3

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

/// One 32-bit lane for each of a column's 64 bytes.
struct FourVectors {
  Ints part[4];
};

template <bool is_signed, int stride, bool has_offset, int pieces>
class DotColumnKernel {
 public:
  HWY_INLINE DotColumnKernel(const DepthwiseArgs& args, const DotColumn& column)
      : column_(column),
        input_(args.input),
        channels_(args.channels),
        block_(reinterpret_cast<const int32_t*>(args.parameters + column.block)),
        padding_(hn::Set(d8, static_cast<int8_t>(args.zero_point))),
        offset_(hn::Set(di, static_cast<uint8_t>(args.weight_offset) * 0x010101)) {
    HWY_UNROLL(12)
    for (int i = 0; i < 12; ++i)
      weights_[i / 4].part[i % 4] = hn::Load(di, block_ + (8 + i) * lanes);
  }

  HWY_INLINE void slide(const Requantiser& requantiser, int8_t* out, int64_t out_stride,
                        int64_t rows) {
    const auto write = [&, mask = column_.output_mask](const FourVectors& sums) HWY_ATTR {
      Ints rounded[4];
      HWY_UNROLL(4)
      for (int i = 0; i < 4; ++i) {
        const Floats multipliers =
            hn::Load(df, reinterpret_cast<const float*>(block_) + (4 + i) * lanes);
        rounded[i] = requantiser.round(hn::ConvertTo(df, sums.part[i]), multipliers);
      }
      // `narrow` reorders the lanes in just the way that undoes the interleaving in `next_row`.
      _mm512_mask_storeu_epi8(
          out, mask, requantiser.narrow(rounded[0], rounded[1], rounded[2], rounded[3]).raw);
      out += out_stride;
    };
    FourVectors older = add(bias(), next_row(), 0);
    if constexpr (stride == 1) {
      FourVectors row = next_row();
      older = add(older, row, 1);
      FourVectors newer = add(bias(), row, 0);
      for (; rows > 0; --rows) {
        row = next_row();
        write(add(older, row, 2));
        older = add(newer, row, 1);
        newer = add(bias(), row, 0);
      }
    } else {
      for (; rows > 0; --rows) {
        older = add(older, next_row(), 1);
        const FourVectors row = next_row();
        write(add(older, row, 2));
        older = add(bias(), row, 0);
      }
    }
  }

 private:
  HWY_INLINE FourVectors bias() const {
    return {{hn::Load(di, block_), hn::Load(di, block_ + lanes), hn::Load(di, block_ + 2 * lanes),
             hn::Load(di, block_ + 3 * lanes)}};
  }

  HWY_INLINE FourVectors add(FourVectors sums, const FourVectors& row, int ky) const {
    HWY_UNROLL(4)
    for (int i = 0; i < 4; ++i) {
      sums.part[i] = add_dot_products(sums.part[i], row.part[i], weights_[ky].part[i]);
      if constexpr (has_offset) sums.part[i] = add_dot_products(sums.part[i], row.part[i], offset_);
    }
    return sums;
  }

  HWY_INLINE Int8s load_tap(const std::byte* row, int tap) const {
    const auto* from = reinterpret_cast<const int8_t*>(row) + tap * channels_;
    Int8s bytes = pieces == 0 ? hn::LoadU(d8, from) : padding_;
    HWY_UNROLL(4)
    for (int piece = 0; piece < pieces; ++piece) {
      bytes.raw =
          _mm512_mask_loadu_epi8(bytes.raw, column_.masks[tap][piece], from + piece * channels_);
    }
    return is_signed ? hn::Xor(bytes, hn::Set(d8, INT8_MIN)) : bytes;
  }

  /// Loads an input row. Each lane gets the three horizontal taps of one output byte, and a fourth
  /// byte whose weight is zero.
  HWY_INLINE FourVectors next_row() {
    const std::byte* row = *input_++ + column_.offset;
    const Int8s a = load_tap(row, 0);
    const Int8s b = load_tap(row, 1);
    const Int8s c = load_tap(row, 2);
    const Int16s low = hn::BitCast(d16, hn::InterleaveLower(a, b));
    const Int16s high = hn::BitCast(d16, hn::InterleaveUpper(d8, a, b));
    const Int16s c_low = hn::BitCast(d16, hn::InterleaveLower(c, c));
    const Int16s c_high = hn::BitCast(d16, hn::InterleaveUpper(d8, c, c));
    return {{hn::BitCast(di, hn::InterleaveLower(low, c_low)),
             hn::BitCast(di, hn::InterleaveUpper(d16, low, c_low)),
             hn::BitCast(di, hn::InterleaveLower(high, c_high)),
             hn::BitCast(di, hn::InterleaveUpper(d16, high, c_high))}};
  }

  const DotColumn& __restrict column_;
  const std::byte* const* input_;
  int64_t channels_;
  const int32_t* block_;
  Int8s padding_;
  Ints offset_;
  FourVectors weights_[3];
};

template <bool is_signed, int stride, bool has_offset>
void dot_depthwise(const DepthwiseArgs& args) {
  const Requantiser requantiser(args.output_params);
  const int64_t row = args.output_width * args.channels;
  auto* out = reinterpret_cast<int8_t*>(args.output);
  const DotColumn* column = args.columns;
  for (int64_t at = 0; at < row; at += 64, ++column) {
    const auto slide = [&]<int pieces>() HWY_ATTR {
      DotColumnKernel<is_signed, stride, has_offset, pieces>(args, *column)
          .slide(requantiser, out + at, row, args.rows);
    };
    if (column->pieces == 0) {
      slide.template operator()<0>();
    } else if constexpr (stride == 1) {
      slide.template operator()<1>();
    } else if (column->pieces <= 2) {
      slide.template operator()<2>();
    } else {
      slide.template operator()<DotColumn::max_pieces>();
    }
  }
}

template <int stride>
DepthwiseFunction find_dot_depthwise_for(bool is_signed, bool has_offset) {
  if (has_offset)
    return is_signed ? dot_depthwise<true, stride, true> : dot_depthwise<false, stride, true>;
  return is_signed ? dot_depthwise<true, stride, false> : dot_depthwise<false, stride, false>;
}

DepthwiseFunction find_dot_depthwise(DType dtype, int64_t stride, bool has_offset) {
  return (stride == 1 ? find_dot_depthwise_for<1> : find_dot_depthwise_for<2>)(dtype == DType::int8,
                                                                               has_offset);
}

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const DepthwiseDotKernels& kernels_for<DepthwiseDotKernels, this_isa>() {
  static constexpr DepthwiseDotKernels table{FALCONET_SIMD_ISA::find_dot_depthwise};
  return table;
}

}  // namespace falconet::cpu

#endif
