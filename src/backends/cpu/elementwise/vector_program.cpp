#include "backends/cpu/elementwise/vector_program.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace falconet::cpu {

using ops::Scalar;

/// Compiles from the result backwards, so that one pass can absorb the instructions that only it
/// reads.
///
/// Each method that returns an optional Slot tries to match a pattern that ends at instruction
/// `index`. If it matches, the method emits the pass and returns where its result lies.
class VectorProgram::Compiler {
 public:
  Compiler(const ops::Expression& expression, Isa isa)
      : expression_(expression),
        kernels_(kernels<MapKernels>(isa)),
        readers_(expression.size()),
        slots_(expression.size()) {
    for (const ops::Instruction& instruction : expression) {
      for (int i = 0; i < arity(instruction); ++i) ++readers_[instruction.operands[i]];
    }
  }

  bool has_lanes() const {
    return std::ranges::all_of(expression_, [&](const ops::Instruction& instruction) {
      return instruction.dtype == DType::float32 ||
             kernels_.for_kind(PassKind::widen, instruction.dtype) != nullptr;
    });
  }

  VectorProgram compile() {
    const int last = static_cast<int>(expression_.size()) - 1;
    const DType dtype = at(last).dtype;
    if (!quantise(last, dtype)) {
      const Slot result = slot_of(last);
      if (size_of(dtype) < 4 || result.kind != Slot::scratch) {
        emit(kernels_.for_kind(PassKind::narrow, size_of(dtype) < 4 ? dtype : DType::int32),
             {result});
      }
    }
    program_.instructions_.back().result = {Slot::output};
    assign_scratch();
    return std::move(program_);
  }

 private:
  static int arity(const ops::Instruction& instruction) {
    const bool leaf = instruction.op == Scalar::input || instruction.op == Scalar::literal;
    return leaf ? 0 : ops::operand_count(instruction.op);
  }

  const ops::Instruction& at(int index) const { return expression_[index]; }
  const ops::Instruction& operand(int index, int which) const {
    return at(at(index).operands[which]);
  }
  bool has_one_reader(int index) const { return readers_[index] <= 1; }

  /// Returns the value of an operand if that is a literal other than NaN.
  std::optional<float> literal_operand(int index, int which) const {
    const ops::Instruction& literal = operand(index, which);
    if (literal.op != Scalar::literal || std::isnan(literal.real)) return std::nullopt;
    return is_float(literal.dtype) ? static_cast<float>(literal.real)
                                   : static_cast<float>(literal.integer);
  }

  /// Appends a pass. Until `assign_scratch` has run, the index of its result's Slot is that of the
  /// pass.
  Slot emit(PassFunction function, std::array<Slot, 3> operands,
            std::array<float, 8> constants = {}) {
    const Slot result{Slot::scratch, static_cast<int32_t>(program_.instructions_.size())};
    program_.instructions_.push_back({function, nullptr, operands, result, constants});
    return result;
  }

  Slot slot_of(int index) {
    if (slots_[index].kind == Slot::none) slots_[index] = compute(index);
    return slots_[index];
  }
  Slot operand_slot(int index, int which) { return slot_of(at(index).operands[which]); }

  Slot compute(int index) {
    const ops::Instruction& it = at(index);
    if (it.op == Scalar::literal) {
      return {Slot::literal, is_float(it.dtype)
                                 ? std::bit_cast<int32_t>(static_cast<float>(it.real))
                                 : static_cast<int32_t>(it.integer)};
    }
    if (it.op == Scalar::input) {
      const Slot input{Slot::input, it.operands[0]};
      return size_of(it.dtype) == 4 ? input
                                    : emit(kernels_.for_kind(PassKind::widen, it.dtype), {input});
    }
    std::optional<Slot> slot = quantise(index, DType::int32);
    if (!slot) slot = dequantise(index);
    if (!slot) slot = cast(index);
    if (!slot) slot = clamp(index);
    if (!slot) slot = activation(index);
    if (!slot) slot = fused_float_op(index);
    if (!slot) slot = power_with_integer_exponent(index);
    if (!slot) slot = single_op(index);
    return slot ? *slot : scalar(index);
  }

  /// Walks back through any `min` and `max` with literals, and narrows [low, high] by them. Returns
  /// the instruction that they clamp.
  int match_clamps(int index, float& low, float& high) const {
    for (const int first = index; index == first || has_one_reader(index);
         index = at(index).operands[0]) {
      const Scalar op = at(index).op;
      const auto bound =
          op == Scalar::min || op == Scalar::max ? literal_operand(index, 1) : std::nullopt;
      if (!bound) break;
      (op == Scalar::max ? low : high) = std::clamp(*bound, low, high);
    }
    return index;
  }

