#include "ops/reduction/dilation.hpp"

#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::ops {
namespace {

Scalar operation_of(Reduction kind) {
  switch (kind) {
    case Reduction::sum: return Scalar::add;
    case Reduction::product: return Scalar::mul;
    case Reduction::min: return Scalar::min;
    default: return Scalar::max;
  }
}

}  // namespace

Value dilate(Value x, const SymShape& dilations, Value fill) {
  require(std::ssize(dilations) == x.rank(), "the dilations {} don't suit {}", dilations, x.type());
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t dilation = dilations[axis];
    require(dilation > 0, "its dilations are {}, but must be positive", dilations);
    if (x.dim(axis) <= 1 || dilation == 1) continue;
    SymShape after(x.rank() + 1, 0);
    after[axis + 1] = dilation - 1;
    SymShape shape = x.shape();
    shape[axis] = checked_mul(shape[axis], dilation);
    x = pad(unsqueeze(x, {axis + 1}), SymShape(after.size(), 0), after, PadMode::constant, fill);
    x = slice(reshape(x, shape), axis, {0, shape[axis] - after[axis + 1]});
  }
  return x;
}

Value reduce_windows(Reduction kind, Value x, Value initial, const SymShape& sizes,
                     const SymShape& strides, const SymShape& dilations) {
  require(std::ssize(sizes) == x.rank() && strides.size() == sizes.size() &&
              dilations.size() == sizes.size(),
          "a window of {} with strides {} and dilations {} doesn't suit {}", sizes, strides,
          dilations, x.type());
  if (x.dtype() == DType::boolean && kind == Reduction::sum) kind = Reduction::max;
  if (x.dtype() == DType::boolean && kind == Reduction::product) kind = Reduction::min;
  // These reductions are separable, so the window is reduced one axis at a time.
  for (int axis = 0; axis < x.rank(); ++axis) {
    const SymWindowAxis along{sizes[axis], strides[axis], dilations[axis]};
    const SymInt count = along.output_extent(x.dim(axis));
    if (along.size == 1 || count == 0) {
      x = slice(x, axis, {0, count, along.stride});
      continue;
    }
    const Value starts = iota(x.graph(), count, DType::int64, 0, 2);
    const Value taps = iota(x.graph(), along.size, DType::int64);
    const Value positions =
        starts * static_cast<double>(along.stride) + taps * static_cast<double>(along.dilation);
    x = reduce(kind, gather(x, positions, axis), {axis + 1}, false);
  }
  return map(operation_of(kind), {x, reshape(initial, {})});
}

}  // namespace falconet::ops
