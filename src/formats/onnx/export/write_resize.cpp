// Exports Resize. The op holds only tables of source indices and weights, and no longer knows the
// mode or coordinate transformation that made them. It is written as ONNX's Resize if some
// combination of those gives the same tables, and otherwise as a weighted sum of Gathers.

#include "ops/linear/resize.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "formats/onnx/export/export_context.hpp"
#include "ir/shape_trace.hpp"

namespace falconet::onnx::writer {
namespace {

using namespace ops;

/// One `coordinate_transformation_mode`, which maps an output position to an input coordinate.
struct Transform {
  const char* name;
  double (*source)(double position, double input, double output);
};

constexpr Transform transforms[] = {
    {"asymmetric", [](double at, double input, double output) { return at * input / output; }},
    {"half_pixel",
     [](double at, double input, double output) { return (at + 0.5) * input / output - 0.5; }},
    {"align_corners",
     [](double at, double input, double output) {
       return output > 1 ? at * (input - 1) / (output - 1) : 0;
     }},
};

struct Mode {
  const char* name;
  const char* nearest_mode;
  Sampling sampling;
};

constexpr Mode modes[] = {
    {"nearest", "floor", {Filter::nearest, Rounding::floor}},
    {"nearest", "round_prefer_ceil", {Filter::nearest, Rounding::half_up}},
    {"nearest", "round_prefer_floor", {Filter::nearest, Rounding::half_down}},
    {"linear", "floor", {Filter::linear}},
    {"cubic", "floor", {Filter::cubic}},
};

/// Whether that transformation and mode reproduce the table for an axis of `input` elements.
bool gives(const ResizeAxis& table, int64_t input, const Transform& transform, const Mode& mode) {
  std::vector<double> coordinates(table.extent().hint());
  for (size_t i = 0; i < coordinates.size(); ++i) {
    coordinates[i] = transform.source(static_cast<double>(i), static_cast<double>(input),
                                      static_cast<double>(coordinates.size()));
  }
  const ResizeAxis other = resize_axis(table.axis, input, coordinates, mode.sampling);
  if (other.taps != table.taps || other.weights.size() != table.weights.size()) return false;
  if (table.weights.empty()) return other.sources == table.sources;
  // Coordinates that were rounded to float32 may lie on the other side of a sample.
  for (size_t row = 0; row < table.sources.size(); row += table.taps) {
    std::map<int32_t, float> differences;
    for (size_t tap = row; tap < row + table.taps; ++tap) {
      differences[table.sources[tap]] += table.weights[tap];
      differences[other.sources[tap]] -= other.weights[tap];
    }
    for (const auto& entry : differences) {
      if (std::abs(entry.second) > 1e-4F) return false;
    }
  }
  return true;
}

/// Whether runtimes implement such a Resize. They interpolate only the height and width of an
/// image, and cubically only with channels first.
bool is_common(const Resize& op, const Type& x, Filter filter) {
  const auto lies_within = [&](int first) {
    return x.rank() == 4 && std::ranges::all_of(op.axes, [&](const ResizeAxis& table) {
             return table.axis == first || table.axis == first + 1;
           });
  };
  return filter == Filter::nearest || lies_within(2) ||
         (filter == Filter::linear && lies_within(1));
}

/// The same for an axis that may be open. Conventions that differ agree for some extents, so the
/// table is made again for several, at which every formula still has a value.
bool always_gives(const ResizeAxis& table, SymInt input, const Transform& transform,
                  const Mode& mode) {
  if (!table.sampler) return gives(table, input, transform, mode);
  if (!gives(table, input.hint(), transform, mode)) return false;
  const ShapeTrace& trace = *(input.is_symbolic() ? input : table.output).formula()->trace;
  const auto is_symbol = [](const ShapeTrace::Variable& variable) { return !variable.function; };
  Shape symbols(std::ranges::count_if(trace.variables(), is_symbol));
  for (const int64_t extent : {5, 8, 13, 96, 227}) {
    std::iota(symbols.begin(), symbols.end(), extent);
    SymbolValues values;
    trace.evaluate(symbols, values);
    if (values.formulas.size() < trace.formula_count()) continue;
    const int64_t from = values(input);
    const int64_t to = values(table.output);
    if (from < 2 || to < 2) continue;
    const ResizeAxis other = table.sampler(from, to);
    if (!gives(other, from, transform, mode)) return false;
  }
  return true;
}

std::optional<OnnxAttributes> convention_of(const Resize& op, const Type& x) {
  for (const Mode& mode : modes) {
    for (const Transform& transform : transforms) {
      const auto matches = [&](const ResizeAxis& table) {
        return always_gives(table, x.shape[table.axis], transform, mode);
      };
      if (!is_common(op, x, mode.sampling.filter) || !std::ranges::all_of(op.axes, matches)) {
        continue;
      }
      return OnnxAttributes{{"mode", mode.name},
                            {"nearest_mode", mode.nearest_mode},
                            {"coordinate_transformation_mode", transform.name}};
    }
  }
  return {};
}

/// Resizes one axis with a Gather and a Mul for each tap of the filter.
OnnxValue sum_of_taps(OnnxGraph& target, const OnnxValue& x, int rank, DType dtype,
                      const ResizeAxis& table) {
  Shape along(rank - table.axis, 1);
  // The table is written out, so these conversions specialise both of its extents.
  along[0] = table.extent();
  static_cast<void>(static_cast<int64_t>(table.input));
  OnnxValue sum;
  for (int tap = 0; tap < table.taps; ++tap) {
    std::vector<int64_t> sources;
    std::vector<double> weights;
    for (size_t i = tap; i < table.sources.size(); i += table.taps) {
      sources.push_back(table.sources[i]);
      if (!table.weights.empty()) weights.push_back(table.weights[i]);
    }
    OnnxValue part = target.add("Gather", {x, int64_vector(sources)}, {{"axis", table.axis}});
    if (!weights.empty()) part = target.add("Mul", {part, reals(weights, {dtype, along})});
    sum = sum ? target.add("Add", {sum, part}) : part;
  }
  return sum;
}

}  // namespace

OnnxValues write(const ExportContext& context, const Resize& op) {
  const Type& type = context.input(0).type();
  const bool blends =
      std::ranges::any_of(op.axes, [](const ResizeAxis& table) { return !table.weights.empty(); });
  if (blends && !is_float(type.dtype) && !type.is_quantised()) {
    unsupported("it interpolates plain {}", type.dtype);
  }
  const DType dtype = type.is_quantised() ? DType::float32 : type.dtype;
  OnnxValue y = context.real_value(context.input(0));
  if (const auto attributes = dtype == DType::float32 ? convention_of(op, type) : std::nullopt) {
    y = context.target.add(
        "Resize",
        {y, OnnxValue(), OnnxValue(), context.target.sym_vector(context.output().shape())},
        *attributes);
  } else {
    for (const ResizeAxis& table : op.axes) {
      y = sum_of_taps(context.target, y, type.rank(), dtype, table);
    }
  }
  return {context.to_result_type(y)};
}

}  // namespace falconet::onnx::writer
