#include <algorithm>

#include "backends/cpu/map_kernels.hpp"
#include "backends/cpu/simd/math.hpp"
#include "backends/cpu/simd/requantise.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

using ops::Scalar;
using Half = hwy::float16_t;

// Highway's emulation of half floats neither rounds to nearest nor keeps infinities.
constexpr bool has_halves = this_isa != Isa::portable || HWY_ARCH_ARM_A64;

template <class T>
HWY_INLINE auto read(const T* from, int64_t count) {
  if constexpr (std::is_same_v<T, Half>) {
    const auto bits =
        load(hn::Rebind<uint16_t, decltype(df)>(), reinterpret_cast<const uint16_t*>(from), count);
    return hn::PromoteTo(df, hn::BitCast(hn::Rebind<Half, decltype(df)>(), bits));
  } else if constexpr (sizeof(T) < 4) {
    return load_widened(from, count);
  } else {
    return load(hn::ScalableTag<T>(), from, count);
  }
}

template <class T, class V>
HWY_INLINE void write(V v, T* to, int64_t count) {
  if constexpr (std::is_same_v<T, Half>) {
    const hn::Rebind<uint16_t, decltype(df)> bits;
    store(hn::BitCast(bits, hn::DemoteTo(hn::Rebind<Half, decltype(df)>(), v)), bits,
          reinterpret_cast<uint16_t*>(to), count);
  } else if constexpr (sizeof(T) < 4) {
    store_narrowed(v, to, count);
  } else {
    store(v, hn::ScalableTag<T>(), to, count);
  }
}

/// Walks one operand. A repeated value is spread over a vector and read with a step of zero, so
/// that one loop serves every mix of operands.
template <class T>
class Reader {
 public:
  HWY_INLINE Reader(const Pass& pass, int index, T* spare)
      : at_(reinterpret_cast<const T*>(pass.operands[index])), step_(pass.steps[index] * lanes) {
    if (step_ != 0) return;
    const hn::CappedTag<hwy::UnsignedFromSize<sizeof(T)>, lanes> bits;
    hn::TFromD<decltype(bits)> value;
    std::memcpy(&value, at_, sizeof value);
    hn::StoreU(hn::Set(bits, value), bits, reinterpret_cast<decltype(value)*>(spare));
    at_ = spare;
  }

  HWY_INLINE auto next(int64_t count) {
    const auto v = read(at_, count);
    at_ += step_;
    return v;
  }

 private:
  const T* at_;
  int64_t step_;
};

template <class Out, class F, class... Readers>
HWY_INLINE void sweep(const Pass& pass, const F& f, Readers... readers) {
  auto* out = reinterpret_cast<Out*>(pass.result);
  int64_t left = pass.count;
  for (; left >= lanes; left -= lanes, out += lanes) write(f(readers.next(lanes)...), out, lanes);
  if (left > 0) write(f(readers.next(left)...), out, left);
}

/// `F` is a function of vectors, made from the pass's numbers if it has members.
template <class F, class Out, class In, int operands>
void run(const Pass& pass) {
  HWY_ALIGN In spare[operands][lanes];
  const F f = [&]() HWY_ATTR {
    if constexpr (std::is_empty_v<F>) {
      return F();
    } else {
      return F(pass.numbers);
    }
  }();
  const auto reader = [&](int i) HWY_ATTR { return Reader<In>(pass, i, spare[i]); };
  if constexpr (operands == 1) sweep<Out>(pass, f, reader(0));
  if constexpr (operands == 2) sweep<Out>(pass, f, reader(0), reader(1));
  if constexpr (operands == 3) sweep<Out>(pass, f, reader(0), reader(1), reader(2));
}

template <class D>
HWY_INLINE Ints truth(D d, hn::Mask<D> mask) {
  return hn::And(hn::BitCast(di, hn::VecFromMask(d, mask)), hn::Set(di, 1));
}

template <Scalar op>
struct Apply {
  template <class V>
  HWY_INLINE auto operator()(V x) const {
    if constexpr (op == Scalar::cast) return x;
    if constexpr (op == Scalar::neg) return hn::Neg(x);
    if constexpr (op == Scalar::abs) return hn::Abs(x);
    if constexpr (op == Scalar::floor) return hn::Floor(x);
    if constexpr (op == Scalar::ceil) return hn::Ceil(x);
    if constexpr (op == Scalar::round) return hn::Round(x);
    if constexpr (op == Scalar::sqrt) return hn::Sqrt(x);
    if constexpr (op == Scalar::exp) return exp(x);
    if constexpr (op == Scalar::log) return log(x);
    if constexpr (op == Scalar::sigmoid) return sigmoid(x);
    if constexpr (op == Scalar::tanh) return tanh(x);
    if constexpr (op == Scalar::erf) return erf(x);
  }

