#include "ops/linear/resize.hpp"

#include <algorithm>
#include <cmath>

#include "base/call_context.hpp"
#include "base/pacer.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {
namespace {

// This is enough to resample half an hour of 48 kHz audio with two taps a sample.
constexpr double max_table_size = 1 << 28;

void expect_table_size(double entries) {
  if (!(entries <= max_table_size)) {
    fail(Error::Kind::limit, "resizing one axis would take {} samples, but the limit is 2^28",
         entries);
  }
  check_room(entries * sizeof(double));
}

double rounded(double coordinate, Rounding rounding) {
  switch (rounding) {
    case Rounding::floor: return std::floor(coordinate);
    case Rounding::ceil: return std::ceil(coordinate);
    case Rounding::half_down: return std::ceil(coordinate - 0.5);
    default: return std::floor(coordinate + 0.5);
  }
}

/// The filter's weight at a distance: the tent filter if linear, and Keys's if cubic.
double weight_at(double distance, const Sampling& sampling) {
  const double d = std::abs(distance) / sampling.stretch;
  if (sampling.filter == Filter::linear) return std::max(0.0, 1 - d);
  const double a = sampling.cubic_coefficient;
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

int32_t clamped(double position, int64_t extent) {
  return static_cast<int32_t>(std::clamp(position, 0.0, static_cast<double>(extent - 1)));
}

void add_taps(ResizeAxis& table, double coordinate, int64_t extent, const Sampling& sampling) {
  const int behind = table.taps / 2 - 1;
  const double first = std::floor(coordinate) - behind;
  const auto weight = [&](int tap) {
    const double position = first + tap;
    const bool dropped = sampling.exclude_outside && position != clamped(position, extent);
    return dropped ? 0 : weight_at(position - coordinate, sampling);
  };
  double total = 0;
  for (int tap = 0; tap < table.taps; ++tap) total += weight(tap);
  for (int tap = 0; tap < table.taps; ++tap) {
    table.sources.push_back(clamped(first + tap, extent));
    table.weights.push_back(total == 0 ? 0 : static_cast<float>(weight(tap) / total));
  }
}

bool is_identity(const ResizeAxis& table, int64_t extent) {
  if (table.taps != 1 || !table.weights.empty() || table.extent() != extent) return false;
  for (int64_t i = 0; i < extent; ++i) {
    if (table.sources[i] != i) return false;
  }
  return true;
}

}  // namespace

std::string Resize::attributes() const {
  std::string line;
  for (const ResizeAxis& table : axes) {
    const Digest digest = Digest()
                              .mix(std::as_bytes(std::span(table.sources)))
                              .mix(std::as_bytes(std::span(table.weights)));
    line += text("[axis {} to {} with {} taps {}]", table.axis, table.extent(), table.taps,
                 to_text(digest));
  }
  return line;
}

std::vector<Type> Resize::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 1);
  require(!axes.empty(), "Resize needs an axis to work along");
  Type type = inputs[0].type();
  uint32_t seen = 0;
  for (const ResizeAxis& table : axes) {
    expect_axis(*this, table.axis, inputs[0]);
    require((seen >> table.axis & 1) == 0, "axis {} is resized twice", table.axis);
    seen |= 1U << table.axis;
    const bool picks = table.taps == 1 && table.weights.empty();
    require(table.taps > 0 && table.sources.size() % table.taps == 0 &&
                (picks || table.weights.size() == table.sources.size()),
            "{} sources and {} weights don't make rows of {} taps", table.sources.size(),
            table.weights.size(), table.taps);
    require((picks || is_number(type.dtype)) &&
                !(type.is_per_axis() && type.quantisation->axis == table.axis),
            "{} can't be interpolated along axis {}", type, table.axis);
    for (const int32_t source : table.sources) {
      require(source >= 0 && source < type.shape[table.axis],
              "Resize reads position {} of axis {} of {}", source, table.axis, type);
    }
    type.shape[table.axis] = table.extent();
    element_count(type.shape);  // Throws if an intermediate result is too large.
  }
  return {std::move(type)};
}

ResizeAxis resize_axis(int axis, int64_t extent, const std::vector<double>& coordinates,
                       const Sampling& sampling) {
  ResizeAxis table{axis};
  if (coordinates.empty()) return table;
  require(extent > 0 && extent <= INT32_MAX, "an axis of extent {} can't be resized", extent);
  require(sampling.stretch > 0, "a filter can't be stretched by {}", sampling.stretch);
  bool on_samples = sampling.stretch == 1;
  Pacer pacer;
  for (const double coordinate : coordinates) {
    pacer.advance(1);
    require(std::isfinite(coordinate), "axis {} would be sampled at {}", axis, coordinate);
    on_samples &= coordinate == clamped(coordinate, extent);
  }
  if (sampling.filter == Filter::nearest || on_samples) {
    for (const double coordinate : coordinates) {
      pacer.advance(1);
      table.sources.push_back(clamped(rounded(coordinate, sampling.rounding), extent));
    }
    return table;
  }
  const double taps = 2 * std::ceil((sampling.filter == Filter::cubic ? 2 : 1) * sampling.stretch);
  expect_table_size(taps * static_cast<double>(coordinates.size()));
  table.taps = static_cast<int>(taps);
  for (const double coordinate : coordinates) {
    throw_if_stopped();
    add_taps(table, coordinate, extent, sampling);
  }
  return table;
}

Value resize(Value x, std::vector<ResizeAxis> axes) {
  std::erase_if(axes,
                [&](const ResizeAxis& table) { return is_identity(table, x.dim(table.axis)); });
  if (axes.empty()) return x;
  const bool blends =
      std::ranges::any_of(axes, [](const auto& table) { return !table.weights.empty(); });
  Resize op;
  op.axes = std::move(axes);
  const Value result = x.graph().apply(std::move(op), {blends ? widened(x) : x});
  return result.dtype() == x.dtype() ? result : cast(result, x.dtype());
}

Value resize_image(Value x, int64_t height, int64_t width, Filter filter, bool align_corners,
                   bool half_pixel_centres) {
  require(x.rank() == 4 && height >= 0 && width >= 0, "{} can't be resized to {} by {}", x.type(),
          height, width);
  check_room(static_cast<double>(element_count(Shape{x.dim(0), height, width, x.dim(3)})));
  const Sampling sampling{filter, align_corners ? Rounding::half_up : Rounding::floor};
  const float centre = half_pixel_centres ? 0.5F : 0;
  std::vector<ResizeAxis> axes;
  for (const auto& [axis, extent] : {std::pair{1, height}, {2, width}}) {
    expect_table_size(static_cast<double>(extent));
    // This is computed in float32, as in TensorFlow, since its rounding decides which neighbour is
    // nearest.
    const int64_t ends = align_corners && extent > 1 ? 1 : 0;
    const float scale = static_cast<float>(x.dim(axis) - ends) / static_cast<float>(extent - ends);
    std::vector<double> coordinates(extent);
    for (int64_t i = 0; i < extent; ++i) {
      coordinates[i] =
          (static_cast<float>(i) + centre) * scale - (filter == Filter::nearest ? 0 : centre);
    }
    axes.push_back(resize_axis(axis, x.dim(axis), coordinates, sampling));
  }
  return resize(x, std::move(axes));
}

}  // namespace falconet::ops
