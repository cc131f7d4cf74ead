// A transposed convolution as ordinary ones.
//
// Output position q * stride + p takes only the taps of phase p, from the input at q, q - 1 and so
// on. So a Conv can compute several phases as channels of its own, and a Copy interleaves them.
//
// Phases may have different numbers of taps. With integers, one Conv serves all, and the missing
// taps are zeros. With floats, a zero tap would spread a NaN or an infinity beyond its reach, so
// each run of phases that read the same input positions has a Conv of its own.

#include <algorithm>
#include <numeric>

#include "base/call_context.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {
namespace {

/// Consecutive phases of one axis that read the same input positions: q - `nearest`, and then
/// further back by the window's dilation for each further tap.
struct PhaseRun {
  int64_t first = 0;
  int64_t count = 1;
  int64_t nearest = 0;
  /// Its size is 0 for phases that no tap reaches.
  WindowAxis window;

  int64_t farthest() const { return nearest + (window.size - 1) * window.dilation; }
};

/// One spatial axis, split into runs of phases.
struct PhasedAxis {
  std::vector<PhaseRun> runs;
  /// How many positions q each run computes.
  int64_t positions = 0;
  /// Where the wanted outputs start among the interleaved ones.
  int64_t skipped = 0;
};

std::vector<PhaseRun> exact_runs(const WindowAxis& axis) {
  std::vector<PhaseRun> phases(axis.stride);
  const int64_t dilation = axis.dilation / std::gcd(axis.dilation, axis.stride);
  for (int64_t p = 0; p < axis.stride; ++p)
    phases[p] = {p, 1, 0, {.size = 0, .dilation = dilation}};
  for (int64_t tap = 0; tap < axis.size; ++tap) {
    PhaseRun& phase = phases[tap * axis.dilation % axis.stride];
    if (phase.window.size++ == 0) phase.nearest = tap * axis.dilation / axis.stride;
  }
  std::vector<PhaseRun> runs;
  for (const PhaseRun& phase : phases) {
    if (!runs.empty() && runs.back().window == phase.window &&
        runs.back().nearest == phase.nearest) {
      ++runs.back().count;
    } else {
      runs.push_back(phase);
    }
  }
  return runs;
}

PhasedAxis phases_of(const WindowAxis& axis, int64_t input, int64_t output, bool allows_zero_taps) {
  const int64_t stride = axis.stride;
  PhasedAxis phased;
  phased.runs = allows_zero_taps && stride > 1
                    ? std::vector{PhaseRun{0, stride, 0, {.size = ceil_div(axis.reach(), stride)}}}
                    : exact_runs(axis);
  const auto floor_div = [&](int64_t n) { return n >= 0 ? n / stride : -ceil_div(-n, stride); };
  // Positions beyond those wanted are computed where that keeps the padding from being negative.
  int64_t first = floor_div(axis.before);
  int64_t end = floor_div(axis.before + output - 1) + 1;
  for (const PhaseRun& run : phased.runs) {
    if (run.window.size == 0) continue;
    first = std::min(first, run.farthest());
    end = std::max(end, input + run.nearest);
  }
  for (PhaseRun& run : phased.runs) {
    run.window.before = run.farthest() - first;
    run.window.after = end - input - run.nearest;
  }
  phased.positions = end - first;
  phased.skipped = axis.before - first * stride;
  return phased;
}

/// For each phase and each tap of the Conv of these runs, the original tap, or `none`.
std::vector<int64_t> tap_sources(const Window& original, const std::vector<PhaseRun>& runs,
                                 int64_t none) {
  const size_t rank = original.size();
  Shape extents;
  for (const PhaseRun& run : runs) extents.push_back(run.count);
  for (const PhaseRun& run : runs) extents.push_back(run.window.size);
  const Shape strides = dense_strides(extents);
  std::vector<int64_t> sources = table_of<int64_t>(element_count(extents));
  for (int64_t i = 0; i < std::ssize(sources); ++i) {
    int64_t source = 0;
    for (size_t axis = 0; axis < rank && source != none; ++axis) {
      const WindowAxis& it = original[axis];
      const PhaseRun& run = runs[axis];
      const int64_t phase = run.first + i / strides[axis] % extents[axis];
      const int64_t tap = i / strides[rank + axis] % extents[rank + axis];
      const int64_t offset = (run.farthest() - tap * run.window.dilation) * it.stride + phase;
      source = offset % it.dilation == 0 && offset < it.reach()
                   ? source * it.size + offset / it.dilation
                   : none;
    }
    sources[i] = source;
  }
  return sources;
}

/// The original output channel of each of the Conv's, which go by group, phase and channel.
std::vector<int64_t> channel_sources(int64_t groups, int64_t phases, int64_t channels) {
  const int64_t each = channels / groups;
  std::vector<int64_t> sources = table_of<int64_t>(element_count(Shape{phases, channels}));
  for (int64_t i = 0; i < std::ssize(sources); ++i)
    sources[i] = i / (phases * each) * each + i % each;
  return sources;
}

Value phase_weights(Value weights, const ConvTranspose& op, const std::vector<PhaseRun>& runs,
                    const std::vector<int64_t>& channels) {
  Graph& graph = weights.graph();
  const Type& type = weights.type();
  const int64_t outputs = weights.dim(0);
  const int64_t depth = weights.dim(-1);
  Shape shape{std::ssize(channels)};
  for (const PhaseRun& run : runs) shape.push_back(run.window.size);
  shape.push_back(depth);

  std::vector<int64_t> zeros = table_of<int64_t>(outputs);
  for (int64_t i = 0; i < outputs; ++i) zeros[i] = type.zero_point(i);
  const Value zero_tap =
      broadcast(graph.integers(zeros, {type.dtype, {outputs, 1, 1}}), {outputs, 1, depth});
  const Value taps = reshape(raw(weights), {outputs, -1, depth});
  const std::vector<int64_t> sources = tap_sources(op.window, runs, taps.dim(1));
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

/// The outputs for one run of phases on each axis, as [batch, positions..., group, phases...,
/// channel].
Value convolve_runs(const ConvTranspose& op, const Values& inputs,
                    const std::vector<PhasedAxis>& axes, const std::vector<PhaseRun>& runs) {
  const Value x = inputs[0];
  const int64_t outputs = inputs[1].dim(0);
  Conv plain;
  plain.groups = op.groups;
  plain.output = op.output;
  Shape shape{x.dim(0)};
  for (const PhasedAxis& axis : axes) shape.push_back(axis.positions);
  shape.push_back(op.groups);
  int64_t phases = 1;
  for (const PhaseRun& run : runs) {
    plain.window.push_back(run.window);
    shape.push_back(run.count);
    phases *= run.count;
  }
  shape.push_back(outputs / op.groups);

  const std::vector<int64_t> channels = channel_sources(op.groups, phases, outputs);
  Value bias = optional_input(inputs, 2);
  if (bias) {
    bias =
        gather(raw(bias), x.graph().integers(channels, {DType::int64, {std::ssize(channels)}}), 0);
  }
  if (std::ranges::any_of(runs, [](const PhaseRun& run) { return run.window.size == 0; })) {
    if (!bias) return filled(x.graph(), {x.dtype(), shape}, 0);
    return broadcast(reshape(bias, {shape.end() - std::ssize(runs) - 2, shape.end()}), shape);
  }
  const Value weights = phase_weights(inputs[1], op, runs, channels);
  return reshape(x.graph().apply(std::move(plain), {x, weights, bias, optional_input(inputs, 3)}),
                 shape);
}

/// The same for the runs that are chosen on the first axes, and all phases of the others.
Value convolve_phases(const ConvTranspose& op, const Values& inputs,
                      const std::vector<PhasedAxis>& axes, std::vector<PhaseRun> chosen) {
  const size_t axis = chosen.size();
  if (axis == axes.size()) return convolve_runs(op, inputs, axes, chosen);
  Values parts;
  chosen.emplace_back();
  for (const PhaseRun& run : axes[axis].runs) {
    chosen.back() = run;
    parts.push_back(convolve_phases(op, inputs, axes, chosen));
  }
  return concat(parts, static_cast<int64_t>(axes.size() + 2 + axis));
}

}  // namespace

Values ConvTranspose::decompose(const Values& inputs) const {
  const Value x = inputs[0];
  const Shape result = result_types(inputs).front().shape;
  const auto rank = std::ssize(window);
  int64_t phases = 1;
  for (const WindowAxis& axis : window) phases = checked_mul(phases, axis.stride);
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

  // [batch, positions..., group, phases..., channel] to [batch, (position, phase)..., group,
  // channel]
  std::vector<int64_t> order{0};
  Shape joined{result.front()};
  for (int64_t axis = 0; axis < rank; ++axis) {
    order.insert(order.end(), {1 + axis, rank + 2 + axis});
    joined.push_back(y.dim(1 + axis) * window[axis].stride);
  }
  order.insert(order.end(), {rank + 1, 2 * rank + 2});
  joined.push_back(result.back());
  return {slice(reshape(transpose(y, order), joined), wanted)};
}

}  // namespace falconet::ops
