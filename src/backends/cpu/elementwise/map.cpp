// Lowers Map, and runs one over any range of its result.

#include "backends/cpu/elementwise/map.hpp"

#include <algorithm>
#include <numeric>

#include "backends/cpu/lowerings.hpp"

namespace falconet::cpu {
namespace {

using ops::Scalar;

/// Whether a Map from one 8-bit input to an 8-bit result should be a lookup table. It must be if a
/// SIMD form could round differently from the reference backend. Otherwise a table is used only
/// where it is quicker.
bool suits_lookup_table(const ops::Expression& expression, const std::vector<Type>& inputs,
                        const Shape& shape) {
  if (inputs.size() != 1 || !is_8_bit(inputs[0].dtype) || size_of(expression.back().dtype) != 1 ||
      inputs[0].size() != element_count(shape)) {
    return false;
  }
  int work = 0;
  for (const ops::Instruction& instruction : expression) {
    if (instruction.op == Scalar::input || instruction.op == Scalar::literal) continue;
    if (!ops::is_exact(instruction.op)) return true;
    ++work;
  }
  return work > tuning::map_max_instructions_without_table;
}

std::vector<uint8_t> make_lookup_table(const ops::Expression& expression) {
  std::vector<uint8_t> all(256);
  std::iota(all.begin(), all.end(), 0);
  std::vector<uint8_t> table(all.size());
  const ops::ScalarInterpreter interpreter(expression);
  const Bytes scratch = Bytes::allocate(interpreter.scratch_size());
  const auto* input = reinterpret_cast<const std::byte*>(all.data());
  const int64_t stride = 1;
  interpreter.run(&input, &stride, reinterpret_cast<std::byte*>(table.data()), 256, scratch.data());
  return table;
}

class MapKernel final : public Kernel {
 public:
  MapKernel(MapRunner runner, const Type& result, int64_t tasks, int64_t instructions)
      : runner_(std::move(runner)),
        size_(result.size()),
        element_size_(size_of(result.dtype)),
        tasks_(tasks),
        piece_size_(VectorProgram::block *
                    ceil_div(tuning::map_blocks_between_checks, instructions)) {}

  void run(const Buffers& buffers, int64_t task) const override {
    // Tasks take whole cache lines, so that no two threads write to the same one.
    const IndexRange lines = share_of(ceil_div(size_, 64), task, tasks_);
    const IndexRange range{lines.begin * 64, std::min(lines.end * 64, size_)};
    in_pieces(range, piece_size_, [&](IndexRange piece) {
      runner_.run(buffers.inputs, piece, buffers.outputs[0] + piece.begin * element_size_,
                  buffers.scratch);
    });
  }

 private:
  MapRunner runner_;
  int64_t size_;
  size_t element_size_;
  int64_t tasks_;
  int64_t piece_size_;
};

}  // namespace

MapRunner::MapRunner(const ops::Expression& expression, const std::vector<Type>& inputs,
                     const Shape& shape, Isa isa)
    : kernels_(kernels<MapKernels>(isa)), output_size_(size_of(expression.back().dtype)) {
  // The scratch memory starts with a stride and a pointer for each input.
  arithmetic_at_ = round_up(std::ssize(inputs) * 16, 64);
  for (const Type& type : inputs) {
    InputAccess& access = inputs_.emplace_back(InputAccess{size_of(type.dtype)});
    const Shape strides = broadcast_strides(type.shape, shape);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (shape[axis] == 1) continue;
      if (!access.extents.empty() &&
          strides[axis] == access.strides.back() * access.extents.back()) {
        access.extents.back() *= shape[axis];
      } else {
        access.extents.push_back(shape[axis]);
        access.strides.push_back(strides[axis]);
      }
    }
    if (access.extents.empty()) access = {access.element_size, {1}, {0}};
    if (access.extents.size() > 1) {
      access.buffer_at = arithmetic_at_;
      arithmetic_at_ += VectorProgram::block * access.element_size + 64;
    }
  }
  scratch_size_ = arithmetic_at_;
  const auto length = static_cast<double>(expression.size());
  if (suits_lookup_table(expression, inputs, shape)) {
    table_ = make_lookup_table(expression);
    nanoseconds_ = tuning::map_table_ns;
  } else if (vector_ = VectorProgram::compile(expression, isa); vector_) {
    scratch_size_ += vector_->scratch_size();
    nanoseconds_ = tuning::map_simd_base_ns + tuning::map_simd_instruction_ns * length;
  } else {
    scratch_size_ += scalar_.emplace(expression).scratch_size();
    nanoseconds_ = tuning::map_scalar_instruction_ns * length;
  }
  table_bytes_ = heap_bytes(inputs_, table_) + (vector_ ? vector_->table_bytes() : 0) +
                 (scalar_ ? heap_bytes(expression) : 0);
  for (const InputAccess& access : inputs_)
    table_bytes_ += heap_bytes(access.extents, access.strides);
}

