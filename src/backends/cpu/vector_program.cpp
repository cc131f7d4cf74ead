#include "backends/cpu/vector_program.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace falconet::cpu {

using ops::Scalar;

/// Works back from the result, so that one pass can take in the instructions that only it reads.
class VectorProgram::Compiler {
 public:
  Compiler(const ops::Expression& expression, Isa isa)
      : expression_(expression),
        kernels_(kernels<MapKernels>(isa)),
        readers_(expression.size()),
        places_(expression.size()) {
    for (const ops::Instruction& instruction : expression) {
      for (int i = 0; i < arity(instruction); ++i) ++readers_[instruction.operands[i]];
    }
  }

  bool has_lanes() const {
    return std::ranges::all_of(expression_, [&](const ops::Instruction& instruction) {
      return instruction.dtype == DType::float32 ||
             kernels_.compound(Compound::widen, instruction.dtype) != nullptr;
    });
  }

  VectorProgram compile() {
    const int last = static_cast<int>(expression_.size()) - 1;
    const DType dtype = at(last).dtype;
    if (!quantise(last, dtype)) {
      const Place result = place_of(last);
      if (size_of(dtype) < 4 || result.kind != Place::scratch) {
        emit(kernels_.compound(Compound::narrow, size_of(dtype) < 4 ? dtype : DType::int32),
             {result});
      }
    }
    program_.instructions_.back().result = {Place::output};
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
  bool is_private(int index) const { return readers_[index] <= 1; }

  /// A literal operand's value, unless it is NaN.
  std::optional<float> number(int index, int which) const {
    const ops::Instruction& literal = operand(index, which);
    if (literal.op != Scalar::literal || std::isnan(literal.real)) return std::nullopt;
    return is_float(literal.dtype) ? static_cast<float>(literal.real)
                                   : static_cast<float>(literal.integer);
  }

  /// Until `assign_scratch`, a result's index is that of its instruction.
  Place emit(PassFunction function, std::array<Place, 3> operands,
             std::array<float, 8> numbers = {}) {
    const Place result{Place::scratch, static_cast<int32_t>(program_.instructions_.size())};
    program_.instructions_.push_back({function, nullptr, operands, result, numbers});
    return result;
  }

  Place place_of(int index) {
    if (places_[index].kind == Place::none) places_[index] = compute(index);
    return places_[index];
  }
  Place operand_place(int index, int which) { return place_of(at(index).operands[which]); }

  Place compute(int index) {
    const ops::Instruction& it = at(index);
    if (it.op == Scalar::literal) {
      return {Place::literal, is_float(it.dtype)
                                  ? std::bit_cast<int32_t>(static_cast<float>(it.real))
                                  : static_cast<int32_t>(it.integer)};
    }
    if (it.op == Scalar::input) {
      const Place input{Place::input, it.operands[0]};
      return size_of(it.dtype) == 4 ? input
                                    : emit(kernels_.compound(Compound::widen, it.dtype), {input});
    }
    std::optional<Place> place = quantise(index, DType::int32);
    if (!place) place = dequantise(index);
    if (!place) place = cast(index);
    if (!place) place = clamp(index);
    if (!place) place = activation(index);
    if (!place) place = float_shortcut(index);
    if (!place) place = plain(index);
    return place ? *place : scalar(index);
  }

  /// Steps back over `min` and `max` with literals, and gives what they clamp.
  int peel_bounds(int index, float& low, float& high) const {
    for (const int first = index; index == first || is_private(index);
         index = at(index).operands[0]) {
      const Scalar op = at(index).op;
      const auto bound = op == Scalar::min || op == Scalar::max ? number(index, 1) : std::nullopt;
      if (!bound) break;
      (op == Scalar::max ? low : high) = std::clamp(*bound, low, high);
    }
    return index;
  }

  std::optional<Place> quantise(int index, DType storage) {
    const DType dtype = at(index).dtype;
    if (!is_integer(dtype) || size_of(dtype) > 2) return std::nullopt;
    auto low = static_cast<float>(lowest_of(dtype));
    auto high = static_cast<float>(highest_of(dtype));
    const int inner = peel_bounds(index, low, high);
    if (at(inner).op != Scalar::quantise || (inner != index && !is_private(inner)))
      return std::nullopt;
    const auto multiplier = number(inner, 1);
    const auto zero = number(inner, 2);
    if (!multiplier || !zero || std::abs(*zero) > 65536) return std::nullopt;
    if (const auto sum =
            quantised_add(at(inner).operands[0], storage, {*multiplier, *zero, low, high}))
      return sum;
    return emit(kernels_.compound(Compound::quantise, storage), {operand_place(inner, 0)},
                {*multiplier, *zero, low, high});
  }

  /// `numbers` start with those for quantising the sum.
  std::optional<Place> quantised_add(int sum, DType storage, std::array<float, 8> numbers) {
    if (at(sum).op != Scalar::add || !is_private(sum) || !is_8_bit(storage)) return std::nullopt;
    // The kernel allows for no NaN, and for no zero point outside the storage's range.
    const auto is_tame = [&](float scale, float zero) {
      return std::abs(scale) < 1e18F && zero >= static_cast<float>(lowest_of(storage)) &&
             zero <= static_cast<float>(highest_of(storage));
    };
    if (!is_tame(numbers[0], numbers[1])) return std::nullopt;
    std::array<Place, 3> inputs;
    for (int side = 0; side < 2; ++side) {
      const int term = at(sum).operands[side];
      if (at(term).op != Scalar::dequantise) return std::nullopt;
      const ops::Instruction& source = operand(term, 0);
      const auto scale = number(term, 1);
      const auto zero = number(term, 2);
      if (source.op != Scalar::input || source.dtype != storage || !scale || !zero ||
          !is_tame(*scale, *zero))
        return std::nullopt;
      inputs[side] = {Place::input, source.operands[0]};
      numbers[4 + 2 * side] = *scale;
      numbers[5 + 2 * side] = *zero;
    }
    return emit(kernels_.compound(Compound::quantised_add, storage), inputs, numbers);
  }

  std::optional<Place> dequantise(int index) {
    if (at(index).op != Scalar::dequantise || size_of(operand(index, 0).dtype) > 2)
      return std::nullopt;
    const auto scale = number(index, 1);
    const auto zero = number(index, 2);
    if (!scale || !zero || std::abs(*zero) > 65536) return std::nullopt;
    const ops::Instruction& source = operand(index, 0);
    const bool stored = source.op == Scalar::input;
    return emit(kernels_.compound(Compound::dequantise, stored ? source.dtype : DType::int32),
                {stored ? Place{Place::input, source.operands[0]} : operand_place(index, 0)},
                {*scale, *zero});
  }

  std::optional<Place> cast(int index) {
    if (at(index).op != Scalar::cast) return std::nullopt;
    const DType from = operand(index, 0).dtype;
    const DType to = at(index).dtype;
    if (is_float(from) && is_float(to)) return rounded(operand_place(index, 0), to);
    if (to == DType::float32)
      return emit(kernels_.compound(Compound::to_float, to), {operand_place(index, 0)});
    const bool widens = !is_float(from) && !is_float(to) && lowest_of(to) <= lowest_of(from) &&
                        highest_of(to) >= highest_of(from);
    if (!widens) return std::nullopt;
    return operand_place(index, 0);
  }

  std::optional<Place> clamp(int index) {
    if (!is_float(at(index).dtype)) return std::nullopt;
    float high = std::numeric_limits<float>::infinity();
    float low = -high;
    const int inner = peel_bounds(index, low, high);
    if (inner == index) return std::nullopt;
    return emit(kernels_.compound(Compound::clamp, DType::float32), {place_of(inner)}, {low, high});
  }

  /// What `op` and a literal, which goes into `value`, are applied to at `index`. Otherwise -1.
  int before(int index, Scalar op, float& value) const {
    if (index < 0 || at(index).op != op || !number(index, 1)) return -1;
    value = *number(index, 1);
    return at(index).operands[0];
  }

  /// The activations of ops/activation.cpp that would take several passes, as it spells them.
  std::optional<Place> activation(int index) {
    const ops::Instruction& it = at(index);
    if (it.dtype != DType::float32) return std::nullopt;
    if (it.op == Scalar::select) {
      const auto [test, scaled, x] = it.operands;
      float zero = 1;
      if (before(test, Scalar::less, zero) != x || zero != 0 || at(scaled).op != Scalar::mul ||
          at(scaled).operands[0] != x)
        return std::nullopt;
      return emit(kernels_.compound(Compound::prelu, it.dtype),
                  {place_of(x), operand_place(scaled, 1)});
    }
    if (it.op != Scalar::mul) return std::nullopt;
    const int x = it.operands[0];
    float high = std::numeric_limits<float>::infinity();
    float low = -high;
    float slope = 0;
    float offset = 0;
    const int gate = peel_bounds(it.operands[1], low, high);
    const int inner = before(before(gate, Scalar::add, offset), Scalar::mul, slope);
    if (inner == x) {
      return emit(kernels_.compound(Compound::hard_swish, it.dtype), {place_of(x)},
                  {slope, offset, low, high});
    }
    float scale = 0;
    if (inner < 0 || at(inner).op != Scalar::erf || gate != it.operands[1] || slope != 0.5F ||
        offset != 0.5F || before(at(inner).operands[0], Scalar::mul, scale) != x ||
        scale != std::sqrt(0.5F))
      return std::nullopt;
    return emit(kernels_.compound(Compound::gelu, it.dtype), {place_of(x)});
  }

  std::optional<Place> float_shortcut(int index) {
    const ops::Instruction& it = at(index);
    if (it.dtype != DType::float32) return std::nullopt;
    for (int side = 0; side < 2 && it.op == Scalar::add; ++side) {
      const int product = it.operands[side];
      if (at(product).op != Scalar::mul || !is_private(product)) continue;
      return emit(
          kernels_.compound(Compound::multiply_add, it.dtype),
          {operand_place(product, 0), operand_place(product, 1), operand_place(index, 1 - side)});
    }
    const auto divisor = it.op == Scalar::div ? number(index, 1) : std::nullopt;
    if (!divisor || std::abs(*divisor) < 1e-9F || std::abs(*divisor) > 1e9F) return std::nullopt;
    return emit(kernels_.compound(Compound::divide, it.dtype), {operand_place(index, 0)},
                {*divisor, 1 / *divisor});
  }

  std::optional<Place> plain(int index) {
    const ops::Instruction& it = at(index);
    const DType dtype = operand(index, 0).dtype;
    if (it.op == Scalar::bit_not && dtype == DType::boolean) {
      return emit(kernels_.on_integers(Scalar::bit_xor),
                  {operand_place(index, 0), {Place::literal, 1}});
    }
    // Lanes are wider than a narrow integer, so they wouldn't wrap where it does.
    constexpr std::array may_wrap{Scalar::cast, Scalar::neg, Scalar::abs,
                                  Scalar::add,  Scalar::sub, Scalar::mul};
    if (!is_float(dtype) && size_of(it.dtype) < 4 && std::ranges::count(may_wrap, it.op) > 0)
      return std::nullopt;
    const PassFunction function =
        is_float(dtype) ? kernels_.on_floats(it.op) : kernels_.on_integers(it.op);
    if (function == nullptr) return std::nullopt;
    std::array<Place, 3> operands;
    for (int i = 0; i < arity(it); ++i) operands[i] = operand_place(index, i);
    return rounded(emit(function, operands), it.dtype);
  }

  Place rounded(Place place, DType dtype) {
    return dtype == DType::float16
               ? emit(kernels_.compound(Compound::round_to_half, dtype), {place})
               : place;
  }

  /// One operation by the scalar interpreter, between casts from and to the lanes' types.
  Place scalar(int index) {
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
    std::array<Place, 3> operands;
    for (int i = 0; i < arity(it); ++i) {
      operands[i] = operand_place(index, i);
      one.push_back({Scalar::input, lane_type(operand(index, i).dtype), {i}});
      it.operands[i] = append_cast(operand(index, i).dtype);
    }
    one.push_back(it);
    append_cast(lane_type(it.dtype));
    const Place result = emit(nullptr, operands);
    auto interpreter = std::make_shared<const ops::ScalarInterpreter>(std::move(one));
    program_.scalar_scratch_ = std::max(program_.scalar_scratch_, interpreter->scratch_size());
    program_.instructions_.back().scalar = std::move(interpreter);
    return result;
  }

  /// Gives each result a block, which is used again once its last reader has run.
  void assign_scratch() {
    auto& instructions = program_.instructions_;
    std::vector<size_t> last_reader(instructions.size());
    for (size_t i = 0; i < instructions.size(); ++i) {
      for (const Place& place : instructions[i].operands) {
        if (place.kind == Place::scratch) last_reader[place.index] = i;
      }
    }
    constexpr size_t block_bytes =
        block * 4 + 64;  // The odd line keeps blocks out of each other's cache sets.
    std::vector<size_t> busy_until;
    for (size_t i = 0; i < instructions.size(); ++i) {
      for (Place& place : instructions[i].operands) {
        if (place.kind == Place::scratch) place = instructions[place.index].result;
      }
      if (instructions[i].result.kind != Place::scratch) continue;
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
  std::vector<Place> places_;
  VectorProgram program_;
};

std::optional<VectorProgram> VectorProgram::compile(const ops::Expression& expression, Isa isa) {
  Compiler compiler(expression, isa);
  if (!compiler.has_lanes()) return std::nullopt;
  return compiler.compile();
}

void VectorProgram::run(const std::byte* const* inputs, const int64_t* steps, std::byte* output,
                        int64_t count, std::byte* scratch) const {
  Pass pass{};
  pass.count = count;
  for (const Instruction& instruction : instructions_) {
    for (int i = 0; i < 3; ++i) {
      const Place& place = instruction.operands[i];
      if (place.kind == Place::none) break;
      if (place.kind == Place::input) {
        pass.operands[i] = inputs[place.index];
        pass.steps[i] = steps[place.index];
      } else {
        const bool is_literal = place.kind == Place::literal;
        pass.operands[i] =
            is_literal ? reinterpret_cast<const std::byte*>(&place.index) : scratch + place.index;
        pass.steps[i] = is_literal ? 0 : 1;
      }
    }
    pass.result =
        instruction.result.kind == Place::output ? output : scratch + instruction.result.index;
    pass.numbers = instruction.numbers.data();
    if (instruction.function != nullptr) {
      instruction.function(pass);
    } else {
      instruction.scalar->run(pass.operands.data(), pass.steps.data(), pass.result, count,
                              scratch + scalar_scratch_at_);
    }
  }
}

}  // namespace falconet::cpu
