#pragma once

#include <memory>
#include <optional>

#include "backends/cpu/map_kernels.hpp"
#include "backends/cpu/target.hpp"

namespace falconet::cpu {

/// An Expression compiled into vector passes over a block that stays in the first-level cache.
class VectorProgram {
 public:
  /// The most elements that one `run` takes.
  static constexpr int64_t block = 512;

  /// Nothing if the expression uses a type that has no 32-bit lanes.
  static std::optional<VectorProgram> compile(const ops::Expression& expression, Isa isa);

  size_t scratch_size() const { return scalar_scratch_at_ + scalar_scratch_; }

  /// Its heap memory.
  size_t table_bytes() const { return instructions_.capacity() * sizeof(Instruction); }

  /// As ScalarInterpreter::run, with steps of 0 or 1.
  void run(const std::byte* const* inputs, const int64_t* steps, std::byte* output, int64_t count,
           std::byte* scratch) const;

 private:
  class Compiler;

  struct Place {
    enum Kind : std::uint8_t { none, input, literal, scratch, output } kind = none;
    /// An input's position, a literal's bits, or an offset in the scratch memory.
    std::int32_t index = 0;
  };

  struct Instruction {
    PassFunction function = nullptr;
    /// In place of `function`, for an operation that has no vector form.
    std::shared_ptr<const ops::ScalarInterpreter> scalar;
    std::array<Place, 3> operands;
    Place result;
    std::array<float, 8> numbers{};
  };

  std::vector<Instruction> instructions_;
  size_t scalar_scratch_at_ = 0;
  size_t scalar_scratch_ = 0;
};

}  // namespace falconet::cpu
