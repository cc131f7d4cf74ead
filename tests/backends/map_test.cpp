#include "backends/trial.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"

namespace falconet::testing {
namespace {

using ops::Scalar;
using enum DType;

constexpr Tolerance approximated{.relative = 1e-5, .absolute = 5e-7};

Shape any_shape(Trial& trial, int64_t most = 3000) {
  return trial.shape(static_cast<int>(trial.between(0, 4)), most);
}

/// A shape that broadcasts to `shape`.
Shape part_of(Trial& trial, Shape shape) {
  if (trial.chance(0.4)) return shape;
  shape.erase(shape.begin(), shape.begin() + trial.between(0, std::ssize(shape)));
  for (int64_t& extent : shape) extent = trial.chance(0.3) ? 1 : extent;
  return shape;
}

/// An input or, now and then, a constant.
Value operand(Trial& trial, const ElementType& element, const Shape& shape) {
  const Type type{element, part_of(trial, shape)};
  return trial.chance(0.2) ? trial.constant(type, trial.tensor(type))
                           : trial.input_with_corner_cases(type);
}

/// One Map for each operation.
Values each_of(Trial& trial, DType dtype, std::initializer_list<Scalar> operations) {
  const Shape shape = any_shape(trial);
  const Value a = trial.input_with_corner_cases({dtype, shape});
  const Value b = operand(trial, {dtype}, shape);
  Values results;
  for (const Scalar op : operations) {
    const Values both = trial.chance(0.5) ? Values{a, b} : Values{b, a};
    results.push_back(ops::map(op, ops::operand_count(op) == 1 ? Values{a} : both));
  }
  return results;
}

TEST(Map, ExactFloatOperations) {
  hold_against_reference(exact, [](Trial& trial) {
    using enum Scalar;
    return each_of(trial, trial.pick({float32, float32, float32, float16, bfloat16, float64}),
                   {neg, abs, sign,      floor, ceil,      round, is_nan, sqrt,  add,  sub,
                    mul, div, floor_div, mod,   floor_mod, min,   max,    equal, less, less_equal});
  });
}

TEST(Map, TranscendentalFunctions) {
  hold_against_reference(approximated, [](Trial& trial) {
    using enum Scalar;
    return each_of(trial, float32,
                   {exp,  expm1, log,  log1p, sigmoid, tanh,  erf,   sin,   cos, tan,
                    asin, acos,  atan, sinh,  cosh,    asinh, acosh, atanh, pow, atan2});
  });
}

/// Numbers of either sign whose magnitudes are spread evenly from 2^low to 2^high.
Value of_any_magnitude(Trial& trial, double low, double high) {
  const Type type{float32, {1500}};
  const Bytes numbers = trial.tensor(type);
  for (int64_t i = 0; i < type.size(); ++i)
    store_real(numbers.data(), float32, i, trial.pick({-1, 1}) * std::exp2(trial.real(low, high)));
  trial.add_corner_cases(numbers, type, 0.05);
  return trial.input(type, numbers);
}

// With no absolute tolerance, this holds them near their zeros too.
TEST(Map, FunctionsKeepTheirRelativeAccuracyAtEveryMagnitude) {
  hold_against_reference({.relative = 6e-7, .absolute = 1e-37}, [](Trial& trial) {
    using enum Scalar;
    const Value x = of_any_magnitude(trial, trial.pick({-60, -3}), trial.pick({1, 7, 22, 126}));
    const Value y = of_any_magnitude(trial, -3, 7);
    Values results{ops::map(pow, {x, y}), ops::map(pow, {x, ops::map(round, {y})}),
                   ops::map(pow, {x, trial.graph.scalar(-5, int32)}), ops::map(atan2, {x, y})};
    for (const Scalar op :
         {expm1, log1p, sin, cos, tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh})
      results.push_back(ops::map(op, {x}));
    return results;
  });
}

TEST(Map, WholePowersAreExact) {
  hold_against_reference(exact, [](Trial& trial) {
    const auto whole = [&](double least, double most) {
      return ops::map(Scalar::round, {trial.input({float32, {300}}, least, most)});
    };
    return Values{ops::map(Scalar::pow, {whole(-10, 10), whole(0, 7)})};
  });
}

TEST(Map, IntegerOperations) {
  hold_against_reference(exact, [](Trial& trial) {
    using enum Scalar;
    return each_of(trial,
                   trial.pick({int8, uint8, int16, uint16, int32, int32, uint32, int64, uint64}),
                   {neg,        abs,     sign,      bit_not, add,        sub,        mul,   div,
                    floor_div,  mod,     floor_mod, min,     max,        pow,        equal, less,
                    less_equal, bit_and, bit_or,    bit_xor, shift_left, shift_right});
  });
}

TEST(Map, BooleanOperations) {
  hold_against_reference(exact, [](Trial& trial) {
    using enum Scalar;
    return each_of(trial, boolean, {bit_not, bit_and, bit_or, bit_xor, equal});
  });
}

TEST(Map, CastsAndSelects) {
  hold_against_reference(exact, [](Trial& trial) {
    const auto dtypes = {float32, float16, bfloat16, float64, boolean,
                         int8,    uint8,   int16,    int32,   int64};
    const Shape shape = any_shape(trial, 500);
    const Value condition = operand(trial, {boolean}, shape);
    Values results;
    for (const DType from : dtypes) {
      const Value x = trial.input_with_corner_cases({from, shape});
      results.push_back(ops::cast(x, trial.pick(dtypes)));
      results.push_back(ops::cast(x, from == float32 ? trial.pick({int8, uint8, int32}) : float32));
      results.push_back(ops::select(condition, x, operand(trial, {from}, shape)));
    }
    return results;
  });
}

TEST(Map, QuantiseAndDequantise) {
  hold_against_reference(exact, [](Trial& trial) {
    const Shape shape = any_shape(trial);
    const Value x = trial.input_with_corner_cases({float32, shape});
    Values results;
    for (const DType dtype : {int8, uint8, int16}) {
      const Value q = trial.input({trial.quantised(dtype), shape});
      results.push_back(ops::quantise(x, trial.quantised(dtype)));
      results.push_back(ops::dequantise(q));
      results.push_back(ops::requantise(q, trial.quantised(trial.pick({int8, uint8, int16}))));
      results.push_back(ops::relu6(q));
    }
    return results;
  });
}

/// One Map, as the fusion pass makes them: quantise(op(dequantise(inputs)...)).
Value fused_quantised(Trial& trial, Scalar op, const Values& inputs, const ElementType& target) {
  ops::Map map;
  const auto push = [&](ops::Instruction instruction) {
    map.expression.push_back(instruction);
    return static_cast<int>(map.expression.size()) - 1;
  };
  const auto convert = [&](Scalar how, DType dtype, int x, float factor, int32_t zero_point) {
    return push({how,
                 dtype,
                 {x, push({.dtype = float32, .real = factor}),
                  push({.dtype = int32, .integer = zero_point})}});
  };
  ops::Instruction operation{op, float32};
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const Type& type = inputs[i].type();
    operation.operands[i] =
        convert(Scalar::dequantise, float32, push({Scalar::input, type.dtype, {i}}), type.scale(),
                type.zero_point());
    map.shape = broadcast_shapes(map.shape, type.shape);
  }
  convert(Scalar::quantise, target.dtype, push(operation), 1 / target.scale(), target.zero_point());
  map.quantisation = target.quantisation;
  return trial.graph.apply(map, inputs);
}

TEST(Map, QuantisedArithmeticIsIdentical) {
  hold_against_reference(exact, [](Trial& trial) {
    const DType dtype = trial.pick({int8, uint8, int16});
    const Shape shape = any_shape(trial, 60000);
    const Value a = trial.input({trial.quantised(dtype), shape});
    const Value b = operand(trial, trial.quantised(dtype), shape);
    Values results;
    for (const Scalar op : {Scalar::add, Scalar::sub, Scalar::mul, Scalar::max}) {
      results.push_back(fused_quantised(trial, op, {a, b}, trial.quantised(dtype)));
    }
    return results;
  });
}

TEST(Map, EightBitFunctionsAreIdentical) {
  hold_against_reference(exact, [](Trial& trial) {
    const Value x =
        trial.input({trial.quantised(trial.pick({int8, uint8})), any_shape(trial, 60000)});
    Values results;
    for (const Scalar op : {Scalar::sigmoid, Scalar::tanh, Scalar::exp, Scalar::log}) {
      results.push_back(
          fused_quantised(trial, op, {x}, trial.quantised(trial.pick({int8, uint8}), 2)));
    }
    return results;
  });
}

TEST(Map, LongExpressionsOfBroadcastInputs) {
  hold_against_reference(exact, [](Trial& trial) {
    ops::Map map;
    map.shape = any_shape(trial, 60000);
    Values inputs{trial.input({float32, map.shape})};
    for (int64_t i = trial.between(0, 5); i > 0; --i)
      inputs.push_back(operand(trial, {float32}, map.shape));
    for (int i = 0; i < std::ssize(inputs); ++i)
      map.expression.push_back({Scalar::input, float32, {i}});
    map.expression.push_back({.real = 0.75});
    for (int64_t i = trial.extent(30); i > 0; --i) {
      const int last = static_cast<int>(map.expression.size()) - 1;
      const Scalar op =
          trial.pick({Scalar::add, Scalar::sub, Scalar::mul, Scalar::min, Scalar::max});
      map.expression.push_back({op, float32, {last, static_cast<int>(trial.between(0, last))}});
    }
    return Values{trial.graph.apply(map, inputs)};
  });
}

TEST(Map, Activations) {
  hold_against_reference({.relative = 1e-5, .absolute = 3e-6}, [](Trial& trial) {
    const Type type{float32, any_shape(trial, 20000)};
    const Value x =
        trial.chance(0.7) ? trial.input(type, -8, 8) : trial.input_with_corner_cases(type);
    return Values{
        ops::relu(x),        ops::relu6(x),      ops::leaky_relu(x, 0.2),
        ops::elu(x, 1.5),    ops::hard_swish(x), ops::softplus(x),
        ops::gelu(x, false), ops::gelu(x, true), ops::map(Scalar::mul, {x, ops::sigmoid(x)})};
  });
}

TEST(Map, GeluOfAVeryNegativeNumberIsZero) {
  hold_against_reference({.absolute = 3e-6}, [](Trial& trial) {
    const Value x = trial.input({float32, {64}}, -100000, -100);
    return Values{ops::gelu(x, false), ops::gelu(x, true)};
  });
}

}  // namespace
}  // namespace falconet::testing