  std::optional<Slot> quantise(int index, DType storage) {
    const DType dtype = at(index).dtype;
    if (!is_integer(dtype) || size_of(dtype) > 2) return std::nullopt;
    auto low = static_cast<float>(lowest_of(dtype));
    auto high = static_cast<float>(highest_of(dtype));
    const int inner = match_clamps(index, low, high);
    if (at(inner).op != Scalar::quantise || (inner != index && !has_one_reader(inner)))
      return std::nullopt;
    const auto multiplier = literal_operand(inner, 1);
    const auto zero = literal_operand(inner, 2);
    if (!multiplier || !zero || std::abs(*zero) > 65536) return std::nullopt;
    if (const auto sum =
            quantised_add(at(inner).operands[0], storage, {*multiplier, *zero, low, high}))
      return sum;
    return emit(kernels_.for_kind(PassKind::quantise, storage), {operand_slot(inner, 0)},
                {*multiplier, *zero, low, high});
  }

  /// Matches dequantise(a) + dequantise(b). `constants` starts with those that quantise the sum.
  std::optional<Slot> quantised_add(int sum, DType storage, std::array<float, 8> constants) {
    if (at(sum).op != Scalar::add || !has_one_reader(sum) || !is_8_bit(storage))
      return std::nullopt;
    // The kernel doesn't handle NaN, which huge scales could make, or a zero point outside the
    // storage type's range.
    const auto is_in_range = [&](float scale, float zero) {
      return std::abs(scale) < 1e18F && zero >= static_cast<float>(lowest_of(storage)) &&
             zero <= static_cast<float>(highest_of(storage));
    };
    if (!is_in_range(constants[0], constants[1])) return std::nullopt;
    std::array<Slot, 3> inputs;
    for (int side = 0; side < 2; ++side) {
      const int term = at(sum).operands[side];
      if (at(term).op != Scalar::dequantise) return std::nullopt;
      const ops::Instruction& source = operand(term, 0);
      const auto scale = literal_operand(term, 1);
      const auto zero = literal_operand(term, 2);
      if (source.op != Scalar::input || source.dtype != storage || !scale || !zero ||
          !is_in_range(*scale, *zero))
        return std::nullopt;
      inputs[side] = {Slot::input, source.operands[0]};
      constants[4 + 2 * side] = *scale;
      constants[5 + 2 * side] = *zero;
    }
    return emit(kernels_.for_kind(PassKind::quantised_add, storage), inputs, constants);
  }

  std::optional<Slot> dequantise(int index) {
    if (at(index).op != Scalar::dequantise || size_of(operand(index, 0).dtype) > 2)
      return std::nullopt;
    const auto scale = literal_operand(index, 1);
    const auto zero = literal_operand(index, 2);
    if (!scale || !zero || std::abs(*zero) > 65536) return std::nullopt;
    const ops::Instruction& source = operand(index, 0);
    const bool stored = source.op == Scalar::input;
    return emit(kernels_.for_kind(PassKind::dequantise, stored ? source.dtype : DType::int32),
                {stored ? Slot{Slot::input, source.operands[0]} : operand_slot(index, 0)},
                {*scale, *zero});
  }

  std::optional<Slot> cast(int index) {
    if (at(index).op != Scalar::cast) return std::nullopt;
    const DType from = operand(index, 0).dtype;
    const DType to = at(index).dtype;
    if (is_float(from) && is_float(to)) return rounded(operand_slot(index, 0), to);
    if (to == DType::float32)
      return emit(kernels_.for_kind(PassKind::to_float, to), {operand_slot(index, 0)});
    const bool widens = !is_float(from) && !is_float(to) && lowest_of(to) <= lowest_of(from) &&
                        highest_of(to) >= highest_of(from);
    if (!widens) return std::nullopt;
    return operand_slot(index, 0);
  }

  std::optional<Slot> clamp(int index) {
    if (!is_float(at(index).dtype)) return std::nullopt;
    float high = std::numeric_limits<float>::infinity();
    float low = -high;
    const int inner = match_clamps(index, low, high);
    if (inner == index) return std::nullopt;
    return emit(kernels_.for_kind(PassKind::clamp, DType::float32), {slot_of(inner)}, {low, high});
  }

  /// Matches `op(x, literal)` at `index`. Returns x's instruction and puts the literal in `value`,
  /// or returns -1.
  int match_with_literal(int index, Scalar op, float& value) const {
    if (index < 0 || at(index).op != op || !literal_operand(index, 1)) return -1;
    value = *literal_operand(index, 1);
    return at(index).operands[0];
  }

