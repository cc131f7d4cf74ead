// Decomposes a transposed convolution into ordinary ones, by the sub-pixel (polyphase) method.
//
// Write an output position as q * stride + p, and call p its phase. It receives only the taps of
// that phase, from the input at q, q - 1 and so on. So a Conv can compute several phases as extra
// output channels, and a Copy then interleaves them.
//
// Phases may have different numbers of taps. With integers, one Conv serves all of them, and the
// missing taps are zeros. With floats, a zero tap would spread a NaN or an infinity to outputs that
// it shouldn't reach, so each range of phases that read the same input positions has a Conv of its
// own.

#include <algorithm>
#include <numeric>

#include "base/call_context.hpp"
#include "ir/shape_trace.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {
namespace {

/// `count` consecutive phases of one axis, from `first` on, that read the same input positions. One
/// tap reads q - `nearest`, and each further tap reads `window.dilation` further back.
struct PhaseRange {
  int64_t first = 0;
  int64_t count = 1;
  int64_t nearest = 0;
  /// The window of the range's Conv. Its size is 0 if no tap reaches these phases.
  SymWindowAxis window;

  int64_t farthest() const { return nearest + (window.size - 1) * window.dilation; }
};

/// One spatial axis, split into ranges of phases.
struct PhasedAxis {
  std::vector<PhaseRange> phase_ranges;
  /// The number of positions q that each range computes.
  SymInt positions = 0;
  /// The number of interleaved outputs that are cropped from the start.
  SymInt skipped = 0;
};

/// Splits the phases into ranges so that no zero tap is needed.
std::vector<PhaseRange> exact_phase_ranges(const SymWindowAxis& axis) {
  std::vector<PhaseRange> phases(axis.stride);
  const int64_t dilation = axis.dilation / std::gcd(axis.dilation, axis.stride);
  for (int64_t p = 0; p < axis.stride; ++p)
    phases[p] = {p, 1, 0, {.size = 0, .dilation = dilation}};
  for (int64_t tap = 0; tap < axis.size; ++tap) {
    PhaseRange& phase = phases[tap * axis.dilation % axis.stride];
    if (phase.window.size++ == 0) phase.nearest = tap * axis.dilation / axis.stride;
  }
  std::vector<PhaseRange> phase_ranges;
  for (const PhaseRange& phase : phases) {
    if (!phase_ranges.empty() && phase_ranges.back().window == phase.window &&
        phase_ranges.back().nearest == phase.nearest) {
      ++phase_ranges.back().count;
    } else {
      phase_ranges.push_back(phase);
    }
  }
  return phase_ranges;
}

PhasedAxis phases_of(const SymWindowAxis& axis, SymInt input, SymInt output,
                     bool allows_zero_taps) {
  const int64_t stride = axis.stride;
  PhasedAxis phased;
  phased.phase_ranges =
      allows_zero_taps && stride > 1
          ? std::vector{PhaseRange{0, stride, 0, {.size = ceil_div(axis.reach(), stride)}}}
          : exact_phase_ranges(axis);
  const auto floor_div = [&](SymInt n) { return n >= 0 ? n / stride : -ceil_div(-n, stride); };
  // A Conv's padding can't be negative, so extra positions are computed where need be, and cropped
  // later.
  SymInt first = floor_div(axis.before);
  SymInt end = floor_div(axis.before + output - 1) + 1;
  for (const PhaseRange& phase_range : phased.phase_ranges) {
    if (phase_range.window.size == 0) continue;
    first = sym_min(first, phase_range.farthest());
    end = sym_max(end, input + phase_range.nearest);
  }
  for (PhaseRange& phase_range : phased.phase_ranges) {
    phase_range.window.before = phase_range.farthest() - first;
    phase_range.window.after = end - input - phase_range.nearest;
  }
  phased.positions = end - first;
  phased.skipped = axis.before - first * stride;
  return phased;
}

/// For the Conv that computes these phase ranges, one on each axis: the original tap that each of
/// its phases and taps stands for, or `none` where it needs a zero.
std::vector<int64_t> tap_sources(const Window& original,
                                 const std::vector<PhaseRange>& phase_ranges, int64_t none) {
  const size_t rank = original.size();
  SymShape extents;
  for (const PhaseRange& phase_range : phase_ranges) extents.push_back(phase_range.count);
  for (const PhaseRange& phase_range : phase_ranges) extents.push_back(phase_range.window.size);
  const SymShape strides = dense_strides(extents);
  std::vector<int64_t> sources = table_of<int64_t>(element_count(extents));
  for (int64_t i = 0; i < std::ssize(sources); ++i) {
    int64_t source = 0;
    for (size_t axis = 0; axis < rank && source != none; ++axis) {
      const SymWindowAxis& it = original[axis];
      const PhaseRange& phase_range = phase_ranges[axis];
      const int64_t phase = phase_range.first + i / strides[axis] % extents[axis];
      const int64_t tap = i / strides[rank + axis] % extents[rank + axis];
      const int64_t offset =
          (phase_range.farthest() - tap * phase_range.window.dilation) * it.stride + phase;
      source = offset % it.dilation == 0 && offset < it.reach()
                   ? source * it.size + offset / it.dilation
                   : none;
    }
    sources[i] = source;
  }
  return sources;
}

/// The original output channel for each of the Conv's, which are ordered [group, phase, channel].
std::vector<int64_t> channel_sources(int64_t groups, int64_t phases, int64_t channels) {
  const int64_t each = channels / groups;
  std::vector<int64_t> sources = table_of<int64_t>(element_count(SymShape{phases, channels}));
  for (int64_t i = 0; i < std::ssize(sources); ++i)
    sources[i] = i / (phases * each) * each + i % each;
  return sources;
}

/// Rearranges the original weights into those of the Conv for these phase ranges.
Value phase_weights(Value weights, const ConvTranspose& op,
                    const std::vector<PhaseRange>& phase_ranges,
                    const std::vector<int64_t>& channels) {
  Graph& graph = weights.graph();
  const Type& type = weights.type();
  const SymInt outputs = weights.dim(0);
  const SymInt depth = weights.dim(-1);
  SymShape shape{std::ssize(channels)};
  for (const PhaseRange& phase_range : phase_ranges) shape.push_back(phase_range.window.size);
  shape.push_back(depth);

  std::vector<int64_t> zeros = table_of<int64_t>(outputs);
  for (int64_t i = 0; i < outputs; ++i) zeros[i] = type.zero_point(i);
  const Value zero_tap =
      broadcast(graph.integers(zeros, {type.dtype, {outputs, 1, 1}}), {outputs, 1, depth});
  const Value taps = reshape(raw(weights), {outputs, -1, depth});
  const std::vector<int64_t> sources = tap_sources(op.window, phase_ranges, taps.dim(1));
  Value picked = gather(concat({taps, zero_tap}, 1),
                        graph.integers(sources, {DType::int64, {std::ssize(sources)}}), 1);
  picked = reshape(picked, {op.groups, outputs / op.groups, shape[0] / outputs, -1});
  picked = reshape(transpose(picked, {0, 2, 1, 3}), shape);
  if (!type.is_per_axis()) return marked(picked, type.quantisation);
  Quantisation repeated;
  for (const int64_t channel : channels) {
    repeated.scales.push_back(type.scale(channel));
    repeated.zero_points.push_back(type.zero_point(channel));
  }
  return marked(picked, share(std::move(repeated)));
}

/// Computes one phase range of each axis, as [batch, positions..., group, phases..., channel].
Value convolve_phase_ranges(const ConvTranspose& op, const Values& inputs,
                            const std::vector<PhasedAxis>& axes,
                            const std::vector<PhaseRange>& phase_ranges) {
  const Value x = inputs[0];
  const SymInt outputs = inputs[1].dim(0);
  Conv plain;
  plain.groups = op.groups;
  plain.output = op.output;
  SymShape shape{x.dim(0)};
  for (const PhasedAxis& axis : axes) shape.push_back(axis.positions);
  shape.push_back(op.groups);
  int64_t phases = 1;
  for (const PhaseRange& phase_range : phase_ranges) {
    plain.window.push_back(phase_range.window);
    shape.push_back(phase_range.count);
    phases *= phase_range.count;
  }
  shape.push_back(outputs / op.groups);

  const std::vector<int64_t> channels = channel_sources(op.groups, phases, outputs);
  Value bias = optional_input(inputs, 2);
  if (bias) {
    bias =
        gather(raw(bias), x.graph().integers(channels, {DType::int64, {std::ssize(channels)}}), 0);
  }
  if (std::ranges::any_of(phase_ranges, [](const PhaseRange& phase_range) {
        return phase_range.window.size == 0;
      })) {
    if (!bias) return filled(x.graph(), {x.dtype(), shape}, 0);
    return broadcast(reshape(bias, {shape.end() - std::ssize(phase_ranges) - 2, shape.end()}),
                     shape);
  }
  const Value weights = phase_weights(inputs[1], op, phase_ranges, channels);
  return reshape(x.graph().apply(std::move(plain), {x, weights, bias, optional_input(inputs, 3)}),
                 shape);
}

/// The same, for the ranges that are `chosen` on the first axes and for all phases of the other
/// axes.
Value convolve_phases(const ConvTranspose& op, const Values& inputs,
                      const std::vector<PhasedAxis>& axes, std::vector<PhaseRange> chosen) {
  const size_t axis = chosen.size();
  if (axis == axes.size()) return convolve_phase_ranges(op, inputs, axes, chosen);
  Values parts;
  chosen.emplace_back();
  for (const PhaseRange& phase_range : axes[axis].phase_ranges) {
    chosen.back() = phase_range;
    parts.push_back(convolve_phases(op, inputs, axes, chosen));
  }
  return concat(parts, static_cast<int64_t>(axes.size() + 2 + axis));
}

}  // namespace

