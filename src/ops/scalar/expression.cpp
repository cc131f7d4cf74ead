// The names and type rules of the scalar operations, and the printing of expressions.

#include "ops/scalar/expression.hpp"

#include <bit>

namespace falconet::ops {
namespace {

/// A bit set of categories of DType.
enum Kinds : uint8_t {
  floats = 1,
  integers = 2,
  booleans = 4,
  numbers = floats | integers,
  bits = integers | booleans,
  any = floats | integers | booleans,
};

bool is_among(DType dtype, Kinds kinds) {
  if (is_float(dtype)) return (kinds & floats) != 0;
  if (is_integer(dtype)) return (kinds & integers) != 0;
  return dtype == DType::boolean && (kinds & booleans) != 0;
}

struct ScalarTraits {
  std::string_view name;
  int operands;
  /// The types that the first operand may have.
  Kinds takes;
  bool exact;
};

// In the order of the enumeration.
constexpr auto scalar_traits = std::to_array<ScalarTraits>({
    {"input", 0, any, true},
    {"literal", 0, any, true},
    {"cast", 1, any, true},
    {"neg", 1, numbers, true},
    {"abs", 1, numbers, true},
    {"sign", 1, numbers, true},
    {"floor", 1, floats, true},
    {"ceil", 1, floats, true},
    {"round", 1, floats, true},
    {"bit_not", 1, bits, true},
    {"is_nan", 1, floats, true},
    {"sqrt", 1, floats, false},
    {"exp", 1, floats, false},
    {"expm1", 1, floats, false},
    {"log", 1, floats, false},
    {"log1p", 1, floats, false},
    {"sigmoid", 1, floats, false},
    {"tanh", 1, floats, false},
    {"erf", 1, floats, false},
    {"sin", 1, floats, false},
    {"cos", 1, floats, false},
    {"tan", 1, floats, false},
    {"asin", 1, floats, false},
    {"acos", 1, floats, false},
    {"atan", 1, floats, false},
    {"sinh", 1, floats, false},
    {"cosh", 1, floats, false},
    {"asinh", 1, floats, false},
    {"acosh", 1, floats, false},
    {"atanh", 1, floats, false},
    {"add", 2, numbers, true},
    {"sub", 2, numbers, true},
    {"mul", 2, numbers, true},
    {"div", 2, numbers, false},
    {"floor_div", 2, numbers, false},
    {"mod", 2, numbers, false},
    {"floor_mod", 2, numbers, false},
    {"min", 2, any, true},
    {"max", 2, any, true},
    {"pow", 2, numbers, false},
    {"atan2", 2, floats, false},
    {"equal", 2, any, true},
    {"less", 2, any, true},
    {"less_equal", 2, any, true},
    {"bit_and", 2, bits, true},
    {"bit_or", 2, bits, true},
    {"bit_xor", 2, bits, true},
    {"shift_left", 2, integers, true},
    {"shift_right", 2, integers, true},
    {"select", 3, booleans, true},
    {"dequantise", 3, integers, true},
    {"quantise", 3, floats, true},
});
static_assert(scalar_traits.size() == static_cast<size_t>(Scalar::quantise) + 1);

const ScalarTraits& traits_of(Scalar op) { return scalar_traits.at(static_cast<size_t>(op)); }

/// Whether the operands after the first have the right types, and so has the result of a `cast` or
/// a `quantise`.
bool suits(const Instruction& instruction, const std::array<DType, 3>& operands) {
  const bool has_scale = operands[1] == DType::float32 && operands[2] == DType::int32;
  switch (instruction.op) {
    case Scalar::cast: return is_among(instruction.dtype, any);
    case Scalar::pow: return is_among(operands[1], numbers);
    case Scalar::select: return operands[1] == operands[2];
    case Scalar::dequantise: return has_scale;
    case Scalar::quantise:
      return has_scale && operands[0] == DType::float32 && is_integer(instruction.dtype);
    default: return operand_count(instruction.op) == 1 || operands[0] == operands[1];
  }
}

}  // namespace

std::string_view name_of(Scalar op) { return traits_of(op).name; }
int operand_count(Scalar op) { return traits_of(op).operands; }
bool is_exact(Scalar op) { return traits_of(op).exact; }

bool Instruction::operator==(const Instruction& other) const {
  // By their bits, so that NaN equals itself and the two zeros differ.
  return op == other.op && dtype == other.dtype && operands == other.operands &&
         std::bit_cast<uint64_t>(real) == std::bit_cast<uint64_t>(other.real) &&
         integer == other.integer;
}

DType result_dtype(const Instruction& instruction, std::span<const Instruction> earlier) {
  const ScalarTraits& op = traits_of(instruction.op);
  std::array<DType, 3> operands{};
  for (int i = 0; i < op.operands; ++i) {
    const int operand = instruction.operands[i];
    require(operand >= 0 && operand < std::ssize(earlier),
            "{} reads instruction {}, but only {} come before it", op.name, operand,
            earlier.size());
    operands[i] = earlier[operand].dtype;
  }
  if (!is_among(operands[0], op.takes) || !suits(instruction, operands)) {
    std::string found = text("{}", operands[0]);
    for (int i = 1; i < op.operands; ++i) found += text(" and {}", operands[i]);
    fail(Error::Kind::invalid_model, "{} isn't defined on {}", op.name, found);
  }
  switch (instruction.op) {
    case Scalar::cast:
    case Scalar::quantise: return instruction.dtype;
    case Scalar::is_nan:
    case Scalar::equal:
    case Scalar::less:
    case Scalar::less_equal: return DType::boolean;
    case Scalar::select:
    case Scalar::dequantise: return operands[1];
    default: return operands[0];
  }
}

std::string to_text(const Expression& expression) {
  std::string line;
  for (size_t index = 0; index < expression.size(); ++index) {
    const Instruction& instruction = expression[index];
    line += text("{}${}: {} = ", index == 0 ? "" : "; ", index, instruction.dtype);
    if (instruction.op == Scalar::literal) {
      line += is_float(instruction.dtype) ? text("{}", instruction.real)
                                          : text("{}", instruction.integer);
    } else if (instruction.op == Scalar::input) {
      line += text("input {}", instruction.operands[0]);
    } else {
      line += name_of(instruction.op);
      for (int i = 0; i < operand_count(instruction.op); ++i)
        line += text(" ${}", instruction.operands[i]);
    }
  }
  return line;
}

}  // namespace falconet::ops
