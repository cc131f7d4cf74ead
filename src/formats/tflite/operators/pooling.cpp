// The built-in pools and resizes, and the custom pools and unpooling of TensorFlow and MediaPipe.

#include <array>

#include "formats/tflite/custom_options.hpp"
#include "formats/tflite/operator.hpp"
#include "formats/tflite/operators/window_options.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/resize.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::tflite {
namespace {

using namespace ops;

/// Pool2DOptions: padding, stride_w, stride_h, filter_width, filter_height, and then
/// fused_activation_function.
WindowOptions builtin_window(const Layer& layer) {
  const Table& options = layer.options;
  return {{{options.integer(4), options.integer(2)}, {options.integer(3), options.integer(1)}},
          is_same_padding(options.code(0)),
          layer.expects_elements};
}

/// MediaPipe's custom options are a C struct with the members of Pool2DOptions, in the same order.
WindowOptions mediapipe_window(const SymShape& members) {
  return {{{members[4], members[2]}, {members[3], members[1]}}, is_same_struct_padding(members[0])};
}

/// TensorFlow's custom options are its own operator's attributes, whose `ksize` and `strides` also
/// cover the batch and the channels.
WindowOptions tensorflow_window(const Layer& layer, size_t rank) {
  const NamedOptions& options = layer.named_options();
  options.ignore({"T"});  // The input has this type.
  const SymShape sizes = options.integers("ksize", rank);
  const SymShape strides = options.integers("strides", rank);
  if (sizes.front() * sizes.back() != 1 || strides.front() * strides.back() != 1 ||
      (options.has("data_format") && !options.string("data_format").ends_with("HWC"))) {
    unsupported("only the spatial axes of a channels-last tensor can be pooled");
  }
  const std::string& padding = options.string("padding");
  require(padding == "SAME" || padding == "VALID", "its padding, '{}', is neither SAME nor VALID",
          padding);
  WindowOptions window_options{{}, padding == "SAME", layer.expects_elements};
  for (size_t axis = 1; axis < rank - 1; ++axis) {
    window_options.window.push_back({sizes[axis], strides[axis]});
  }
  return window_options;
}

Value pooled(Pooling kind, Value x, const WindowOptions& window_options,
             const ElementType& output = {}) {
  Pool op;
  op.kind = kind;
  op.window = window_options.over(x.shape());
  op.output = if_quantised(output);
  return pool(x, std::move(op));
}

LayerTranslation pooling(Pooling kind, WindowOptions window_options,
                         FusedActivation fused_activation) {
  return [=](const Inputs& in) {
    return fused_activation(pooled(kind, in[0], window_options, fused_activation.output_type));
  };
}

template <Pooling kind>
LayerTranslation parse_pool_2d(const Layer& layer) {
  return pooling(kind, builtin_window(layer), {layer, layer.options.code(5)});
}

template <Pooling kind>
LayerTranslation parse_pool_3d(const Layer& layer) {
  return pooling(kind, tensorflow_window(layer, 5), {layer, 0});
}

LayerTranslation parse_l2_pool_2d(const Layer& layer) {
  const WindowOptions window_options = builtin_window(layer);
  const FusedActivation fused_activation(layer, layer.options.code(5));
  return [=](const Inputs& in) {
    const Value x = widened(real_values(in[0]));
    return fused_activation(map(Scalar::sqrt, {pooled(Pooling::average, x * x, window_options)}));
  };
}

/// The input coordinate at which each window starts along a spatial axis. `like` has the pooled
/// shape.
Value window_starts(Value like, const Window& window, int axis) {
  const SymWindowAxis& along = window[axis - 1];
  return iota(like.graph(), like.dim(axis), DType::int64, axis, 4) *
             static_cast<double>(along.stride) -
         static_cast<double>(along.before);
}

Value channel_numbers(Value like) { return iota(like.graph(), like.dim(3), DType::int64); }

/// A max pool that also outputs where each maximum was. Float indices are MediaPipe's: a position
/// within the window, plus 0.1 so that truncating is safe. Integer indices are TensorFlow's: a flat
/// position within the batch entry.
LayerTranslation pooling_with_indices(WindowOptions window_options,
                                      FusedActivation fused_activation, DType index_type) {
  return [=](const Inputs& in) -> Values {
    const Value x = in[0];
    const Value largest = fused_activation(pooled(Pooling::max, x, window_options));
    const Value pixels = pooled(Pooling::arg_max, x, window_options);
    if (!is_float(index_type)) {
      return {largest, pixels * static_cast<double>(x.dim(3)) + channel_numbers(x)};
    }
    const Window window = window_options.over(x.shape());
    const Value width = scalar_like(pixels, static_cast<double>(x.dim(2)));
    const Value row = pixels / width - window_starts(pixels, window, 1);
    const Value column = map(Scalar::mod, {pixels, width}) - window_starts(pixels, window, 2);
    return {largest, cast(row * static_cast<double>(window[1].size) + column, index_type) + 0.1};
  };
}

LayerTranslation parse_max_pooling_with_argmax_2d(const Layer& layer) {
  const SymShape members = struct_options(layer.custom_options, 6);
  return pooling_with_indices(mediapipe_window(members), {layer, static_cast<int>(members[5])},
                              layer.output(1).dtype);
}

LayerTranslation parse_max_pool_with_argmax(const Layer& layer) {
  const NamedOptions& options = layer.named_options();
  options.ignore({"Targmax"});  // The second output has this type.
  if (options.integer("include_batch_in_index") != 0) {
    unsupported("indices that include the batch aren't supported");
  }
  return pooling_with_indices(tensorflow_window(layer, 4), {layer, 0}, DType::int64);
}

/// Zeros of `shape`, with each element of x at its flat position within its batch entry.
Value scatter_into_zeros(Value x, Value positions, const SymShape& shape) {
  const auto rows = [](Value y) {
    return reshape(y, {y.dim(0), element_count(y.shape(), 1, y.rank())});
  };
  const Value zeros = filled(x.graph(), {x.type(), shape}, x.type().zero_point());
  return reshape(scatter_elements(rows(zeros), rows(positions), rows(x), 1, Combine::replace),
                 shape);
}

Value unpool_within_windows(Value x, Value indices, Window window) {
  SymShape shape = x.shape();
  for (const int axis : {1, 2}) {
    SymWindowAxis& along = window[axis - 1];
    shape[axis] = checked_mul(x.dim(axis), along.size);
    along.before =
        std::max<int64_t>(0, checked_mul(x.dim(axis) - 1, along.stride - along.size) / 2);
  }
  const Value taps = cast(indices, DType::int64);
  const Value width = scalar_like(taps, static_cast<double>(window[1].size));
  const Value row = window_starts(x, window, 1) + taps / width;
  const Value column = window_starts(x, window, 2) + map(Scalar::mod, {taps, width});
  const Value pixels = row * static_cast<double>(shape[2]) + column;
  return scatter_into_zeros(x, pixels * static_cast<double>(shape[3]) + channel_numbers(x), shape);
}

/// The indices mean what they do for `pooling_with_indices`.
LayerTranslation parse_max_unpooling_2d(const Layer& layer) {
  const WindowOptions window_options = mediapipe_window(struct_options(layer.custom_options, 5));
  verify(window_options.window);
  return [=](const Inputs& in) {
    const Value x = in[0];
    require_rank(x, 4, "input");
    require(in[1].shape() == x.shape(), "its indices need the shape of its input");
    if (is_float(in[1].dtype())) return unpool_within_windows(x, in[1], window_options.window);
    SymShape shape = x.shape();
    for (const int axis : {1, 2}) {
      const SymWindowAxis& along = window_options.window[axis - 1];
      shape[axis] = checked_add(checked_mul(x.dim(axis) - 1, along.stride),
                                window_options.same ? along.stride : along.size);
    }
    return scatter_into_zeros(x, in[1], shape);
  };
}

/// `first_field` is the number of the option align_corners, which half_pixel_centers follows.
template <Filter filter, int first_field>
LayerTranslation parse_resize(const Layer& layer) {
  // new_height and new_width are deprecated: the second input gives the size.
  if (filter == Filter::linear) layer.options.ignore({0, 1});
  const bool align_corners = layer.options.flag(first_field);
  const bool half_pixel_centres = layer.options.flag(first_field + 1);
  return [=](const Inputs& in) {
    const SymShape size = integers_of(in[1], 2, "size");
    return resize_image(in[0], size[0], size[1], filter, align_corners, half_pixel_centres);
  };
}

constexpr auto pooling_entries = std::to_array<OperatorEntry>({
    {1, "AVERAGE_POOL_2D", parse_pool_2d<Pooling::average>},
    {12, "L2_POOL_2D", parse_l2_pool_2d},
    {17, "MAX_POOL_2D", parse_pool_2d<Pooling::max>},
    {23, "RESIZE_BILINEAR", parse_resize<Filter::linear, 2>},
    {97, "RESIZE_NEAREST_NEIGHBOR", parse_resize<Filter::nearest, 0>},
    {custom_code, "AveragePool3D", parse_pool_3d<Pooling::average>},
    {custom_code, "AvgPool3D", parse_pool_3d<Pooling::average>},  // As the converter writes it.
    {custom_code, "MaxPool3D", parse_pool_3d<Pooling::max>},
    {custom_code, "MaxPoolWithArgmax", parse_max_pool_with_argmax},
    {custom_code, "MaxPoolingWithArgmax2D", parse_max_pooling_with_argmax_2d},
    {custom_code, "MaxUnpooling2D", parse_max_unpooling_2d},
});

}  // namespace

std::span<const OperatorEntry> pooling_operators() { return pooling_entries; }

}  // namespace falconet::tflite
