#include "ops/reduction/normalisation.hpp"

#include <cmath>
#include <numeric>

#include "formats/onnx/nn/layers.hpp"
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

float epsilon_of(const Site& n) { return n.real("epsilon", 1e-5F); }

/// `stash_type` asks for a precision of the statistics, which are always in float32 or wider here.
void ignore_stash_type(const Site& n) { n.ignore({"stash_type"}); }

struct Moments {
  Value mean;
  Value variance;
};

Moments moments(Value x, const Axes& axes, bool centred = true) {
  const Value mean = reduce(Reduction::mean, x, axes, true);
  const Value distance = centred ? x - mean : x;
  return {mean, reduce(Reduction::mean, distance * distance, axes, true)};
}

/// Applies the node's second and third inputs, which have an element for each index of x's axis 1.
Value scale_and_shift(const Site& n, Value x) {
  Shape along(x.rank() - 1, 1);
  along.at(0) = x.dim(1);
  return x * cast(reshape(n[1], along), x.dtype()) + cast(reshape(n[2], along), x.dtype());
}

Values batch_normalisation(const Site& n) {
  // Without `spatial`, each element of a sample has statistics of its own.
  const bool flat = !n.flag("spatial", true) || n[0].rank() == 1;
  const Value x = flat ? reshape(n[0], {n[0].dim(0), n[1].size()}) : n[0];
  const auto normalised = [&](Value mean, Value variance) {
    return reshape(batch_norm(x, 1, n[1], n[2], mean, variance, epsilon_of(n)), n[0].shape());
  };
  const bool training = n.opset >= 14 ? n.flag("training_mode") : n.wants(1);
  const double momentum = n.real("momentum", 0.9F);  // Only the running statistics use it.
  if (!training) return {normalised(n[3], n[4])};

  Axes axes = axes_from(2, x);
  axes.push_back(0);
  const auto [mean, variance] = moments(widened(x), axes);
  const auto like = [](Value seen, Value stored) {
    return cast(reshape(seen, stored.shape()), stored.dtype());
  };
  const auto running = [&](Value seen, Value stored) {
    const Value wide = widened(stored);
    return like(wide * momentum + like(seen, wide) * (1 - momentum), stored);
  };
  return {normalised(mean, variance), running(mean, n[3]), running(variance, n[4]),
          like(mean, n[3]), like(variance, n[4])};
}

Value instance_normalisation(const Site& n) {
  require(n[0].rank() >= 2, "{} has no axis of channels", n[0].type());
  const Value y = normalise(widened(n[0]), axes_from(2, n[0]), epsilon_of(n));
  return cast(scale_and_shift(n, y), n[0].dtype());
}

Value group_normalisation(const Site& n) {
  const Value x = n[0];
  ignore_stash_type(n);
  const int64_t groups = n.integer("num_groups");
  require(groups > 0 && x.dim(1) % groups == 0, "{} channels don't make {} groups", x.dim(1),
          groups);
  const Shape grouped{x.dim(0), groups, element_count(x.shape(), 1, x.rank()) / groups};
  const Value y = normalise(reshape(widened(x), grouped), {2}, epsilon_of(n));
  // Before opset 21, the scale and bias have an element for each group.
  const bool per_group = n.opset < 21 && n[1].size() == groups;
  return cast(reshape(scale_and_shift(n, per_group ? y : reshape(y, x.shape())), x.shape()),
              x.dtype());
}

Values layer_normalisation(const Site& n) {
  Values results = layer_norm(n[0], n.integer("axis", -1), n[1], n[2], epsilon_of(n), true,
                              n.wants(1) || n.wants(2));
  const int64_t stash_type = n.integer("stash_type", 1);
  for (Value& statistic : std::span(results).subspan(1)) {
    if (statistic) statistic = cast(statistic, dtype_from(stash_type));
  }
  return results;
}

/// Also ONNX Runtime's SimplifiedLayerNormalization, which it puts in the default domain.
Values rms_normalisation(const Site& n) {
  ignore_stash_type(n);
  const Values results =
      layer_norm(n[0], n.integer("axis", -1), n[1], {}, epsilon_of(n), false, n.wants(1));
  return {results.front(), results.back()};
}

