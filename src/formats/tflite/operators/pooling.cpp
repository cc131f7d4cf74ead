// Pooling, unpooling and resizing.

#include <array>

#include "formats/tflite/custom_options.hpp"
#include "formats/tflite/operator.hpp"
#include "formats/tflite/operators/sliding.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/resize.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::tflite {
namespace {

using namespace ops;

Sliding builtin_sliding(const Layer& layer) {
  const Table& options = layer.options;
  return {{{options.integer(4), options.integer(2)}, {options.integer(3), options.integer(1)}},
          is_same_padding(options.code(0)),
          layer.expects_elements};
}

/// The struct has the members of Pool2DOptions, in their order.
Sliding struct_sliding(const Shape& members) {
  return {{{members[4], members[2]}, {members[3], members[1]}}, is_same_struct_padding(members[0])};
}

/// From the attributes of TensorFlow's own operator, which cover the batch and the channels too.
Sliding named_sliding(const Layer& layer, size_t rank) {
  const NamedOptions& options = layer.named_options();
  options.ignore({"T"});  // The input has this type.
  const Shape sizes = options.integers("ksize", rank);
  const Shape strides = options.integers("strides", rank);
  if (sizes.front() * sizes.back() != 1 || strides.front() * strides.back() != 1 ||
      (options.has("data_format") && !options.string("data_format").ends_with("HWC"))) {
    unsupported("only the spatial axes of a channels-last tensor can be pooled");
  }
  const std::string& padding = options.string("padding");
  require(padding == "SAME" || padding == "VALID", "its padding, '{}', is neither SAME nor VALID",
          padding);
  Sliding sliding{{}, padding == "SAME", layer.expects_elements};
  for (size_t axis = 1; axis < rank - 1; ++axis) {
    sliding.window.push_back({sizes[axis], strides[axis]});
  }
  return sliding;
}

Value pooled(Pooling kind, Value x, const Sliding& sliding, const ElementType& output = {}) {
  Pool op;
  op.kind = kind;
  op.window = sliding.over(x.shape());
  op.output = if_quantised(output);
  return pool(x, std::move(op));
}

Rule pooling(Pooling kind, Sliding sliding, Ending ending) {
  return [=](const Inputs& in) { return ending(pooled(kind, in[0], sliding, ending.element)); };
}

template <Pooling kind>
Rule pool_2d(const Layer& layer) {
  return pooling(kind, builtin_sliding(layer), {layer, layer.options.code(5)});
}

template <Pooling kind>
Rule pool_3d(const Layer& layer) {
  return pooling(kind, named_sliding(layer, 5), {layer, 0});
}

Rule l2_pool(const Layer& layer) {
  const Sliding sliding = builtin_sliding(layer);
  const Ending ending(layer, layer.options.code(5));
  return [=](const Inputs& in) {
    const Value x = widened(real(in[0]));
    return ending(map(Scalar::sqrt, {pooled(Pooling::average, x * x, sliding)}));
  };
}

/// Where each window starts along a spatial axis of `like`, which has an element for each.
Value window_starts(Value like, const Window& window, int axis) {
  const WindowAxis& along = window[axis - 1];
  return iota(like.graph(), like.dim(axis), DType::int64, axis, 4) *
             static_cast<double>(along.stride) -
         static_cast<double>(along.before);
}

Value channel_numbers(Value like) { return iota(like.graph(), like.dim(3), DType::int64); }

/// Indices have two meanings. Float ones are MediaPipe's: a position in the window, plus 0.1 so
/// that truncating is safe. Integer ones are TensorFlow's: a flat position in the batch entry.
Rule pooling_with_indices(Sliding sliding, Ending ending, DType index_type) {
  return [=](const Inputs& in) -> Values {
    const Value x = in[0];
    const Value largest = ending(pooled(Pooling::max, x, sliding));
    const Value pixels = pooled(Pooling::arg_max, x, sliding);
    if (!is_float(index_type)) {
      return {largest, pixels * static_cast<double>(x.dim(3)) + channel_numbers(x)};
    }
    const Window window = sliding.over(x.shape());
    const Value width = scalar_like(pixels, static_cast<double>(x.dim(2)));
    const Value row = pixels / width - window_starts(pixels, window, 1);
    const Value column = map(Scalar::mod, {pixels, width}) - window_starts(pixels, window, 2);
    return {largest, cast(row * static_cast<double>(window[1].size) + column, index_type) + 0.1};
  };
}

Rule mediapipe_pool_with_indices(const Layer& layer) {
  const Shape members = struct_options(layer.custom_options, 6);
  return pooling_with_indices(struct_sliding(members), {layer, static_cast<int>(members[5])},
                              layer.output(1).dtype);
}

Rule tensorflow_pool_with_indices(const Layer& layer) {
  const NamedOptions& options = layer.named_options();
  options.ignore({"Targmax"});  // The second output has this type.
  if (options.integer("include_batch_in_index") != 0) {
    unsupported("indices that include the batch aren't supported");
  }
  return pooling_with_indices(named_sliding(layer, 4), {layer, 0}, DType::int64);
}

/// Zeros of `shape`, with each element of x at its flat position within its batch entry.
Value spread(Value x, Value positions, const Shape& shape) {
  const auto rows = [](Value y) {
    return reshape(y, {y.dim(0), element_count(y.shape(), 1, y.rank())});
  };
  const Value zeros = filled(x.graph(), {x.type(), shape}, x.type().zero_point());
  return reshape(scatter_elements(rows(zeros), rows(positions), rows(x), 1, Combine::replace),
                 shape);
}

Value unpool_within_windows(Value x, Value indices, Window window) {
  Shape shape = x.shape();
  for (const int axis : {1, 2}) {
    WindowAxis& along = window[axis - 1];
    shape[axis] = checked_mul(x.dim(axis), along.size);
    along.before =
        std::max<int64_t>(0, checked_mul(x.dim(axis) - 1, along.stride - along.size) / 2);
  }
  const Value taps = cast(indices, DType::int64);
  const Value width = scalar_like(taps, static_cast<double>(window[1].size));
  const Value row = window_starts(x, window, 1) + taps / width;
  const Value column = window_starts(x, window, 2) + map(Scalar::mod, {taps, width});
  const Value pixels = row * static_cast<double>(shape[2]) + column;
  return spread(x, pixels * static_cast<double>(shape[3]) + channel_numbers(x), shape);
}

/// The indices mean what they do for `pooling_with_indices`.
Rule unpool(const Layer& layer) {
  const Sliding sliding = struct_sliding(struct_options(layer.custom_options, 5));
  verify(sliding.window);
  return [=](const Inputs& in) {
    const Value x = in[0];
    require_rank(x, 4, "input");
    require(in[1].shape() == x.shape(), "its indices need the shape of its input");
    if (is_float(in[1].dtype())) return unpool_within_windows(x, in[1], sliding.window);
    Shape shape = x.shape();
    for (const int axis : {1, 2}) {
      const WindowAxis& along = sliding.window[axis - 1];
      shape[axis] = checked_add(checked_mul(x.dim(axis) - 1, along.stride),
                                sliding.same ? along.stride : along.size);
    }
    return spread(x, in[1], shape);
  };
}

template <Filter filter, int first_field>
Rule resizing(const Layer& layer) {
  // new_height and new_width are deprecated: the second input gives the size.
  if (filter == Filter::linear) layer.options.ignore({0, 1});
  const bool align_corners = layer.options.flag(first_field);
  const bool half_pixel_centres = layer.options.flag(first_field + 1);
  return [=](const Inputs& in) {
    const Shape size = integers_of(in[1], 2, "size");
    return resize_image(in[0], size[0], size[1], filter, align_corners, half_pixel_centres);
  };
}

constexpr auto pooling_entries = std::to_array<OperatorEntry>({
    {1, "AVERAGE_POOL_2D", pool_2d<Pooling::average>},
    {12, "L2_POOL_2D", l2_pool},
    {17, "MAX_POOL_2D", pool_2d<Pooling::max>},
    {23, "RESIZE_BILINEAR", resizing<Filter::linear, 2>},
    {97, "RESIZE_NEAREST_NEIGHBOR", resizing<Filter::nearest, 0>},
    {custom_code, "AveragePool3D", pool_3d<Pooling::average>},
    {custom_code, "AvgPool3D", pool_3d<Pooling::average>},  // As the converter writes it.
    {custom_code, "MaxPool3D", pool_3d<Pooling::max>},
    {custom_code, "MaxPoolWithArgmax", tensorflow_pool_with_indices},
    {custom_code, "MaxPoolingWithArgmax2D", mediapipe_pool_with_indices},
    {custom_code, "MaxUnpooling2D", unpool},
});

}  // namespace

std::span<const OperatorEntry> pooling_operators() { return pooling_entries; }

}  // namespace falconet::tflite
