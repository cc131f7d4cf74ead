// Holds Conv, ConvTranspose and MatMul, with random epilogues, against `reference`.

#include "ops/linear/contraction.hpp"

#include <cmath>

#include "backends/cpu/tuning.hpp"
#include "backends/trial.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::testing {
namespace {

using ops::operator*;
using ops::operator+;

/// The types of one mix of activations and weights.
struct TypeMix {
  const char* name;
  DType x;
  DType weights;
  bool per_channel = false;
  /// Whether x's zero point is an input, and the result the int32 sum.
  bool dynamic = false;
};

void PrintTo(const TypeMix& types, std::ostream* out) { *out << types.name; }

/// Adds random layers with one mix of types, scaled so that results neither vanish nor all
/// saturate.
class RandomLayers {
 public:
  RandomLayers(Trial& trial, const TypeMix& types) : trial_(trial), types_(types) {}

  Value input(const Shape& shape) { return trial_.input({activations(), shape}); }

  template <class Op>
  Value convolve(Value x, int64_t channels, ops::Window window, int64_t groups = 1) {
    Shape shape{channels};
    for (const ops::SymWindowAxis& axis : window) shape.push_back(axis.size);
    shape.push_back(x.dim(-1) / groups);
    Op op;
    op.window = std::move(window);
    op.groups = groups;
    return contract(op, x, shape, 0, element_count(shape) / channels, trial_.chance(0.9));
  }

  template <class Op>
  Value contract(Op op, Value x, const Shape& shape, int channel_axis, int64_t depth,
                 bool constant_weights) {
    const int64_t channels = shape[channel_axis];
    const double bound = 2 / std::sqrt(static_cast<double>(depth));
    const Type type{weights(channels, channel_axis, bound), shape};
    const Bytes contents =
        is_float(type.dtype) ? trial_.tensor(type, -bound, bound) : trial_.tensor(type);
    const Value w =
        constant_weights ? trial_.constant(type, contents) : trial_.input(type, contents);
    const Value zero_point = types_.dynamic ? trial_.input({x.dtype(), {}}) : Value();
    if (!is_float(x.dtype()))
      op.output = types_.dynamic ? ElementType{DType::int32} : activations();
    return trial_.graph.apply(op, {x, w, bias(channels), zero_point});
  }

  /// Up to three of the Maps that follow a layer in real models.
  Value epilogue(Value y) {
    if (types_.dynamic) {
      y = ops::cast(y, DType::float32) * trial_.input({DType::float32, {}}, 1e-5, 1e-4);
    }
    for (int64_t i = trial_.between(0, 3); i > 0; --i) {
      if (trial_.chance(0.4)) {
        y = trial_.chance(0.5) ? ops::relu(y) : ops::clamp(y, -0.5, 1.5);
      } else {
        y = ops::requantise(random_map(ops::dequantise(y)),
                            y.type().is_quantised() ? activations() : ElementType{});
      }
    }
    return y;
  }

  /// The input of a further layer.
  Value activate(Value y) {
    if (!types_.dynamic) return epilogue(y);
    return ops::cast(ops::map(ops::Scalar::shift_right, {y, ops::scalar_like(y, 8)}), types_.x);
  }

 private:
  ElementType activations() {
    const bool is_plain = is_float(types_.x) || types_.dynamic;
    return is_plain ? ElementType{types_.x} : trial_.quantised(types_.x);
  }

  ElementType weights(int64_t channels, int axis, double bound) {
    if (is_float(types_.weights)) return {types_.weights};
    const bool is_signed = types_.weights == DType::int8;
    const bool symmetric = is_signed && trial_.chance(0.85);
    Quantisation quantisation{.axis = axis};
    for (int64_t i = types_.per_channel ? channels : 1; i > 0; --i) {
      quantisation.scales.push_back(static_cast<float>(bound / 256 * trial_.real(0.5, 1.5)));
      const int64_t offset = symmetric ? 0 : trial_.between(-30, 30);
      quantisation.zero_points.push_back(static_cast<int32_t>(offset + (is_signed ? 0 : 128)));
    }
    return {types_.weights, share(quantisation)};
  }

