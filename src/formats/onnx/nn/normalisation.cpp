// Batch, instance, group, layer, RMS, Lp and mean-variance normalisation, LRN, and the softmax
// family: Softmax, LogSoftmax and Hardmax.

#include "ops/reduction/normalisation.hpp"

#include <cmath>
#include <numeric>

#include "formats/onnx/shared_translations.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;
using Axes = std::vector<int64_t>;

Axes axes_from(int first, Value x) {
  Axes axes(std::max(x.rank() - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

float epsilon_of(const LayerContext& layer) { return layer.real("epsilon", 1e-5F); }

/// `stash_type` sets the precision of the statistics, which here are always float32 or wider.
void ignore_stash_type(const LayerContext& layer) { layer.ignore({"stash_type"}); }

struct Moments {
  Value mean;
  Value variance;
};

/// Without `centred`, the variance is the mean of the squares, as RMS norm needs.
Moments moments(Value x, const Axes& axes, bool centred = true) {
  const Value mean = reduce(Reduction::mean, x, axes, true);
  const Value distance = centred ? x - mean : x;
  return {mean, reduce(Reduction::mean, distance * distance, axes, true)};
}

/// Multiplies by the layer's second input and adds its third. Each has an element for each index
/// along x's axis 1.
Value scale_and_shift(const LayerContext& layer, Value x) {
  SymShape along(x.rank() - 1, 1);
  along.at(0) = x.dim(1);
  return x * cast(reshape(layer.input(1), along), x.dtype()) +
         cast(reshape(layer.input(2), along), x.dtype());
}

/// The inputs are X, scale, B, mean and var. In training mode it normalises by the batch's own
/// statistics, and also outputs the updated running mean and variance, and then the batch's.
Values translate_batch_normalisation(const LayerContext& layer) {
  // Without `spatial`, each element of a sample has statistics of its own.
  const bool flat = !layer.flag("spatial", true) || layer.input(0).rank() == 1;
  const Value x = flat ? reshape(layer.input(0), {layer.input(0).dim(0), layer.input(1).size()})
                       : layer.input(0);
  const auto normalised = [&](Value mean, Value variance) {
    return reshape(
        batch_norm(x, 1, layer.input(1), layer.input(2), mean, variance, epsilon_of(layer)),
        layer.input(0).shape());
  };
  const bool training = layer.opset >= 14 ? layer.flag("training_mode") : layer.wants_output(1);
  const double momentum = layer.real("momentum", 0.9F);  // Only the running statistics use it.
  if (!training) return {normalised(layer.input(3), layer.input(4))};

  Axes axes = axes_from(2, x);
  axes.push_back(0);
  const auto [mean, variance] = moments(widened(x), axes);
  const auto like = [](Value seen, Value stored) {
    return cast(reshape(seen, stored.shape()), stored.dtype());
  };
  const auto running = [&](Value seen, Value stored) {
    const Value promoted = widened(stored);
    return like(promoted * momentum + like(seen, promoted) * (1 - momentum), stored);
  };
  return {normalised(mean, variance), running(mean, layer.input(3)),
          running(variance, layer.input(4)), like(mean, layer.input(3)),
          like(variance, layer.input(4))};
}

Value translate_instance_normalisation(const LayerContext& layer) {
  require(layer.input(0).rank() >= 2, "{} has no axis of channels", layer.input(0).type());
  const Value y =
      normalise(widened(layer.input(0)), axes_from(2, layer.input(0)), epsilon_of(layer));
  return cast(scale_and_shift(layer, y), layer.input(0).dtype());
}

Value translate_group_normalisation(const LayerContext& layer) {
  const Value x = layer.input(0);
  ignore_stash_type(layer);
  const int64_t groups = layer.integer("num_groups");
  require(groups > 0 && x.dim(1) % groups == 0, "{} channels don't make {} groups", x.dim(1),
          groups);
  const SymShape grouped{x.dim(0), groups, element_count(x.shape(), 1, x.rank()) / groups};
  const Value y = normalise(reshape(widened(x), grouped), {2}, epsilon_of(layer));
  // Before opset 21, the scale and bias have an element for each group.
  const bool per_group = layer.opset < 21 && layer.input(1).size() == groups;
  return cast(reshape(scale_and_shift(layer, per_group ? y : reshape(y, x.shape())), x.shape()),
              x.dtype());
}

Values translate_layer_normalisation(const LayerContext& layer) {
  Values results =
      layer_norm(layer.input(0), layer.integer("axis", -1), layer.input(1), layer.input(2),
                 epsilon_of(layer), true, layer.wants_output(1) || layer.wants_output(2));
  const int64_t stash_type = layer.integer("stash_type", 1);
  for (Value& statistic : std::span(results).subspan(1)) {
    if (statistic) statistic = cast(statistic, dtype_from(stash_type));
  }
  return results;
}

/// RMSNormalization, and ONNX Runtime's SimplifiedLayerNormalization, which is in the default
/// domain.
Values translate_rms_normalisation(const LayerContext& layer) {
  ignore_stash_type(layer);
  const Values results = layer_norm(layer.input(0), layer.integer("axis", -1), layer.input(1), {},
                                    epsilon_of(layer), false, layer.wants_output(1));
  return {results.front(), results.back()};
}

/// x / norm(x, p) along an axis. A vector of zeros stays zero.
Value translate_lp_normalisation(const LayerContext& layer) {
  const int64_t p = layer.integer("p", 2);
  require(p == 1 || p == 2, "p is {}, but must be 1 or 2", p);
  const Axes axes{layer.integer("axis", -1)};
  const auto over = [](Value x, Value divisor) {
    return x / ops::select(map(Scalar::equal, {divisor, scalar_like(x, 0)}), scalar_like(x, 1),
                           divisor);
  };
  // Dividing by the largest element first keeps the squares from overflowing or underflowing.
  Value x = widened(layer.input(0));
  x = over(x, reduce(Reduction::max, map(Scalar::abs, {x}), axes, true));
  const Value sum = reduce(Reduction::sum, p == 1 ? map(Scalar::abs, {x}) : x * x, axes, true);
  return cast(over(x, p == 1 ? sum : map(Scalar::sqrt, {sum})), layer.input(0).dtype());
}

Value translate_lrn(const LayerContext& layer) {
  const int64_t size = layer.integer("size");
  require(size > 0, "the size is {}, but must be positive", size);
  return local_response_norm(layer.input(0), 1, (size - 1) / 2, size / 2, layer.real("bias", 1),
                             layer.real("alpha", 1e-4F) / static_cast<float>(size),
                             layer.real("beta", 0.75F));
}

/// (x - mean) / (sqrt(variance) + epsilon). Before opset 9 this was an experimental operator with
/// two flags, which are read as ONNX Runtime reads them.
Value translate_mean_variance_normalisation(const LayerContext& layer) {
  const Value x = widened(layer.input(0));
  const bool is_old = layer.opset < 9;
  Axes default_axes = is_old && layer.flag("across_channels") ? Axes{0, 1, 2, 3} : Axes{0, 2, 3};
  std::erase_if(default_axes, [&](int64_t axis) { return axis >= x.rank(); });
  const auto [mean, variance] =
      moments(x, layer.integers("axes", layer.has("axes") ? axes_from(0, x) : default_axes));
  if (is_old && !layer.flag("normalize_variance", true)) {
    return cast(x - mean, layer.input(0).dtype());
  }
  return cast((x - mean) / (map(Scalar::sqrt, {variance}) + layer.real("epsilon", 1e-9F)),
              layer.input(0).dtype());
}

/// Before opset 13, the softmax family works on all the axes from `axis` on, as if they were one.
template <class Function>
Value along_rows(int64_t opset, int64_t axis, Value x, const Function& function) {
  const int first = normalise_axis(axis, x.rank());
  if (opset >= 13 || first == x.rank() - 1) return function(x, first);
  const SymShape rows{element_count(x.shape(), 0, first),
                      element_count(x.shape(), first, x.rank())};
  return reshape(function(reshape(x, rows), 1), x.shape());
}

int64_t softmax_axis(const LayerContext& layer) {
  return layer.integer("axis", layer.opset >= 13 ? -1 : 1);
}

Value hardmax(Value x, int64_t axis) {
  if (x.size() == 0) return x;
  return one_hot(arg_reduce(Reduction::arg_max, x, axis, false), x.dim(axis), axis,
                 scalar_like(x, 1), scalar_like(x, 0));
}

}  // namespace

Value softmax_in_opset(int64_t opset, int64_t axis, Value x,
                       const std::optional<ElementType>& output) {
  return along_rows(opset, axis, x,
                    [&](Value rows, int along) { return softmax(rows, along, 1, output); });
}

Values layer_norm(Value x, int64_t axis, Value scale, Value shift, float epsilon, bool centred,
                  bool statistics) {
  const Axes axes = axes_from(normalise_axis(axis, x.rank()), x);
  const Value promoted = widened(x);
  Value y = normalise(promoted, axes, epsilon, centred) * cast(scale, promoted.dtype());
  if (shift) y = y + cast(shift, promoted.dtype());
  require(y.shape() == x.shape(), "the scale and bias don't broadcast to {}", x.type());
  y = cast(y, scale.dtype());
  if (!statistics) return {y, {}, {}};
  const auto [mean, variance] = moments(promoted, axes, centred);
  return {y, cast(mean, DType::float32),
          cast(1 / map(Scalar::sqrt, {variance + epsilon}), DType::float32)};
}

OperatorTable normalisation_operators() {
  return {
      {"BatchNormalization", translate_batch_normalisation},
      {"GroupNormalization", translate_group_normalisation},
      {"Hardmax",
       [](const LayerContext& layer) {
         return along_rows(layer.opset, softmax_axis(layer), layer.input(0), hardmax);
       }},
      {"InstanceNormalization", translate_instance_normalisation},
      {"LRN", translate_lrn},
      {"LayerNormalization", translate_layer_normalisation},
      {"LogSoftmax",
       [](const LayerContext& layer) {
         return along_rows(layer.opset, softmax_axis(layer), layer.input(0), log_softmax);
       }},
      {"LpNormalization", translate_lp_normalisation},
      {"MeanVarianceNormalization", translate_mean_variance_normalisation},
      {"RMSNormalization", translate_rms_normalisation},
      {"SimplifiedLayerNormalization", translate_rms_normalisation},
      {"Softmax",
       [](const LayerContext& layer) {
         return softmax_in_opset(layer.opset, softmax_axis(layer), layer.input(0));
       }},
  };
}

}  // namespace falconet::onnx
