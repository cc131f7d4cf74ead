// Layers that work on the spatial axes of an image: pools, resizes, and moving blocks between space
// and depth or batch. Also the post-processing of SSD detectors.

#include <array>

#include "formats/armnn/layer.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/resize.hpp"
#include "ops/movement/blocks.hpp"
#include "ops/reduction/detection.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::armnn {
namespace {

using namespace ops;

enum class PoolType : uint8_t { max, average, l2 };

/// Returns the window whose padding after the input gives exactly Arm NN's number of outputs. A
/// stride of 0 means a global pool.
SymWindowAxis fitted(SymWindowAxis along, SymInt input, bool rounds_up) {
  if (along.stride == 0) {
    if (along.size == 0) along.size = input;
    along.stride = input + along.before + along.after;
  }
  verify({along});
  const SymInt room = input + along.before + along.after - along.size;
  require(room >= 0, "its window of {} is larger than its padded input", along.size);
  SymInt last = rounds_up ? ceil_div(room, along.stride) : room / along.stride;
  // In either rounding, Arm NN drops a last window that would start after the input.
  if (last * along.stride >= input + along.before) --last;
  along.after = std::max<SymInt>(last * along.stride + along.size - along.before - input, 0);
  return along;
}

/// Descriptor: poolType, the padding as a convolution has it, the window's size and its strides in
/// the order x, y, z, outputShapeRounding, paddingMethod, dataLayout.
template <int axes>
LayerTranslation parse_pooling(Layer& layer) {
  const Table descriptor = layer.descriptor();
  const PoolType type =
      choose(std::array{PoolType::max, PoolType::average, PoolType::l2}, descriptor, 0, "type");
  Window window;
  for (int axis = axes - 1; axis >= 0; --axis) {
    window.push_back({.size = unsigned_field(descriptor, 1 + 2 * axes + axis),
                      .stride = unsigned_field(descriptor, 1 + 3 * axes + axis),
                      .before = unsigned_field(descriptor, 1 + 2 * axis),
                      .after = unsigned_field(descriptor, 2 + 2 * axis)});
  }
  const bool rounds_up = choose(std::array{false, true}, descriptor, 1 + 4 * axes, "rounding");
  const bool counts_padding =
      choose(std::array{true, false}, descriptor, 2 + 4 * axes, "padding method");
  const Layout layout(descriptor, 3 + 4 * axes, Layout::nhwc);
  return [=, output = if_quantised(layer.output().element)](const Values& in) {
    require(in[0].rank() == axes + 2, "its input must have rank {}", axes + 2);
    const Value x = layout.to_channels_last(in[0]);
    Pool op;
    op.kind = type == PoolType::max ? Pooling::max : Pooling::average;
    for (int axis = 0; axis < axes; ++axis) {
      const SymWindowAxis along = fitted(window[axis], x.dim(axis + 1), rounds_up);
      if (type == PoolType::max && (along.before >= along.size || along.after >= along.size)) {
        unsupported("a maximum over nothing but padding isn't supported");
      }
      op.window.push_back(along);
      if (type == PoolType::max || !counts_padding) continue;
      op.counted_padding.emplace_back(along.before, std::min(along.after, window[axis].after));
    }
    if (type != PoolType::l2) {
      op.output = output;
      return layout.from_channels_last(pool(x, std::move(op)));
    }
    const Value real = widened(real_values(x));
    return layout.from_channels_last(map(Scalar::sqrt, {pool(real * real, std::move(op))}));
  };
}

/// The descriptor ends with dataLayout, at `layout_field`, alignCorners and halfPixelCenters.
LayerTranslation resizing(const Table& descriptor, int layout_field, int64_t height, int64_t width,
                          Filter filter) {
  const Layout layout(descriptor, layout_field, Layout::nhwc);
  const bool align_corners = descriptor.flag(layout_field + 1);
  const bool half_pixel_centres = descriptor.flag(layout_field + 2);
  return [=](const Values& in) {
    return layout.from_channels_last(resize_image(layout.to_channels_last(in[0]), height, width,
                                                  filter, align_corners, half_pixel_centres));
  };
}

/// The descriptor starts with targetHeight, targetWidth and method.
LayerTranslation parse_resize(Layer& layer) {
  const Table descriptor = layer.descriptor();
  return resizing(descriptor, 3, unsigned_field(descriptor, 0), unsigned_field(descriptor, 1),
                  choose(std::array{Filter::nearest, Filter::linear}, descriptor, 2, "method"));
}

/// The descriptor starts with targetWidth and targetHeight.
LayerTranslation parse_resize_bilinear(Layer& layer) {
  const Table descriptor = layer.descriptor();
  return resizing(descriptor, 2, unsigned_field(descriptor, 1), unsigned_field(descriptor, 0),
                  Filter::linear);
}

/// DepthToSpace or SpaceToDepth. Descriptor: blockSize, dataLayout.
template <Value (*move_op)(Value, int64_t, bool)>
LayerTranslation parse_depth_blocks(Layer& layer) {
  const Table descriptor = layer.descriptor();
  const Layout layout(descriptor, 1, Layout::nhwc);
  return [layout, block = unsigned_field(descriptor, 0)](const Values& in) {
    return layout.from_channels_last(move_op(layout.to_channels_last(in[0]), block, false));
  };
}

/// BatchToSpaceNd or SpaceToBatchNd. Descriptor: blockShape, the crops or padding, dataLayout.
template <Value (*move_op)(Value, const SymShape&, const SymShape&, const SymShape&)>
LayerTranslation parse_batch_blocks(Layer& layer) {
  const Table descriptor = layer.descriptor();
  const SymShape blocks = unsigned_list(descriptor, 0);
  const Margins margins(descriptor, 1);
  const Layout layout(descriptor, 2, Layout::nhwc);
  return [=](const Values& in) {
    return layout.from_channels_last(
        move_op(layout.to_channels_last(in[0]), blocks, margins.before, margins.after));
  };
}

/// The inputs are the box encodings and the scores. Descriptor: maxDetections,
/// maxClassesPerDetection, detectionsPerClass, nmsScoreThreshold, nmsIouThreshold, numClasses,
/// useRegularNms, scaleX, scaleY, scaleW, scaleH.
LayerTranslation parse_detection_post_process(Layer& layer) {
  const Table descriptor = layer.descriptor();
  layer.add_constant(layer.table(), 2, "anchors");
  const int64_t per_class = unsigned_field(descriptor, 2);
  const bool is_regular = descriptor.flag(6);
  require(!is_regular || per_class > 0, "its detectionsPerClass must be above 0");
  const DetectionOptions options{
      .classes = unsigned_field(descriptor, 5),
      .max_detections = unsigned_field(descriptor, 0),
      .score_threshold = descriptor.real(3),
      .iou_threshold = descriptor.real(4),
      .scales = {descriptor.real(8), descriptor.real(7), descriptor.real(10), descriptor.real(9)},
      .detections_per_class = is_regular ? per_class : 0,
      .classes_per_detection = unsigned_field(descriptor, 1),
  };
  return
      [options](const Values& in) { return detection_post_process(in[0], in[1], in[2], options); };
}

constexpr auto image_entries = std::to_array<LayerEntry>({
    {3, "BatchToSpaceNd", 1, parse_batch_blocks<batch_to_space>},
    {13, "Pooling2d", 1, parse_pooling<2>},
    {16, "SpaceToBatchNd", 1, parse_batch_blocks<space_to_batch>},
    {26, "ResizeBilinear", 1, parse_resize_bilinear},
    {34, "DetectionPostProcess", 2, parse_detection_post_process},
    {42, "SpaceToDepth", 1, parse_depth_blocks<space_to_depth>},
    {45, "Resize", 1, parse_resize},
    {50, "DepthToSpace", 1, parse_depth_blocks<depth_to_space>},
    {67, "Pooling3d", 1, parse_pooling<3>},
});

}  // namespace

std::span<const LayerEntry> image_layers() { return image_entries; }

}  // namespace falconet::armnn
