// Holds every gradient rule against finite differences, and `with_batch` against single samples,
// on the same random graphs.

#include "train/gradient.hpp"

#include <gmock/gmock.h>

#include <numeric>

#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/linear/attention.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/linear/fourier.hpp"
#include "ops/linear/recurrent.hpp"
#include "ops/linear/resize.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"
#include "ops/reduction/selection.hpp"
#include "ops/sampling/grid_sample.hpp"
#include "ops/sampling/roi_pooling.hpp"
#include "passes/optimise.hpp"
#include "support/dice.hpp"
#include "support/errors.hpp"
#include "support/execution.hpp"
#include "train/batch.hpp"

namespace falconet::testing {
namespace {

using namespace ops;
using Numbers = std::vector<double>;

/// A random graph. The same seed gives the same one in either precision.
struct Sketch : Dice {
  Sketch(uint64_t seed, DType precision) : Dice(seed), dtype(precision) {}

  /// The graph's input is [1, size], as `with_batch` needs.
  Value input(const Shape& shape, double low = -1, double high = 1) {
    Numbers& numbers = values.emplace_back(element_count(shape));
    for (double& number : numbers) number = static_cast<float>(real(low, high));
    return reshape(graph.input({dtype, {1, element_count(shape)}}), shape);
  }

  Shape extents(int64_t rank) {
    Shape shape(rank);
    for (int64_t& extent : shape) extent = between(1, 4);
    return shape;
  }
  Value any(double low = -1, double high = 1) { return input(extents(between(1, 4)), low, high); }
  int axis_of(Value x) { return static_cast<int>(between(0, x.rank() - 1)); }

  std::vector<int64_t> axes_of(Value x) {
    std::vector<int64_t> axes{axis_of(x)};
    if (chance(0.5)) axes.push_back(axis_of(x));
    return axes;
  }

  /// One that broadcasts to `shape`.
  Shape narrower(Shape shape) {
    for (int64_t& extent : shape) extent = chance(0.3) ? 1 : extent;
    return {shape.begin() + between(0, std::ssize(shape) / 2), shape.end()};
  }

  Value indices(const Shape& shape, int64_t extent) {
    std::vector<int64_t> numbers(element_count(shape));
    for (int64_t& number : numbers) number = between(-extent, extent - 1);
    return graph.integers(numbers, {DType::int64, shape});
  }

  /// x with some exact zeros, which stay so when the inputs move.
  Value with_zeros(Value x) {
    Numbers mask(x.size());
    for (double& number : mask) number = chance(0.2) ? 1 : 0;
    const Bytes contents = graph.reals(values.back(), x.type()).bytes();
    return x - graph.constant(x.type(), Constant::stored(contents)) * graph.reals(mask, x.type());
  }

  /// A window, and the shape of an input with these channels that it fits.
  std::pair<Window, Shape> window(int64_t channels) {
    Window axes(pick({1, 2, 2, 3}));
    Shape shape{between(1, 2)};
    for (SymWindowAxis& axis : axes) {
      axis = {between(1, 3), between(1, 3), between(1, 2)};
      axis.before = between(0, axis.size - 1);
      axis.after = between(0, axis.size - 1);
      shape.push_back(axis.reach() + between(0, 3));
    }
    shape.push_back(channels);
    return {axes, shape};
  }

