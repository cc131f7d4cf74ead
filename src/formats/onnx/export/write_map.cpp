// Exports a Map, the IR's fused elementwise expression. Each instruction that its result depends on
// becomes one ONNX node, or a few.

#include <algorithm>
#include <cmath>
#include <optional>

#include "formats/onnx/export/export_context.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace falconet::onnx::writer {
namespace {

using ops::Instruction;
using ops::Scalar;

/// The ONNX operator for a scalar operation, and the one for it on booleans, if there is one.
struct OnnxOperator {
  Scalar op;
  const char* type;
  const char* on_booleans = nullptr;
};

// clang-format off
constexpr OnnxOperator onnx_operators[] = {
    {Scalar::neg, "Neg"}, {Scalar::abs, "Abs"}, {Scalar::sign, "Sign"}, {Scalar::floor, "Floor"},
    {Scalar::ceil, "Ceil"}, {Scalar::round, "Round"}, {Scalar::is_nan, "IsNaN"},
    {Scalar::sqrt, "Sqrt"}, {Scalar::exp, "Exp"}, {Scalar::log, "Log"},
    {Scalar::sigmoid, "Sigmoid"}, {Scalar::tanh, "Tanh"}, {Scalar::erf, "Erf"},
    {Scalar::sin, "Sin"}, {Scalar::cos, "Cos"}, {Scalar::tan, "Tan"},
    {Scalar::asin, "Asin"}, {Scalar::acos, "Acos"}, {Scalar::atan, "Atan"},
    {Scalar::sinh, "Sinh"}, {Scalar::cosh, "Cosh"},
    {Scalar::asinh, "Asinh"}, {Scalar::acosh, "Acosh"}, {Scalar::atanh, "Atanh"},
    {Scalar::add, "Add"}, {Scalar::sub, "Sub"}, {Scalar::mul, "Mul"}, {Scalar::div, "Div"},
    {Scalar::pow, "Pow"}, {Scalar::min, "Min", "And"}, {Scalar::max, "Max", "Or"},
    {Scalar::equal, "Equal", "Equal"}, {Scalar::less, "Less"}, {Scalar::less_equal, "LessOrEqual"},
    {Scalar::bit_not, "BitwiseNot", "Not"}, {Scalar::bit_and, "BitwiseAnd", "And"},
    {Scalar::bit_or, "BitwiseOr", "Or"}, {Scalar::bit_xor, "BitwiseXor", "Xor"},
    {Scalar::select, "Where"},
};
// clang-format on

const OnnxOperator* onnx_operator_for(Scalar op) {
  const OnnxOperator* found = std::ranges::find(onnx_operators, op, &OnnxOperator::op);
  return found == std::end(onnx_operators) ? nullptr : found;
}

class MapWriter {
 public:
  MapWriter(const ExportContext& context, const ops::Map& map)
      : context_(context), target_(context.target), map_(map), results_(map.expression.size()) {}

  /// The result of an instruction. It is written when it is first needed, so an instruction that
  /// another absorbs, such as the max inside a Clip, leaves no node.
  OnnxValue result_of(int index) {
    if (!results_[index]) results_[index] = compute(map_.expression[index]);
    return results_[index];
  }

 private:
  const Instruction& operand(const Instruction& instruction, int i) const {
    return map_.expression[instruction.operands[i]];
  }
  bool is_literal(const Instruction& instruction, int i) const {
    return operand(instruction, i).op == Scalar::literal;
  }
  OnnxValue argument(const Instruction& instruction, int i) {
    return result_of(instruction.operands[i]);
  }

  OnnxValue compute(const Instruction& instruction) {
    switch (instruction.op) {
      case Scalar::input: return context_.raw_value(context_.input(instruction.operands[0]));
      case Scalar::literal:
        return is_float(instruction.dtype)
                   ? scalar(instruction.real, instruction.dtype)
                   : integers({instruction.integer}, {instruction.dtype, {}});
      case Scalar::cast: return target_.cast(argument(instruction, 0), instruction.dtype);
      case Scalar::dequantise: return dequantise(instruction);
      case Scalar::quantise: return quantise(instruction);
      default: break;
    }
    if (OnnxValue clamped = clamp(instruction)) return clamped;
    return arithmetic(instruction);
  }

  /// Writes a min or max with a literal as Relu or Clip, which runtimes fuse into the preceding
  /// layer. Returns an absent value for any other instruction.
  OnnxValue clamp(const Instruction& instruction) {
    const auto is_bound = [&](const Instruction& one, Scalar op) {
      return one.op == op && is_literal(one, 1);
    };
    if (instruction.dtype != DType::float32 && !is_8_bit(instruction.dtype)) return {};
    if (is_bound(instruction, Scalar::max)) {
      const bool is_relu = is_float(instruction.dtype) && operand(instruction, 1).real == 0;
      return is_relu ? target_.add("Relu", {argument(instruction, 0)})
                     : target_.add("Clip", {argument(instruction, 0), argument(instruction, 1)});
    }
    if (!is_bound(instruction, Scalar::min)) return {};
    const Instruction& inner = operand(instruction, 0);
    return is_bound(inner, Scalar::max)
               ? target_.add("Clip",
                             {argument(inner, 0), argument(inner, 1), argument(instruction, 1)})
               : target_.add("Clip",
                             {argument(instruction, 0), OnnxValue(), argument(instruction, 1)});
  }