const std::byte* MapRunner::gather(const InputAccess& access, const std::byte* input,
                                   IndexRange range, std::byte* buffer, int64_t& stride) const {
  const int64_t length = access.extents[0];
  for (int64_t at = range.begin; at < range.end;) {
    const int64_t column = at % length;
    int64_t rest = at / length;
    const int64_t rows_left = access.extents[1] - rest % access.extents[1];
    int64_t offset = column * access.strides[0];
    for (size_t axis = 1; rest != 0; rest /= access.extents[axis++]) {
      offset += rest % access.extents[axis] * access.strides[axis];
    }
    const std::byte* source = input + offset * access.element_size;
    if (at == range.begin && column + range.size() <= length) {
      stride = access.strides[0];
      return source;
    }
    const int64_t taken = std::min(length - column, range.end - at);
    const int64_t rows = taken < length ? 1 : std::min(rows_left, (range.end - at) / length);
    kernels_.broadcast_rows({source, buffer + (at - range.begin) * access.element_size,
                             access.element_size, rows, taken, access.strides[1],
                             access.strides[0]});
    at += rows * taken;
  }
  stride = 1;
  return buffer;
}

void MapRunner::run(const std::byte* const* inputs, IndexRange range, std::byte* output,
                    std::byte* scratch, const std::byte* tile) const {
  if (!table_.empty()) {
    const std::byte* from = tile != nullptr ? tile : inputs[0] + range.begin;
    kernels_.look_up(table_.data(), reinterpret_cast<const uint8_t*>(from),
                     reinterpret_cast<uint8_t*>(output), range.size());
    return;
  }
  auto* strides = reinterpret_cast<int64_t*>(scratch);
  auto* sources = reinterpret_cast<const std::byte**>(strides + inputs_.size());
  for (int64_t at = range.begin; at < range.end; at += VectorProgram::block) {
    const int64_t count = std::min(VectorProgram::block, range.end - at);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const InputAccess& access = inputs_[i];
      strides[i] = access.strides[0];
      if (i == 0 && tile != nullptr) {
        sources[i] = tile + (at - range.begin) * access.element_size;
      } else if (access.extents.size() == 1) {
        sources[i] = inputs[i] + at * strides[i] * access.element_size;
      } else {
        sources[i] =
            gather(access, inputs[i], {at, at + count}, scratch + access.buffer_at, strides[i]);
      }
    }
    std::byte* target = output + (at - range.begin) * output_size_;
    if (vector_) {
      vector_->run(sources, strides, target, count, scratch + arithmetic_at_);
    } else if (scalar_) {
      scalar_->run(sources, strides, target, count, scratch + arithmetic_at_);
    }
  }
}

void MapRunner::add_streams(const std::byte* const* inputs, IndexRange range,
                            const std::byte* output, MemoryStreams& streams) const {
  for (size_t i = 1; i < inputs_.size(); ++i) {
    const InputAccess& access = inputs_[i];
    if (access.extents.size() == 1 && access.strides[0] == 1) {
      streams.add({inputs[i] + range.begin * access.element_size,
                   static_cast<size_t>(range.size() * access.element_size)});
    }
  }
  streams.add({output, static_cast<size_t>(range.size() * output_size_)});
}

void lower_map(const Node& node, StepBuilder& builder) {
  if (lower_as_scaled_conv(node, builder)) return;
  std::vector<Type> inputs;
  for (const Value& input : node.inputs) inputs.push_back(input.type());
  const Type& result = node.outputs[0].type();
  MapRunner runner(node.as<ops::Map>()->expression, inputs, result.shape, builder.target.isa);
  const int64_t tasks = builder.task_count(
      runner.nanoseconds() * static_cast<double>(result.size()), ceil_div(result.size(), 64));
  const size_t scratch_size = runner.scratch_size();
  const size_t table_bytes = runner.table_bytes();
  auto kernel = std::make_unique<MapKernel>(std::move(runner), result, tasks,
                                            std::ssize(node.as<ops::Map>()->expression));
  builder.add_step(node, "map", std::move(kernel), tasks, scratch_size).table_bytes = table_bytes;
}

}  // namespace falconet::cpu
