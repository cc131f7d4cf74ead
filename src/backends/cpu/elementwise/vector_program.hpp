#pragma once

#include <memory>
#include <optional>

#include "backends/cpu/elementwise/map_kernels.hpp"
#include "backends/cpu/target.hpp"
#include "backends/cpu/tuning.hpp"

namespace falconet::cpu {

/// A Map's expression, compiled into a list of SIMD passes. All the passes run on one block of
/// elements before the next, so the intermediate values stay in the L1 cache.
class VectorProgram {
 public:
  /// The most elements that one `run` takes.
  static constexpr int64_t block = tuning::map_block_elements;

  /// Returns nothing if the expression uses a type that 32-bit lanes can't hold, such as int64.
  static std::optional<VectorProgram> compile(const ops::Expression& expression, Isa isa);

  size_t scratch_size() const { return scalar_scratch_at_ + scalar_scratch_; }

  /// The heap memory that it holds.
  size_t table_bytes() const { return instructions_.capacity() * sizeof(Instruction); }

  /// It has the contract of ops::ScalarInterpreter::run, but each stride must be 0 or 1.
  void run(const std::byte* const* inputs, const int64_t* strides, std::byte* output, int64_t count,
           std::byte* scratch) const;

 private:
  class Compiler;

  /// Where a pass finds an operand, or puts its result.
  struct Slot {
    enum Kind : std::uint8_t { none, input, literal, scratch, output } kind = none;
    /// An input's position, a literal's bits, or an offset in the scratch memory.
    std::int32_t index = 0;
  };

  struct Instruction {
    PassFunction function = nullptr;
    /// It runs in place of `function`, for an operation that has no SIMD form.
    std::shared_ptr<const ops::ScalarInterpreter> scalar;
    std::array<Slot, 3> operands;
    Slot result;
    std::array<float, 8> constants{};
  };

  std::vector<Instruction> instructions_;
  size_t scalar_scratch_at_ = 0;
  size_t scalar_scratch_ = 0;
};

}  // namespace falconet::cpu
