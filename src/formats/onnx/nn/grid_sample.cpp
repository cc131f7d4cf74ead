// GridSample and AffineGrid, which warp an image by a grid of coordinates, and Col2Im.

#include "ops/sampling/grid_sample.hpp"
#include "formats/onnx/float_promotion.hpp"
#include "formats/onnx/nn/window.hpp"
#include "formats/onnx/operators.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

Value translate_grid_sample(const LayerContext& layer) {
  const Value x = layer.input(0);
  const Value grid = widened(layer.input(1));
  const int axes = x.rank() - 2;
  require(axes > 0 && grid.rank() == x.rank() && grid.dim(0) == x.dim(0) && grid.dim(-1) == axes,
          "the grid must be [batch, positions..., coordinates], with one for each spatial axis");
  const bool aligned = layer.flag("align_corners");
  GridSample op;
  op.filter = layer.choice<SampleFilter>("mode", {{"linear", SampleFilter::linear},
                                                  {"bilinear", SampleFilter::linear},
                                                  {"nearest", SampleFilter::nearest},
                                                  {"cubic", SampleFilter::cubic},
                                                  {"bicubic", SampleFilter::cubic}});
  op.padding = layer.choice<SamplePadding>(
      "padding_mode", {{"zeros", SamplePadding::zeros},
                       {"border", SamplePadding::border},
                       {"reflection", aligned ? SamplePadding::reflect_about_centres
                                              : SamplePadding::reflect_about_edges}});
  Values coordinates;
  for (int axis = 0; axis < axes; ++axis) {
    // The grid lists its coordinates last axis first (x, y), and each runs from -1 to 1.
    const Value shifted = take(grid, -1, axes - 1 - axis) + 1.0;
    const SymInt extent = x.dim(2 + axis);
    coordinates.push_back(aligned ? shifted * 0.5 * extent_like(grid, extent - 1)
                                  : (shifted * extent_like(grid, extent) - 1.0) * 0.5);
  }
  const Value image = channels_last(op.filter == SampleFilter::nearest ? x : promoted_to_float(x));
  return cast(channels_first(grid_sample(image, coordinates, op)), x.dtype());
}

/// grid = theta * (x, y, ..., 1) at each pixel, where each coordinate runs from -1 to 1. It is
/// summed one axis at a time by broadcasting, so the pixels' coordinates are never stored.
Value translate_affine_grid(const LayerContext& layer) {
  const Value theta = widened(layer.input(0));
  const SymShape size = layer.input(1).integers();
  const int axes = static_cast<int>(size.size()) - 2;
  require(axes > 0 && theta.shape() == SymShape{size[0], axes, axes + 1},
          "theta doesn't suit the size {}", size);
  SymShape column(axes + 2, 1);
  column.front() = size[0];
  column.back() = axes;
  const bool aligned = layer.flag("align_corners");
  Value grid = reshape(take(theta, 2, axes), column);
  for (int axis = 0; axis < axes; ++axis) {
    const auto extent = static_cast<double>(size[2 + axis]);
    const Value steps = iota(layer.graph, size[2 + axis], theta.dtype(), 1 + axis, axes + 2);
    const Value coordinate = aligned ? steps * (2 / std::max(extent - 1, 1.0)) - 1.0
                                     : (steps * 2.0 + 1.0) / extent - 1.0;
    grid = grid + coordinate * reshape(take(theta, 2, axes - 1 - axis), column);
  }
  return cast(grid, layer.input(0).dtype());
}

/// For each axis, where in the padded image each tap of each window lies: [taps, windows].
Values tap_positions(Graph& graph, const Window& window, const SymShape& image) {
  SymShape sizes;
  SymShape counts;
  for (size_t i = 0; i < window.size(); ++i) {
    sizes.push_back(window[i].size);
    counts.push_back(window[i].output_extent(image[i]));
  }
  const int axes = static_cast<int>(window.size());
  const auto along = [&](const SymShape& shape, int axis, int64_t step) {
    const Value steps =
        iota(graph, shape[axis], DType::int64, axis, axes) * static_cast<double>(step);
    return reshape(broadcast(steps, shape), {element_count(shape)});
  };
  Values positions;
  for (int axis = 0; axis < axes; ++axis) {
    positions.push_back(unsqueeze(along(sizes, axis, window[axis].dilation), {1}) +
                        along(counts, axis, window[axis].stride));
  }
  return positions;
}

/// The inverse of im2col. Each block is scatter-added into the padded image, which is then cropped.
Value translate_col2im(const LayerContext& layer) {
  const Value x = layer.input(0);
  const SymShape image = layer.input(1).integers();
  const Window window = explicit_window(layer, layer.input(2).integers());
  require(
      x.rank() == 3 && !image.empty() && image.size() == window.size() && element_count(image) > 0,
      "it needs an input of rank 3, and image and block shapes of one rank");
  const Values positions = tap_positions(layer.graph, window, image);
  const SymInt taps = positions[0].dim(0);
  require(x.dim(1) % taps == 0 && x.dim(2) == positions[0].dim(1),
          "the image has {} blocks of {} elements, which its input doesn't suit",
          positions[0].dim(1), taps);
  SymShape padded;
  std::vector<Range> crop;
  for (size_t i = 0; i < image.size(); ++i) {
    padded.push_back(image[i] + window[i].before + window[i].after);
    crop.push_back({window[i].before, image[i]});
  }
  for (const int64_t extent : {x.dim(0), x.dim(1) / taps}) {
    padded.push_back(extent);
    crop.push_back({0, extent});
  }
  const Value blocks =
      transpose(reshape(x, {x.dim(0), x.dim(1) / taps, taps, x.dim(2)}), {2, 3, 0, 1});
  const Value sums = scatter_nd(filled(layer.graph, {x.dtype(), padded}, 0), stack(positions, 2),
                                blocks, Combine::add);
  return channels_first(move_axis(slice(sums, crop), -2, 0));
}

}  // namespace

OperatorTable grid_sample_operators() {
  return {{"AffineGrid", translate_affine_grid},
          {"Col2Im", translate_col2im},
          {"GridSample", translate_grid_sample}};
}

}  // namespace falconet::onnx
