// The passes from which VectorProgram builds a Map.

#include <algorithm>

#include "backends/cpu/elementwise/activations_simd.hpp"
#include "backends/cpu/elementwise/map_kernels.hpp"
#include "backends/cpu/simd/float16.hpp"
#include "backends/cpu/simd/requantise.hpp"
#include "backends/cpu/simd/trigonometry.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

using ops::Scalar;

template <class T>
HWY_INLINE auto load_operand(const T* from, int64_t count) {
  if constexpr (std::is_same_v<T, Fp16Bits>) {
    return from_fp16(load(dh, from, count));
  } else if constexpr (sizeof(T) < 4) {
    return load_widened(from, count);
  } else {
    return load(hn::ScalableTag<T>(), from, count);
  }
}

template <class T, class V>
HWY_INLINE void store_pass_result(V v, T* to, int64_t count) {
  if constexpr (std::is_same_v<T, Fp16Bits>) {
    store(to_fp16(v), dh, to, count);
  } else if constexpr (sizeof(T) < 4) {
    store_narrowed(v, to, count);
  } else {
    store(v, hn::ScalableTag<T>(), to, count);
  }
}

/// Reads one operand a vector at a time. A broadcast value is first written out as a vector in
/// `spare`, and then read with a stride of zero, so that one loop serves every mix of operands.
template <class T>
class OperandReader {
 public:
  HWY_INLINE OperandReader(const PassArgs& pass, int index, T* spare)
      : at_(reinterpret_cast<const T*>(pass.operands[index])),
        stride_(pass.strides[index] * lanes) {
    if (stride_ != 0) return;
    const hn::CappedTag<hwy::UnsignedFromSize<sizeof(T)>, lanes> bits;
    hn::TFromD<decltype(bits)> value;
    std::memcpy(&value, at_, sizeof value);
    hn::StoreU(hn::Set(bits, value), bits, reinterpret_cast<decltype(value)*>(spare));
    at_ = spare;
  }

  HWY_INLINE auto next(int64_t count) {
    const auto v = load_operand(at_, count);
    at_ += stride_;
    return v;
  }

 private:
  const T* at_;
  int64_t stride_;
};

template <class Out, class F, class... Readers>
HWY_INLINE void sweep_block(const PassArgs& pass, const F& f, Readers... readers) {
  auto* out = reinterpret_cast<Out*>(pass.result);
  int64_t left = pass.count;
  for (; left >= lanes; left -= lanes, out += lanes)
    store_pass_result(f(readers.next(lanes)...), out, lanes);
  if (left > 0) store_pass_result(f(readers.next(left)...), out, left);
}

/// The pass that applies the functor `F` to vectors. If `F` has members, it is constructed from the
/// pass's constants.
template <class F, class Out, class In, int operands>
void run_pass(const PassArgs& pass) {
  HWY_ALIGN In spare[operands][lanes];
  const F f = [&]() HWY_ATTR {
    if constexpr (std::is_empty_v<F>) {
      return F();
    } else {
      return F(pass.constants);
    }
  }();
  const auto reader = [&](int i) HWY_ATTR { return OperandReader<In>(pass, i, spare[i]); };
  if constexpr (operands == 1) sweep_block<Out>(pass, f, reader(0));
  if constexpr (operands == 2) sweep_block<Out>(pass, f, reader(0), reader(1));
  if constexpr (operands == 3) sweep_block<Out>(pass, f, reader(0), reader(1), reader(2));
}

template <class D>
HWY_INLINE Ints mask_to_bool(D d, hn::Mask<D> mask) {
  return hn::And(hn::BitCast(di, hn::VecFromMask(d, mask)), hn::Set(di, 1));
}

/// Zeros and NaN stay as they are.
HWY_INLINE Floats sign_or_self(Floats x) {
  return hn::IfThenElse(hn::Gt(hn::Abs(x), hn::Zero(df)), hn::CopySignToAbs(splat(1), x), x);
}

