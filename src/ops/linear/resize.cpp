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

bool is_identity(const ResizeAxis& table, SymInt extent) {
  if (table.sampler) return false;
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
    // Equal tables from two samplers may differ for another shape.
    if (table.sampler) line += text("{}", static_cast<const void*>(&table));
    line += text("[axis {} to {} with {} taps {}]", table.axis, table.extent(), table.taps,
                 to_text(digest));
  }
  return line;
}

SharedOp Resize::rebound(const SymIntUpdate& update) const {
  auto op = std::make_shared<Resize>(*this);
  for (ResizeAxis& table : op->axes) {
    if (!table.sampler) continue;
    SymInt input = table.input;
    SymInt output = table.output;
    update(input);
    update(output);
    if (input.is_same(table.input) && output.is_same(table.output)) continue;
    ResizeAxis other = sampled_axis(table.axis, input, output, table.sampler);
    // Passes have relied on whether the table only picks elements.
    if (table.weights.empty() && !other.weights.empty()) {
      unsupported("resizing from {} to {} interpolates, unlike the traced sizes", input, output);
    }
    table = std::move(other);
  }
  return op;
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
    require(!table.sampler || table.input == type.shape[table.axis],
            "a table for {} positions doesn't suit axis {} of {}", table.input, table.axis, type);
    const int64_t extent = table.sampler ? table.input.hint() : int64_t{type.shape[table.axis]};
    for (const int32_t source : table.sources) {
      require(source >= 0 && source < extent, "Resize reads position {} of axis {} of {}", source,
              table.axis, type);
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

ResizeAxis sampled_axis(int axis, SymInt input, SymInt output, ResizeAxis::Sampler sampler) {
  ResizeAxis table = sampler(input.hint(), output.hint());
  table.axis = axis;
  if (input.is_symbolic() || output.is_symbolic()) {
    table.sampler = std::move(sampler);
    table.input = input;
    table.output = output;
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

Value resize_image(Value x, SymInt height, SymInt width, Filter filter, bool align_corners,
                   bool half_pixel_centres) {
  require(x.rank() == 4 && height >= 0 && width >= 0, "{} can't be resized to {} by {}", x.type(),
          height, width);
  check_room(
      static_cast<double>(element_count(SymShape{x.dim(0), height, width, x.dim(3)}).hint()));
  const Sampling sampling{filter, align_corners ? Rounding::half_up : Rounding::floor};
  const float centre = half_pixel_centres ? 0.5F : 0;
  const auto sampler = [=](int64_t input, int64_t output) {
    expect_table_size(static_cast<double>(output));
    // This is in float32, as in TensorFlow, since the rounding decides which neighbour is nearest.
    const int64_t ends = align_corners && output > 1 ? 1 : 0;
    const float scale = static_cast<float>(input - ends) / static_cast<float>(output - ends);
    std::vector<double> coordinates(output);
    for (int64_t i = 0; i < output; ++i) {
      coordinates[i] =
          (static_cast<float>(i) + centre) * scale - (filter == Filter::nearest ? 0 : centre);
    }
    return resize_axis(0, input, coordinates, sampling);
  };
  return resize(
      x, {sampled_axis(1, x.dim(1), height, sampler), sampled_axis(2, x.dim(2), width, sampler)});
}

}  // namespace falconet::ops
