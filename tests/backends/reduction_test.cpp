#include "ops/reduction/reduction.hpp"

#include "backends/trial.hpp"

namespace falconet::testing {
namespace {

using ops::Pooling;
using ops::Reduction;
using enum DType;

Shape reduced_shape(Trial& trial) {
  return trial.shape(static_cast<int>(trial.between(1, 4)), trial.pick({300, 5000, 200000}));
}

std::vector<int64_t> some_axes(Trial& trial, int rank) {
  std::vector<int64_t> axes{trial.between(0, rank - 1)};
  while (trial.chance(0.4)) axes.push_back(trial.between(0, rank - 1));
  return axes;
}

/// Floats have a few NaN and infinities, so that most results are still ordinary numbers.
Value sample(Trial& trial, DType dtype, const Shape& shape) {
  if (is_float(dtype))
    return trial.input_with_corner_cases({dtype, shape}, trial.pick({0., 0.01, 0.3}));
  const bool quantised = is_integer(dtype) && size_of(dtype) <= 2;
  return trial.input({quantised ? trial.quantised(dtype) : ElementType{dtype}, shape});
}

TEST(Reduce, FloatSums) {
  hold_against_reference(reordered_sums, [](Trial& trial) {
    const Value x = trial.input({float32, reduced_shape(trial)}, -1, 2);
    Values results;
    for (const Reduction kind :
         {Reduction::sum, Reduction::mean, Reduction::sum, Reduction::mean}) {
      results.push_back(ops::reduce(kind, x, some_axes(trial, x.rank()), true));
    }
    return results;
  });
}

TEST(Reduce, QuantisedSums) {
  hold_against_reference(exact, [](Trial& trial) {
    Values results;
    for (const DType dtype : {int8, uint8, int16}) {
      const Value x = sample(trial, dtype, reduced_shape(trial));
      results.push_back(ops::reduce(Reduction::mean, x, some_axes(trial, x.rank()), true,
                                    trial.quantised(dtype)));
      results.push_back(ops::reduce(Reduction::sum, x, some_axes(trial, x.rank()), true,
                                    trial.quantised(dtype, 256)));
    }
    return results;
  });
}

TEST(Reduce, SumsBeyondInt32) {
  hold_against_reference(exact, [](Trial& trial) {
    const Type type{trial.quantised(int16), {trial.between(66000, 70000), trial.pick({1, 2})}};
    return Values{ops::reduce(Reduction::mean, trial.input(type, 32700, 32767), {0}, true)};
  });
}

TEST(Reduce, Extremes) {
  hold_against_reference(exact, [](Trial& trial) {
    Values results;
    for (const DType dtype : {float32, int8, uint8, trial.pick({int16, int32, int64, float16})}) {
      const Value x = sample(trial, dtype, reduced_shape(trial));
      for (const Reduction kind : {Reduction::min, Reduction::max}) {
        results.push_back(ops::reduce(kind, x, some_axes(trial, x.rank()), true));
      }
      for (const Reduction kind : {Reduction::arg_min, Reduction::arg_max}) {
        results.push_back(
            ops::arg_reduce(kind, x, trial.between(0, x.rank() - 1), true, trial.chance(0.2)));
      }
    }
    return results;
  });
}

TEST(Reduce, PlainIntegers) {
  hold_against_reference(exact, [](Trial& trial) {
    const Value x = trial.input({trial.pick({int8, uint8, int32, int64}), reduced_shape(trial)});
    Values results;
    for (const Reduction kind : {Reduction::sum, Reduction::mean, Reduction::product}) {
      results.push_back(ops::reduce(kind, x, some_axes(trial, x.rank()), true));
    }
    return results;
  });
}

Shape pooled_shape(Trial& trial) {
  Shape shape = trial.chance(0.5) ? Shape{trial.between(1, 30), trial.between(1, 30)}
                                  : trial.shape(trial.pick({1, 2, 3}), 400);
  shape.insert(shape.begin(), trial.pick({1, 1, 2}));
  shape.push_back(trial.extent(150));
  return shape;
}

Value pooled(Trial& trial, Pooling kind, Value x) {
  ops::Pool op;
  op.kind = kind;
  const bool counts_padding = kind == Pooling::average && trial.chance(0.4);
  const int64_t square = trial.pick({0, 0, 2, 3});
  for (int axis = 1; axis + 1 < x.rank(); ++axis) {
    ops::SymWindowAxis window{.size = square, .stride = 2};
    if (square == 0) {
      window = trial.window_axis(x.dim(axis), 4);
    } else {
      window.pad_same(x.dim(axis));
    }
    op.window.push_back(window);
    if (counts_padding)
      op.counted_padding.emplace_back(window.before, trial.between(0, window.after));
  }
  if (kind == Pooling::average && x.type().is_quantised()) op.output = trial.quantised(x.dtype());
  return ops::pool(x, op);
}

TEST(Pool, Maximum) {
  hold_against_reference(exact, [](Trial& trial) {
    Values results;
    for (const DType dtype : {float32, int8, uint8, int16}) {
      const Value x = sample(trial, dtype, pooled_shape(trial));
      results.push_back(pooled(trial, trial.chance(0.9) ? Pooling::max : Pooling::arg_max, x));
    }
    return results;
  });
}

TEST(Pool, Average) {
  hold_against_reference(reordered_sums, [](Trial& trial) {
    Values results{pooled(trial, Pooling::average, trial.input({float32, pooled_shape(trial)}))};
    for (const DType dtype : {int8, uint8, int16}) {
      results.push_back(pooled(trial, Pooling::average, sample(trial, dtype, pooled_shape(trial))));
    }
    return results;
  });
}

}  // namespace
}  // namespace falconet::testing
