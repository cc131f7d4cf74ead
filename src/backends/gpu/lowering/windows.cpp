// WindowGeometry, and the lowering of Pool.

#include "backends/gpu/lowering/windows.hpp"

#include <bit>

#include "backends/gpu/lowering/supported_ops.hpp"
#include "backends/taps.hpp"
#include "ops/elementwise/quantise.hpp"

namespace falconet::gpu {

WindowGeometry::WindowGeometry(const ops::Window& window, const Shape& input, const Shape& output)
    : batch(input.front()),
      input_channels(input.back()),
      output_channels(output.back()),
      output_pixels(element_count(output) / output_channels) {
  for (size_t i = 0, axis = 3 - window.size(); axis < 3; ++i, ++axis) {
    axes[axis] = window[i];
    inputs[axis] = input[1 + i];
    outputs[axis] = output[1 + i];
  }
}

bool WindowGeometry::fits_32_bits() const {
  auto span = static_cast<double>(batch * input_channels);
  for (int i = 0; i < 3; ++i)
    span *= static_cast<double>(axes[i].before + inputs[i] + axes[i].after);
  return span < INT32_MAX;
}

int64_t WindowGeometry::taps() const { return axes[0].size * axes[1].size * axes[2].size; }

void WindowGeometry::describe(Dispatch& dispatch) const {
  constexpr const char* output_names[] = {"planes", "height", "width"};
  for (int i = 0; i < 3; ++i) {
    dispatch.set_divisor(output_names[i], outputs[i]);
    dispatch.set(text("{}_extent", "zyx"[i]), inputs[i]);
    dispatch.set(text("{}_stride", "zyx"[i]), axes[i].stride);
    dispatch.set(text("{}_before", "zyx"[i]), axes[i].before);
  }
  dispatch.set("rows", output_pixels);
  dispatch.set("x_row_step", input_channels);
}

void WindowGeometry::add_window_dispatch(Dispatch dispatch, const Node& node,
                                         DispatchBuilder& builder) const {
  describe(dispatch);
  for (int i = 0; i < 3; ++i) {
    dispatch.set(text("{}_dilation", "zyx"[i]), axes[i].dilation);
    // A size of up to 3 is compiled in, so that its loop is unrolled. A larger size is a parameter,
    // so that one program serves them all.
    if (axes[i].size > 3) dispatch.set(text("{}_size", "zyx"[i]), axes[i].size);
    dispatch.define(text("{}_SIZE", "ZYX"[i]),
                    axes[i].size > 3 ? text("p_{}_size", "zyx"[i]) : text("{}", axes[i].size));
  }
  const int64_t channel_vecs = ceil_div(output_channels, 4);
  dispatch.set("columns", output_channels);
  dispatch.set_divisor("channel_vecs", channel_vecs);
  dispatch.set("multiplier", output_channels / input_channels);
  dispatch.define("RESULT_VECTORISED", output_channels % 4 == 0);
  dispatch.define("X_VECTORISED", output_channels % 4 == 0 && output_channels == input_channels);
  builder.add_with_maps(std::move(dispatch), node,
                        builder.one_thread_per_item(output_pixels * channel_vecs, true));
}

Refusal refuse_pool(const Node& node, const driver::Limits& /*limits*/) {
  const auto& op = *node.as<ops::Pool>();
  const Type& x = node.inputs[0].type();
  if (op.kind == ops::Pooling::arg_max) return "it has no arg-max pooling";
  const bool takes_integers = op.kind == ops::Pooling::max || x.is_quantised();
  if (!is_fp32_or_fp16(x.dtype) && !(is_small_integer(x.dtype) && takes_integers))
    return text("it can't pool {}", x.dtype);
  const WindowGeometry geometry(op.window, x.shape, node.outputs[0].shape());
  if (!geometry.fits_32_bits() || geometry.taps() > max_loop_iterations)
    return "the window is too large";
  return std::nullopt;
}

void lower_pool(const Node& node, DispatchBuilder& builder) {
  const auto& op = *node.as<ops::Pool>();
  const Type& x = node.inputs[0].type();
  const Type& result = node.outputs[0].type();
  const bool averages = op.kind == ops::Pooling::average;
  const WindowGeometry geometry(op.window, x.shape, result.shape);
  Dispatch dispatch(text("{} pool {}", averages ? "average" : "max", x.dtype),
                    {"accumulators", "window"}, node.origins);
  dispatch.read("x", node.inputs[0]);
  dispatch.define("INTEGERS", !is_float(x.dtype));
  dispatch.define("AVERAGE", averages);
  dispatch.define("QUANTISES", averages && !is_float(x.dtype));

  std::vector<int32_t> table;
  if (averages) {
    for (const auto& axis : counted_taps(op, x.shape, result.shape)) {
      for (const double count : axis) table.push_back(static_cast<int32_t>(count));
    }
  }
  if (!is_float(x.dtype)) {
    set_result_range(dispatch, result);
    dispatch.set("x_zero_point", x.zero_point());
    dispatch.set("multipliers_at", std::ssize(table));
    for (int64_t count = 0; averages && count <= geometry.taps(); ++count) {
      const double scale = x.scale() / std::max(static_cast<double>(count), 1.0);
      table.push_back(std::bit_cast<int32_t>(ops::sum_multiplier(scale, result.scale())));
    }
  }
  builder.add_table(dispatch, std::move(table));
  geometry.add_window_dispatch(std::move(dispatch), node, builder);
}

}  // namespace falconet::gpu
