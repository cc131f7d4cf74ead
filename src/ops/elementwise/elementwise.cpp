#include "ops/elementwise/elementwise.hpp"

#include <algorithm>
#include <cmath>

#include "ops/elementwise/map_builder.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {
namespace {

bool broadcasts_to(const SymShape& shape, const SymShape& target) {
  return shape.size() <= target.size() &&
         std::equal(shape.rbegin(), shape.rend(), target.rbegin(),
                    [](SymInt from, SymInt to) { return from == to || from == 1; });
}

void expect_plain(Value x, Scalar op) {
  require(!x.type().is_quantised(), "{} needs plain operands, but has {}", name_of(op), x.type());
}

enum class Side : uint8_t { left, right };

Value with_number(Scalar op, Value x, double number, Side side = Side::right) {
  expect_plain(x, op);
  MapBuilder builder(x.graph());
  const int element = builder.read(x);
  const int literal = builder.literal(number, x.dtype());
  builder.add(
      op, side == Side::right ? std::array{element, literal, 0} : std::array{literal, element, 0});
  return builder.finish();
}

}  // namespace

std::string Map::attributes() const {
  std::string line = text("{} {{{}}}", shape, to_text(expression));
  if (quantisation) line += output_text(ElementType{expression.back().dtype, quantisation});
  return line;
}

SharedOp Map::rebound(const SymIntUpdate& update) const {
  auto op = std::make_shared<Map>(*this);
  std::ranges::for_each(op->shape, update);
  return op;
}

std::vector<Type> Map::result_types(const Values& inputs) const {
  require(!expression.empty(), "a Map needs at least one instruction");
  for (const Value& input : inputs) {
    require(broadcasts_to(input.shape(), shape), "{} can't be broadcast to {}", input.type(),
            shape);
  }
  for (size_t index = 0; index < expression.size(); ++index) {
    const Instruction& instruction = expression[index];
    if (instruction.dtype == DType::complex64) unsupported("there is no arithmetic on complex64");
    if (instruction.op == Scalar::literal) continue;
    const int first = instruction.operands[0];
    require(instruction.op != Scalar::input || (first >= 0 && first < std::ssize(inputs)),
            "a Map reads input {}, but has {}", first, inputs.size());
    const DType dtype = instruction.op == Scalar::input
                            ? inputs[first].dtype()
                            : result_dtype(instruction, std::span(expression).first(index));
    require(dtype == instruction.dtype, "{} gives {}, but is marked as giving {}",
            name_of(instruction.op), dtype, instruction.dtype);
  }
  return {Type({expression.back().dtype, quantisation}, shape)};
}

Value map(Scalar op, const Values& operands) {
  require(!operands.empty() && std::ssize(operands) == operand_count(op),
          "{} takes {} operands, but has {}", name_of(op), operand_count(op), operands.size());
  const Value first = operands.front();
  for (const Value& operand : operands) expect_plain(operand, op);
  const bool rounds = op == Scalar::floor || op == Scalar::ceil || op == Scalar::round;
  if (rounds && is_integer(first.dtype())) return first;

  MapBuilder builder(first.graph());
  std::array<int, 3> positions{};
  for (size_t i = 0; i < operands.size(); ++i) positions[i] = builder.read(operands[i]);
  builder.add(op, positions);
  return builder.finish();
}

Value cast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  MapBuilder builder(x.graph());
  builder.add(Scalar::cast, {builder.read(x)}, dtype);
  return builder.finish();
}

Value widened(Value x) { return is_16_bit_float(x.dtype()) ? cast(x, DType::float32) : x; }

Value scalar_like(Value like, double number) { return like.graph().scalar(number, like.dtype()); }

Value extent_like(Value like, SymInt number) {
  return cast(like.graph().shape_tensor({DType::int64, {}}, {number}), like.dtype());
}

Value operator-(Value x) { return map(Scalar::neg, {x}); }
Value operator+(Value a, Value b) { return map(Scalar::add, {a, b}); }
Value operator-(Value a, Value b) { return map(Scalar::sub, {a, b}); }
Value operator*(Value a, Value b) { return map(Scalar::mul, {a, b}); }
Value operator/(Value a, Value b) { return map(Scalar::div, {a, b}); }
Value operator+(Value a, double b) { return with_number(Scalar::add, a, b); }
Value operator-(Value a, double b) { return with_number(Scalar::sub, a, b); }
Value operator-(double a, Value b) { return with_number(Scalar::sub, b, a, Side::left); }
Value operator*(Value a, double b) { return b == 1 ? a : with_number(Scalar::mul, a, b); }
Value operator/(Value a, double b) { return b == 1 ? a : with_number(Scalar::div, a, b); }
Value operator/(double a, Value b) { return with_number(Scalar::div, b, a, Side::left); }

Value select(Value condition, Value then, Value otherwise) {
  return map(Scalar::select, {condition, then, otherwise});
}

Value clamp(Value x, double low, double high) {
  const Type& type = x.type();
  if (low == -HUGE_VAL && high == HUGE_VAL) return x;
  if (type.is_per_axis()) return quantise(clamp(dequantise(x), low, high), type);
  if (type.is_quantised()) {
    low = static_cast<double>(quantise_number(low, type));
    high = static_cast<double>(quantise_number(high, type));
  }
  const bool real = is_float(type.dtype);
  const bool has_low = real ? low != -HUGE_VAL : low > static_cast<double>(lowest_of(type.dtype));
  const bool has_high =
      real ? high != HUGE_VAL : high < static_cast<double>(highest_of(type.dtype));
  if (!has_low && !has_high) return x;

  MapBuilder builder(x.graph());
  int result = builder.read(x);
  if (has_low) result = builder.add(Scalar::max, {result, builder.literal(low, type.dtype)});
  if (has_high) builder.add(Scalar::min, {result, builder.literal(high, type.dtype)});
  return builder.finish(type.quantisation);
}

}  // namespace falconet::ops
