// The layers that are one op each. An op's attributes become those of falconet/plugin.h, and an op
// that the header can't express is no layer.

#include <algorithm>
#include <cmath>

#include "ops/linear/contraction.hpp"
#include "ops/linear/resize.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"
#include "passes/plugin/layer_patterns.hpp"

namespace falconet::passes {
namespace {

/// A layer of the node's inputs, without those that are absent.
LayerPattern layer_from(falconet_layer_kind kind, const Node& node,
                        const std::vector<int>& axes = {}) {
  LayerPattern layer{kind};
  for (const Value& input : node.inputs) {
    if (input) layer.inputs.push_back({input});
  }
  layer.attributes.axis_count = static_cast<int32_t>(axes.size());
  std::ranges::copy(axes, layer.attributes.axes);
  return layer;
}

void set_window(LayerPattern& layer, const ops::Window& window) {
  std::ranges::transform(window, layer.attributes.window, [](const ops::WindowAxis& it) {
    return falconet_window_axis{it.size, it.stride, it.dilation, it.before, it.after};
  });
}

/// Arithmetic on plain integers wraps and truncates, which the header doesn't describe.
bool holds_reals(Value value) { return is_float(value.dtype()) || value.type().is_quantised(); }

template <class Contraction>
FoundLayer contraction_layer(falconet_layer_kind kind, const Node& node, const Contraction& op) {
  const Value result = node.outputs.front();
  const Value bias = input_of(result, 2);
  const bool has_run_time_zero_point = static_cast<bool>(input_of(result, 3));
  if (has_run_time_zero_point || (op.output ? bias && !bias.is_constant() : !holds_reals(result)))
    return {};
  LayerPattern layer = layer_from(kind, node);
  if constexpr (std::is_same_v<Contraction, ops::MatMul>) {
    layer.attributes.transposed[0] = op.transpose_a;
    layer.attributes.transposed[1] = op.transpose_b;
  } else {
    set_window(layer, op.window);
    layer.attributes.groups = op.groups;
  }
  return layer;
}

FoundLayer layer_for(const Node& node, const ops::Conv& op) {
  return contraction_layer(FALCONET_LAYER_CONV, node, op);
}

FoundLayer layer_for(const Node& node, const ops::ConvTranspose& op) {
  return contraction_layer(FALCONET_LAYER_CONV_TRANSPOSE, node, op);
}

FoundLayer layer_for(const Node& node, const ops::MatMul& op) {
  return contraction_layer(FALCONET_LAYER_MATMUL, node, op);
}

FoundLayer layer_for(const Node& node, const ops::Pool& op) {
  const bool is_max = op.kind == ops::Pooling::max;
  if (!is_max && (op.kind != ops::Pooling::average || !holds_reals(node.outputs[0]))) return {};
  LayerPattern layer =
      layer_from(is_max ? FALCONET_LAYER_MAX_POOL : FALCONET_LAYER_AVERAGE_POOL, node);
  set_window(layer, op.window);
  for (size_t i = 0; i < op.counted_padding.size(); ++i) {
    layer.attributes.window[i].counted_before = op.counted_padding[i].first;
    layer.attributes.window[i].counted_after = op.counted_padding[i].second;
  }
  return layer;
}

FoundLayer layer_for(const Node& node, const ops::Reduce& op) {
  if (!holds_reals(node.outputs[0])) return {};
  switch (op.kind) {
    case ops::Reduction::sum: return layer_from(FALCONET_LAYER_REDUCE_SUM, node, op.axes);
    case ops::Reduction::mean: return layer_from(FALCONET_LAYER_REDUCE_MEAN, node, op.axes);
    case ops::Reduction::min: return layer_from(FALCONET_LAYER_REDUCE_MIN, node, op.axes);
    case ops::Reduction::max: return layer_from(FALCONET_LAYER_REDUCE_MAX, node, op.axes);
    default: return {};
  }
}

FoundLayer layer_for(const Node& node, const ops::Softmax& op) {
  LayerPattern layer = layer_from(FALCONET_LAYER_SOFTMAX, node, {op.axis});
  layer.attributes.beta = op.beta;
  return layer;
}

FoundLayer layer_for(const Node& node, const ops::Normalise& op) {
  LayerPattern layer =
      layer_from(op.centred ? FALCONET_LAYER_LAYER_NORM : FALCONET_LAYER_RMS_NORM, node, op.axes);
  layer.attributes.epsilon = op.epsilon;
  return layer;
}

/// Where output position `p` lies in the input, as the header defines it.
double source_position(falconet_resize_coordinates coordinates, bool is_nearest, double p,
                       double from, double to) {
  double position = p * from / to;
  if (coordinates == FALCONET_RESIZE_HALF_PIXEL) position = (p + 0.5) * from / to - 0.5;
  if (coordinates == FALCONET_RESIZE_ALIGN_CORNERS)
    position = p * (from - 1) / std::max(to - 1, 1.0);
  if (is_nearest)
    position = std::floor(coordinates == FALCONET_RESIZE_ASYMMETRIC ? position : position + 0.5);
  return std::clamp(position, 0.0, from - 1);
}

/// Whether the table samples an axis of extent `from` at those coordinates.
bool follows(const ops::ResizeAxis& table, falconet_resize_coordinates coordinates, bool is_nearest,
             int64_t from) {
  // Importers compute coordinates in float32, as the files' own runtimes do.
  constexpr double tolerance = 1e-4;
  if (is_nearest && !table.weights.empty()) return false;
  const int64_t to = table.extent();
  for (int64_t p = 0; p < to; ++p) {
    const double position = source_position(coordinates, is_nearest, static_cast<double>(p),
                                            static_cast<double>(from), static_cast<double>(to));
    // Only linear interpolation has weights that add up to 1, lie on the two neighbours, and are
    // centred on the position.
    double total = 0;
    double offset = 0;
    for (int64_t tap = p * table.taps; tap < (p + 1) * table.taps; ++tap) {
      const double weight = table.weights.empty() ? 1 : table.weights[tap];
      const double distance = table.sources[tap] - position;
      if (std::abs(weight) > tolerance && std::abs(distance) >= 1) return false;
      total += weight;
      offset += weight * distance;
    }
    if (std::abs(total - 1) > tolerance || std::abs(offset) > tolerance) return false;
  }
  return true;
}

/// A Resize has only tables, so this looks for a convention that gives the same ones.
FoundLayer layer_for(const Node& node, const ops::Resize& op) {
  const Value x = node.inputs.front();
  if (x.rank() != 4 || (op.axes.size() == 2 && op.axes[0].axis == op.axes[1].axis)) return {};
  for (const bool is_nearest : {true, false}) {
    for (const auto coordinates :
         {FALCONET_RESIZE_ASYMMETRIC, FALCONET_RESIZE_HALF_PIXEL, FALCONET_RESIZE_ALIGN_CORNERS}) {
      const auto fits = [&](const ops::ResizeAxis& table) {
        return (table.axis == 1 || table.axis == 2) &&
               follows(table, coordinates, is_nearest, x.dim(table.axis));
      };
      if (op.axes.size() > 2 || !std::ranges::all_of(op.axes, fits)) continue;
      LayerPattern layer = layer_from(
          is_nearest ? FALCONET_LAYER_RESIZE_NEAREST : FALCONET_LAYER_RESIZE_LINEAR, node);
      layer.attributes.coordinates = coordinates;
      return layer;
    }
  }
  return {};
}

FoundLayer layer_for(const Node& node, const ops::Transpose& op) {
  return layer_from(FALCONET_LAYER_TRANSPOSE, node, op.order);
}

FoundLayer layer_for(const Node& node, const ops::Slice& op) {
  LayerPattern layer = layer_from(FALCONET_LAYER_SLICE, node);
  std::ranges::transform(op.ranges, layer.attributes.starts, &ops::Range::start);
  std::ranges::transform(op.ranges, layer.attributes.steps, &ops::Range::step);
  return layer;
}

FoundLayer layer_for(const Node& node, const ops::Concat& op) {
  return layer_from(FALCONET_LAYER_CONCAT, node, {op.axis});
}

FoundLayer layer_for(const Node& node, const ops::Pad& op) {
  const Type& type = node.inputs[0].type();
  if (op.mode != ops::PadMode::constant || !node.inputs[1].is_constant()) return {};
  // A double can't hold every 64-bit integer.
  if (is_integer(type.dtype) && size_of(type.dtype) == 8) return {};
  LayerPattern layer{FALCONET_LAYER_PAD, {{node.inputs[0]}}};
  std::ranges::copy(op.before, layer.attributes.starts);
  const double stored = load_real(node.inputs[1].bytes().data(), type.dtype, 0);
  layer.attributes.fill = (stored - type.zero_point()) * type.scale();
  return layer;
}

template <class First, class... Rest>
FoundLayer layer_for_any(const Node& node) {
  if (const auto* op = node.as<First>()) return layer_for(node, *op);
  if constexpr (sizeof...(Rest) > 0) return layer_for_any<Rest...>(node);
  return {};
}

}  // namespace

FoundLayer structured_layer_of(Value value) {
  if (value.rank() > FALCONET_PLUGIN_MAX_RANK || value.dtype() == DType::complex64) return {};
  return layer_for_any<ops::Conv, ops::ConvTranspose, ops::MatMul, ops::Pool, ops::Reduce,
                       ops::Softmax, ops::Normalise, ops::Resize, ops::Transpose, ops::Slice,
                       ops::Concat, ops::Pad>(*value.producer());
}

}  // namespace falconet::passes