  Value bias(int64_t channels) {
    if (trial_.chance(0.2)) return {};
    const bool has_int64_bias = types_.x == DType::int16;
    const Type type{is_float(types_.x) ? types_.x
                    : has_int64_bias   ? DType::int64
                                       : DType::int32,
                    {channels}};
    const double bound = is_float(type.dtype) ? 1 : has_int64_bias ? 1e6 : 5000;
    const Bytes contents = trial_.tensor(type, -bound, bound);
    return trial_.chance(0.9) ? trial_.constant(type, contents) : trial_.input(type, contents);
  }

  Value random_map(Value y) {
    const Type vector{DType::float32, {y.dim(-1)}};
    const Value per_channel = trial_.constant(vector, trial_.tensor(vector));
    // Only a table of 8-bit inputs gives a transcendental function the same bits everywhere.
    const bool may_be_inexact = types_.x != DType::int16;
    switch (trial_.between(0, may_be_inexact ? 9 : 6)) {
      case 0: return y + per_channel;
      case 1: return y * per_channel;
      case 2:
      case 3: return y + ops::dequantise(residual(y.shape()));
      case 4: return ops::prelu(y, per_channel);
      case 5: return ops::leaky_relu(y, 0.1);
      case 6: return ops::hard_swish(y);
      case 7: return ops::sigmoid(y);
      case 8: return y * ops::sigmoid(y);
      default: return ops::gelu(y, false);
    }
  }

  Value residual(const Shape& shape) {
    return types_.dynamic ? trial_.input({DType::float32, shape}) : input(shape);
  }

