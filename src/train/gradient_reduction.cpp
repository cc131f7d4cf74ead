// Gradients of the ops that combine many elements into one.

#include <cmath>

#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/fourier.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"
#include "train/gradient_rules.hpp"

namespace falconet::train {
namespace {

using namespace ops;

Value equals(Value a, Value b) { return map(Scalar::equal, {a, b}); }
Value equals(Value x, double number) { return equals(x, scalar_like(x, number)); }

/// 1 where they are equal, and 0 elsewhere.
Value matches(Value a, Value b) { return cast(equals(a, b), a.dtype()); }
Value zero_marks(Value x) { return matches(x, scalar_like(x, 0)); }
Value without_zeros(Value x) { return x + zero_marks(x); }

/// The product of the factors other than x, given that of all factors but the zeros, and the number
/// of zeros.
Value other_factors(Value x, Value product, Value zeros) {
  return where(equals(zeros, zero_marks(x)), product / without_zeros(x));
}

Value scattered(Combine combine, Value x, Value indices, Value updates) {
  Scatter op;
  op.combine = combine;
  return x.graph().apply(op, {x, indices, updates});
}

/// Average pooling is separable: along each axis it is a Resize with a table of weights. Its
/// gradient is therefore a Resize with the transposed tables.
Value average_pool_gradient(const GradientContext& b, const Pool& op) {
  std::vector<ResizeAxis> tables;
  for (int axis = 1; axis < b.g.rank() - 1; ++axis) {
    const SymWindowAxis& along = op.window[axis - 1];
    const int64_t extent = b.shape()[axis];
    const auto [before, after] =
        op.counted_padding.empty() ? std::pair<SymInt, SymInt>() : op.counted_padding[axis - 1];
    ResizeAxis table{axis, static_cast<int>(along.size), {}, {}};
    for (int64_t o = 0; o < b.g.dim(axis); ++o) {
      const int64_t first = o * along.stride - along.before;
      const int64_t end = first + along.reach();
      float count = 0;
      for (int64_t i = first; i < end; i += along.dilation)
        count += i >= -before && i < extent + after;
      for (int64_t i = first; i < end; i += along.dilation) {
        const bool is_inside = i >= 0 && i < extent;
        table.sources.push_back(is_inside ? static_cast<int32_t>(i) : 0);
        table.weights.push_back(is_inside ? 1 / count : 0);
      }
    }
    tables.push_back(transposed(table, extent));
  }
  return resize(b.g, std::move(tables));
}

/// The reverse of `taps_of`: adds each tap's gradient to the input positions that it read.
///
/// Along an axis, position q * stride + p has the phase p, and each tap reads a single phase. So
/// the phases are summed apart, at the output's size, and one Copy interleaves them.
Value join_taps(const Values& shares, const Window& window, const Shape& input) {
  const Value first = shares.front();
  Shape part = first.shape();
  Shape whole = part;
  Shape sizes;
  Shape strides;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    part[axis + 1] += (window[axis].reach() - 1) / window[axis].stride;
    whole[axis + 1] = part[axis + 1] * window[axis].stride;
    sizes.push_back(window[axis].size);
    strides.push_back(window[axis].stride);
  }
  const Shape tap_steps = dense_strides(sizes);
  const Shape phase_steps = dense_strides(strides);
  Values phases(element_count(strides));
  Shape before(part.size());
  Shape after(part.size());
  for (int64_t tap = 0; tap < std::ssize(shares); ++tap) {
    int64_t phase = 0;
    for (size_t axis = 0; axis < window.size(); ++axis) {
      const int64_t offset = tap / tap_steps[axis] % sizes[axis] * window[axis].dilation;
      phase += offset % strides[axis] * phase_steps[axis];
      before[axis + 1] = offset / strides[axis];
      after[axis + 1] = part[axis + 1] - first.shape()[axis + 1] - before[axis + 1];
    }
    phases[phase] = plus(phases[phase], pad(shares[tap], before, after));
  }

  const Shape dense = dense_strides(whole);
  std::vector<CopyRegion> regions;
  for (int phase = 0; phase < std::ssize(phases); ++phase) {
    if (!phases[phase]) phases[phase] = filled(first.graph(), {first.dtype(), part}, 0);
    CopyRegion& region =
        regions.emplace_back(CopyRegion{phase, part, 0, dense_strides(part), 0, dense});
    for (size_t axis = 0; axis < window.size(); ++axis) {
      region.target_offset += phase / phase_steps[axis] % strides[axis] * dense[axis + 1];
      region.target_strides[axis + 1] *= strides[axis];
    }
  }
  for (size_t axis = 0; axis < window.size(); ++axis) {
    before[axis + 1] = -window[axis].before;
    after[axis + 1] = input[axis + 1] + window[axis].before - whole[axis + 1];
  }
  return pad(copy(phases, {first.dtype(), whole}, regions), before, after);
}

/// Each window's gradient goes to the first of its largest elements.
Value max_pool_gradient(const GradientContext& b, const Window& window) {
  Shape before(b.g.rank());
  Shape after(b.g.rank());
  for (size_t axis = 0; axis < window.size(); ++axis) {
    before[axis + 1] = window[axis].before;
    after[axis + 1] = window[axis].after;
  }
  const Value y = b.output();
  const Value padded = pad(b.input(), before, after, PadMode::constant, scalar_like(y, -HUGE_VAL));
  Values shares = taps_of(padded, window, y.shape());
  Value winner = scalar_like(y, static_cast<double>(shares.size() - 1));
  for (size_t tap = shares.size() - 1; tap-- > 0;) {
    winner = select(equals(shares[tap], y), scalar_like(y, static_cast<double>(tap)), winner);
  }
  for (size_t tap = 0; tap < shares.size(); ++tap) {
    shares[tap] = where(equals(winner, static_cast<double>(tap)), b.g);
  }
  return join_taps(shares, window, b.shape());
}

}  // namespace

