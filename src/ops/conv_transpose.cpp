// A transposed convolution as an ordinary one.
//
// Output position q * stride + p takes only the taps of phase p, from the input at q, q - 1 and so
// on. So one Conv computes every phase as channels of its own, and a Copy interleaves them.

#include <algorithm>

#include "base/watch.hpp"
#include "ops/contraction.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "ops/quantise.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {
namespace {

struct Phases {
  WindowAxis window;
  /// Where the wanted outputs start among the interleaved ones.
  int64_t skipped = 0;
};

Phases phases_of(const WindowAxis& axis, int64_t input, int64_t output) {
  const int64_t stride = axis.stride;
  WindowAxis window{.size = axis.size, .dilation = axis.dilation};
  if (stride > 1) window = {.size = ceil_div(axis.reach(), stride)};
  const auto floor_div = [&](int64_t n) { return n >= 0 ? n / stride : -ceil_div(-n, stride); };
  // Positions beyond those wanted are computed where that keeps the padding from being negative.
  const int64_t first = std::min(floor_div(axis.before), window.reach() - 1);
  window.before = window.reach() - 1 - first;
  window.after = std::max<int64_t>(floor_div(axis.before + output - 1) - (input - 1), 0);
  return {window, axis.before - first * stride};
}

/// For each phase and each tap of the Conv, the original tap, or `none`.
std::vector<int64_t> tap_sources(const Window& original, const Window& window, const Shape& extents,
                                 int64_t none) {
  const size_t rank = original.size();
  const Shape strides = dense_strides(extents);
  std::vector<int64_t> sources = table_of<int64_t>(element_count(extents));
  for (int64_t i = 0; i < std::ssize(sources); ++i) {
    int64_t source = 0;
    for (size_t axis = 0; axis < rank && source != none; ++axis) {
      const WindowAxis& it = original[axis];
      const int64_t phase = i / strides[axis] % extents[axis];
      const int64_t back = window[axis].size - 1 - i / strides[rank + axis] % extents[rank + axis];
      const int64_t offset = back * window[axis].dilation * it.stride + phase;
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

Value phase_weights(Value weights, const ConvTranspose& op, const Window& window,
                    const std::vector<int64_t>& channels) {
  Graph& graph = weights.graph();
  const Type& type = weights.type();
  const int64_t outputs = weights.dim(0);
  const int64_t depth = weights.dim(-1);
  Shape extents;
  for (const WindowAxis& axis : op.window) extents.push_back(axis.stride);
  Shape shape{std::ssize(channels)};
  for (const WindowAxis& axis : window) {
    extents.push_back(axis.size);
    shape.push_back(axis.size);
  }
  shape.push_back(depth);

  std::vector<int64_t> zeros = table_of<int64_t>(outputs);
  for (int64_t i = 0; i < outputs; ++i) zeros[i] = type.zero_point(i);
  const Value zero_tap =
      broadcast(graph.integers(zeros, {type.dtype, {outputs, 1, 1}}), {outputs, 1, depth});
  const Value taps = reshape(raw(weights), {outputs, -1, depth});
  const std::vector<int64_t> sources = tap_sources(op.window, window, extents, taps.dim(1));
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

}  // namespace

Values ConvTranspose::decompose(const Values& inputs) const {
  const Value x = inputs[0];
  const Shape result = result_types(inputs).front().shape;
  const auto rank = std::ssize(window);
  Conv plain;
  plain.groups = groups;
  plain.output = output;
  std::vector<Range> wanted{{0, result.front()}};
  int64_t phases = 1;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Phases it = phases_of(window[axis], x.dim(1 + axis), result[1 + axis]);
    plain.window.push_back(it.window);
    wanted.push_back({it.skipped, result[1 + axis]});
    phases = checked_mul(phases, window[axis].stride);
  }
  wanted.push_back({0, result.back()});
  constexpr int64_t max_phases = 1 << 16;
  if (phases > max_phases)
    fail(Error::Kind::limit, "the strides multiply to {}, but at most {} are allowed", phases,
         max_phases);

  const std::vector<int64_t> channels = channel_sources(groups, phases, result.back());
  Value bias = optional_input(inputs, 2);
  if (bias)
    bias =
        gather(raw(bias), x.graph().integers(channels, {DType::int64, {std::ssize(channels)}}), 0);
  const Value weights = phase_weights(inputs[1], *this, plain.window, channels);
  const Value y = x.graph().apply(std::move(plain), {x, weights, bias, optional_input(inputs, 3)});

  // [batch, positions..., group, phases..., channel] to [batch, (position, phase)..., group,
  // channel]
  Shape split(y.shape().begin(), y.shape().end() - 1);
  split.push_back(groups);
  std::vector<int64_t> order{0};
  Shape joined{result.front()};
  for (int64_t axis = 0; axis < rank; ++axis) {
    split.push_back(window[axis].stride);
    order.insert(order.end(), {1 + axis, rank + 2 + axis});
    joined.push_back(y.dim(1 + axis) * window[axis].stride);
  }
  split.push_back(result.back() / groups);
  order.insert(order.end(), {rank + 1, 2 * rank + 2});
  joined.push_back(result.back());
  return {slice(reshape(transpose(reshape(y, split), order), joined), wanted)};
}

}  // namespace falconet::ops
