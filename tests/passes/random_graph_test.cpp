// Holds optimised plans against unoptimised random graphs. FALCONET_RANDOM_GRAPHS sets how many,
// and FALCONET_TEST_GPU names a GPU to test in place of `cpu`.

#include <algorithm>
#include <cstdlib>

#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/linear/resize.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"
#include "trial.hpp"

namespace falconet::testing {
namespace {

using namespace ops;

class RandomGraph : public Trial {
 public:
  using Trial::Trial;

  Values grow() {
    Shape shape(between(2, 4));
    for (int64_t& extent : shape) extent = std::array{1, 2, 3, 4, 4, 6}[between(0, 5)];
    values_ = {{input(shape, between(0, 2) == 0 ? bytes() : ElementType{}), true}};
    for (int64_t steps = between(2, 16); steps > 0; --steps) {
      const Known x = between(0, 3) > 0 ? values_.back() : any();
      is_exact_ = x.is_exact;
      const Value y = (this->*moves[between(0, std::ssize(moves) - 1)])(x.value);
      if (y && y.size() > 0 && y.size() <= 2000 && y.rank() >= 1) values_.push_back({y, is_exact_});
    }
    return between(0, 1) ? Values{values_.back().value} : Values{values_.back().value, any().value};
  }

 private:
  /// Only a value whose bits no rewrite may change can go into a comparison or be quantised.
  struct Known {
    Value value;
    bool is_exact;
  };

  Known any() { return values_[between(0, std::ssize(values_) - 1)]; }
  int64_t axis_of(Value x) { return between(0, x.rank() - 1); }
  ElementType bytes() {
    return {DType::int8, per_tensor(0.013F * static_cast<float>(between(1, 2)), between(0, 1) * 5)};
  }
  Value inexact(Value x) {
    is_exact_ = is_exact_ && x.type().is_quantised();
    return x;
  }

  /// An earlier value as x's shape and ElementType, or a new input.
  Value partner(Value x) {
    for (int tries = 0; tries < 4; ++tries) {
      const Known other = any();
      if (other.value.size() != x.size() || other.value.type().element() != x.type()) continue;
      is_exact_ = is_exact_ && other.is_exact;
      return reshape(other.value, x.shape());
    }
    return input(x.shape(), x.type());
  }

  Value transposed(Value x) {
    Shape order;
    for (int axis = 0; axis < x.rank(); ++axis)
      order.insert(order.begin() + between(0, axis), axis);
    return transpose(x, order);
  }

  Value reshaped(Value x) {
    Shape shape = x.shape();
    const int64_t axis = axis_of(x);
    if (x.rank() > 1 && (x.rank() > 4 || between(0, 1))) {
      const int64_t extent = shape[axis];
      shape.erase(shape.begin() + axis);
      shape[std::max<int64_t>(axis - 1, 0)] *= extent;
      if (between(0, 3) == 0) std::swap(shape.front(), shape.back());
    } else {
      const int64_t factor = between(1, 3);
      if (shape[axis] % factor != 0) return {};
      shape[axis] /= factor;
      shape.insert(shape.begin() + axis + between(0, 1), factor);
    }
    return reshape(x, shape);
  }

  Value sliced(Value x) {
    const int64_t axis = axis_of(x);
    const int64_t step = std::array{1, 1, 1, 2, -1, -2}[between(0, 5)];
    const int64_t start = between(0, x.dim(axis) - 1);
    const int64_t room = (step > 0 ? x.dim(axis).hint() - 1 - start : start) / std::abs(step);
    return slice(x, axis, {start, between(room / 2, room) + 1, step});
  }

  Value joined(Value x) { return concat({x, partner(x)}, axis_of(x)); }

  Value padded(Value x) {
    Shape before(x.rank());
    Shape after(x.rank());
    before[axis_of(x)] = between(0, 2);
    after[axis_of(x)] = between(0, 1);
    return pad(x, before, after, between(0, 3) ? PadMode::constant : PadMode::edge);
  }

  Value tiled(Value x) {
    Shape repeats(x.rank(), 1);
    repeats[axis_of(x)] = 2;
    return tile(x, repeats);
  }

  Value gathered(Value x) {
    const int64_t axis = axis_of(x);
    return gather(x, graph().integers({0, x.dim(axis) - 1, 0}, {DType::int32, {3}}), axis);
  }

  Value like(Value x, Value real) { return requantise(real, x.type()); }

  Value activated(Value x) {
    const Value real = dequantise(x);
    switch (between(0, 3)) {
      case 0: return relu(x);
      case 1: return like(x, sigmoid(real));
      case 2: return like(x, hard_swish(real));
      default: return like(x, real * 0.5 + 0.25);
    }
  }