template <Scalar op>
struct Apply {
  template <class V>
  HWY_INLINE auto operator()(V x) const {
    if constexpr (op == Scalar::cast) return x;
    if constexpr (op == Scalar::neg) return hn::Neg(x);
    if constexpr (op == Scalar::abs) return hn::Abs(x);
    if constexpr (op == Scalar::sign) return sign_or_self(x);
    if constexpr (op == Scalar::is_nan) return mask_to_bool(df, hn::IsNaN(x));
    if constexpr (op == Scalar::floor) return rounded_down(x);
    if constexpr (op == Scalar::ceil) return rounded_up(x);
    if constexpr (op == Scalar::round) return rounded_to_even(x);
    if constexpr (op == Scalar::sqrt) return square_root(x);
    if constexpr (op == Scalar::exp) return exp(x);
    if constexpr (op == Scalar::log) return log(x);
    if constexpr (op == Scalar::sigmoid) return sigmoid(x);
    if constexpr (op == Scalar::tanh) return tanh(x);
    if constexpr (op == Scalar::erf) return erf(x);
    if constexpr (op == Scalar::expm1) return expm1(x);
    if constexpr (op == Scalar::log1p) return log1p(x);
    if constexpr (op == Scalar::sin) return sin(x);
    if constexpr (op == Scalar::cos) return cos(x);
    if constexpr (op == Scalar::tan) return tan(x);
    if constexpr (op == Scalar::asin) return asin(x);
    if constexpr (op == Scalar::acos) return acos(x);
    if constexpr (op == Scalar::atan) return atan(x);
    if constexpr (op == Scalar::sinh) return sinh(x);
    if constexpr (op == Scalar::cosh) return cosh(x);
    if constexpr (op == Scalar::asinh) return asinh(x);
    if constexpr (op == Scalar::acosh) return acosh(x);
    if constexpr (op == Scalar::atanh) return atanh(x);
  }

  template <class V>
  HWY_INLINE auto operator()(V a, V b) const {
    constexpr bool floats = std::is_same_v<V, Floats>;
    const hn::DFromV<V> d;
    if constexpr (op == Scalar::add) return hn::Add(a, b);
    if constexpr (op == Scalar::sub) return hn::Sub(a, b);
    if constexpr (op == Scalar::mul) return hn::Mul(a, b);
    if constexpr (op == Scalar::div) return a / b;
    if constexpr (op == Scalar::floor_div) return rounded_down(a / b);
    if constexpr (op == Scalar::pow) return pow(a, b);
    if constexpr (op == Scalar::atan2) return atan2(a, b);
    if constexpr (op == Scalar::min && floats) return minimum(a, b);
    if constexpr (op == Scalar::max && floats) return maximum(a, b);
    if constexpr (op == Scalar::min && !floats) return hn::Min(a, b);
    if constexpr (op == Scalar::max && !floats) return hn::Max(a, b);
    if constexpr (op == Scalar::equal) return mask_to_bool(d, hn::Eq(a, b));
    if constexpr (op == Scalar::less) return mask_to_bool(d, hn::Lt(a, b));
    if constexpr (op == Scalar::less_equal && floats) return mask_to_bool(d, hn::Le(a, b));
    if constexpr (op == Scalar::less_equal && !floats)
      return mask_to_bool(d, hn::Not(hn::Lt(b, a)));
    if constexpr (op == Scalar::bit_and) return hn::And(a, b);
    if constexpr (op == Scalar::bit_or) return hn::Or(a, b);
    if constexpr (op == Scalar::bit_xor) return hn::Xor(a, b);
  }

  /// `select`, which moves floats by their bits.
  HWY_INLINE Ints operator()(Ints condition, Ints then, Ints otherwise) const {
    return hn::IfThenElse(hn::Eq(condition, hn::Zero(di)), otherwise, then);
  }
};

struct Dequantise {
  Floats scale;
  Ints zero;
  HWY_INLINE explicit Dequantise(const float* constants)
      : scale(splat(constants[0])), zero(hn::Set(di, static_cast<int32_t>(constants[1]))) {}
  HWY_INLINE Floats operator()(Ints q) const {
    return hn::Mul(hn::ConvertTo(df, hn::Sub(q, zero)), scale);
  }
};