Values ConvTranspose::decompose(const Values& inputs) const {
  const Value x = inputs[0];
  const SymShape result = result_types(inputs).front().shape;
  const auto rank = std::ssize(window);
  int64_t phases = 1;
  for (const SymWindowAxis& axis : window) phases = checked_mul(phases, axis.stride);
  constexpr int64_t max_phases = 1 << 16;
  if (phases > max_phases)
    fail(Error::Kind::limit, "the strides multiply to {}, but at most {} are allowed", phases,
         max_phases);

  std::vector<PhasedAxis> axes;
  std::vector<Range> wanted{{0, result.front()}};
  for (int64_t axis = 0; axis < rank; ++axis) {
    axes.push_back(phases_of(window[axis], x.dim(1 + axis), result[1 + axis], output.has_value()));
    wanted.push_back({axes.back().skipped, result[1 + axis]});
  }
  wanted.push_back({0, result.back()});
  const Value y = convolve_phases(*this, inputs, axes, {});

  // Interleave the phases, by transposing [batch, positions..., group, phases..., channel]
  // to [batch, (position, phase)..., group, channel].
  std::vector<int64_t> order{0};
  SymShape joined{result.front()};
  for (int64_t axis = 0; axis < rank; ++axis) {
    order.insert(order.end(), {1 + axis, rank + 2 + axis});
    joined.push_back(y.dim(1 + axis) * window[axis].stride);
  }
  order.insert(order.end(), {rank + 1, 2 * rank + 2});
  joined.push_back(result.back());
  return {slice(reshape(transpose(y, order), joined), wanted)};
}

}  // namespace falconet::ops