  Value combined(Value x) {
    Shape shape = x.shape();
    for (int64_t& extent : shape) extent = between(0, 1) ? 1 : extent;
    shape.erase(shape.begin(), shape.begin() + between(0, x.rank() - 1));
    const int64_t kind = between(0, 3);
    const Value other = kind == 0   ? constant(shape)
                        : kind == 1 ? ops::tanh(input(shape))
                                    : dequantise(partner(x));
    const Scalar op = std::array{Scalar::add, Scalar::sub, Scalar::mul, Scalar::max}[between(0, 3)];
    const Value real = dequantise(x);
    return like(x, map(op, between(0, 1) ? Values{real, other} : Values{other, real}));
  }

  Value retyped(Value x) {
    if (x.type().is_quantised()) return between(0, 1) ? dequantise(x) : requantise(x, bytes());
    if (!is_exact_) return {};
    switch (between(0, 2)) {
      case 0: return cast(cast(x, DType::float16), DType::float32);
      case 1: return select(map(Scalar::less, {x, scalar_like(x, 0.1)}), x, -x);
      default: return requantise(x, bytes());
    }
  }

  Value reduced(Value x) {
    const Reduction kind = between(0, 1) ? Reduction::mean : Reduction::max;
    const Value y = inexact(reduce(kind, x, {axis_of(x), axis_of(x)}, true));
    return between(0, 1) ? y : like(x, dequantise(x) - dequantise(y));
  }

  Value normalised(Value x) {
    if (x.type().is_quantised()) return softmax(x, axis_of(x), 1, bytes());
    return inexact(between(0, 1) ? softmax(x, axis_of(x)) : normalise(x, {axis_of(x)}, 0.5F));
  }

  Value resized(Value x) {
    std::vector<ResizeAxis> axes;
    const Sampling sampling{between(0, 1) ? Filter::linear : Filter::nearest};
    for (int axis = std::max(x.rank() - 2, 0); axis < x.rank(); ++axis) {
      axes.push_back(resize_axis(axis, x.dim(axis), {0, 0.3, 1.4}, sampling));
    }
    return inexact(resize(x, axes));
  }

  Value multiplied(Value x) {
    if (x.rank() < 2) return {};
    MatMul op;
    if (x.type().is_quantised()) op.output = ElementType{DType::int8, per_tensor(0.1F, 0)};
    op.transpose_a = between(0, 3) == 0;
    op.transpose_b = between(0, 1) == 0;
    if (op.transpose_a != op.transpose_b && between(0, 1))
      return inexact(matmul(x, partner(x), {}, op));
    Shape shape{x.dim(op.transpose_a ? -2 : -1), between(1, 4)};
    if (op.transpose_b) std::swap(shape[0], shape[1]);
    return inexact(matmul(x, constant(shape, x.type()), {}, op));
  }

  Value windowed(Value x) {
    if (x.rank() != 3 && x.rank() != 4) return {};
    const bool is_channels_first = between(0, 1);
    if (is_channels_first) x = channels_last(x);
    const int64_t size = between(1, 2);
    const Window window(x.rank() - 2, {size, between(1, size), 1, between(0, size - 1), size - 1});
    if (between(0, 2) == 0) {
      Pool op;
      op.kind = between(0, 1) ? Pooling::max : Pooling::average;
      op.window = window;
      x = pool(x, op);
    } else {
      Conv op;
      op.window = window;
      if (x.type().is_quantised()) op.output = ElementType{DType::int8, per_tensor(0.2F, -3)};
      Shape shape(x.rank(), size);
      shape.front() = between(1, 4);
      shape.back() = x.dim(-1);
      x = conv(x, constant(shape, x.type()), {}, op);
    }
    return inexact(is_channels_first ? channels_first(x) : x);
  }

  using Self = RandomGraph;
  static constexpr Value (Self::* moves[])(Value) = {
      &Self::transposed, &Self::transposed, &Self::transposed, &Self::reshaped,   &Self::reshaped,
      &Self::sliced,     &Self::sliced,     &Self::joined,     &Self::padded,     &Self::tiled,
      &Self::gathered,   &Self::activated,  &Self::combined,   &Self::combined,   &Self::retyped,
      &Self::reduced,    &Self::normalised, &Self::resized,    &Self::multiplied, &Self::windowed};

  std::vector<Known> values_;
  bool is_exact_ = true;
};

TEST(RandomGraphs, KeepTheirResults) {
  const char* wanted = std::getenv("FALCONET_RANDOM_GRAPHS");
  const char* gpu = std::getenv("FALCONET_TEST_GPU");
  for (int seed = 0; seed < (wanted ? std::atoi(wanted) : 2000) && !HasFailure(); ++seed) {
    SCOPED_TRACE(text("seed {}", seed));
    RandomGraph trial(seed);
    ASSERT_NO_THROW(trial.check(trial.grow())) << to_text(trial.graph());
    EXPECT_NO_THROW(trial.check_on(gpu ? gpu : "cpu", 1 + seed % 2)) << to_text(trial.graph());
  }
}

}  // namespace
}  // namespace falconet::testing
