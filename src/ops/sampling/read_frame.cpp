#include "ops/sampling/read_frame.hpp"

#include <algorithm>
#include <numeric>

#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {
namespace {

using Positions = std::vector<int32_t>;

void expect_frame_table(const ResizeAxis& table, int64_t extent, bool is_fixed_point) {
  const bool picks = table.taps == 1 && table.weights.empty();
  require(!table.sampler && table.taps > 0 && !table.sources.empty() &&
              table.sources.size() % table.taps == 0 &&
              (picks || table.weights.size() == table.sources.size()) &&
              (!is_fixed_point || table.taps == 2),
          "ReadFrame can't resample by {} sources and {} weights in rows of {} taps",
          table.sources.size(), table.weights.size(), table.taps);
  require(std::ranges::all_of(table.sources, [&](int32_t at) { return at >= 0 && at < extent; }),
          "ReadFrame would read beyond a side of {} pixels", extent);
}

/// The positions that the decomposition converts along one axis. For fixed point, those are the
/// first tap of every output and then the second, and otherwise they are all there are.
Positions converted_positions(const ResizeAxis& table, int64_t extent, bool is_fixed_point) {
  Positions positions(is_fixed_point ? table.sources.size() : extent);
  std::iota(positions.begin(), positions.end(), 0);
  if (!is_fixed_point) return positions;
  const int32_t outputs = static_cast<int32_t>(positions.size() / 2);
  for (int32_t& at : positions) at = table.sources[at % outputs * 2 + at / outputs];
  return positions;
}

/// One component of the pixels in these rows and columns, as uint8 [rows, columns, 1].
Value component_at(Value frame, const FramePlanes& planes, int component, Positions rows,
                   Positions columns) {
  const FramePlanes::Samples samples = planes.samples(component);
  const int64_t height = ((planes.height - 1) >> samples.y_shift) + 1;
  const int64_t width = ((planes.width - 1) >> samples.x_shift) + 1;
  const Value plane = copy({frame}, {DType::uint8, {height, width, 1}},
                           {{.extents = {height, width},
                             .source_offset = samples.offset,
                             .source_strides = {samples.stride, samples.step},
                             .target_strides = {width, 1}}});
  for (int32_t& row : rows) row >>= samples.y_shift;
  for (int32_t& column : columns) column >>= samples.x_shift;
  return resize(
      plane, {{.axis = 0, .sources = std::move(rows)}, {.axis = 1, .sources = std::move(columns)}});
}

Value shifted_right(Value x, int bits) {
  return map(Scalar::shift_right, {x, scalar_like(x, bits)});
}

/// The selected components, as uint8 [rows, columns, channels].
Value selected_pixels(const ReadFrame& op, Value frame) {
  const Positions rows = converted_positions(op.rows, op.planes.height, op.is_fixed_point);
  const Positions columns = converted_positions(op.columns, op.planes.width, op.is_fixed_point);
  const auto stored = [&](int component) {
    return component_at(frame, op.planes, component, rows, columns);
  };
  if (!op.conversion) {
    Values channels;
    for (const int component : op.selection) channels.push_back(stored(component));
    return concat(channels, 2);
  }
  const auto by_channel = [&](const auto& number_of) {
    std::vector<int64_t> numbers;
    for (const int component : op.selection) numbers.push_back(number_of(component));
    return frame.graph().integers(numbers, {DType::int32, {std::ssize(numbers)}});
  };
  const ColourConversion& conversion = *op.conversion;
  const Value first = cast(stored(0), DType::int32);
  Value sum =
      map(Scalar::max, {first, scalar_like(first, conversion.black)}) * conversion.first_weight +
      by_channel([&](int made) { return conversion.biases[made]; });
  for (const int other : {0, 1}) {
    sum = sum + cast(stored(1 + other), DType::int32) *
                    by_channel([&](int made) { return conversion.weights[made][other]; });
  }
  const Value clamped = clamp(sum, 0, 255 << ColourConversion::shift);
  return cast(shifted_right(clamped, ColourConversion::shift), DType::uint8);
}

/// `taps` is [2 * rows, 2 * columns, channels], in the order of `converted_positions`.
Value blended_in_fixed_point(const ReadFrame& op, Value taps) {
  const int64_t rows = op.rows.extent(), columns = op.columns.extent();
  const auto weights = [&](const ResizeAxis& table, int tap, SymShape shape) {
    std::vector<int64_t> numbers;
    for (size_t i = tap; i < table.weights.size(); i += 2)
      numbers.push_back(static_cast<int64_t>(table.weights[i] * ReadFrame::weight_unit));
    return taps.graph().integers(numbers, {DType::int32, std::move(shape)});
  };
  const auto weighted = [&](int row_tap, int column_tap) {
    const Value pixels =
        slice(taps, {{row_tap * rows, rows}, {column_tap * columns, columns}, {0, taps.dim(2)}});
    return cast(pixels, DType::int32) * weights(op.columns, column_tap, {columns, 1});
  };
  const auto row = [&](int tap) {
    const Value across = shifted_right(weighted(tap, 0) + weighted(tap, 1), 4);
    return shifted_right(across * weights(op.rows, tap, {rows, 1, 1}), 16);
  };
  return cast(shifted_right(row(0) + row(1) + 2, 2), DType::uint8);
}

Value filtered(const ReadFrame& op, Value pixels) {
  std::vector<ResizeAxis> tables{op.columns, op.rows};
  tables[0].axis = 1;
  tables[1].axis = 0;
  if (op.rows.weights.empty() && op.columns.weights.empty()) return resize(pixels, tables);
  // The quotients are looked up, because a GPU's division isn't exact.
  std::vector<double> fractions;
  for (int level = 0; level < 256; ++level) fractions.push_back(static_cast<float>(level) / 255);
  const Value quotients = pixels.graph().reals(fractions, {DType::float32, {256}});
  const Value sums = resize(gather(quotients, cast(pixels, DType::int32), 0), tables);
  return cast(clamp(sums, 0, 1) * 255 + 0.5, DType::uint8);
}

}  // namespace