struct Quantise {
  Floats multiplier, low, high;
  Ints zero;
  HWY_INLINE explicit Quantise(const float* constants)
      : multiplier(splat(constants[0])),
        low(splat(constants[2] - constants[1])),
        high(splat(constants[3] - constants[1])),
        zero(hn::Set(di, static_cast<int32_t>(constants[1]))) {}
  HWY_INLINE Ints operator()(Floats x) const {
    const Floats units = hn::Mul(x, multiplier);
    return hn::Add(round_to_int(clamped(hn::IfThenZeroElse(hn::IsNaN(units), units), low, high)),
                   zero);
  }
};

struct Clamp {
  Floats low, high;
  HWY_INLINE explicit Clamp(const float* constants)
      : low(splat(constants[0])), high(splat(constants[1])) {}
  HWY_INLINE Floats operator()(Floats x) const { return clamped(x, low, high); }
};

/// Divides by a constant. Multiplying by the reciprocal, and then correcting by the exact
/// remainder, gives the correctly rounded quotient at a quarter of a division's cost. The
/// correction is skipped where the first guess is infinite, since the remainder is then NaN.
struct Divide {
  Floats divisor, reciprocal;
  HWY_INLINE explicit Divide(const float* constants)
      : divisor(splat(constants[0])), reciprocal(splat(constants[1])) {}
  HWY_INLINE Floats operator()(Floats x) const {
    if constexpr (this_isa == Isa::portable) return x / divisor;
    const Floats guess = hn::Mul(x, reciprocal);
    const Floats rest = hn::NegMulAdd(guess, divisor, x);
    const auto inexact =
        hn::And(hn::Gt(hn::Abs(rest), hn::Zero(df)), hn::Lt(hn::Abs(rest), hn::Inf(df)));
    return hn::IfThenElse(inexact, hn::MulAdd(rest, reciprocal, guess), guess);
  }
};

struct MultiplyAdd {
  HWY_INLINE Floats operator()(Floats a, Floats b, Floats c) const {
    return hn::Add(hn::Mul(a, b), c);
  }
};

struct HardSwish {
  Floats slope, offset;
  Clamp clamp;
  HWY_INLINE explicit HardSwish(const float* constants)
      : slope(splat(constants[0])), offset(splat(constants[1])), clamp(constants + 2) {}
  HWY_INLINE Floats operator()(Floats x) const { return x * clamp(x * slope + offset); }
};

struct Gelu {
  HWY_INLINE Floats operator()(Floats x) const { return gelu(x); }
};

struct Silu {
  HWY_INLINE Floats operator()(Floats x) const { return silu(x); }
};

struct Prelu {
  HWY_INLINE Floats operator()(Floats x, Floats slope) const {
    return hn::IfThenElse(hn::Lt(x, hn::Zero(df)), x * slope, x);
  }
};

template <class T>
void quantised_add(const PassArgs& pass) {
  const float* constants = pass.constants;
  const Requantiser requantiser({std::is_signed_v<T> ? DType::int8 : DType::uint8, constants[2],
                                 constants[3], static_cast<int32_t>(constants[1])});
  const Floats multiplier = splat(constants[0]);
  const Dequantise first(constants + 4);
  const Dequantise second(constants + 6);
  HWY_ALIGN T spare[2][lanes];
  OperandReader<T> a(pass, 0, spare[0]);
  OperandReader<T> b(pass, 1, spare[1]);
  const auto next = [&](int64_t count) HWY_ATTR {
    return requantiser.round(first(a.next(count)) + second(b.next(count)), multiplier);
  };
  auto* out = reinterpret_cast<int8_t*>(pass.result);
  int64_t left = pass.count;
  for (; left >= 4 * lanes; left -= 4 * lanes, out += 4 * lanes) {
    const Ints parts[4] = {next(lanes), next(lanes), next(lanes), next(lanes)};
    hn::StoreU(in_order(requantiser.narrow(parts[0], parts[1], parts[2], parts[3])), d8, out);
  }
  for (; left > 0; left -= lanes, out += lanes) {
    const Ints part = next(left);
    store_some(in_order(requantiser.narrow(part, part, part, part)), d8, out,
               std::min<int64_t>(left, lanes));
  }
}

struct ToFloat {
  HWY_INLINE Floats operator()(Ints x) const { return hn::ConvertTo(df, x); }
};

