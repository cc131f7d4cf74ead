// The main loop of ScalarInterpreter. The operations are in arithmetic.cpp and convert.cpp.

#include <algorithm>

#include "ops/scalar/block.hpp"

namespace falconet::ops {
namespace {

void select(const Block& condition, const Block& then, const Block& otherwise,
            const Block& result) {
  result.visit([&]<class T>(T* out) {
    for (int64_t i = 0; i < result.count; ++i) {
      out[i] = condition.as<int64_t>()[i] != 0 ? then.as<T>()[i] : otherwise.as<T>()[i];
    }
  });
}

}  // namespace

ScalarInterpreter::ScalarInterpreter(Expression expression) : expression_(std::move(expression)) {}

size_t ScalarInterpreter::scratch_size() const { return expression_.size() * Block::byte_size; }

void ScalarInterpreter::run(const std::byte* const* inputs, const int64_t* steps, std::byte* output,
                            int64_t count, std::byte* scratch) const {
  const int last = static_cast<int>(expression_.size()) - 1;
  for (int64_t done = 0; done < count; done += Block::capacity) {
    const auto block = [&, length = std::min(Block::capacity, count - done)](int index) {
      return Block{expression_[index].dtype, scratch + index * Block::byte_size, length};
    };
    for (int index = 0; index <= last; ++index) {
      const Instruction& instruction = expression_[index];
      const auto [a, b, c] = instruction.operands;
      const Block result = block(index);
      // Each instruction has a block of its own, so a literal or a broadcast input is filled only
      // once.
      switch (instruction.op) {
        case Scalar::literal:
          if (done == 0) fill(instruction, result);
          break;
        case Scalar::input:
          if (done == 0 || steps[a] != 0) {
            load(inputs[a] + done * steps[a] * static_cast<int64_t>(size_of(result.dtype)),
                 steps[a], result);
          }
          break;
        case Scalar::cast: cast(block(a), result); break;
        case Scalar::select: select(block(a), block(b), block(c), result); break;
        case Scalar::dequantise: dequantise(block(a), block(b), block(c), result); break;
        case Scalar::quantise: quantise(block(a), block(b), block(c), result); break;
        default:
          compute(instruction.op, block(a), block(operand_count(instruction.op) == 2 ? b : a),
                  result);
          narrow(result);
      }
    }
    store(block(last), output + done * size_of(expression_.back().dtype));
  }
}

}  // namespace falconet::ops