FramePlanes::Samples FramePlanes::samples(int component) const {
  if (packing == Packing::interleaved) return {component, stride, components};
  if (component == 0) return {0, stride, packing == Packing::yuyv ? 2 : 1};
  if (packing == Packing::yuyv) return {2 * component - 1, stride, 4, 1, 0};
  if (packing == Packing::semi_planar)
    return {chroma_offset + component - 1, chroma_stride, 2, 1, 1};
  const int64_t plane_size = checked_mul(chroma_stride, ceil_div(height, 2));
  return {checked_add(chroma_offset, (component - 1) * plane_size), chroma_stride, 1, 1, 1};
}

int64_t FramePlanes::extent() const {
  int64_t bytes = 0;
  for (int component = 0; component < components; ++component) {
    const Samples it = samples(component);
    const int64_t last_row =
        checked_add(it.offset, checked_mul((height - 1) >> it.y_shift, it.stride));
    bytes = std::max(bytes, checked_add(last_row, ((width - 1) >> it.x_shift) * it.step + 1));
  }
  return bytes;
}

int64_t ReadFrame::padded_extent(int axis) const {
  return padding_before[axis] + (axis == 0 ? rows : columns).extent().hint() + padding_after[axis];
}

std::string ReadFrame::attributes() const {
  Digest digest;
  for (const ResizeAxis* table : {&rows, &columns}) {
    digest.mix(std::as_bytes(std::span(table->sources)));
    digest.mix(std::as_bytes(std::span(table->weights)));
  }
  if (conversion) digest.mix(std::as_bytes(std::span(&*conversion, 1)));
  constexpr std::array packings{"interleaved", "semi-planar", "planar", "YUYV"};
  return text(
      "{} of {} in {} x {}, strides {} and {} from {}, {} x {} taps {}{}, padded by {} "
      "with {}, channels {}{}{}",
      packings.at(static_cast<size_t>(planes.packing)), planes.components, planes.width,
      planes.height, planes.stride, planes.chroma_stride, planes.chroma_offset, columns.taps,
      rows.taps, to_text(digest), is_fixed_point ? " in fixed point" : "",
      Shape{padding_before[0], padding_before[1], padding_after[0], padding_after[1]}, int{fill},
      selection, channels_first ? " first" : "", is_transposed ? ", transposed" : "");
}

std::vector<Type> ReadFrame::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 2);
  const bool is_interleaved = planes.packing == FramePlanes::Packing::interleaved;
  const int components = planes.components;
  const bool has_components =
      is_interleaved ? components == 3 || components == 4 || (components == 1 && !conversion)
                     : components == 3 && conversion;
  require(has_components && planes.width > 0 && planes.width <= INT32_MAX && planes.height > 0 &&
              planes.height <= INT32_MAX && planes.stride >= 0 && planes.chroma_stride >= 0 &&
              planes.chroma_offset >= 0,
          "ReadFrame can't read a frame that is {}", attributes());
  const Type& frame = inputs[0].type();
  require(frame.dtype == DType::uint8 && frame.rank() == 1 && frame.shape[0] >= planes.extent(),
          "ReadFrame needs {} bytes, but has {}", planes.extent(), frame);
  expect_frame_table(rows, planes.height, is_fixed_point);
  expect_frame_table(columns, planes.width, is_fixed_point);
  const int64_t channels = std::ssize(selection);
  const Type& table = inputs[1].type();
  const auto exists = [&](int at) { return at >= 0 && at < (conversion ? 3 : components); };
  require(channels > 0 && std::ranges::all_of(selection, exists) && !table.is_per_axis() &&
              table.shape == SymShape{channels, 256},
          "ReadFrame can't look up the components {} in {}", selection, table);
  require(std::ranges::min(padding_before) >= 0 && std::ranges::min(padding_after) >= 0,
          "ReadFrame's padding is negative");
  const int64_t height = padded_extent(is_transposed ? 1 : 0);
  const int64_t width = padded_extent(is_transposed ? 0 : 1);
  return {{table.element(),
           channels_first ? SymShape{channels, height, width} : SymShape{height, width, channels}}};
}

Values ReadFrame::decompose(const Values& inputs) const {
  Graph& graph = inputs[0].graph();
  Value pixels = selected_pixels(*this, inputs[0]);
  pixels = is_fixed_point ? blended_in_fixed_point(*this, pixels) : filtered(*this, pixels);
  pixels = pad(pixels, {padding_before[0], padding_before[1], 0},
               {padding_after[0], padding_after[1], 0}, PadMode::constant,
               graph.scalar(fill, DType::uint8));
  if (is_transposed) pixels = transpose(pixels, {1, 0, 2});
  if (channels_first) pixels = transpose(pixels, {2, 0, 1});

  const int64_t channels = std::ssize(selection);
  std::vector<int64_t> table_rows;
  for (int64_t channel = 0; channel < channels; ++channel) table_rows.push_back(256 * channel);
  const Value starts = graph.integers(
      table_rows, {DType::int32, channels_first ? SymShape{channels, 1, 1} : SymShape{channels}});
  return {gather(reshape(inputs[1], {256 * channels}), cast(pixels, DType::int32) + starts, 0)};
}

}  // namespace falconet::ops
