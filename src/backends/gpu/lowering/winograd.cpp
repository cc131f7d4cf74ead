// Lowers a 3 x 3 convolution to Winograd's F(4 x 4, 3 x 3), which needs a quarter of the
// multiplications. It is three dispatches: the input's transform, a batch of GEMMs, and the
// output's transform. The weights are transformed on the host.

#include "backends/gpu/lowering/accumulators.hpp"
#include "backends/gpu/lowering/convolutions.hpp"
#include "backends/gpu/lowering/gemm_tiles.hpp"
#include "backends/gpu/lowering/gemm_weights.hpp"
#include "ops/linear/contraction.hpp"

namespace falconet::gpu {
namespace {

/// A transformed tile has 6 x 6 elements.
constexpr int64_t winograd_elements = 36;
/// The interpolation points are 0, these two with either sign, and infinity. They lose less
/// accuracy than the usual 1 and 2, and their powers are exact in float32.
constexpr double near_point = 0.625;
constexpr double far_point = 1.5;

int64_t winograd_tiles(const WindowGeometry& geometry) {
  return geometry.batch * ceil_div(geometry.outputs[1], 4) * ceil_div(geometry.outputs[2], 4);
}

/// Multiplies three taps by G. They are `step` apart, and so are the six results.
void transform_taps(const double* taps, double* results, int step) {
  constexpr double near2 = near_point * near_point;
  constexpr double far2 = far_point * far_point;
  constexpr double near_factor = 1 / (2 * near2 * (near2 - far2));
  constexpr double far_factor = 1 / (2 * far2 * (far2 - near2));
  const double first = taps[0];
  const double middle = taps[step];
  const double last = taps[2 * step];
  results[0] = first / (near2 * far2);
  results[step] = (first + near2 * last + near_point * middle) * near_factor;
  results[2 * step] = (first + near2 * last - near_point * middle) * near_factor;
  results[3 * step] = (first + far2 * last + far_point * middle) * far_factor;
  results[4 * step] = (first + far2 * last - far_point * middle) * far_factor;
  results[5 * step] = last;
}

/// Turns [columns, 3, 3, depth] into 36 packed matrices of [depth, columns].
Bytes transform_weights(const Bytes& weights, int64_t depth, int64_t columns) {
  const int64_t width = round_up(columns, 4);
  Bytes packed = Bytes::zeros(winograd_elements * depth * width * sizeof(float));
  const float* from = weights.as<float>();
  float* to = packed.as<float>();
  // Strips of 16 columns keep both the source and the target in the cache.
  for (int64_t first = 0; first < columns; first += 16) {
    const int64_t end = std::min(first + 16, columns);
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t n = first; n < end; ++n) {
        double taps[9];
        double rows[3 * 6];
        double tile[winograd_elements];
        for (int i = 0; i < 9; ++i) taps[i] = from[(n * 9 + i) * depth + k];
        for (int i = 0; i < 3; ++i) transform_taps(taps + 3 * i, rows + 6 * i, 1);
        for (int i = 0; i < 6; ++i) transform_taps(rows + i, tile + i, 6);
        for (int i = 0; i < winograd_elements; ++i)
          to[(i * depth + k) * width + n] = static_cast<float>(tile[i]);
      }
    }
  }
  return packed;
}

Dispatch start_transform(std::string name, std::vector<std::string_view> files, const Node& node,
                         const WindowGeometry& geometry, int64_t channels) {
  Dispatch dispatch(std::move(name), std::move(files), node.origins);
  geometry.describe(dispatch);
  dispatch.define("NEAR", text("{}f", near_point));
  dispatch.define("FAR", text("{}f", far_point));
  dispatch.set_divisor("tiles_down", ceil_div(geometry.outputs[1], 4));
  dispatch.set_divisor("tiles_across", ceil_div(geometry.outputs[2], 4));
  dispatch.set_divisor("channels", channels);
  dispatch.set("tiles", winograd_tiles(geometry));
  return dispatch;
}

