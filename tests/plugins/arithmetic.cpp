#include "arithmetic.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace mock {
namespace {

using Tensor = falconet_plugin_tensor;
using Index = std::vector<int64_t>;

int64_t product(const Tensor& tensor, int from = 0) {
  int64_t size = 1;
  for (int axis = from; axis < tensor.rank; ++axis) size *= tensor.shape[axis];
  return size;
}

/// Calls `visit` with each index below `extents`, in row-major order.
template <class Visit>
void for_each_index(const Index& extents, const Visit& visit) {
  for (Index index(extents.size());;) {
    visit(index);
    size_t axis = extents.size();
    while (axis > 0 && ++index[axis - 1] == extents[axis - 1]) index[--axis] = 0;
    if (axis == 0) return;
  }
}

/// A tensor's elements. An index may have more axes than it, and is broadcast.
struct Array {
  const Tensor& tensor;
  const Reals& reals;

  int64_t extent(int axis) const { return tensor.shape[axis < 0 ? axis + tensor.rank : axis]; }
  Index shape() const { return {tensor.shape, tensor.shape + tensor.rank}; }
  int64_t offset(const Index& index) const {
    int64_t flat = 0;
    for (int axis = 0; axis < tensor.rank; ++axis) {
      const int64_t position = index[index.size() - tensor.rank + axis];
      flat = flat * extent(axis) + (extent(axis) == 1 ? 0 : position);
    }
    return flat;
  }
  bool holds(const Index& index) const {
    for (int axis = 0; axis < tensor.rank; ++axis) {
      if (index[axis] < 0 || index[axis] >= extent(axis)) return false;
    }
    return true;
  }
  double operator[](const Index& index) const { return reals[offset(index)]; }
};

/// Computes the elements of one layer.
class Computation {
 public:
  Computation(const falconet_plugin_layer& layer, const std::vector<Reals>& values)
      : layer_(layer), a_(layer.attributes), kind_(layer.kind), values_(values) {}

  double element(const Index& at) const {
    if (kind_ <= FALCONET_LAYER_CONV_TRANSPOSE) return bias(at) + convolve(at);
    if (kind_ == FALCONET_LAYER_MATMUL) return bias(at) + multiply(at);
    if (kind_ <= FALCONET_LAYER_AVERAGE_POOL) return pool(at);
    if (kind_ <= FALCONET_LAYER_RMS_NORM) return reduce(at);
    if (kind_ <= FALCONET_LAYER_RESIZE_LINEAR) return resize(at);
    if (kind_ <= FALCONET_LAYER_PAD) return move(at);
    return layer_.input_count == 2 ? binary(input(0)[at], input(1)[at]) : unary(input(0)[at]);
  }

 private:
  Array input(int i) const { return {*layer_.inputs[i], values_[layer_.inputs[i]->index]}; }
  double bias(const Index& at) const {
    return layer_.input_count == 3 ? input(2).reals[at.back()] : 0;
  }

  Index window() const {
    Index sizes;
    for (int axis = 0; axis < layer_.output->rank - 2; ++axis)
      sizes.push_back(a_.window[axis].size);
    return sizes;
  }

  /// Where a tap reads. A transposed convolution's tap that reads nothing gets position -1.
  Index tapped(Index at, const Index& tap) const {
    for (size_t axis = 0; axis < tap.size(); ++axis) {
      const falconet_window_axis& w = a_.window[axis];
      const int64_t shift = tap[axis] * w.dilation - w.before;
      int64_t& p = at[axis + 1];
      if (kind_ == FALCONET_LAYER_CONV_TRANSPOSE) {
        p = (p - shift) % w.stride == 0 ? (p - shift) / w.stride : -1;
      } else {
        p = p * w.stride + shift;
      }
    }
    return at;
  }

  double convolve(const Index& at) const {
    const Array x = input(0), weights = input(1);
    const int64_t depth = weights.extent(-1);
    int64_t next = at.back() * product(weights.tensor, 1);
    double sum = 0;
    for_each_index(window(), [&](const Index& tap) {
      Index source = tapped(at, tap);
      source.back() = at.back() / (weights.extent(0) / a_.groups) * depth;
      if (x.holds(source)) {
        const int64_t first = x.offset(source);
        for (int64_t k = 0; k < depth; ++k) sum += x.reals[first + k] * weights.reals[next + k];
      }
      next += depth;
    });
    return sum;
  }

  double multiply(const Index& at) const {
    const Array left = input(0), right = input(1);
    Index i = at, j = at;
    const size_t last = at.size() - 1;
    if (a_.transposed[0]) i[last] = at[last - 1];
    if (a_.transposed[1]) j[last - 1] = at[last];
    double sum = 0;
    for (int64_t k = 0; k < left.extent(a_.transposed[0] ? -2 : -1); ++k) {
      i[a_.transposed[0] ? last - 1 : last] = j[a_.transposed[1] ? last : last - 1] = k;
      sum += left[i] * right[j];
    }
    return sum;
  }

