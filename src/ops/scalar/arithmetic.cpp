// What each scalar operation of one or two operands computes.

#include <algorithm>
#include <cmath>
#include <functional>

#include "ops/scalar/block.hpp"

namespace falconet::ops {
namespace {

template <class T>
using RealFunction = T (*)(T);

/// The unary float operations that are slow enough for a call through a pointer to add little.
template <class T>
RealFunction<T> real_function(Scalar op) {
  switch (op) {
    case Scalar::sqrt: return [](T x) { return std::sqrt(x); };
    case Scalar::exp: return [](T x) { return std::exp(x); };
    case Scalar::expm1: return [](T x) { return std::expm1(x); };
    case Scalar::log: return [](T x) { return std::log(x); };
    case Scalar::log1p: return [](T x) { return std::log1p(x); };
    case Scalar::sigmoid: return [](T x) { return static_cast<T>(1 / (1 + std::exp(-double{x}))); };
    case Scalar::tanh: return [](T x) { return std::tanh(x); };
    case Scalar::erf: return [](T x) { return std::erf(x); };
    case Scalar::sin: return [](T x) { return std::sin(x); };
    case Scalar::cos: return [](T x) { return std::cos(x); };
    case Scalar::tan: return [](T x) { return std::tan(x); };
    case Scalar::asin: return [](T x) { return std::asin(x); };
    case Scalar::acos: return [](T x) { return std::acos(x); };
    case Scalar::atan: return [](T x) { return std::atan(x); };
    case Scalar::sinh: return [](T x) { return std::sinh(x); };
    case Scalar::cosh: return [](T x) { return std::cosh(x); };
    case Scalar::asinh: return [](T x) { return std::asinh(x); };
    case Scalar::acosh: return [](T x) { return std::acosh(x); };
    case Scalar::atanh: return [](T x) { return std::atanh(x); };
    case Scalar::floor: return [](T x) { return std::floor(x); };
    case Scalar::ceil: return [](T x) { return std::ceil(x); };
    case Scalar::round: return [](T x) { return std::rint(x); };
    default: unsupported("{} isn't defined for floats", name_of(op));
  }
}

/// Turns a remainder with the dividend's sign into one with the divisor's.
template <class T>
T with_divisors_sign(T remainder, T divisor) {
  return remainder != 0 && (remainder < T{}) != (divisor < T{}) ? remainder + divisor : remainder;
}

// Signed division of the lowest number by -1 traps, so these two treat -1 separately.
template <class T>
T quotient(T x, T y) {
  if (std::is_signed_v<T> && y == T(-1)) return static_cast<T>(-static_cast<uint64_t>(x));
  return y == 0 ? 0 : x / y;
}

template <class T>
T remainder(T x, T y) {
  return y == 0 || (std::is_signed_v<T> && y == T(-1)) ? 0 : x % y;
}

template <class T>
T floor_quotient(T x, T y) {
  const T rest = remainder(x, y);
  return quotient(x, y) - (with_divisors_sign(rest, y) != rest ? 1 : 0);
}

template <class T>
uint64_t integer_power(T base, int64_t exponent) {
  const bool is_unit = base == 1 || (std::is_signed_v<T> && base == T(-1));
  if (exponent < 0 && !is_unit) return 0;
  uint64_t power = 1;
  auto square = static_cast<uint64_t>(base);
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1, square *= square) {
    if ((bits & 1) != 0) power *= square;
  }
  return power;
}

/// Applies functions to the elements of one or two blocks of `T`.
template <class T>
struct Loops {
  const Block& a;
  const Block& b;
  const Block& result;

  template <class Result = T, class Function>
  void unary(const Function& function) const {
    const T* x = a.as<T>();
    Result* __restrict out = result.as<Result>();
    for (int64_t i = 0, count = result.count; i < count; ++i) out[i] = function(x[i]);
  }