  Trial& trial_;
  TypeMix types_;
};

class Contraction : public ::testing::TestWithParam<TypeMix> {
 protected:
  static void hold(const std::function<Value(Trial&, RandomLayers&)>& build) {
    hold_against_reference(reordered_sums, [&](Trial& trial) {
      RandomLayers layers(trial, GetParam());
      return Values{layers.epilogue(build(trial, layers))};
    });
  }
};

/// Vector tails are likelier to be wrong, and whole vectors likelier to have a path of their own.
int64_t channel_count(Trial& trial, int64_t most) {
  return trial.chance(0.3) ? 8 * trial.extent(std::max<int64_t>(most / 8, 1)) : trial.extent(most);
}

Shape image_shape(Trial& trial, int spatial_axes, int64_t pixels, int64_t channels) {
  Shape shape = trial.shape(spatial_axes, pixels);
  shape.insert(shape.begin(), trial.pick({1, 1, 1, 2, 3}));
  shape.push_back(channels);
  return shape;
}

ops::Window random_window(Trial& trial, Value x, int64_t most) {
  ops::Window window;
  for (int axis = 1; axis + 1 < x.rank(); ++axis)
    window.push_back(trial.window_axis(x.dim(axis), most));
  return window;
}

/// The same size and stride on both axes of an image, as nearly all real layers have.
ops::Window square_window(Trial& trial, Value x, int64_t size, int64_t stride) {
  ops::Window window(2, {.size = size, .stride = stride});
  const bool padded = trial.chance(0.8);
  const bool odd_before = trial.chance(0.5);
  for (int axis = 0; axis < 2; ++axis) {
    if (padded || x.dim(axis + 1) < size) window[axis].pad_same(x.dim(axis + 1), odd_before);
  }
  return window;
}

Value image(Trial& trial, RandomLayers& layers, int64_t side, int64_t channels) {
  return layers.input(
      {trial.pick({1, 1, 1, 2}), trial.between(1, side), trial.between(1, side), channels});
}

TEST_P(Contraction, AnyConv) {
  hold([](Trial& trial, RandomLayers& layers) {
    const int axes = trial.pick({1, 2, 2, 3});
    const int64_t groups = trial.pick({1, 1, 1, 2, 3, 8});
    const Value x =
        layers.input(image_shape(trial, axes, 200, groups * channel_count(trial, 48 / groups)));
    return layers.convolve<ops::Conv>(x, groups * channel_count(trial, 100 / groups),
                                      random_window(trial, x, axes == 1 ? 9 : 6 - axes), groups);
  });
}

TEST_P(Contraction, Pointwise) {
  hold([](Trial& trial, RandomLayers& layers) {
    const Value x = image(trial, layers, 12, channel_count(trial, 400));
    return layers.convolve<ops::Conv>(x, channel_count(trial, 400),
                                      square_window(trial, x, 1, trial.pick({1, 1, 1, 2})));
  });
}

TEST(Winograd, LayersTooLargeToStoreTransformed) {
  hold_against_reference(reordered_sums, [](Trial& trial) {
    const TypeMix floats{"float32", DType::float32, DType::float32};
    RandomLayers layers(trial, floats);
    const int64_t channels = trial.between(65, 260);
    const Value x = image(trial, layers, trial.pick({6, 6, 26}), channels);
    return Values{layers.epilogue(layers.convolve<ops::Conv>(
        x, 128 * 128 / channels + trial.between(1, 20), square_window(trial, x, 3, 1)))};
  });
}

TEST(Gemm, WithAnEpilogueFarLargerThanItsWeights) {
  hold_against_reference(reordered_sums, [](Trial& trial) {
    // A third of the cache, so that the weights count neither as small nor as large.
    const int64_t depth = 6;
    const int64_t columns = cpu::usable_l2_bytes() / 3 / 4 / depth + trial.between(0, 20);
    const Value product = trial.graph.apply(
        ops::MatMul(), {trial.input({DType::float32, {trial.between(25, 30), depth}}),
                        trial.input({DType::float32, {depth, columns}})});
    using namespace ops;
    return Values{trial.input(product.type()) * 0.9 - product * 0.5};
  });
}

TEST(Gemm, WithAnOutputThatAnotherMapReads) {
  hold_against_reference(reordered_sums, [](Trial& trial) {
    const bool is_large = trial.chance(0.3);
    const int64_t depth = is_large ? 6 : trial.extent(30);
    const int64_t columns = is_large ? cpu::usable_l2_bytes() / 3 / 4 / depth : trial.extent(200);
    const int64_t batch = is_large ? 1 : trial.pick({1, 3});
    const Value gradient = trial.graph.apply(
        ops::MatMul(), {trial.input({DType::float32, {batch, trial.between(25, 30), depth}}),
                        trial.input({DType::float32, {batch, depth, columns}})});
    const Value velocity = ops::map(ops::Scalar::sub, {trial.input(gradient.type()), gradient});
    const Value other =
        trial.chance(0.7) ? trial.input(gradient.type()) : trial.input({DType::float32, {columns}});
    return Values{velocity, other + velocity};
  });
}

TEST(Gemm, WithRunTimeWeightsLargerThanTheCache) {
  hold_against_reference(reordered_sums, [](Trial& trial) {
    RandomLayers layers(trial, {"float32", DType::float32, DType::float32});
    // The deepest are multiplied in blocks of their depth.
    const int64_t depth = trial.between(500, 2000);
    const int64_t columns = cpu::usable_l2_bytes() / 4 / depth + trial.between(1, 70);
    ops::MatMul op;
    op.transpose_b = trial.chance(0.6);
    const Shape shape = op.transpose_b ? Shape{columns, depth} : Shape{depth, columns};
    return Values{ops::relu(layers.contract(op, layers.input({trial.pick({1, 5, 25}), depth}),
                                            shape, op.transpose_b ? 0 : 1, depth, false))};
  });
}

TEST(NanAndInfinity, ReachOnlyTheOutputsWhoseWindowsHoldThem) {
  hold_against_reference(reordered_sums, [](Trial& trial) {
    const TypeMix floats{"float32", DType::float32, DType::float32};
    RandomLayers layers(trial, floats);
    const int64_t channels = trial.pick({3, 16, 40, 140});
    const Type type{DType::float32, {1, trial.between(3, 13), trial.between(3, 13), channels}};
    const Bytes pixels = trial.tensor(type);
    for (const float odd : {NAN, INFINITY, -INFINITY}) {
      pixels.as<float>()[trial.between(0, type.size() - 1)] = odd;
    }
    const Value x = trial.input(type, pixels);
    const int64_t groups = trial.chance(0.2) ? channels : 1;
    const Value y = layers.convolve<ops::Conv>(
        x, groups > 1 ? channels : trial.pick({17, 130}),
        square_window(trial, x, trial.pick({3, 3, 3, 3, 1, 5}), trial.pick({1, 1, 1, 2})), groups);
    return Values{trial.chance(0.5) ? ops::relu(y + trial.input(y.type())) : y};
  });
}

TEST_P(Contraction, ThreeByThree) {
  hold([](Trial& trial, RandomLayers& layers) {
    const bool is_deep = trial.chance(0.3);
    const Value x = is_deep ? image(trial, layers, 12, trial.between(32, 140))
                            : image(trial, layers, 30, channel_count(trial, 48));
    return layers.convolve<ops::Conv>(x,
                                      is_deep ? trial.between(32, 140) : channel_count(trial, 48),
                                      square_window(trial, x, 3, trial.pick({1, 1, 1, 2})));
  });
}

TEST_P(Contraction, ThreeByThreeInWholeVectors) {
  hold([](Trial& trial, RandomLayers& layers) {
    const Value x = image(trial, layers, trial.pick({9, 9, 26}), 8 * trial.between(4, 7));
    return layers.convolve<ops::Conv>(x, trial.between(32, 70), square_window(trial, x, 3, 1));
  });
}

TEST(Winograd, IsExactForTheLargestIntegerSums) {
  hold_against_reference(exact, [](Trial& trial) {
    // Every product is 255 x 255, and 912 is the most channels that the kernel takes.
    const int64_t channels = trial.pick({912, 920});
    const Type type{{DType::uint8, share(Quantisation{{0.01F}, {trial.pick({0, 255})}})},
                    {32, 3, 3, channels}};
    const double code = 255 - type.zero_point();
    ops::Conv op;
    op.window = ops::Window(2, {.size = 3});
    op.output = ElementType{DType::int32};
    return Values{trial.graph.apply(op, {trial.input({DType::uint8, {1, 6, 6, channels}}, 255, 255),
                                         trial.constant(type, trial.tensor(type, code, code)),
                                         Value(), trial.input({DType::uint8, {}}, 0, 0)})};
  });
}

TEST_P(Contraction, FirstLayer) {
  hold([](Trial& trial, RandomLayers& layers) {
    const Value x = image(trial, layers, 40, trial.pick({1, 3, 3, 4}));
    return layers.convolve<ops::Conv>(
        x, channel_count(trial, 64),
        square_window(trial, x, trial.pick({3, 5, 7}), trial.pick({1, 2})));
  });
}

TEST_P(Contraction, Depthwise) {
  hold([](Trial& trial, RandomLayers& layers) {
    const Value x = image(trial, layers, 20, channel_count(trial, 200));
    return layers.convolve<ops::Conv>(
        x, x.dim(-1), square_window(trial, x, trial.pick({3, 3, 5, 7}), trial.pick({1, 2})),
        x.dim(-1));
  });
}

TEST(Depthwise, SevenBySeven) {
  hold_against_reference(reordered_sums, [](Trial& trial) {
    RandomLayers layers(trial, {"float32", DType::float32, DType::float32});
    const Value x = image(trial, layers, 20, channel_count(trial, 100));
    return Values{layers.epilogue(
        layers.convolve<ops::Conv>(x, x.dim(-1), square_window(trial, x, 7, 1), x.dim(-1)))};
  });
}

TEST(Gemm, WithFewColumns) {
  hold_against_reference(reordered_sums, [](Trial& trial) {
    RandomLayers layers(trial, {"float32", DType::float32, DType::float32});
    const int64_t groups = trial.pick({1, 1, 1, 3});
    // The largest depth is multiplied in blocks.
    const bool is_deep = trial.chance(0.15);
    const int64_t depth = 4 * (is_deep ? trial.between(4000, 5000) : trial.between(1, 20));
    const Value x = is_deep ? layers.input({1, 5, 5, depth * groups})
                            : image(trial, layers, 12, depth * groups);
    const ops::Window window =
        is_deep ? ops::Window(2) : square_window(trial, x, trial.pick({1, 3}), trial.pick({1, 2}));
    return Values{layers.epilogue(
        layers.convolve<ops::Conv>(x, groups * trial.between(1, 8), window, groups))};
  });
}

TEST(Gemm, ScalesTheChannelsOfItsInput) {
  hold_against_reference(reordered_sums, [](Trial& trial) {
    RandomLayers layers(trial, {"float32", DType::float32, DType::float32});
    const Value x =
        layers.input(image_shape(trial, trial.pick({1, 2, 2, 3}), 900, channel_count(trial, 150)));
    // Only factors that vary by image and channel, and by nothing else, can be fused.
    Shape shape(x.rank(), 1);
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (trial.chance(axis == 0 || axis + 1 == x.rank() ? 0.85 : 0.1)) shape[axis] = x.dim(axis);
    }
    const Value factors = layers.input(shape);
    Value y = trial.chance(0.5) ? x * factors : factors * x;
    for (int64_t i = trial.between(1, 2); i > 0; --i) {
      y = layers.epilogue(
          layers.convolve<ops::Conv>(y, channel_count(trial, 100), ops::Window(x.rank() - 2)));
    }
    return Values{y};
  });
}