  /// Runtimes lack most arithmetic on 8-bit and 16-bit integers, so that is done in int32.
  OnnxValue arithmetic(const Instruction& instruction) {
    const int first = instruction.op == Scalar::select ? 1 : 0;
    const DType dtype = operand(instruction, first).dtype;
    OnnxValues in;
    for (int i = 0; i < ops::operand_count(instruction.op); ++i) {
      in.push_back(argument(instruction, i));
    }
    const OnnxOperator* onnx_operator = onnx_operator_for(instruction.op);
    if (dtype == DType::boolean && onnx_operator && onnx_operator->on_booleans) {
      return target_.add(onnx_operator->on_booleans, in);
    }
    const bool is_narrow = !is_float(dtype) && size_of(dtype) < 4;
    for (size_t i = first; is_narrow && i < in.size(); ++i) {
      in[i] = target_.cast(in[i], DType::int32);
    }
    const OnnxValue result = onnx_operator
                                 ? target_.add(onnx_operator->type, in)
                                 : composed(instruction.op, in, is_narrow ? DType::int32 : dtype);
    return is_narrow && instruction.dtype == dtype ? target_.cast(result, dtype) : result;
  }

  /// Writes the operations that need several ONNX operators, or an attribute.
  OnnxValue composed(Scalar op, const OnnxValues& in, DType dtype) {
    const auto floor_mod = [&] {
      if (!is_float(dtype)) return target_.add("Mod", in);
      return target_.add(
          "Sub", {in[0], target_.add("Mul", {composed(Scalar::floor_div, in, dtype), in[1]})});
    };
    switch (op) {
      case Scalar::expm1: return target_.add("Sub", {target_.add("Exp", in), scalar(1, dtype)});
      case Scalar::log1p:
        return target_.add("Log", {target_.add("Add", {in[0], scalar(1, dtype)})});
      case Scalar::mod: return target_.add("Mod", in, {{"fmod", 1}});
      case Scalar::floor_mod: return floor_mod();
      case Scalar::floor_div:
        if (is_float(dtype)) return target_.add("Floor", {target_.add("Div", in)});
        return target_.add("Div", {target_.add("Sub", {in[0], floor_mod()}), in[1]});
      default: unsupported("it uses the operation '{}'", name_of(op));
    }
  }

  /// The element type that a quantise or dequantise instruction describes, if its scale and zero
  /// point are literals that QuantizeLinear and DequantizeLinear can take.
  std::optional<ElementType> fixed_element(const Instruction& instruction, DType dtype,
                                           double scale) const {
    const int64_t zero_point = operand(instruction, 2).integer;
    const bool fits = is_literal(instruction, 1) && is_literal(instruction, 2) &&
                      size_of(dtype) <= 2 && std::isnormal(static_cast<float>(scale)) &&
                      scale > 0 && zero_point >= lowest_of(dtype) &&
                      zero_point <= highest_of(dtype);
    if (!fits) return {};
    return ElementType{dtype,
                       per_tensor(static_cast<float>(scale), static_cast<int32_t>(zero_point))};
  }

  OnnxValue real_argument(const Instruction& instruction, int i) {
    if (is_literal(instruction, i)) {
      return scalar(static_cast<double>(operand(instruction, i).integer), DType::float32);
    }
    return target_.cast(argument(instruction, i), DType::float32);
  }

  OnnxValue dequantise(const Instruction& instruction) {
    if (const auto element = fixed_element(instruction, operand(instruction, 0).dtype,
                                           operand(instruction, 1).real)) {
      return dequantise_linear(target_, argument(instruction, 0), *element);
    }
    const OnnxValue centred =
        target_.add("Sub", {real_argument(instruction, 0), real_argument(instruction, 2)});
    return target_.add("Mul", {centred, argument(instruction, 1)});
  }

  OnnxValue quantise(const Instruction& instruction) {
    // Recover the scale. `ops::quantise` divides by it in the instruction before this one, whereas
    // `ops::requantise` gives this instruction its inverse as a multiplier.
    const Instruction& units = operand(instruction, 0);
    const double multiplier = is_literal(instruction, 1) ? operand(instruction, 1).real : 1;
    const bool divides = multiplier == 1 && units.op == Scalar::div && is_literal(units, 1);
    const float marked = ElementType{instruction.dtype, map_.quantisation}.scale();
    const double scale = divides                    ? operand(units, 1).real
                         : 1 / marked == multiplier ? marked
                                                    : 1 / multiplier;
    if (const auto element = fixed_element(instruction, instruction.dtype, scale)) {
      return quantise_linear(target_, argument(divides ? units : instruction, 0), *element);
    }
    OnnxValue y = target_.add(
        "Round", {target_.add("Mul", {argument(instruction, 0), argument(instruction, 1)})});
    y = target_.add("Add", {y, real_argument(instruction, 2)});
    // Rounded towards zero, since the highest int32 as a float32 would be out of range.
    const auto highest =
        std::nextafter(static_cast<float>(highest_of(instruction.dtype)) + 1, 0.0F);
    y = target_.add("Clip",
                    {y, scalar(static_cast<double>(lowest_of(instruction.dtype)), DType::float32),
                     scalar(std::floor(highest), DType::float32)});
    return target_.cast(y, instruction.dtype);
  }

  const ExportContext& context_;
  OnnxGraph& target_;
  const ops::Map& map_;
  OnnxValues results_;
};

}  // namespace

OnnxValues write(const ExportContext& context, const ops::Map& op) {
  const OnnxValue result =
      MapWriter(context, op).result_of(static_cast<int>(op.expression.size()) - 1);
  SymShape shape;
  for (const Value& input : context.node.inputs) shape = broadcast_shapes(shape, input.shape());
  return {shape == op.shape
              ? result
              : context.target.add("Expand", {result, context.target.sym_vector(op.shape)})};
}

}  // namespace falconet::onnx::writer
