// Lowers a depthwise convolution: to depthwise.cl if it is of the usual kind, or else to window.cl.

#include "backends/gpu/lowering/accumulators.hpp"
#include "backends/gpu/lowering/convolutions.hpp"
#include "backends/gpu/lowering/gemm_weights.hpp"
#include "ops/linear/contraction.hpp"

namespace falconet::gpu {
namespace {

/// Whether it slides a small dense window over an image, with whole vec4s of channels.
bool can_reuse_window(const WindowGeometry& geometry) {
  const auto is_small = [](const ops::WindowAxis& axis) {
    return axis.size <= 7 && axis.stride <= 2 && (axis.dilation == 1 || axis.size == 1);
  };
  return geometry.is_flat() && is_small(geometry.axes[1]) && is_small(geometry.axes[2]) &&
         geometry.input_channels == geometry.output_channels && geometry.output_channels % 4 == 0;
}

std::vector<Variant> depthwise_tilings(const WindowGeometry& geometry,
                                       const DispatchBuilder& builder) {
  constexpr int tile_width = 4;
  // A second row saves a third of the loads, but needs more registers than Mali has.
  const bool has_registers = builder.limits.has_fast_shared_memory || builder.is_software();
  const int best_height = has_registers && geometry.outputs[1] > 1 ? 2 : 1;
  const int threads = std::min(builder.group_size(), 64);
  std::vector<Variant> variants;
  for (const int tile_height : {best_height, 3 - best_height}) {
    const auto apply = [=](Dispatch& it) {
      const int64_t down = ceil_div(geometry.outputs[1], tile_height);
      const int64_t across = ceil_div(geometry.outputs[2], tile_width);
      const int64_t tiles = geometry.batch * down * across;
      it.define("TILE_HEIGHT", tile_height);
      it.define("TILE_WIDTH", tile_width);
      it.set_divisor("tiles_down", down);
      it.set_divisor("tiles_across", across);
      it.set("tiles", tiles);
      it.launch(ceil_div(tiles * geometry.output_channels / 4, threads), threads);
    };
    variants.push_back({text("in tiles of {}x{}", tile_height, tile_width), apply});
  }
  return variants;
}

}  // namespace

bool is_depthwise(const Node& node) {
  const auto* conv = node.as<ops::Conv>();
  return conv != nullptr && conv->groups > 1 && node.inputs[1].dim(-1) == 1 &&
         depth_of(node) <= max_loop_iterations;
}

void lower_depthwise(const Node& node, const WindowGeometry& geometry, DispatchBuilder& builder) {
  const bool reuses = node.inputs[1].is_constant() && can_reuse_window(geometry);
  Dispatch dispatch(text("depthwise {}", node.inputs[0].dtype()),
                    {"accumulators", reuses ? "depthwise" : "window"}, node.origins);
  builder.add_table(dispatch, describe_accumulators(dispatch, node));
  describe_window_weights(dispatch, node.inputs[1], geometry.taps(), geometry.output_channels,
                          builder);
  if (!reuses) {
    dispatch.define("DEPTHWISE", 1);
    return geometry.add_window_dispatch(std::move(dispatch), node, builder);
  }
  geometry.describe(dispatch);
  for (const int axis : {1, 2}) {
    dispatch.define(text("{}_SIZE", "ZYX"[axis]), geometry.axes[axis].size);
    dispatch.define(text("{}_STRIDE", "ZYX"[axis]), geometry.axes[axis].stride);
  }
  dispatch.define("RESULT_VECTORISED", 1);
  dispatch.set("columns", geometry.output_channels);
  dispatch.set_divisor("channel_vecs", geometry.output_channels / 4);
  builder.add_with_maps(std::move(dispatch), node, depthwise_tilings(geometry, builder));
}

}  // namespace falconet::gpu