TEST_P(Contraction, AnyDepthwise) {
  hold([](Trial& trial, RandomLayers& layers) {
    const int axes = trial.pick({1, 2, 2, 3});
    const Value x = layers.input(image_shape(trial, axes, 200, channel_count(trial, 70)));
    return layers.convolve<ops::Conv>(x, x.dim(-1) * trial.pick({1, 1, 2, 3, 8}),
                                      random_window(trial, x, axes == 1 ? 15 : 7 - axes),
                                      x.dim(-1));
  });
}

TEST(ConvChain, EndsInOrHoldsAMaxPool) {
  hold_against_reference(reordered_sums, [](Trial& trial) {
    const DType dtype = trial.pick({DType::float32, DType::int8, DType::uint8});
    const TypeMix types{"", dtype, dtype};
    RandomLayers layers(trial, types);
    const Value x = layers.input({1, trial.between(70, 90), trial.between(70, 90), 2});
    const ops::Window pointwise(2);
    Value y = layers.activate(layers.convolve<ops::Conv>(x, trial.between(44, 70), pointwise));
    ops::Pool pool;
    pool.kind = ops::Pooling::max;
    pool.window = trial.chance(0.5) ? square_window(trial, y, trial.pick({2, 3}), 2)
                                    : random_window(trial, y, 3);
    y = trial.graph.apply(pool, {y});
    y = layers.epilogue(y);
    return Values{trial.chance(0.5) ? y : layers.convolve<ops::Conv>(y, 3, pointwise)};
  });
}