  /// Matches PReLU, SiLU, hard swish and GELU, which would otherwise take several passes. The
  /// patterns are the exact forms that ops/elementwise/activation.cpp builds.
  std::optional<Slot> activation(int index) {
    const ops::Instruction& it = at(index);
    if (it.dtype != DType::float32) return std::nullopt;
    if (it.op == Scalar::select) {
      const auto [test, scaled, x] = it.operands;
      float zero = 1;
      if (match_with_literal(test, Scalar::less, zero) != x || zero != 0 ||
          at(scaled).op != Scalar::mul || at(scaled).operands[0] != x)
        return std::nullopt;
      return emit(kernels_.for_kind(PassKind::prelu, it.dtype),
                  {slot_of(x), operand_slot(scaled, 1)});
    }
    if (it.op != Scalar::mul) return std::nullopt;
    for (int side = 0; side < 2; ++side) {
      const ops::Instruction& gate = operand(index, 1 - side);
      if (gate.op == Scalar::sigmoid && gate.operands[0] == it.operands[side])
        return emit(kernels_.for_kind(PassKind::silu, it.dtype), {operand_slot(index, side)});
    }
    const int x = it.operands[0];
    float high = std::numeric_limits<float>::infinity();
    float low = -high;
    float slope = 0;
    float offset = 0;
    const int gate = match_clamps(it.operands[1], low, high);
    const int inner =
        match_with_literal(match_with_literal(gate, Scalar::add, offset), Scalar::mul, slope);
    if (inner == x) {
      return emit(kernels_.for_kind(PassKind::hard_swish, it.dtype), {slot_of(x)},
                  {slope, offset, low, high});
    }
    float scale = 0;
    if (inner < 0 || at(inner).op != Scalar::erf || gate != it.operands[1] || slope != 0.5F ||
        offset != 0.5F || match_with_literal(at(inner).operands[0], Scalar::mul, scale) != x ||
        scale != std::sqrt(0.5F))
      return std::nullopt;
    return emit(kernels_.for_kind(PassKind::gelu, it.dtype), {slot_of(x)});
  }

  std::optional<Slot> fused_float_op(int index) {
    const ops::Instruction& it = at(index);
    if (it.dtype != DType::float32) return std::nullopt;
    for (int side = 0; side < 2 && it.op == Scalar::add; ++side) {
      const int product = it.operands[side];
      if (at(product).op != Scalar::mul || !has_one_reader(product)) continue;
      return emit(
          kernels_.for_kind(PassKind::multiply_add, it.dtype),
          {operand_slot(product, 0), operand_slot(product, 1), operand_slot(index, 1 - side)});
    }
    const auto divisor = it.op == Scalar::div ? literal_operand(index, 1) : std::nullopt;
    if (!divisor || std::abs(*divisor) < 1e-9F || std::abs(*divisor) > 1e9F) return std::nullopt;
    return emit(kernels_.for_kind(PassKind::divide, it.dtype), {operand_slot(index, 0)},
                {*divisor, 1 / *divisor});
  }

  /// Matches a float to the power of an integer. Only a small literal is sure to be exact as a
  /// float, which the SIMD form needs.
  std::optional<Slot> power_with_integer_exponent(int index) {
    const ops::Instruction& it = at(index);
    if (it.op != Scalar::pow || !is_float(it.dtype) || is_float(operand(index, 1).dtype))
      return std::nullopt;
    const auto exponent = literal_operand(index, 1);
    if (!exponent || std::abs(*exponent) >= 0x1p24F) return scalar(index);
    const Slot literal{Slot::literal, std::bit_cast<int32_t>(*exponent)};
    return rounded(emit(kernels_.on_floats(it.op), {operand_slot(index, 0), literal}), it.dtype);
  }

  std::optional<Slot> single_op(int index) {
    const ops::Instruction& it = at(index);
    const DType dtype = operand(index, 0).dtype;
    if (it.op == Scalar::bit_not && dtype == DType::boolean) {
      return emit(kernels_.on_integers(Scalar::bit_xor),
                  {operand_slot(index, 0), {Slot::literal, 1}});
    }
    // Lanes are wider than a narrow integer, so they wouldn't wrap where it does.
    constexpr std::array may_wrap{Scalar::cast, Scalar::neg, Scalar::abs,
                                  Scalar::add,  Scalar::sub, Scalar::mul};
    if (!is_float(dtype) && size_of(it.dtype) < 4 && std::ranges::count(may_wrap, it.op) > 0)
      return std::nullopt;
    const PassFunction function =
        is_float(dtype) ? kernels_.on_floats(it.op) : kernels_.on_integers(it.op);
    if (function == nullptr) return std::nullopt;
    std::array<Slot, 3> operands;
    for (int i = 0; i < arity(it); ++i) operands[i] = operand_slot(index, i);
    return rounded(emit(function, operands), it.dtype);
  }