  double pool(const Index& at) const {
    const Array x = input(0);
    double largest = -HUGE_VAL, sum = 0, count = 0;
    for_each_index(window(), [&](const Index& tap) {
      const Index source = tapped(at, tap);
      bool counts = true;
      for (int axis = 0; axis < std::ssize(tap); ++axis) {
        counts &= source[axis + 1] >= -a_.window[axis].counted_before &&
                  source[axis + 1] < x.extent(axis + 1) + a_.window[axis].counted_after;
      }
      count += counts;
      if (!x.holds(source)) return;
      largest = std::max(largest, x[source]);
      sum += x[source];
    });
    return kind_ == FALCONET_LAYER_MAX_POOL ? largest : sum / std::max(count, 1.0);
  }

  struct Statistics {
    double sum = 0, mean = 0, least = HUGE_VAL, largest = -HUGE_VAL;
    double variance = 0, mean_square = 0, exponentials = 0;
  };

  /// Of the elements of x that differ from `at` only along the layer's axes.
  const Statistics& statistics(Index at) const {
    const Array x = input(0);
    Index extents;
    for (int i = 0; i < a_.axis_count; ++i) {
      extents.push_back(x.extent(a_.axes[i]));
      at[a_.axes[i]] = 0;
    }
    statistics_.resize(x.reals.size());
    Statistics& s = statistics_[x.offset(at)];
    if (s.least <= s.largest) return s;
    Reals row;
    for_each_index(extents, [&](const Index& within) {
      for (int i = 0; i < a_.axis_count; ++i) at[a_.axes[i]] = within[i];
      row.push_back(x[at]);
    });
    const auto count = static_cast<double>(row.size());
    for (const double v : row) s.sum += v;
    s.mean = s.sum / count;
    s.least = std::ranges::min(row);
    s.largest = std::ranges::max(row);
    for (const double v : row) {
      s.variance += (v - s.mean) * (v - s.mean) / count;
      s.mean_square += v * v / count;
      s.exponentials += std::exp(a_.beta * (v - s.largest));
    }
    return s;
  }

  double reduce(const Index& at) const {
    const Statistics& s = statistics(at);
    const double x = input(0)[at];
    switch (kind_) {
      case FALCONET_LAYER_REDUCE_SUM: return s.sum;
      case FALCONET_LAYER_REDUCE_MEAN: return s.mean;
      case FALCONET_LAYER_REDUCE_MIN: return s.least;
      case FALCONET_LAYER_REDUCE_MAX: return s.largest;
      case FALCONET_LAYER_SOFTMAX: return std::exp(a_.beta * (x - s.largest)) / s.exponentials;
      case FALCONET_LAYER_LAYER_NORM: return (x - s.mean) / std::sqrt(s.variance + a_.epsilon);
      default: return x / std::sqrt(s.mean_square + a_.epsilon);
    }
  }

  double resize(Index at, int axis = 1) const {
    if (axis == 3) return input(0)[at];
    const auto m = static_cast<double>(input(0).extent(axis));
    const auto n = static_cast<double>(layer_.output->shape[axis]);
    const auto p = static_cast<double>(at[axis]);
    const double conventions[] = {(p + 0.5) * m / n - 0.5, p * (m - 1) / std::max(n - 1, 1.0),
                                  p * m / n};
    const double position = std::clamp(conventions[a_.coordinates], 0.0, m - 1);
    const auto sample = [&](double source) {
      at[axis] = static_cast<int64_t>(source);
      return resize(at, axis + 1);
    };
    if (kind_ == FALCONET_LAYER_RESIZE_NEAREST)
      return sample(a_.coordinates == FALCONET_RESIZE_ASYMMETRIC ? position : std::round(position));
    const double low = std::floor(position);
    return std::lerp(sample(low), sample(std::ceil(position)), position - low);
  }

  double move(const Index& at) const {
    const Array x = input(0);
    if (kind_ == FALCONET_LAYER_RESHAPE) return x.reals[Array{*layer_.output, x.reals}.offset(at)];
    Index source = at;
    if (kind_ == FALCONET_LAYER_CONCAT) {
      int part = 0;
      while (!input(part).holds(source)) source[a_.axes[0]] -= input(part++).extent(a_.axes[0]);
      return input(part)[source];
    }
    for (size_t i = 0; i < at.size(); ++i) {
      if (kind_ == FALCONET_LAYER_TRANSPOSE) source[a_.axes[i]] = at[i];
      if (kind_ == FALCONET_LAYER_SLICE) source[i] = a_.starts[i] + at[i] * a_.steps[i];
      if (kind_ == FALCONET_LAYER_PAD) source[i] = at[i] - a_.starts[i];
    }
    return x.holds(source) ? x[source] : a_.fill;
  }