Values reduce_gradient(const GradientContext& b) {
  const auto& op = b.op<Reduce>();
  const std::vector<int64_t> axes(op.axes.begin(), op.axes.end());
  const Value x = b.input();
  const auto over = [&](Reduction kind, Value terms) { return reduce(kind, terms, axes, true); };
  switch (op.kind) {
    case Reduction::sum: return {broadcast_to(b.g, x.shape())};
    case Reduction::mean:
      return {broadcast_to(b.g * (static_cast<double>(b.g.size()) / static_cast<double>(x.size())),
                           x.shape())};
    case Reduction::product:
      return {b.g * other_factors(x, over(Reduction::product, without_zeros(x)),
                                  over(Reduction::sum, zero_marks(x)))};
    default: {
      // Equal extremes share the gradient.
      const Value wins = matches(x, b.output());
      return {wins * (b.g / over(Reduction::sum, wins))};
    }
  }
}

Values scan_gradient(const GradientContext& b) {
  const auto& op = b.op<Scan>();
  const auto scan = [&](Reduction kind, Value x, bool exclusive, bool backwards) {
    Scan running = op;
    running.kind = kind;
    running.exclusive = exclusive;
    running.reverse = op.reverse != backwards;
    return x.graph().apply(running, {x});
  };
  const auto from_here_on = [&](Value x) { return scan(Reduction::sum, x, op.exclusive, true); };
  if (op.kind == Reduction::sum) return {from_here_on(b.g)};

  // This is a cumulative product, and dividing by x fails at zeros. Factors after the first zero
  // have no effect, and the gradient of that zero is found from a scan that leaves it out.
  const Value x = b.input();
  const Value is_first_zero =
      zero_marks(x) * zero_marks(scan(Reduction::sum, zero_marks(x), true, false));
  const Value skipping = scan(Reduction::product, x + is_first_zero, op.exclusive, false);
  return {select(equals(x, 0), is_first_zero * from_here_on(b.g * skipping),
                 from_here_on(b.g * b.output()) / x)};
}

Values scatter_gradient(const GradientContext& b) {
  Graph& graph = b.g.graph();
  const Value x = b.input(0);
  const Value indices = b.node.inputs[1];
  const Value updates = b.input(2);
  const auto rows = [&](Value all) { return gather(all, indices, 0); };
  switch (b.op<Scatter>().combine) {
    case Combine::add: return {b.g, {}, rows(b.g)};
    case Combine::replace: {
      // Of updates to one row, only the last counts.
      const Value turns = iota(graph, indices.size(), DType::int32, 0, 2);
      const Value last = scattered(
          Combine::replace, filled(graph, {DType::int32, {x.dim(0), 1}}, -1), indices, turns);
      return {where(equals(last, -1), b.g), {}, where(equals(rows(last), turns), rows(b.g))};
    }
    case Combine::mul: {
      const Value product =
          scattered(Combine::mul, without_zeros(x), indices, without_zeros(updates));
      const Value zeros = scattered(Combine::add, zero_marks(x), indices, zero_marks(updates));
      return {b.g * other_factors(x, product, zeros),
              {},
              rows(b.g) * other_factors(updates, rows(product), rows(zeros))};
    }
    default: {
      const Value kept = matches(x, b.output());
      const Value taken = matches(updates, rows(b.output()));
      const Value share = b.g / scattered(Combine::add, kept, indices, taken);
      return {kept * share, {}, taken * rows(share)};
    }
  }
}

Values pool_gradient(const GradientContext& b) {
  const auto& op = b.op<Pool>();
  return {op.kind == Pooling::average ? average_pool_gradient(b, op)
                                      : max_pool_gradient(b, op.window)};
}

Values softmax_gradient(const GradientContext& b) {
  const auto& op = b.op<Softmax>();
  const Value y = b.output();
  return {y * (b.g - reduce(Reduction::sum, b.g * y, {op.axis}, true)) * op.beta};
}

Values fft_gradient(const GradientContext& b) {
  FFT back;
  back.inverse = !b.op<FFT>().inverse;
  const auto length = static_cast<double>(b.g.dim(-2));
  return {b.g.graph().apply(back, {b.g}) * (back.inverse ? length : 1 / length)};
}

}  // namespace falconet::train