struct RoundToFp16 {
  HWY_INLINE Floats operator()(Floats x) const { return from_fp16(to_fp16(x)); }
};

/// Returns the pass for `wanted` if it is one of `op...`, and otherwise null.
template <class Out, class In, int operands, Scalar... op>
PassFunction find_pass(Scalar wanted) {
  PassFunction found = nullptr;
  ((found = op == wanted ? run_pass<Apply<op>, Out, In, operands> : found), ...);
  return found;
}

PassFunction on_floats(Scalar op) {
  using enum Scalar;
  if (auto* f = find_pass<float, float, 1, neg, abs, sign, floor, ceil, round, sqrt>(op)) return f;
  if (auto* f = find_pass<float, float, 1, exp, expm1, log, log1p, sigmoid, tanh, erf, sin, cos,
                          tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh>(op))
    return f;
  if (auto* f = find_pass<float, float, 2, add, sub, mul, div, floor_div, min, max, pow, atan2>(op))
    return f;
  if (auto* f = find_pass<int32_t, float, 1, is_nan>(op)) return f;
  return find_pass<int32_t, float, 2, equal, less, less_equal>(op);
}

PassFunction on_integers(Scalar op) {
  using enum Scalar;
  if (auto* f = find_pass<int32_t, int32_t, 1, cast, neg, abs>(op)) return f;
  if (auto* f = find_pass<int32_t, int32_t, 3, select>(op)) return f;
  return find_pass<int32_t, int32_t, 2, add, sub, mul, min, max, equal, less, less_equal, bit_and,
                   bit_or, bit_xor>(op);
}

template <class T>
PassFunction for_storage(PassKind kind) {
  switch (kind) {
    case PassKind::widen: return run_pass<Apply<Scalar::cast>, int32_t, T, 1>;
    case PassKind::narrow: return run_pass<Apply<Scalar::cast>, T, int32_t, 1>;
    case PassKind::dequantise: return run_pass<Dequantise, float, T, 1>;
    case PassKind::quantise: return run_pass<Quantise, T, float, 1>;
    case PassKind::quantised_add:
      if constexpr (sizeof(T) == 1) return quantised_add<T>;
      return nullptr;
    default: return nullptr;
  }
}

PassFunction for_fp16(PassKind kind) {
  if constexpr (has_fp16_conversion) {
    if (kind == PassKind::widen) return run_pass<Apply<Scalar::cast>, float, Fp16Bits, 1>;
    if (kind == PassKind::narrow) return run_pass<Apply<Scalar::cast>, Fp16Bits, float, 1>;
    if (kind == PassKind::round_to_fp16) return run_pass<RoundToFp16, float, float, 1>;
  }
  return nullptr;
}

PassFunction for_kind(PassKind kind, DType storage) {
  if (kind == PassKind::clamp) return run_pass<Clamp, float, float, 1>;
  if (kind == PassKind::multiply_add) return run_pass<MultiplyAdd, float, float, 3>;
  if (kind == PassKind::divide) return run_pass<Divide, float, float, 1>;
  if (kind == PassKind::hard_swish) return run_pass<HardSwish, float, float, 1>;
  if (kind == PassKind::gelu) return run_pass<Gelu, float, float, 1>;
  if (kind == PassKind::silu) return run_pass<Silu, float, float, 1>;
  if (kind == PassKind::prelu) return run_pass<Prelu, float, float, 2>;
  if (kind == PassKind::to_float) return run_pass<ToFloat, float, int32_t, 1>;
  switch (storage) {
    case DType::boolean:
    case DType::uint8: return for_storage<uint8_t>(kind);
    case DType::int8: return for_storage<int8_t>(kind);
    case DType::int16: return for_storage<int16_t>(kind);
    case DType::int32: return for_storage<int32_t>(kind);
    case DType::float16: return for_fp16(kind);
    default: return nullptr;
  }
}

