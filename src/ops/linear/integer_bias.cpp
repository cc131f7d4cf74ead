#include "ops/linear/integer_bias.hpp"

#include <algorithm>
#include <cmath>

namespace falconet::ops {
namespace {

/// TFLite's converter gives a dead channel a bias of about 2^30, which leaves room for the sum.
constexpr double most_bias_units = 0x1.01p30;

/// Divides each channel's weights by its factor. Returns, for each channel, the most that rounding
/// them can move a sum, in its old units.
std::vector<double> coarsen(std::vector<int64_t>& values, const Type& type,
                            const std::vector<double>& factors) {
  constexpr double largest_activation = 255;
  const int64_t inner = element_count(type.shape, type.quantisation->axis + 1, type.rank());
  std::vector<double> errors(factors.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t channel = i / inner % std::ssize(factors);
    const int64_t zero_point = type.quantisation->zero_points[channel];
    const auto weight = static_cast<double>(values[i] - zero_point);
    const double rounded = std::nearbyint(weight / factors[channel]);
    errors[channel] += largest_activation * std::abs(rounded * factors[channel] - weight);
    values[i] = static_cast<int64_t>(rounded) + zero_point;
  }
  return errors;
}

}  // namespace

std::optional<IntegerBias> integer_bias(const std::vector<double>& bias, const ElementType& x,
                                        Value weights, const ElementType& target) {
  const Type& type = weights.type();
  const int64_t channels = std::ssize(bias);
  const auto unit_of = [&](int64_t channel) { return double{x.scale()} * type.scale(channel); };
  std::vector<double> factors(channels, 1);
  for (int64_t i = 0; i < channels; ++i) {
    const double excess = std::abs(bias[i]) / unit_of(i) / most_bias_units;
    if (!(excess < 0x1p60)) return {};
    if (excess >= 1) factors[i] = std::exp2(std::floor(std::log2(excess)) + 1);
  }

  IntegerBias result{.weights = type.element()};
  std::vector<double> errors(channels);
  if (std::ranges::any_of(factors, [](double factor) { return factor > 1; })) {
    if (!type.is_per_axis() || !weights.is_constant()) return {};
    Quantisation coarser = *type.quantisation;
    for (int64_t i = 0; i < channels; ++i) {
      coarser.scales[i] *= static_cast<float>(factors[i]);
      if (!std::isfinite(coarser.scales[i])) return {};
    }
    result.weights.quantisation = share(std::move(coarser));
    result.coarsened = weights.integers();
    errors = coarsen(result.coarsened, type, factors);
  }
  for (int64_t i = 0; i < channels; ++i) {
    const double unit = unit_of(i) * factors[i];
    const double units = std::nearbyint(bias[i] / unit);
    if (!(std::abs(units * unit - bias[i]) + errors[i] * unit_of(i) < target.scale() / 16))
      return {};
    result.units.push_back(static_cast<int64_t>(units));
  }
  return result;
}

}  // namespace falconet::ops