Value lp_normalisation(const Site& n) {
  const int64_t p = n.integer("p", 2);
  require(p == 1 || p == 2, "p is {}, but must be 1 or 2", p);
  const Axes axes{n.integer("axis", -1)};
  const auto over = [](Value x, Value divisor) {
    return x / ops::select(map(Scalar::equal, {divisor, scalar_like(x, 0)}), scalar_like(x, 1),
                           divisor);
  };
  // Relative to the largest element, the powers neither overflow nor vanish.
  Value x = widened(n[0]);
  x = over(x, reduce(Reduction::max, map(Scalar::abs, {x}), axes, true));
  const Value sum = reduce(Reduction::sum, p == 1 ? map(Scalar::abs, {x}) : x * x, axes, true);
  return cast(over(x, p == 1 ? sum : map(Scalar::sqrt, {sum})), n[0].dtype());
}

Value lrn(const Site& n) {
  const int64_t size = n.integer("size");
  require(size > 0, "the size is {}, but must be positive", size);
  return local_response_norm(n[0], 1, (size - 1) / 2, size / 2, n.real("bias", 1),
                             n.real("alpha", 1e-4F) / static_cast<float>(size),
                             n.real("beta", 0.75F));
}

/// Before opset 9 this was an experimental operator with two flags, which are read as ONNX Runtime
/// reads them.
Value mean_variance_normalisation(const Site& n) {
  const Value x = widened(n[0]);
  const bool is_old = n.opset < 9;
  Axes usual = is_old && n.flag("across_channels") ? Axes{0, 1, 2, 3} : Axes{0, 2, 3};
  std::erase_if(usual, [&](int64_t axis) { return axis >= x.rank(); });
  const auto [mean, variance] =
      moments(x, n.integers("axes", n.has("axes") ? axes_from(0, x) : usual));
  if (is_old && !n.flag("normalize_variance", true)) return cast(x - mean, n[0].dtype());
  return cast((x - mean) / (map(Scalar::sqrt, {variance}) + n.real("epsilon", 1e-9F)),
              n[0].dtype());
}

/// Before opset 13, the softmax family works on all the axes from `axis` on, as if they were one.
template <class Function>
Value along_rows(int64_t opset, int64_t axis, Value x, const Function& function) {
  const int first = normalise_axis(axis, x.rank());
  if (opset >= 13 || first == x.rank() - 1) return function(x, first);
  const Shape rows{element_count(x.shape(), 0, first), element_count(x.shape(), first, x.rank())};
  return reshape(function(reshape(x, rows), 1), x.shape());
}

int64_t softmax_axis(const Site& n) { return n.integer("axis", n.opset >= 13 ? -1 : 1); }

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
  const Value wide = widened(x);
  Value y = normalise(wide, axes, epsilon, centred) * cast(scale, wide.dtype());
  if (shift) y = y + cast(shift, wide.dtype());
  require(y.shape() == x.shape(), "the scale and bias don't broadcast to {}", x.type());
  y = cast(y, scale.dtype());
  if (!statistics) return {y, {}, {}};
  const auto [mean, variance] = moments(wide, axes, centred);
  return {y, cast(mean, DType::float32),
          cast(1 / map(Scalar::sqrt, {variance + epsilon}), DType::float32)};
}

Rules normalisation_rules() {
  return {
      {"BatchNormalization", batch_normalisation},
      {"GroupNormalization", group_normalisation},
      {"Hardmax",
       [](const Site& n) { return along_rows(n.opset, softmax_axis(n), n[0], hardmax); }},
      {"InstanceNormalization", instance_normalisation},
      {"LRN", lrn},
      {"LayerNormalization", layer_normalisation},
      {"LogSoftmax",
       [](const Site& n) { return along_rows(n.opset, softmax_axis(n), n[0], log_softmax); }},
      {"LpNormalization", lp_normalisation},
      {"MeanVarianceNormalization", mean_variance_normalisation},
      {"RMSNormalization", rms_normalisation},
      {"SimplifiedLayerNormalization", rms_normalisation},
      {"Softmax", [](const Site& n) { return softmax_in_opset(n.opset, softmax_axis(n), n[0]); }},
  };
}

}  // namespace falconet::onnx