Value multiply_transformed(Value transformed, const Node& node, const GemmShape& shape,
                           DispatchBuilder& builder) {
  const Constant& weights = *node.inputs[1].constant();
  const auto transform = [&] {
    return transform_weights(weights.bytes(), shape.depth, shape.columns);
  };
  Dispatch dispatch("winograd gemm", {"accumulators", "gemm_operands", "gemm"}, node.origins);
  dispatch.read("x", transformed);
  describe_packed_weights(
      dispatch, DType::float32,
      builder.upload(Digest(weights.digest()).mix("winograd").mix(shape.depth), transform),
      shape.columns);
  // The table starts with a bias of zero.
  KernelTable table(shape.columns);
  start_int4_section(dispatch, "matrices_at", table);
  for (int64_t i = 0; i < shape.matrices; ++i) {
    append(table, {i * shape.rows * shape.depth, i * shape.depth * round_up(shape.columns, 4),
                   i * shape.rows * shape.columns, 0});
  }
  builder.add_table(dispatch, std::move(table));
  describe_rows(dispatch, shape, false, shape.depth);
  const Value products = builder.context.graph.temporary(
      {DType::float32, {shape.matrices, shape.rows, shape.columns}});
  const auto tilings = gemm_tilings(dispatch, shape, shape.columns, builder);
  builder.add(std::move(dispatch), products, tilings);
  return products;
}

}  // namespace

bool suits_winograd(const Node& node, const WindowGeometry& geometry,
                    const DispatchBuilder& builder) {
  const auto is_dense_3 = [](const ops::WindowAxis& axis) {
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  const int64_t depth = geometry.input_channels;
  const int64_t columns = geometry.output_channels;
  const int64_t tiles = winograd_tiles(geometry);
  // The output's transform also binds x and the plain weights, and its loop over those is bounded.
  constexpr int bindings = 6;
  constexpr int64_t most_depth = 1024;
  const uint64_t largest = winograd_elements * sizeof(float) *
                           std::max(tiles * std::max(depth, columns), depth * round_up(columns, 4));
  const bool is_possible = builder.context.fast_math && node.inputs[0].dtype() == DType::float32 &&
                           node.inputs[1].is_constant() && node.as<ops::Conv>()->groups == 1 &&
                           geometry.is_flat() && is_dense_3(geometry.axes[1]) &&
                           is_dense_3(geometry.axes[2]) && depth % 4 == 0 && depth <= most_depth &&
                           bindings <= builder.limits.bindings &&
                           largest <= builder.limits.buffer_size;
  // The transforms cost memory traffic for each channel, which only enough channels on the other
  // side repay. The weights are four times as large, which only enough tiles repay. Tiles that are
  // more than half empty waste what is saved.
  const int64_t least_tiles = builder.is_software() ? 4 : 32;
  return is_possible && depth * columns >= 16 * (depth + columns) && tiles >= least_tiles &&
         2 * geometry.output_pixels >= 16 * tiles;
}

void lower_winograd(const Node& node, const WindowGeometry& geometry, DispatchBuilder& builder) {
  const GemmShape shape{winograd_elements, winograd_tiles(geometry), geometry.output_channels,
                        geometry.input_channels};
  Dispatch input = start_transform("winograd input", {"winograd"}, node, geometry, shape.depth);
  input.define("TRANSFORMS_INPUT", 1);
  input.read("x", node.inputs[0]);
  const Value transformed =
      builder.context.graph.temporary({DType::float32, {shape.matrices, shape.rows, shape.depth}});
  builder.add_raw(std::move(input), transformed, DType::float32,
                  builder.one_thread_per_item(shape.rows * shape.depth));

  const Value products = multiply_transformed(transformed, node, shape, builder);

  Dispatch output = start_transform("winograd output", {"accumulators", "winograd"}, node, geometry,
                                    shape.columns);
  builder.add_table(output, describe_accumulators(output, node));
  output.read("products", products);
  output.read("w", node.inputs[1]);
  output.set("depth", shape.depth);
  builder.add_with_maps(std::move(output), node,
                        builder.one_thread_per_item(shape.rows * shape.columns));
}

}  // namespace falconet::gpu
