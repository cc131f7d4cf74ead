// A backend that takes a composite whole is held against `reference`'s run of its pieces.

#include <cmath>
#include <limits>

#include "backends/trial.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/rotate.hpp"
#include "ops/linear/attention.hpp"
#include "ops/linear/fourier.hpp"
#include "ops/linear/recurrent.hpp"
#include "ops/reduction/normalisation.hpp"

namespace falconet::testing {
namespace {

using ops::operator*;
using ops::operator+;

using enum DType;

Shape composite_shape(Trial& trial) {
  return trial.shape(static_cast<int>(trial.between(1, 4)), trial.pick({300, 5000, 50000}));
}

int64_t any_axis(Trial& trial, const Shape& shape) {
  return trial.chance(0.5) ? -1 : trial.between(0, std::ssize(shape) - 1);
}

/// Random floats of which a share is -infinity, as in a mask.
Value masked(Trial& trial, const Shape& shape, double bound, double share) {
  const Type type{float32, shape};
  const Bytes contents = trial.tensor(type, -bound, bound);
  for (int64_t i = 0, size = type.size(); i < size; ++i) {
    if (i % shape.back() != 0 && trial.chance(share)) contents.as<float>()[i] = -INFINITY;
  }
  return trial.input(type, contents);
}

TEST(Softmax, Float) {
  hold_against_reference({.relative = 3e-5, .absolute = 1e-30}, [](Trial& trial) {
    Values results;
    for (const double bound : {1.0, 10.0, 100.0}) {
      const Value x = masked(trial, composite_shape(trial), bound, trial.pick({0.0, 0.1}));
      results.push_back(
          ops::softmax(x, any_axis(trial, x.shape()), trial.pick({1.0F, 1.0F, 0.3F})));
    }
    const Value odd = trial.input_with_corner_cases({float32, trial.shape(2, 500)}, 0.05);
    results.push_back(ops::softmax(odd, any_axis(trial, odd.shape())));
    return results;
  });
}

TEST(Softmax, EightBit) {
  hold_against_reference(exact, [](Trial& trial) {
    Values results;
    for (const DType dtype : {int8, uint8}) {
      const Value x =
          trial.input({trial.quantised(dtype, trial.pick({4, 32, 128})), composite_shape(trial)});
      const DType to = trial.pick({dtype, dtype, dtype, int16});
      const ElementType usual{
          to, per_tensor(to == int16 ? 0x1p-16F : 0x1p-8F, static_cast<int32_t>(lowest_of(to)))};
      results.push_back(ops::softmax(x, any_axis(trial, x.shape()), trial.pick({1.0F, 0.5F}),
                                     trial.chance(0.7) ? usual : trial.quantised(to, 1)));
    }
    return results;
  });
}

TEST(Normalise, AnyAxes) {
  hold_against_reference({.absolute = 1e-4, .of_largest = 2e-5}, [](Trial& trial) {
    Values results;
    // The offset would ruin a variance taken as the mean square less the squared mean.
    for (const double offset : {0.0, 0.0, 10.0}) {
      const Value x = trial.input({float32, composite_shape(trial)}, offset - 2, offset + 2);
      std::vector<int64_t> axes{any_axis(trial, x.shape())};
      if (trial.chance(0.4)) axes.push_back(any_axis(trial, x.shape()));
      Value y = ops::normalise(x, axes, offset > 0 ? 1e-2F : 1e-4F, trial.chance(0.8));
      const Type vector{float32, {x.dim(-1)}};
      if (trial.chance(0.6)) y = y * trial.constant(vector, trial.tensor(vector));
      if (trial.chance(0.6)) y = y + trial.constant(vector, trial.tensor(vector));
      results.push_back(y);
    }
    return results;
  });
}

Values recurrent(Trial& trial, ops::Cell cell) {
  const bool is_small = trial.chance(0.5);
  const int64_t hidden = is_small ? trial.pick({1, 2, 3, 4, 4, 8, 8, 12, 16}) : trial.extent(150);
  const int64_t batch = trial.extent(is_small ? 40 : 9);
  const int64_t width = hidden * (cell == ops::Cell::lstm ? 4 : 3);
  const double bound = 1.5 / std::sqrt(static_cast<double>(hidden));
  const auto parameter = [&](const Shape& shape) {
    const Bytes contents = trial.tensor({float32, shape}, -bound, bound);
    return trial.chance(0.9) ? trial.constant({float32, shape}, contents)
                             : trial.input({float32, shape}, contents);
  };
  Values inputs{trial.input({float32, {trial.extent(8), batch, width}}, -3, 3),
                parameter({width, hidden}), trial.chance(0.7) ? parameter({width}) : Value(),
                trial.input({float32, {batch, hidden}})};
  if (cell == ops::Cell::lstm) inputs.push_back(trial.input({float32, {batch, hidden}}));
  auto op = std::make_shared<ops::Recurrent>();
  op->cell = cell;
  op->reverse = trial.chance(0.4);
  if (trial.chance(0.4)) op->cell_bound = 0.75F;
  return trial.graph.add(op, inputs);
}

TEST(Recurrent, Lstm) {
  hold_against_reference(reordered_sums,
                         [](Trial& trial) { return recurrent(trial, ops::Cell::lstm); });
}

TEST(Recurrent, Gru) {
  hold_against_reference(reordered_sums,
                         [](Trial& trial) { return recurrent(trial, ops::Cell::gru); });
}

TEST(Attention, WithAndWithoutMasks) {
  hold_against_reference(reordered_sums, [](Trial& trial) {
    const int64_t batch = trial.between(1, 2);
    const int64_t heads = trial.between(1, 4);
    const int64_t queries = trial.extent(100);
    const int64_t keys = trial.extent(150);
    const int64_t depth = trial.extent(70);
    Shape mask{batch, heads, queries, keys};
    for (int64_t& extent : mask) extent = trial.chance(0.4) ? 1 : extent;
    ops::Attention op;
    op.scale = 1 / std::sqrt(static_cast<float>(depth));
    op.scale *= trial.chance(0.2) ? 8.0F : 1.0F;
    op.zeroes_nan_weights = trial.chance(0.3);
    const Value added = trial.chance(0.6) ? masked(trial, mask, 1, 0.3) : Value();
    const Value hidden = added && trial.chance(0.5) ? trial.input({DType::boolean, mask}) : Value();
    return Values{trial.graph.apply(
        op,
        {trial.input({float32, {batch, queries, heads, depth}}, -2, 2),
         trial.input({float32, {batch, keys, heads, depth}}, -2, 2),
         trial.input({float32, {batch, keys, heads, trial.chance(0.7) ? depth : trial.extent(70)}}),
         added, hidden})};
  });
}

Value int64_input(Trial& trial, const Shape& numbers) {
  const Type type{int64, {std::ssize(numbers)}};
  const Bytes contents = Bytes::zeros(type.byte_size());
  std::ranges::copy(numbers, contents.as<int64_t>());
  return trial.input(type, contents);
}

/// Keys or values of this shape, in which the rows after each batch entry's length hold NaN.
Value cache_input(Trial& trial, const Shape& shape, DType dtype, int key_axis,
                  const Shape& lengths) {
  const Type type{dtype, shape};
  const Bytes contents = trial.tensor(type, -2, 2);
  const Shape strides = dense_strides(shape);
  for (int64_t i = 0, size = type.size(); i < size && !lengths.empty(); ++i) {
    const int64_t length = lengths[i / strides[0] % std::ssize(lengths)];
    if (i / strides[key_axis] % shape[key_axis] >= length)
      store_real(contents.data(), dtype, i, NAN);
  }
  return trial.input(type, contents);
}

Value attention_on_a_cache(Trial& trial) {
  const int64_t batch = trial.between(1, 3);
  const int64_t kv_heads = trial.between(1, 3);
  const int64_t heads = kv_heads * trial.pick({1, 1, 2, 3, 4, 7});
  const int64_t queries = trial.chance(0.5) ? trial.between(1, 2) : trial.extent(60);
  const int64_t keys =
      queries <= 2 && trial.chance(0.5) ? trial.between(250, 800) : trial.extent(150);
  const DType dtype = trial.pick({float32, float16});
  const int64_t depth = trial.chance(0.3) ? trial.pick({32, 64, 128}) : trial.extent(100);
  ops::Attention op;
  op.scale = 1 / std::sqrt(static_cast<float>(depth));
  op.heads_first = trial.chance(0.6);
  op.causal = trial.chance(0.6);
  op.zeroes_nan_weights = trial.chance(0.3);
  const auto per_entry = [&](int64_t low, int64_t high) {
    Shape numbers(trial.chance(0.5) ? 1 : batch);
    for (int64_t& number : numbers) {
      number = trial.chance(0.1) ? trial.pick({INT64_MIN, INT64_MAX}) : trial.between(low, high);
    }
    return numbers;
  };
  const Shape lengths = trial.chance(0.7) ? per_entry(0, keys + 2) : Shape();
  const auto cache = [&](int64_t width) {
    const Shape shape =
        op.heads_first ? Shape{batch, kv_heads, keys, width} : Shape{batch, keys, kv_heads, width};
    return cache_input(trial, shape, dtype, op.key_axis(), lengths);
  };
  const auto mask_shape = [&] {
    Shape shape{batch, heads, queries, lengths.empty() ? keys : trial.between(1, keys + 9)};
    for (int64_t& extent : shape) extent = trial.chance(0.3) ? 1 : extent;
    return shape;
  };
  const Value added = trial.chance(0.5) ? masked(trial, mask_shape(), 1, 0.3) : Value();
  return trial.graph.apply(
      op,
      {trial.input({float32, {batch, queries, heads, depth}}, -2, 2), cache(depth),
       cache(trial.chance(0.7) ? depth : trial.extent(100)), added,
       added && trial.chance(0.5) ? trial.input({DType::boolean, mask_shape()}) : Value(),
       lengths.empty() ? Value() : int64_input(trial, lengths),
       op.causal && trial.chance(0.5) ? int64_input(trial, per_entry(-queries, keys)) : Value()});
}

TEST(Attention, GroupedHeadsCausalLimitsAndLengths) {
  hold_against_reference(reordered_sums, [](Trial& trial) {
    return Values{attention_on_a_cache(trial), attention_on_a_cache(trial)};
  });
}

/// A mask as a graph spells it out: each query sees a band of keys, and some see none. Whole tiles
/// of it are zero or hide everything, and a NaN behind it must still reach the results.
TEST(Attention, BandedMasks) {
  hold_against_reference(reordered_sums, [](Trial& trial) {
    const int64_t queries = trial.chance(0.3) ? 1 : trial.between(10, 150);
    const int64_t keys = trial.between(100, 600);
    const int64_t first = trial.pick<int64_t>({0, 0, 60, 300});
    const int64_t offset = trial.between(-3, keys);
    const float penalty = trial.pick({-INFINITY, std::numeric_limits<float>::lowest()});
    const Type mask_type{float32, {1, 1, queries, keys}};
    const Bytes mask = Bytes::zeros(mask_type.byte_size());
    for (int64_t i = 0; i < queries * keys; ++i) {
      if (i % keys < first || i % keys > i / keys + offset) mask.as<float>()[i] = penalty;
    }
    const Type cache{trial.pick({float32, float16}), {1, keys, 1, trial.pick({8, 16, 21})}};
    const auto cache_with_flaw = [&] {
      const Bytes contents = trial.tensor(cache, -2, 2);
      if (trial.chance(0.2)) {
        store_real(contents.data(), cache.dtype, trial.between(0, cache.size() - 1), NAN);
      }
      return trial.input(cache, contents);
    };
    ops::Attention op;
    op.scale = 0.25F;
    op.zeroes_nan_weights = trial.chance(0.5);
    return Values{trial.graph.apply(
        op, {trial.input({float32, {1, queries, trial.between(1, 3), cache.shape[3]}}, -2, 2),
             cache_with_flaw(), cache_with_flaw(), trial.input(mask_type, mask)})};
  });
}

/// Weights are zeroed either because every key is hidden, or because a key is NaN.
TEST(Attention, ANanValueSurvivesWeightsOfZero) {
  hold_against_reference(reordered_sums, [](Trial& trial) {
    const Type cache{float32, {1, 20, 1, 8}};
    const auto flawed = [&] {
      const Bytes contents = trial.tensor(cache, -2, 2);
      contents.as<float>()[trial.between(0, cache.size() - 1)] = NAN;
      return trial.input(cache, contents);
    };
    const Type mask_type{float32, {1, 1, 1, 20}};
    const Bytes hides_all = Bytes::zeros(mask_type.byte_size());
    std::fill_n(hides_all.as<float>(), 20, -INFINITY);
    ops::Attention op;
    op.zeroes_nan_weights = true;
    const Value queries = trial.input({float32, {1, 1, 2, 8}});
    const Value values = flawed();
    const Value mask = trial.input(mask_type, hides_all);
    return Values{trial.graph.apply(op, {queries, trial.input(cache), values, mask}),
                  trial.graph.apply(op, {queries, flawed(), values, trial.input(mask_type)})};
  });
}

TEST(Rotate, AnyHeadsAndTables) {
  hold_against_reference(exact, [](Trial& trial) {
    const int64_t pairs = trial.chance(0.4) ? 32 : trial.extent(40);
    Shape shape{trial.between(1, 2), trial.extent(40), trial.between(1, 5), 2 * pairs};
    Shape angles = shape;
    for (int64_t& extent : angles) extent = trial.chance(0.5) ? 1 : extent;
    angles[3] = trial.pick({pairs, 2 * pairs});
    ops::Rotate op;
    op.heads_before = trial.between(0, 2);
    op.heads_after = trial.between(0, 2);
    shape[2] += op.heads_before + op.heads_after;
    const Values inputs{trial.input({float32, shape}, -9, 9), trial.input({float32, angles}),
                        trial.input({float32, angles})};
    return Values{trial.graph.apply(op, inputs), ops::cast(trial.graph.apply(op, inputs), float16)};
  });
}

TEST(FFT, AnyLength) {
  hold_against_reference(reordered_sums, [](Trial& trial) {
    Values results;
    for (const int64_t length :
         {int64_t{1} << trial.between(0, 11), 20 * trial.extent(30), trial.extent(500)}) {
      const Value x = trial.input({float32, {trial.extent(20), length, 2}});
      results.push_back(ops::fft(x, 1, length, trial.chance(0.5)));
    }
    return results;
  });
}

}  // namespace
}  // namespace falconet::testing