TEST_P(Contraction, InvertedResidual) {
  hold([](Trial& trial, RandomLayers& layers) {
    const Value x = image(trial, layers, 30, channel_count(trial, 32));
    const int64_t wide = channel_count(trial, 150);
    const ops::Window pointwise(2);
    Value y = layers.activate(layers.convolve<ops::Conv>(x, wide, pointwise));
    const ops::Window window =
        square_window(trial, y, trial.pick({3, 3, 5}), trial.pick({1, 1, 2}));
    y = layers.activate(layers.convolve<ops::Conv>(y, wide, window, wide));
    y = layers.convolve<ops::Conv>(y, x.dim(-1), pointwise);
    if (y.shape() != x.shape() || y.dtype() != x.dtype()) return y;
    return ops::requantise(ops::dequantise(x) + ops::dequantise(y), y.type());
  });
}

TEST_P(Contraction, ConvTranspose) {
  hold([](Trial& trial, RandomLayers& layers) {
    const int axes = trial.pick({1, 2, 2, 3});
    const int64_t groups = trial.pick({1, 1, 1, 2, 16});
    const int64_t depth = groups == 16 ? 1 : channel_count(trial, 40);
    const Value x = layers.input(image_shape(trial, axes, axes == 3 ? 16 : 60, groups * depth));
    const bool tiles = trial.chance(0.25);
    ops::Window window(axes, {.size = 2, .stride = 2});
    for (int axis = 0; axis < axes && !tiles; ++axis) {
      ops::SymWindowAxis& w = window[axis];
      w = {trial.between(1, 6 - axes), trial.between(1, 3), trial.pick({1, 1, 2})};
      const int64_t spare = (x.dim(axis + 1) - 1) * w.stride + w.reach() - 1;
      w.before = trial.between(-1, std::min<int64_t>(spare, 2));
      w.after = trial.between(-2, std::min<int64_t>(spare - w.before, 2));
    }
    const int64_t channels = groups * (groups == 16 ? 1 : channel_count(trial, 40));
    return layers.convolve<ops::ConvTranspose>(x, channels, window, groups);
  });
}

Value random_matmul(Trial& trial, RandomLayers& layers, Shape a, Shape b, int64_t m, int64_t k,
                    int64_t n) {
  ops::MatMul op;
  op.transpose_a = trial.chance(0.25);
  op.transpose_b = trial.chance(0.5);
  a.insert(a.end(), {op.transpose_a ? k : m, op.transpose_a ? m : k});
  b.insert(b.end(), {op.transpose_b ? n : k, op.transpose_b ? k : n});
  const int channel_axis = static_cast<int>(b.size()) - (op.transpose_b ? 2 : 1);
  return layers.contract(op, layers.input(a), b, channel_axis, k, trial.chance(0.6));
}