  DType dtype;
  Graph graph{evaluate};
  std::vector<Numbers> values;
};

Value random_product(Sketch& s) {
  MatMul op;
  op.transpose_a = s.chance(0.3);
  op.transpose_b = s.chance(0.5);
  const Shape batch = s.extents(s.between(0, 2));
  const Shape sizes{s.pick<int64_t>({1, 3, 5, 600}), s.between(1, 5), s.between(1, 5)};
  const auto matrix = [&](int64_t rows, int64_t columns, bool is_transposed) {
    Shape shape = s.chance(0.3) ? Shape() : s.narrower(batch);
    shape.insert(shape.end(), {is_transposed ? columns : rows, is_transposed ? rows : columns});
    return s.input(shape);
  };
  const Value a = matrix(sizes[0], sizes[1], op.transpose_a);
  const Value b = matrix(sizes[1], sizes[2], op.transpose_b);
  return matmul(a, b, s.chance(0.5) ? s.input({sizes[2]}) : Value(), op);
}

template <class T>
Value random_convolution(Sketch& s) {
  T op;
  op.groups = s.between(1, 3);
  const int64_t inputs = s.between(1, 2);
  const auto [window, shape] = s.window(op.groups * inputs);
  op.window = window;
  if (std::is_same_v<T, ConvTranspose>) op.window[0].after -= s.between(0, 2);
  if (std::is_same_v<T, ConvTranspose>) op.window[0].before -= s.between(0, 1);
  Shape kernel{op.groups * s.between(1, 2)};
  for (const SymWindowAxis& axis : window) kernel.push_back(axis.size);
  kernel.push_back(inputs);
  return s.graph.apply(op, {s.input(shape), s.input(kernel), s.input({kernel[0]}), {}});
}

Value random_pool(Sketch& s, Pooling kind) {
  Pool op;
  op.kind = kind;
  const auto [window, shape] = s.window(s.between(1, 3));
  op.window = window;
  if (kind == Pooling::average && s.chance(0.5)) {
    for (const SymWindowAxis& axis : window)
      op.counted_padding.emplace_back(axis.before, s.between(0, axis.after));
  }
  // A dilated window may lie wholly in the padding.
  return clamp(pool(s.input(shape), op), -2, 2);
}

Value random_slice(Sketch& s, Value x) {
  std::vector<Range> ranges;
  for (const int64_t extent : x.shape()) {
    const int64_t start = s.between(0, extent - 1);
    const int64_t step = s.pick({1, 1, 2, -1, -2});
    ranges.push_back(s.chance(0.5)
                         ? Range{0, extent}
                         : Range::python(start, step > 0 ? extent : -extent - 1, step, extent));
  }
  return slice(x, ranges);
}

Value random_scatter(Sketch& s) {
  Scatter op;
  op.combine = s.pick({Combine::replace, Combine::add, Combine::mul, Combine::min, Combine::max});
  const Shape sizes = s.extents(3);
  const Value x = s.input({sizes[0], sizes[1]});
  Value updates = s.input({sizes[2], sizes[1]});
  if (op.combine == Combine::mul) updates = s.with_zeros(updates);
  return s.graph.apply(op, {x, s.indices({sizes[2]}, sizes[0]), updates});
}

Value random_recurrent(Sketch& s) {
  Recurrent op;
  op.cell = s.pick({Cell::lstm, Cell::gru});
  op.reverse = s.chance(0.5);
  const Shape sizes = s.extents(3);
  const int64_t width = sizes[2] * (op.cell == Cell::lstm ? 4 : 3);
  const Shape state{sizes[1], sizes[2]};
  Values inputs{s.input({sizes[0], sizes[1], width}), s.input({width, sizes[2]}), s.input({width}),
                s.input(state)};
  if (op.cell == Cell::lstm) inputs.push_back(s.input(state));
  const Values results = s.graph.add(std::make_shared<Recurrent>(op), inputs);
  return results[0] + results.back();
}

Value random_attention(Sketch& s) {
  const Shape n = s.extents(5);
  Attention op;
  op.scale = 0.5;
  const Shape keys{n[0], n[4], n[2], n[3]};
  return s.graph.apply(op, {s.input({n[0], n[1], n[2], n[3]}), s.input(keys), s.input(keys),
                            s.input({1, 1, n[1], n[4]})});
}

Value random_grouped_attention(Sketch& s) {
  const Shape n = s.extents(5);
  Attention op;
  op.scale = 0.5;
  op.heads_first = op.causal = true;
  const Shape keys{n[0], n[2], n[4] + 1, n[3]};
  return s.graph.apply(op, {s.input({n[0], n[1], 2 * n[2], n[3]}),
                            s.input(keys),
                            s.input(keys),
                            {},
                            {},
                            s.graph.integers({n[4]}, {DType::int64, {1}})});
}

using Recipe = std::function<Value(Sketch&)>;

std::map<std::string, Recipe> all_recipes() {
  std::map<std::string, Recipe> recipes{
      {"MatMul", random_product},
      {"Conv", random_convolution<Conv>},
      {"ConvTranspose", random_convolution<ConvTranspose>},
      {"MaxPool", [](Sketch& s) { return random_pool(s, Pooling::max); }},
      {"AveragePool", [](Sketch& s) { return random_pool(s, Pooling::average); }},
      {"Scatter", random_scatter},
      {"Recurrent", random_recurrent},
      {"Attention", random_attention},
      {"GroupedAttention", random_grouped_attention},
      {"Slice", [](Sketch& s) { return random_slice(s, s.any()); }},
      {"OverlappingSlices",
       [](Sketch& s) {
         const Value x = s.any();
         Values parts;
         for (int i = 0; i < 4; ++i) {
           const int axis = s.axis_of(x);
           const int64_t start = s.between(0, x.dim(axis) - 1);
           parts.push_back(
               reshape(slice(x, axis, {start, s.between(1, x.dim(axis) - start)}), {-1}));
         }
         return concat(parts, 0);
       }},
      {"Transpose",
       [](Sketch& s) {
         const Value x = s.any();
         const int from = s.axis_of(x);
         return move_axis(x, from, s.axis_of(x));
       }},
      {"Concat",
       [](Sketch& s) {
         const Value x = s.any();
         const Value y = s.input(x.shape());
         return concat({x, y, x}, s.axis_of(x));
       }},
      {"Pad",
       [](Sketch& s) {
         const Value x = s.input({s.between(2, 4), s.between(2, 4)});
         const auto mode = static_cast<PadMode>(s.between(0, 4));
         const Shape before{s.between(0, 3), s.between(-1, 2)};
         const Shape after{s.between(0, 1), s.between(0, 5)};
         return pad(x, before, after, mode, s.input({}));
       }},
      {"Copy",
       [](Sketch& s) {
         const Shape shape = s.extents(3);
         const Value x = s.input(s.narrower(shape));
         return tile(broadcast(x, shape), s.extents(3));
       }},
      {"CopyOfWindows",
       [](Sketch& s) {
         const Value x = s.input({s.between(4, 6), 2});
         return gather(x, s.graph.integers({0, 1, 1, 2, 2, 3}, {DType::int64, {3, 2}}), 0);
       }},
      {"Gather",
       [](Sketch& s) {
         const Value x = s.any();
         Gather op;
         op.axis = s.axis_of(x);
         op.batch_axes = static_cast<int>(s.between(0, op.axis));
         Shape shape(x.shape().begin(), x.shape().begin() + op.batch_axes);
         shape.push_back(s.between(1, 5));
         return s.graph.apply(op, {x, s.indices(shape, x.dim(op.axis))});
       }},
      {"TopK",
       [](Sketch& s) {
         const Value x = s.any();
         const int axis = s.axis_of(x);
         return top_k(x, s.between(1, x.dim(axis)), axis)[0];
       }},
      {"Resize",
       [](Sketch& s) {
         const Value x = s.input(s.extents(4));
         const Shape size{s.between(1, 7), s.between(1, 7)};
         return resize_image(x, size[0], size[1], s.pick({Filter::nearest, Filter::linear}), false,
                             true);
       }},
      {"GridSample",
       [](Sketch& s) {
         const Value x = s.input(s.extents(4));
         const Shape points{x.dim(0), s.between(1, 3)};
         GridSample op;
         op.padding = s.pick({SamplePadding::zeros, SamplePadding::border});
         return grid_sample(x, {s.input(points, -1, 4), s.input(points, -1, 4)}, op);
       }},
      {"RoiAlign",
       [](Sketch& s) {
         const Value x = s.input(s.extents(4));
         const Value corners =
             s.graph.reals({0.3, 0.1, 2.5, 1.7, 1.2, 0.4, 3, 3.3}, {s.dtype, {2, 4}});
         RoiAlign op;
         op.bins = {2, s.between(1, 2)};
         op.sampling_ratio = s.between(0, 2);
         return roi_align(x, corners, s.indices({2}, x.dim(0)), op);
       }},
      {"Reduce",
       [](Sketch& s) {
         const auto kind = static_cast<Reduction>(s.between(0, 4));
         const Value x = kind == Reduction::product ? s.with_zeros(s.any()) : s.any();
         return reduce(kind, x, s.axes_of(x), true);
       }},
      {"Scan",
       [](Sketch& s) {
         const Value x = s.with_zeros(s.any());
         Scan op;
         op.kind = s.pick({Reduction::sum, Reduction::product});
         op.axis = s.axis_of(x);
         op.exclusive = s.chance(0.5);
         op.reverse = s.chance(0.5);
         return s.graph.apply(op, {x});
       }},
      {"FFT",
       [](Sketch& s) {
         const Value x = s.input({s.between(1, 3), s.between(1, 6), s.between(1, 2)});
         const int64_t length = s.between(1, 8);
         return fft(x, 1, length, s.chance(0.5));
       }},
      {"Softmax",
       [](Sketch& s) {
         const Value x = s.any();
         const int axis = s.axis_of(x);
         return softmax(x, axis, 1.5) + log_softmax(x, axis);
       }},
      {"Normalise",
       [](Sketch& s) {
         const Value x = s.any();
         const std::vector<int64_t> axes = s.axes_of(x);
         return normalise(x, axes, 0.125, s.chance(0.5)) + l2_normalise(x, -1, 0.001F);
       }},
      {"Activations",
       [](Sketch& s) {
         const Value x = s.any(-8, 8);
         return relu(x) + relu6(x) + gelu(x, true) + gelu(x, false) + hard_swish(x) + elu(x, 0.5) +
                softplus(x) + prelu(x, s.input(s.narrower(x.shape())));
       }},
  };
  for (auto op = Scalar::neg; op <= Scalar::atan2;
       op = static_cast<Scalar>(static_cast<int>(op) + 1)) {
    if (op == Scalar::bit_not || op == Scalar::is_nan) continue;
    recipes["Map_" + std::string(name_of(op))] = [op](Sketch& s) {
      const bool is_positive = op == Scalar::sqrt || op == Scalar::log || op == Scalar::pow;
      const Value x = op == Scalar::acosh ? s.any(1.1, 3) : s.any(is_positive ? 0.1 : -0.9, 0.9);
      if (operand_count(op) == 1) return map(op, {x}) + x;
      return map(op, {x, s.input(s.narrower(x.shape()), 0.2, 0.9)}) + x;
    };
  }
  return recipes;
}

std::vector<Numbers> numbers_from(const Graph& graph, const std::vector<Numbers>& inputs,
                                  const char* backend_name) {
  std::vector<Bytes> bytes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Type& type = graph.inputs()[i].type();
    bytes.push_back(Bytes::allocate(type.byte_size()));
    for (int64_t k = 0; k < type.size(); ++k)
      store_real(bytes[i].data(), type.dtype, k, inputs[i].at(k));
  }
  const Outcome outcome = execute(graph, *make_backend(backend_name), bytes, {.threads = 3});
  std::vector<Numbers> results;
  for (const Value& output : graph.outputs) {
    const Bytes& result = outcome.outputs[results.size()];
    Numbers& numbers = results.emplace_back(output.size());
    for (int64_t k = 0; k < output.size(); ++k)
      numbers[k] = load_real(result.data(), output.dtype(), k);
  }
  return results;
}

Numbers random_numbers(Dice& dice, size_t count) {
  Numbers numbers(count);
  for (double& number : numbers) number = dice.real(-1, 1);
  return numbers;
}

/// Makes the outputs the gradients of every input, and gives what they are the gradients of.
Value differentiate(Sketch& s, const Recipe& recipe) {
  const Value y = recipe(s);
  const Value seed = s.graph.reals(random_numbers(s, y.size()), y.type());
  s.graph.outputs = train::gradients(y, seed, s.graph.inputs());
  for (size_t i = 0; i < s.graph.outputs.size(); ++i) {
    if (!s.graph.outputs[i]) s.graph.outputs[i] = filled(s.graph, s.graph.inputs()[i].type(), 0);
  }
  return reduce(Reduction::sum, reshape(y * seed, {-1}), {0}, true);
}

void expect_close(const Numbers& found, const Numbers& wanted, double tolerance) {
  ASSERT_EQ(found.size(), wanted.size());
  double scale = 1;
  for (const double number : wanted) scale = std::max(scale, std::abs(number));
  for (size_t i = 0; i < found.size(); ++i)
    ASSERT_NEAR(found[i], wanted[i], tolerance * scale) << "element " << i;
}

void check_gradients(const Recipe& recipe, uint64_t seed) {
  Sketch exact(seed, DType::float64);
  const Value total = differentiate(exact, recipe);
  SCOPED_TRACE(to_text(exact.graph));
  const std::vector<Numbers> found = numbers_from(exact.graph, exact.values, "reference");

  exact.graph.outputs = {total};
  for (size_t i = 0; i < found.size(); ++i) {
    constexpr double step = 1e-6;
    const Numbers direction = random_numbers(exact, found[i].size());
    const auto moved = [&](double distance) {
      std::vector<Numbers> values = exact.values;
      for (size_t k = 0; k < direction.size(); ++k) values[i][k] += distance * direction[k];
      return numbers_from(exact.graph, values, "reference")[0][0];
    };
    const double slope =
        std::inner_product(direction.begin(), direction.end(), found[i].begin(), 0.0);
    expect_close({slope}, {(moved(step) - moved(-step)) / (2 * step)}, 1e-5);
  }

  // As a Trainer runs them.
  Sketch single(seed, DType::float32);
  differentiate(single, recipe);
  const auto cpu = make_backend("cpu");
  const auto optimised =
      optimise(single.graph, {[&](const Node& node) { return !cpu->refusal(node); }});
  const std::vector<Numbers> fast = numbers_from(*optimised, single.values, "cpu");
  for (size_t i = 0; i < found.size(); ++i) expect_close(fast[i], found[i], 1e-4);
}

void check_batch(const Recipe& recipe, uint64_t seed) {
  constexpr int64_t batch = 3;
  Sketch s(seed, DType::float64);
  s.graph.outputs = {recipe(s)};
  SCOPED_TRACE(to_text(s.graph));
  const auto sample_inputs = static_cast<size_t>(s.between(1, std::ssize(s.values)));
  std::vector<Numbers> all = s.values;
  for (size_t i = 0; i < sample_inputs; ++i) all[i].clear();
  Numbers wanted;
  for (int64_t sample = 0; sample < batch; ++sample) {
    for (size_t i = 0; i < sample_inputs; ++i) {
      for (double& number : s.values[i]) number *= s.real(0.97, 1.0);
      all[i].insert(all[i].end(), s.values[i].begin(), s.values[i].end());
    }
    const Numbers result = numbers_from(s.graph, s.values, "reference")[0];
    wanted.insert(wanted.end(), result.begin(), result.end());
  }
  const auto batched = train::with_batch(s.graph, sample_inputs, batch);
  EXPECT_EQ(batched->outputs[0].dim(0), batch);
  expect_close(numbers_from(*batched, all, "reference")[0], wanted, 1e-12);
}

void for_each_recipe(void (*check)(const Recipe&, uint64_t)) {
  for (const auto& [name, recipe] : all_recipes()) {
    for (uint64_t seed = 0; seed < (name.starts_with("Map_") ? 3U : 20U); ++seed) {
      SCOPED_TRACE(text("{} with seed {}", name, seed));
      EXPECT_EQ(error_of([&, &recipe = recipe] { check(recipe, seed); }), "no error");
      if (::testing::Test::HasFailure()) return;
    }
  }
}

TEST(Gradients, AgreeWithFiniteDifferences) { for_each_recipe(check_gradients); }

TEST(WithBatch, GivesWhatEachSampleDoesAlone) { for_each_recipe(check_batch); }

TEST(Gradients, OfAMaxPoolGoToOneOfEqualElements) {
  Graph graph(evaluate);
  const Value x = graph.input({DType::float32, {1, 4, 1}});
  Pool op;
  op.window = {{.size = 2, .stride = 2}};
  graph.outputs =
      train::gradients(pool(x, op), graph.reals({3, 5}, {DType::float32, {1, 2, 1}}), {x});
  EXPECT_EQ(numbers_from(graph, {{1, 1, 2, 2}}, "cpu")[0], (Numbers{3, 0, 5, 0}));
}

TEST(Gradients, NameEveryLayerThatHasNone) {
  Graph graph(evaluate);
  const Value x = graph.input({DType::float32, {1, 1, 4}});
  graph.origins = {"rounding"};
  const Value rounded = dequantise(quantise(x, {DType::int8, per_tensor(0.1F, 0)}));
  graph.origins = {"suppression"};
  auto op = std::make_shared<NonMaxSuppression>();
  op->limit = 1;
  const Value y = rounded + graph.add(op, {x, slice(x, 2, {0, 1})})[1];
  EXPECT_THAT(error_of([&] { train::gradients(y, x, {x}); }),
              ::testing::AllOf(::testing::HasSubstr("'rounding', which reads quantised"),
                               ::testing::HasSubstr("NonMaxSuppression of 'suppression'")));
}

}  // namespace
}  // namespace falconet::testing
