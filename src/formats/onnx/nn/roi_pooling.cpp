// RoiAlign and MaxRoiPool, which pool each region of interest into a fixed grid of bins.

#include "ops/sampling/roi_pooling.hpp"

#include <algorithm>

#include "formats/onnx/operators.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

Value translate_roi_align(const LayerContext& layer) {
  const Value x = layer.input(0);
  require(x.rank() == 4, "it needs images of rank 4, but has {}", x.type());
  const bool is_half_pixel =
      layer.opset >= 16 && layer.choice<bool>("coordinate_transformation_mode",
                                              {{"half_pixel", true}, {"output_half_pixel", false}});
  RoiAlign op;
  op.bins = {layer.integer("output_height", 1), layer.integer("output_width", 1)};
  op.sampling_ratio = std::max<int64_t>(layer.integer("sampling_ratio", 0), 0);
  op.widens_small_regions = !is_half_pixel;
  op.is_max = layer.choice<bool>("mode", {{"avg", false}, {"max", true}});
  const Value corners =
      widened(layer.input(1)) * layer.real("spatial_scale", 1) - (is_half_pixel ? 0.5 : 0);
  const Value pooled = roi_align(channels_last(widened(x)), corners, layer.input(2), op);
  return cast(channels_first(pooled), x.dtype());
}

Value translate_max_roi_pool(const LayerContext& layer) {
  const Value x = layer.input(0);
  const Value regions = layer.input(1);
  const Shape bins = layer.integers("pooled_shape");
  require(x.rank() == 4 && regions.rank() == 2 && regions.dim(1) == 5 && bins.size() == 2,
          "it needs images of rank 4, regions [count, 5] and a pooled_shape of two numbers");
  const Value corners = widened(slice(regions, 1, {1, 4})) * layer.real("spatial_scale", 1);
  const Value pooled = max_roi_pool(channels_last(widened(x)), corners,
                                    cast(take(regions, 1, 0), DType::int64), {bins[0], bins[1]});
  return cast(channels_first(pooled), x.dtype());
}

}  // namespace

OperatorTable roi_operators() {
  return {{"MaxRoiPool", translate_max_roi_pool}, {"RoiAlign", translate_roi_align}};
}

}  // namespace falconet::onnx