TEST_P(Contraction, MatMul) {
  hold([](Trial& trial, RandomLayers& layers) {
    return random_matmul(trial, layers, {}, {}, trial.extent(100), channel_count(trial, 600),
                         channel_count(trial, 300));
  });
}

TEST_P(Contraction, VectorByMatrix) {
  hold([](Trial& trial, RandomLayers& layers) {
    return random_matmul(trial, layers, {}, {}, 1, channel_count(trial, 1200),
                         channel_count(trial, 600));
  });
}

TEST_P(Contraction, LargeDenseLayer) {
  hold([](Trial& trial, RandomLayers& layers) {
    return random_matmul(trial, layers, {}, {}, trial.extent(8), trial.between(256, 300),
                         trial.between(256, 300));
  });
}

TEST(Gemm, IsExactAtTheBoundOf7BitWeights) {
  hold_against_reference(exact, [](Trial& trial) {
    const DType dtype = trial.pick({DType::int8, DType::uint8});
    const int32_t middle = dtype == DType::uint8 ? 128 : 0;
    const Type type{{dtype, share(Quantisation{{0.01F}, {middle + trial.pick({0, 0, 5})}})},
                    {channel_count(trial, 200), channel_count(trial, 100)}};
    // With a bound of 65, a pair of products can pass the range of int16.
    const int bound = trial.pick({64, 65});
    Bytes weights = Bytes::allocate(element_count(type.shape));
    for (size_t i = 0; i < weights.size(); ++i)
      store_integer(weights.data(), dtype, i, middle + trial.pick({-bound, bound, 3}));
    const Value x = trial.input({DType::uint8, {trial.extent(20), type.shape[0]}}, 250, 255);
    ops::MatMul op;
    op.output = ElementType{DType::int32};
    return Values{trial.graph.apply(
        op, {x, trial.constant(type, weights), Value(), trial.input({DType::uint8, {}})})};
  });
}

TEST_P(Contraction, BatchedMatMul) {
  hold([](Trial& trial, RandomLayers& layers) {
    const Shape batch{trial.between(1, 3), trial.between(1, 4)};
    const auto broadcast_from = [&] {
      Shape shape(batch.begin() + trial.pick({0, 0, 1, 2}), batch.end());
      for (int64_t& extent : shape) extent = trial.chance(0.25) ? 1 : extent;
      return shape;
    };
    return random_matmul(trial, layers, broadcast_from(), broadcast_from(), trial.extent(40),
                         channel_count(trial, 70), channel_count(trial, 70));
  });
}

constexpr TypeMix type_mixes[] = {
    {"float32", DType::float32, DType::float32},
    {"int8", DType::int8, DType::int8},
    {"int8_per_channel", DType::int8, DType::int8, true},
    {"uint8", DType::uint8, DType::uint8},
    {"uint8_by_int8", DType::uint8, DType::int8, true},
    {"dynamic_uint8", DType::uint8, DType::uint8, false, true},
    {"dynamic_by_int8", DType::uint8, DType::int8, true, true},
    {"int16_by_int8", DType::int16, DType::int8, true},
};

INSTANTIATE_TEST_SUITE_P(Backends, Contraction, ::testing::ValuesIn(type_mixes),
                         ::testing::PrintToStringParamName());

TEST(Contraction, PanelsTooDeepForTheCacheAreSummedInBlocks) {
  hold_against_reference(reordered_sums, [](Trial& t) {
    const auto constant = [&](const Shape& shape) {
      return t.constant({DType::float32, shape}, t.tensor({DType::float32, shape}));
    };
    ops::Conv op;
    op.window = {{.size = t.pick({1, 2})}, {.size = t.pick({1, 2})}};
    const int64_t depth = t.between(4000, 7000) / (op.window[0].size * op.window[1].size);
    const int64_t outputs = t.between(17, 80);
    Value y = ops::conv(t.input({DType::float32, {1, 6, t.between(6, 7), depth}}),
                        constant({outputs, op.window[0].size, op.window[1].size, depth}),
                        constant({outputs}), op);
    if (t.chance(0.5)) y = ops::map(ops::Scalar::add, {y, t.input(y.type())});
    y = ops::clamp(y, -20, HUGE_VAL);
    return Values{t.chance(0.5) ? ops::map(ops::Scalar::neg, {y}) : y};
  });
}

}  // namespace
}  // namespace falconet::testing
