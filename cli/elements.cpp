#include "elements.hpp"

#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>

namespace falconet::cli {
namespace {

/// A 16-bit float with a sign, then an exponent, then `mantissa_bits`.
template <int mantissa_bits>
struct ShortFloat {
  static constexpr int one = 1 << mantissa_bits;
  static constexpr int infinity = 0x8000 - one;
  static constexpr int least_exponent = 2 - (1 << (14 - mantissa_bits));

  explicit ShortFloat(double value) : bits(infinity | one / 2) {
    if (std::isnan(value)) return;
    const double magnitude = std::min(std::abs(value), 1e39);
    const int exponent = std::max(std::ilogb(magnitude), least_exponent);
    const auto mantissa = std::lrint(std::ldexp(magnitude, mantissa_bits - exponent));
    const auto unsigned_bits = int64_t{exponent - least_exponent} * one + mantissa;
    bits = std::min<int64_t>(unsigned_bits, infinity) | (std::signbit(value) ? 0x8000 : 0);
  }

  explicit operator double() const {
    const int unsigned_bits = bits & 0x7fff;
    if (unsigned_bits > infinity) return NAN;
    const int steps = std::max(unsigned_bits / one - 1, 0);
    const double magnitude =
        unsigned_bits == infinity
            ? INFINITY
            : std::ldexp(unsigned_bits - steps * one, steps + least_exponent - mantissa_bits);
    return bits & 0x8000 ? -magnitude : magnitude;
  }

  uint16_t bits;
};

/// Calls `visit` with a null pointer to the C++ type of `dtype`.
template <class Visit>
void with_type(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::float32: return visit(static_cast<float*>(nullptr));
    case DType::float16: return visit(static_cast<ShortFloat<10>*>(nullptr));
    case DType::bfloat16: return visit(static_cast<ShortFloat<7>*>(nullptr));
    case DType::float64: return visit(static_cast<double*>(nullptr));
    case DType::boolean: return visit(static_cast<bool*>(nullptr));
    case DType::int8: return visit(static_cast<int8_t*>(nullptr));
    case DType::uint8: return visit(static_cast<uint8_t*>(nullptr));
    case DType::int16: return visit(static_cast<int16_t*>(nullptr));
    case DType::uint16: return visit(static_cast<uint16_t*>(nullptr));
    case DType::int32: return visit(static_cast<int32_t*>(nullptr));
    case DType::uint32: return visit(static_cast<uint32_t*>(nullptr));
    case DType::int64: return visit(static_cast<int64_t*>(nullptr));
    case DType::uint64: return visit(static_cast<uint64_t*>(nullptr));
    case DType::complex64: return visit(static_cast<std::complex<float>*>(nullptr));
  }
}

double widen(std::complex<float> element) { return std::abs(element); }

template <class T>
double widen(T element) {
  return static_cast<double>(element);
}

template <class T>
T nearest(double value) {
  if constexpr (std::is_integral_v<T>) {
    using Limits = std::numeric_limits<T>;
    if (value >= static_cast<double>(Limits::max())) return Limits::max();
    return value > static_cast<double>(Limits::min()) ? static_cast<T>(std::rint(value))
                                                      : Limits::min();
  } else {
    return T(value);
  }
}

/// Finds the scale and zero point of each element of a tensor; 1 and 0 if it isn't quantised.
class Scaling {
 public:
  Scaling(const Shape& shape, const std::optional<Quantisation>& quantisation)
      : quantisation_(quantisation.value_or(Quantisation{{1}, {0}})) {
    for (size_t axis = quantisation_.axis + 1; axis < shape.size(); ++axis) stride_ *= shape[axis];
  }

  double scale(size_t index) const { return quantisation_.scales.at(channel(index)); }
  double zero_point(size_t index) const { return quantisation_.zero_points.at(channel(index)); }

 private:
  size_t channel(size_t index) const {
    const size_t channels = quantisation_.scales.size();
    return channels > 1 ? index / stride_ % channels : 0;
  }

  Quantisation quantisation_;
  size_t stride_ = 1;
};

template <class Real>
void assign_nearest(Tensor& tensor, std::span<const Real> values,
                    const std::optional<Quantisation>& quantisation) {
  const Scaling scaling(tensor.shape(), quantisation);
  const auto stored = [&](size_t i) -> double {
    if (!quantisation) return values[i];
    return std::rint(values[i] / scaling.scale(i)) + scaling.zero_point(i);
  };
  with_type(tensor.dtype(), [&]<class T>(T*) {
    auto* elements = static_cast<T*>(tensor.data());
    for (size_t i = 0; i < tensor.size(); ++i) elements[i] = nearest<T>(stored(i));
  });
}

}  // namespace

bool is_floating(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float16 || dtype == DType::bfloat16 ||
         dtype == DType::float64 || dtype == DType::complex64;
}

std::vector<double> real_values(const Tensor& tensor,
                                const std::optional<Quantisation>& quantisation) {
  std::vector<double> values(tensor.size());
  with_type(tensor.dtype(), [&]<class T>(T*) {
    const auto* elements = static_cast<const T*>(tensor.data());
    for (size_t i = 0; i < values.size(); ++i) values[i] = widen(elements[i]);
  });
  const Scaling scaling(tensor.shape(), quantisation);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = (values[i] - scaling.zero_point(i)) * scaling.scale(i);
  }
  return values;
}

void assign(Tensor& tensor, std::span<const float> values,
            const std::optional<Quantisation>& quantisation) {
  assign_nearest(tensor, values, quantisation);
}

void assign(Tensor& tensor, std::span<const double> values,
            const std::optional<Quantisation>& quantisation) {
  assign_nearest(tensor, values, quantisation);
}

}  // namespace falconet::cli
