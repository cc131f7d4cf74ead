// A Map becomes a node, or a few, for each instruction that its result needs.

#include <algorithm>
#include <cmath>
#include <optional>

#include "formats/onnx/export/site.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace falconet::onnx::writer {
namespace {

using ops::Instruction;
using ops::Scalar;

struct Spelling {
  Scalar op;
  const char* type;
  const char* on_booleans = nullptr;
};

// clang-format off
constexpr Spelling spellings[] = {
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

const Spelling* spelling_of(Scalar op) {
  const Spelling* found = std::ranges::find(spellings, op, &Spelling::op);
  return found == std::end(spellings) ? nullptr : found;
}

class MapWriter {
 public:
  MapWriter(const Site& n, const ops::Map& map)
      : n_(n), draft_(n.draft), map_(map), terms_(map.expression.size()) {}

  /// Writes an instruction when it is first needed, so one that another absorbs leaves no node.
  Term term(int index) {
    if (!terms_[index]) terms_[index] = compute(map_.expression[index]);
    return terms_[index];
  }

 private:
  const Instruction& operand(const Instruction& step, int i) const {
    return map_.expression[step.operands[i]];
  }
  bool is_literal(const Instruction& step, int i) const {
    return operand(step, i).op == Scalar::literal;
  }
  Term argument(const Instruction& step, int i) { return term(step.operands[i]); }

  Term compute(const Instruction& step) {
    switch (step.op) {
      case Scalar::input: return n_.raw(n_.input(step.operands[0]));
      case Scalar::literal:
        return is_float(step.dtype) ? scalar(step.real, step.dtype)
                                    : integers({step.integer}, {step.dtype, {}});
      case Scalar::cast: return draft_.cast(argument(step, 0), step.dtype);
      case Scalar::dequantise: return dequantise(step);
      case Scalar::quantise: return quantise(step);
      default: break;
    }
    if (Term clamped = clamp(step)) return clamped;
    return arithmetic(step);
  }

  /// Relu or Clip, which runtimes fuse into the layer before, or absent.
  Term clamp(const Instruction& step) {
    const auto is_bound = [&](const Instruction& one, Scalar op) {
      return one.op == op && is_literal(one, 1);
    };
    if (step.dtype != DType::float32 && !is_8_bit(step.dtype)) return {};
    if (is_bound(step, Scalar::max)) {
      const bool is_relu = is_float(step.dtype) && operand(step, 1).real == 0;
      return is_relu ? draft_.add("Relu", {argument(step, 0)})
                     : draft_.add("Clip", {argument(step, 0), argument(step, 1)});
    }
    if (!is_bound(step, Scalar::min)) return {};
    const Instruction& inner = operand(step, 0);
    return is_bound(inner, Scalar::max)
               ? draft_.add("Clip", {argument(inner, 0), argument(inner, 1), argument(step, 1)})
               : draft_.add("Clip", {argument(step, 0), Term(), argument(step, 1)});
  }

  /// Runtimes lack most arithmetic on narrow integers, so that is done in int32.
  Term arithmetic(const Instruction& step) {
    const int first = step.op == Scalar::select ? 1 : 0;
    const DType dtype = operand(step, first).dtype;
    Terms in;
    for (int i = 0; i < ops::operand_count(step.op); ++i) in.push_back(argument(step, i));
    const Spelling* spelling = spelling_of(step.op);
    if (dtype == DType::boolean && spelling && spelling->on_booleans) {
      return draft_.add(spelling->on_booleans, in);
    }
    const bool is_narrow = !is_float(dtype) && size_of(dtype) < 4;
    for (size_t i = first; is_narrow && i < in.size(); ++i)
      in[i] = draft_.cast(in[i], DType::int32);
    const Term result = spelling ? draft_.add(spelling->type, in)
                                 : composed(step.op, in, is_narrow ? DType::int32 : dtype);
    return is_narrow && step.dtype == dtype ? draft_.cast(result, dtype) : result;
  }

  /// The operations that no one operator does.
  Term composed(Scalar op, const Terms& in, DType dtype) {
    const auto floor_mod = [&] {
      if (!is_float(dtype)) return draft_.add("Mod", in);
      return draft_.add(
          "Sub", {in[0], draft_.add("Mul", {composed(Scalar::floor_div, in, dtype), in[1]})});
    };
    switch (op) {
      case Scalar::expm1: return draft_.add("Sub", {draft_.add("Exp", in), scalar(1, dtype)});
      case Scalar::log1p: return draft_.add("Log", {draft_.add("Add", {in[0], scalar(1, dtype)})});
      case Scalar::mod: return draft_.add("Mod", in, {{"fmod", 1}});
      case Scalar::floor_mod: return floor_mod();
      case Scalar::floor_div:
        if (is_float(dtype)) return draft_.add("Floor", {draft_.add("Div", in)});
        return draft_.add("Div", {draft_.add("Sub", {in[0], floor_mod()}), in[1]});
      default: unsupported("it uses the operation '{}'", name_of(op));
    }
  }

  /// The quantisation that an instruction's literals spell, if ONNX has operators for it.
  std::optional<ElementType> fixed_element(const Instruction& step, DType dtype,
                                           double scale) const {
    const int64_t zero_point = operand(step, 2).integer;
    const bool fits = is_literal(step, 1) && is_literal(step, 2) && size_of(dtype) <= 2 &&
                      std::isnormal(static_cast<float>(scale)) && scale > 0 &&
                      zero_point >= lowest_of(dtype) && zero_point <= highest_of(dtype);
    if (!fits) return {};
    return ElementType{dtype,
                       per_tensor(static_cast<float>(scale), static_cast<int32_t>(zero_point))};
  }

  Term real_argument(const Instruction& step, int i) {
    if (is_literal(step, i))
      return scalar(static_cast<double>(operand(step, i).integer), DType::float32);
    return draft_.cast(argument(step, i), DType::float32);
  }

  Term dequantise(const Instruction& step) {
    if (const auto element = fixed_element(step, operand(step, 0).dtype, operand(step, 1).real)) {
      return dequantise_linear(draft_, argument(step, 0), *element);
    }
    const Term centred = draft_.add("Sub", {real_argument(step, 0), real_argument(step, 2)});
    return draft_.add("Mul", {centred, argument(step, 1)});
  }

  Term quantise(const Instruction& step) {
    // `ops::quantise` divides by the scale, and `ops::requantise` multiplies by its inverse.
    const Instruction& units = operand(step, 0);
    const double multiplier = is_literal(step, 1) ? operand(step, 1).real : 1;
    const bool divides = multiplier == 1 && units.op == Scalar::div && is_literal(units, 1);
    const float marked = ElementType{step.dtype, map_.quantisation}.scale();
    const double scale = divides                    ? operand(units, 1).real
                         : 1 / marked == multiplier ? marked
                                                    : 1 / multiplier;
    if (const auto element = fixed_element(step, step.dtype, scale)) {
      return quantise_linear(draft_, argument(divides ? units : step, 0), *element);
    }
    Term y = draft_.add("Round", {draft_.add("Mul", {argument(step, 0), argument(step, 1)})});
    y = draft_.add("Add", {y, real_argument(step, 2)});
    // Rounded towards zero, since the highest int32 as a float32 would be out of range.
    const auto highest = std::nextafter(static_cast<float>(highest_of(step.dtype)) + 1, 0.0F);
    y = draft_.add("Clip", {y, scalar(static_cast<double>(lowest_of(step.dtype)), DType::float32),
                            scalar(std::floor(highest), DType::float32)});
    return draft_.cast(y, step.dtype);
  }

  const Site& n_;
  Draft& draft_;
  const ops::Map& map_;
  Terms terms_;
};

}  // namespace

Terms write(const Site& n, const ops::Map& op) {
  const Term result = MapWriter(n, op).term(static_cast<int>(op.expression.size()) - 1);
  Shape shape;
  for (const Value& input : n.node.inputs) shape = broadcast_shapes(shape, input.shape());
  return {shape == op.shape ? result : n.draft.add("Expand", {result, list(op.shape)})};
}

}  // namespace falconet::onnx::writer