template <class T>
void broadcast_rows_as(const BroadcastRows& rows) {
  const hn::ScalableTag<T> d;
  constexpr auto width = static_cast<int64_t>(hn::MaxLanes(hn::ScalableTag<T>()));
  const auto* from = reinterpret_cast<const T*>(rows.source);
  auto* to = reinterpret_cast<T*>(rows.target);
  const int64_t length = rows.row_length;
  const int64_t stride = rows.row_stride;
  if (rows.column_stride == 0) {
    for (int64_t row = rows.rows; row > 0; --row, from += stride, to += length) {
      const auto v = hn::Set(d, *from);
      for (int64_t i = 0; i < length; i += width) hn::StoreU(v, d, to + i);
    }
    return;
  }
  for (int64_t row = rows.rows; row > 0; --row, from += stride, to += length) {
    for (int64_t i = 0; i < length; i += width)
      hn::StoreU(load(d, from + i, length - i), d, to + i);
  }
}

void broadcast_rows(const BroadcastRows& rows) {
  switch (rows.element_size) {
    case 1: return broadcast_rows_as<uint8_t>(rows);
    case 2: return broadcast_rows_as<uint16_t>(rows);
    case 4: return broadcast_rows_as<uint32_t>(rows);
    default: return broadcast_rows_as<uint64_t>(rows);
  }
}

void look_up(const uint8_t* table, const uint8_t* from, uint8_t* to, int64_t count) {
  int64_t i = 0;
#if HWY_TARGET == HWY_AVX3
  // The table is read as 128 pairs of entries, of which one permutation covers half. The even and
  // the odd bytes each find their pair, and then take one entry from it.
  const __m512i parts[4] = {_mm512_loadu_si512(table), _mm512_loadu_si512(table + 64),
                            _mm512_loadu_si512(table + 128), _mm512_loadu_si512(table + 192)};
  const auto pairs_at = [&](__m512i index) HWY_ATTR {
    return _mm512_mask_blend_epi16(_mm512_test_epi16_mask(index, _mm512_set1_epi16(64)),
                                   _mm512_permutex2var_epi16(parts[0], index, parts[1]),
                                   _mm512_permutex2var_epi16(parts[2], index, parts[3]));
  };
  constexpr __mmask64 odd_bytes = 0xAAAA'AAAA'AAAA'AAAA;
  for (; i + 64 <= count; i += 64) {
    const __m512i bytes = _mm512_loadu_si512(from + i);
    const __m512i even = pairs_at(_mm512_srli_epi16(bytes, 1));
    const __m512i odd = pairs_at(_mm512_srli_epi16(bytes, 9));
    const __m512i firsts = _mm512_mask_blend_epi8(odd_bytes, even, _mm512_slli_epi16(odd, 8));
    const __m512i seconds = _mm512_mask_blend_epi8(odd_bytes, _mm512_srli_epi16(even, 8), odd);
    const __mmask64 takes_second = _mm512_test_epi8_mask(bytes, _mm512_set1_epi8(1));
    _mm512_storeu_si512(to + i, _mm512_mask_blend_epi8(takes_second, firsts, seconds));
  }
#else
  // This takes sixteen shuffles, each of a sixteenth of the table, which pays only on wide vectors.
  if constexpr (this_isa != Isa::portable) {
    const hn::ScalableTag<uint8_t> d;
    for (; i + 4 * lanes <= count; i += 4 * lanes) {
      const auto bytes = hn::LoadU(d, from + i);
      const auto low = hn::And(bytes, hn::Set(d, 0x0F));
      const auto high = hn::And(bytes, hn::Set(d, 0xF0));
      auto found = hn::Zero(d);
      HWY_UNROLL(16)
      for (int part = 0; part < 256; part += 16) {
        const auto entries = hn::TableLookupBytes(hn::LoadDup128(d, table + part), low);
        found =
            hn::IfThenElse(hn::Eq(high, hn::Set(d, static_cast<uint8_t>(part))), entries, found);
      }
      hn::StoreU(found, d, to + i);
    }
  }
#endif
  for (; i < count; ++i) to[i] = table[from[i]];
}

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const MapKernels& kernels_for<MapKernels, this_isa>() {
  namespace here = FALCONET_SIMD_ISA;
  static constexpr MapKernels table{here::on_floats, here::on_integers, here::for_kind,
                                    here::broadcast_rows, here::look_up};
  return table;
}

}  // namespace falconet::cpu