  template <class Result = T, class Function>
  void binary(const Function& function) const {
    const T* x = a.as<T>();
    const T* y = b.as<T>();
    Result* __restrict out = result.as<Result>();
    for (int64_t i = 0, count = result.count; i < count; ++i) out[i] = function(x[i], y[i]);
  }
};

template <class T>
void compute_reals(Scalar op, const Loops<T>& each) {
  switch (op) {
    case Scalar::neg: return each.unary(std::negate());
    case Scalar::abs: return each.unary([](T x) { return std::abs(x); });
    case Scalar::sign: return each.unary([](T x) { return x > 0 ? T(1) : x < 0 ? T(-1) : x; });
    case Scalar::add: return each.binary(std::plus());
    case Scalar::sub: return each.binary(std::minus());
    case Scalar::mul: return each.binary(std::multiplies());
    case Scalar::div: return each.binary(std::divides());
    case Scalar::floor_div: return each.binary([](T x, T y) { return std::floor(x / y); });
    case Scalar::mod: return each.binary([](T x, T y) { return std::fmod(x, y); });
    case Scalar::floor_mod:
      return each.binary([](T x, T y) { return with_divisors_sign(std::fmod(x, y), y); });
    case Scalar::atan2: return each.binary([](T x, T y) { return std::atan2(x, y); });
    default: return each.unary(real_function<T>(op));
  }
}

template <class T>
void compute_integers(Scalar op, const Loops<T>& each) {
  // Unsigned arithmetic wraps, and gives the same bits.
  const Loops<uint64_t> bits{each.a, each.b, each.result};
  const uint64_t all_ones = each.a.dtype == DType::boolean ? 1 : UINT64_MAX;
  switch (op) {
    case Scalar::neg: return bits.unary(std::negate());
    case Scalar::abs: return each.unary([](T x) { return x < T{} ? quotient(x, T(-1)) : x; });
    case Scalar::sign: return each.unary([](T x) { return int{x > T{}} - int{x < T{}}; });
    case Scalar::floor:
    case Scalar::ceil:
    case Scalar::round: return bits.unary(std::identity());
    case Scalar::bit_not: return bits.unary([=](uint64_t x) { return x ^ all_ones; });
    case Scalar::add: return bits.binary(std::plus());
    case Scalar::sub: return bits.binary(std::minus());
    case Scalar::mul: return bits.binary(std::multiplies());
    case Scalar::div: return each.binary(quotient<T>);
    case Scalar::floor_div: return each.binary(floor_quotient<T>);
    case Scalar::mod: return each.binary(remainder<T>);
    case Scalar::floor_mod:
      return each.binary([](T x, T y) { return with_divisors_sign(remainder(x, y), y); });
    case Scalar::bit_and: return bits.binary(std::bit_and());
    case Scalar::bit_or: return bits.binary(std::bit_or());
    case Scalar::bit_xor: return bits.binary(std::bit_xor());
    case Scalar::shift_left:
      return bits.binary([](uint64_t x, uint64_t y) { return y < 64 ? x << y : 0; });
    case Scalar::shift_right:
      return each.binary([](T x, uint64_t y) { return y < 64 ? x >> y : (x >> 63) >> 1; });
    default: unsupported("{} isn't defined for {}", name_of(op), each.a.dtype);
  }
}

template <class T>
void compute_as(Scalar op, const Loops<T>& each) {
  switch (op) {
    case Scalar::is_nan: return each.template unary<int64_t>([](T x) { return std::isnan(x); });
    case Scalar::equal: return each.template binary<int64_t>(std::equal_to());
    case Scalar::less: return each.template binary<int64_t>(std::less());
    case Scalar::less_equal: return each.template binary<int64_t>(std::less_equal());
    case Scalar::min: return each.binary([](T x, T y) { return x < y || std::isnan(x) ? x : y; });
    case Scalar::max: return each.binary([](T x, T y) { return x > y || std::isnan(x) ? x : y; });
    default:
      if constexpr (std::is_floating_point_v<T>) {
        compute_reals(op, each);
      } else {
        compute_integers(op, each);
      }
  }
}

void power(const Block& base, const Block& exponent, const Block& result) {
  if (!is_float(base.dtype) && !is_float(exponent.dtype)) {
    if (base.dtype == DType::uint64) {
      return Loops<uint64_t>{base, exponent, result}.binary(integer_power<uint64_t>);
    }
    return Loops<int64_t>{base, exponent, result}.binary(integer_power<int64_t>);
  }
  std::array<double, Block::capacity> bases;
  std::array<double, Block::capacity> powers;
  const Block x{DType::float64, reinterpret_cast<std::byte*>(bases.data()), result.count};
  const Block y{DType::float64, reinterpret_cast<std::byte*>(powers.data()), result.count};
  cast(base, x);
  cast(exponent, y);
  for (int64_t i = 0; i < result.count; ++i) powers[i] = std::pow(bases[i], powers[i]);
  cast(y, result);
}

}  // namespace

void compute(Scalar op, const Block& a, const Block& b, const Block& result) {
  if (op == Scalar::pow) return power(a, b, result);
  a.visit([&]<class T>(T* /*values*/) { compute_as(op, Loops<T>{a, b, result}); });
}

}  // namespace falconet::ops