  double binary(double x, double y) const {
    switch (kind_) {
      case FALCONET_LAYER_ADD: return x + y;
      case FALCONET_LAYER_SUB: return x - y;
      case FALCONET_LAYER_MUL: return x * y;
      case FALCONET_LAYER_DIV: return x / y;
      case FALCONET_LAYER_MIN: return std::min(x, y);
      case FALCONET_LAYER_MAX: return std::max(x, y);
      case FALCONET_LAYER_POW: return std::pow(x, y);
      default: return x < 0 ? x * y : x;
    }
  }

  double unary(double x) const {
    const double cubic = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
    switch (kind_) {
      case FALCONET_LAYER_CLAMP: return std::min(std::max(x, a_.low), a_.high);
      case FALCONET_LAYER_LEAKY_RELU: return x < 0 ? x * a_.alpha : x;
      case FALCONET_LAYER_ELU: return x < 0 ? std::expm1(x) * a_.alpha : x;
      case FALCONET_LAYER_HARD_SIGMOID: return std::clamp(x * a_.alpha + a_.beta, 0.0, 1.0);
      case FALCONET_LAYER_HARD_SWISH: return x * std::clamp(x / 6 + 0.5, 0.0, 1.0);
      case FALCONET_LAYER_SILU: return x / (1 + std::exp(-x));
      case FALCONET_LAYER_GELU: return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
      case FALCONET_LAYER_GELU_TANH: return x / 2 * (1 + std::tanh(cubic));
      case FALCONET_LAYER_SOFTPLUS: return std::log1p(std::exp(x));
      case FALCONET_LAYER_SIGMOID: return 1 / (1 + std::exp(-x));
      case FALCONET_LAYER_TANH: return std::tanh(x);
      case FALCONET_LAYER_ABS: return std::abs(x);
      case FALCONET_LAYER_NEG: return -x;
      case FALCONET_LAYER_SQRT: return std::sqrt(x);
      case FALCONET_LAYER_RSQRT: return 1 / std::sqrt(x);
      case FALCONET_LAYER_EXP: return std::exp(x);
      case FALCONET_LAYER_LOG: return std::log(x);
      default: return x;
    }
  }

  const falconet_plugin_layer& layer_;
  const falconet_layer_attributes& a_;
  falconet_layer_kind kind_;
  const std::vector<Reals>& values_;
  /// By the offset of a row's first element.
  mutable std::vector<Statistics> statistics_;
};

/// Calls `visit` with the data as a pointer to its elements.
template <class Visit>
void with_elements(falconet_dtype dtype, void* data, const Visit& visit) {
  if (dtype == FALCONET_FLOAT32) visit(static_cast<float*>(data));
  if (dtype == FALCONET_INT8) visit(static_cast<int8_t*>(data));
  if (dtype == FALCONET_UINT8) visit(static_cast<uint8_t*>(data));
  if (dtype == FALCONET_INT16) visit(static_cast<int16_t*>(data));
  if (dtype == FALCONET_INT32) visit(static_cast<int32_t*>(data));
  if (dtype == FALCONET_INT64) visit(static_cast<int64_t*>(data));
}

}  // namespace

Reals load(const Tensor& tensor, const void* data) {
  Reals reals(product(tensor));
  with_elements(tensor.dtype, const_cast<void*>(data),
                [&](const auto* elements) { std::copy_n(elements, reals.size(), reals.begin()); });
  const int64_t stride = product(tensor, tensor.quantised_axis + 1);
  for (int64_t i = 0; tensor.scale_count > 0 && i < std::ssize(reals); ++i) {
    const int64_t channel = i / stride % tensor.scale_count;
    reals[i] = (reals[i] - tensor.zero_points[channel]) * tensor.scales[channel];
  }
  return reals;
}

void store(const Tensor& tensor, const Reals& reals, void* data) {
  with_elements(tensor.dtype, data, [&]<class T>(T* elements) {
    for (double real : reals) {
      if (tensor.scale_count > 0) real = std::rint(real / tensor.scales[0]) + tensor.zero_points[0];
      if constexpr (std::is_integral_v<T>) {
        real = std::clamp<double>(std::rint(real), std::numeric_limits<T>::min(),
                                  static_cast<double>(std::numeric_limits<T>::max()));
      }
      *elements++ = static_cast<T>(real);
    }
  });
}

Reals compute(const falconet_plugin_layer& layer, const std::vector<Reals>& values) {
  const Computation computation(layer, values);
  Reals result;
  for_each_index(Array{*layer.output, result}.shape(),
                 [&](const Index& at) { result.push_back(computation.element(at)); });
  return result;
}

}  // namespace mock