  Slot rounded(Slot slot, DType dtype) {
    return dtype == DType::float16 ? emit(kernels_.for_kind(PassKind::round_to_fp16, dtype), {slot})
                                   : slot;
  }

  /// Emits a call of the scalar interpreter for one operation, with casts from and to the lanes'
  /// types around it.
  Slot scalar(int index) {
    const auto lane_type = [](DType dtype) {
      return is_float(dtype) ? DType::float32 : DType::int32;
    };
    ops::Expression one;
    const auto append_cast = [&](DType dtype) {
      if (one.back().dtype != dtype)
        one.push_back({Scalar::cast, dtype, {static_cast<int>(one.size()) - 1}});
      return static_cast<int>(one.size()) - 1;
    };
    ops::Instruction it = at(index);
    std::array<Slot, 3> operands;
    for (int i = 0; i < arity(it); ++i) {
      operands[i] = operand_slot(index, i);
      one.push_back({Scalar::input, lane_type(operand(index, i).dtype), {i}});
      it.operands[i] = append_cast(operand(index, i).dtype);
    }
    one.push_back(it);
    append_cast(lane_type(it.dtype));
    const Slot result = emit(nullptr, operands);
    auto interpreter = std::make_shared<const ops::ScalarInterpreter>(std::move(one));
    program_.scalar_scratch_ = std::max(program_.scalar_scratch_, interpreter->scratch_size());
    program_.instructions_.back().scalar = std::move(interpreter);
    return result;
  }

  /// Gives each intermediate result a block of scratch memory, which is reused once its last reader
  /// has run.
  void assign_scratch() {
    auto& instructions = program_.instructions_;
    std::vector<size_t> last_reader(instructions.size());
    for (size_t i = 0; i < instructions.size(); ++i) {
      for (const Slot& slot : instructions[i].operands) {
        if (slot.kind == Slot::scratch) last_reader[slot.index] = i;
      }
    }
    // The extra cache line keeps the blocks in different cache sets.
    constexpr size_t block_bytes = block * 4 + 64;
    std::vector<size_t> busy_until;
    for (size_t i = 0; i < instructions.size(); ++i) {
      for (Slot& slot : instructions[i].operands) {
        if (slot.kind == Slot::scratch) slot = instructions[slot.index].result;
      }
      if (instructions[i].result.kind != Slot::scratch) continue;
      const size_t free =
          std::ranges::find_if(busy_until, [&](size_t until) { return until < i; }) -
          busy_until.begin();
      busy_until.resize(std::max(busy_until.size(), free + 1));
      busy_until[free] = last_reader[i];
      instructions[i].result.index = static_cast<int32_t>(free * block_bytes);
    }
    program_.scalar_scratch_at_ = busy_until.size() * block_bytes;
  }

  const ops::Expression& expression_;
  const MapKernels& kernels_;
  std::vector<int> readers_;
  std::vector<Slot> slots_;
  VectorProgram program_;
};

std::optional<VectorProgram> VectorProgram::compile(const ops::Expression& expression, Isa isa) {
  Compiler compiler(expression, isa);
  if (!compiler.has_lanes()) return std::nullopt;
  return compiler.compile();
}

void VectorProgram::run(const std::byte* const* inputs, const int64_t* strides, std::byte* output,
                        int64_t count, std::byte* scratch) const {
  PassArgs pass{};
  pass.count = count;
  for (const Instruction& instruction : instructions_) {
    for (int i = 0; i < 3; ++i) {
      const Slot& slot = instruction.operands[i];
      if (slot.kind == Slot::none) break;
      if (slot.kind == Slot::input) {
        pass.operands[i] = inputs[slot.index];
        pass.strides[i] = strides[slot.index];
      } else {
        const bool is_literal = slot.kind == Slot::literal;
        pass.operands[i] =
            is_literal ? reinterpret_cast<const std::byte*>(&slot.index) : scratch + slot.index;
        pass.strides[i] = is_literal ? 0 : 1;
      }
    }
    pass.result =
        instruction.result.kind == Slot::output ? output : scratch + instruction.result.index;
    pass.constants = instruction.constants.data();
    if (instruction.function != nullptr) {
      instruction.function(pass);
    } else {
      instruction.scalar->run(pass.operands.data(), pass.strides.data(), pass.result, count,
                              scratch + scalar_scratch_at_);
    }
  }
}

}  // namespace falconet::cpu