  template <class V>
  HWY_INLINE auto operator()(V a, V b) const {
    constexpr bool floats = std::is_same_v<V, Floats>;
    const hn::DFromV<V> d;
    if constexpr (op == Scalar::add) return hn::Add(a, b);
    if constexpr (op == Scalar::sub) return hn::Sub(a, b);
    if constexpr (op == Scalar::mul) return hn::Mul(a, b);
    if constexpr (op == Scalar::div) return hn::Div(a, b);
    if constexpr (op == Scalar::min && floats) return minimum(a, b);
    if constexpr (op == Scalar::max && floats) return maximum(a, b);
    if constexpr (op == Scalar::min && !floats) return hn::Min(a, b);
    if constexpr (op == Scalar::max && !floats) return hn::Max(a, b);
    if constexpr (op == Scalar::equal) return truth(d, hn::Eq(a, b));
    if constexpr (op == Scalar::less) return truth(d, hn::Lt(a, b));
    if constexpr (op == Scalar::less_equal && floats) return truth(d, hn::Le(a, b));
    if constexpr (op == Scalar::less_equal && !floats) return truth(d, hn::Not(hn::Lt(b, a)));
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
  HWY_INLINE explicit Dequantise(const float* numbers)
      : scale(splat(numbers[0])), zero(hn::Set(di, static_cast<int32_t>(numbers[1]))) {}
  HWY_INLINE Floats operator()(Ints q) const {
    return hn::Mul(hn::ConvertTo(df, hn::Sub(q, zero)), scale);
  }
};

struct Quantise {
  Floats multiplier, low, high;
  Ints zero;
  HWY_INLINE explicit Quantise(const float* numbers)
      : multiplier(splat(numbers[0])),
        low(splat(numbers[2] - numbers[1])),
        high(splat(numbers[3] - numbers[1])),
        zero(hn::Set(di, static_cast<int32_t>(numbers[1]))) {}
  HWY_INLINE Ints operator()(Floats x) const {
    const Floats units = hn::Mul(x, multiplier);
    return hn::Add(round_to_int(clamped(hn::IfThenZeroElse(hn::IsNaN(units), units), low, high)),
                   zero);
  }
};

struct Clamp {
  Floats low, high;
  HWY_INLINE explicit Clamp(const float* numbers)
      : low(splat(numbers[0])), high(splat(numbers[1])) {}
  HWY_INLINE Floats operator()(Floats x) const { return clamped(x, low, high); }
};

/// A product with the reciprocal, corrected by its exact remainder, is the rounded quotient at a
/// quarter of a division's cost. The remainder is NaN where the product is infinite.
struct Divide {
  Floats divisor, reciprocal;
  HWY_INLINE explicit Divide(const float* numbers)
      : divisor(splat(numbers[0])), reciprocal(splat(numbers[1])) {}
  HWY_INLINE Floats operator()(Floats x) const {
    if constexpr (this_isa == Isa::portable) return hn::Div(x, divisor);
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
  HWY_INLINE explicit HardSwish(const float* numbers)
      : slope(splat(numbers[0])), offset(splat(numbers[1])), clamp(numbers + 2) {}
  HWY_INLINE Floats operator()(Floats x) const { return x * clamp(x * slope + offset); }
};

struct Gelu {
  HWY_INLINE Floats operator()(Floats x) const { return gelu(x); }
};

struct Prelu {
  HWY_INLINE Floats operator()(Floats x, Floats slope) const {
    return hn::IfThenElse(hn::Lt(x, hn::Zero(df)), x * slope, x);
  }
};

template <class T>
void quantised_add(const Pass& pass) {
  const float* numbers = pass.numbers;
  const Requantiser requantiser({std::is_signed_v<T> ? DType::int8 : DType::uint8, numbers[2],
                                 numbers[3], static_cast<int32_t>(numbers[1])});
  const Floats multiplier = splat(numbers[0]);
  const Dequantise first(numbers + 4);
  const Dequantise second(numbers + 6);
  HWY_ALIGN T spare[2][lanes];
  Reader<T> a(pass, 0, spare[0]);
  Reader<T> b(pass, 1, spare[1]);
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

struct RoundToHalf {
  HWY_INLINE Floats operator()(Floats x) const {
    return hn::PromoteTo(df, hn::DemoteTo(hn::Rebind<Half, decltype(df)>(), x));
  }
};

template <class Out, class In, int operands, Scalar... op>
PassFunction among(Scalar wanted) {
  PassFunction found = nullptr;
  ((found = op == wanted ? run<Apply<op>, Out, In, operands> : found), ...);
  return found;
}

PassFunction on_floats(Scalar op) {
  using enum Scalar;
  if (auto* f =
          among<float, float, 1, neg, abs, floor, ceil, round, sqrt, exp, log, sigmoid, tanh, erf>(
              op))
    return f;
  if (auto* f = among<float, float, 2, add, sub, mul, div, min, max>(op)) return f;
  return among<int32_t, float, 2, equal, less, less_equal>(op);
}

PassFunction on_integers(Scalar op) {
  using enum Scalar;
  if (auto* f = among<int32_t, int32_t, 1, cast, neg, abs>(op)) return f;
  if (auto* f = among<int32_t, int32_t, 3, select>(op)) return f;
  return among<int32_t, int32_t, 2, add, sub, mul, min, max, equal, less, less_equal, bit_and,
               bit_or, bit_xor>(op);
}

template <class T>
PassFunction for_storage(Compound kind) {
  switch (kind) {
    case Compound::widen: return run<Apply<Scalar::cast>, int32_t, T, 1>;
    case Compound::narrow: return run<Apply<Scalar::cast>, T, int32_t, 1>;
    case Compound::dequantise: return run<Dequantise, float, T, 1>;
    case Compound::quantise: return run<Quantise, T, float, 1>;
    case Compound::quantised_add:
      if constexpr (sizeof(T) == 1) return quantised_add<T>;
      return nullptr;
    default: return nullptr;
  }
}

PassFunction for_halves(Compound kind) {
  if constexpr (has_halves) {
    if (kind == Compound::widen) return run<Apply<Scalar::cast>, float, Half, 1>;
    if (kind == Compound::narrow) return run<Apply<Scalar::cast>, Half, float, 1>;
    if (kind == Compound::round_to_half) return run<RoundToHalf, float, float, 1>;
  }
  return nullptr;
}

PassFunction compound(Compound kind, DType storage) {
  if (kind == Compound::clamp) return run<Clamp, float, float, 1>;
  if (kind == Compound::multiply_add) return run<MultiplyAdd, float, float, 3>;
  if (kind == Compound::divide) return run<Divide, float, float, 1>;
  if (kind == Compound::hard_swish) return run<HardSwish, float, float, 1>;
  if (kind == Compound::gelu) return run<Gelu, float, float, 1>;
  if (kind == Compound::prelu) return run<Prelu, float, float, 2>;
  if (kind == Compound::to_float) return run<ToFloat, float, int32_t, 1>;
  switch (storage) {
    case DType::boolean:
    case DType::uint8: return for_storage<uint8_t>(kind);
    case DType::int8: return for_storage<int8_t>(kind);
    case DType::int16: return for_storage<int16_t>(kind);
    case DType::int32: return for_storage<int32_t>(kind);
    case DType::float16: return for_halves(kind);
    default: return nullptr;
  }
}

template <class T>
void spread_as(const Spread& rows) {
  const hn::ScalableTag<T> d;
  constexpr auto width = static_cast<int64_t>(hn::MaxLanes(hn::ScalableTag<T>()));
  const auto* from = reinterpret_cast<const T*>(rows.source);
  auto* to = reinterpret_cast<T*>(rows.target);
  const int64_t length = rows.row_length;
  const int64_t stride = rows.row_stride;
  if (rows.step == 0) {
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

void spread(const Spread& rows) {
  switch (rows.element_size) {
    case 1: return spread_as<uint8_t>(rows);
    case 2: return spread_as<uint16_t>(rows);
    case 4: return spread_as<uint32_t>(rows);
    default: return spread_as<uint64_t>(rows);
  }
}

void look_up(const uint8_t* table, const uint8_t* from, uint8_t* to, int64_t count) {
  int64_t i = 0;
  // Sixteen shuffles of a sixteenth of the table each, which pays only on wide vectors.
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
  for (; i < count; ++i) to[i] = table[from[i]];
}

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const MapKernels& kernels_for<MapKernels, this_isa>() {
  namespace here = FALCONET_SIMD_ISA;
  static constexpr MapKernels table{here::on_floats, here::on_integers, here::compound,
                                    here::spread, here::look_up};
  return table;
}

}  // namespace falconet::cpu
