// Folding of the ops that models apply to shapes, when a shape has formulas. See ShapeTensor.
//
// Any other op on a ShapeTensor is folded too, but into opaque functions. These rules give
// polynomials, which planning can compare and divide.

#include <algorithm>

#include "ir/shape_tensor.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::ops {
namespace {

std::optional<std::vector<SymShape>> words_of_all(const Values& inputs) {
  std::vector<SymShape> lists;
  for (const Value& input : inputs) {
    auto words = sym_words_of(input);
    if (!words) return std::nullopt;
    lists.push_back(std::move(*words));
  }
  return lists;
}

/// The offset, by these strides, of the element at a row-major position within `extents`.
int64_t strided_offset(int64_t position, const SymShape& extents, const SymShape& strides) {
  int64_t offset = 0;
  for (size_t axis = extents.size(); axis-- > 0; position /= extents[axis].hint()) {
    offset += position % extents[axis].hint() * strides[axis].hint();
  }
  return offset;
}

/// One instruction of a Map, where it is plain arithmetic that can't wrap. Comparisons are decided
/// now, under a guard, since what follows from them is usually a choice between shapes.
std::optional<SymInt> fold_instruction(const Instruction& it, SymInt a, SymInt b, SymInt c) {
  int64_t ignored = 0;
  switch (it.op) {
    case Scalar::cast: return it.dtype == DType::boolean ? SymInt(a != 0) : a;
    case Scalar::neg: return a.hint() == INT64_MIN ? std::nullopt : std::optional(-a);
    case Scalar::add:
      if (__builtin_add_overflow(a.hint(), b.hint(), &ignored)) return std::nullopt;
      return a + b;
    case Scalar::sub:
      if (__builtin_sub_overflow(a.hint(), b.hint(), &ignored)) return std::nullopt;
      return a - b;
    case Scalar::mul:
      if (__builtin_mul_overflow(a.hint(), b.hint(), &ignored)) return std::nullopt;
      return a * b;
    case Scalar::div: return b > 0 ? std::optional(a / b) : std::nullopt;
    case Scalar::floor_div: return a >= 0 && b > 0 ? std::optional(a / b) : std::nullopt;
    case Scalar::mod:
    case Scalar::floor_mod: return a >= 0 && b > 0 ? std::optional(a % b) : std::nullopt;
    case Scalar::min: return std::min(a, b);
    case Scalar::max: return std::max(a, b);
    case Scalar::equal: return a == b;
    case Scalar::less: return a < b;
    case Scalar::less_equal: return a <= b;
    case Scalar::select: return a != 0 ? b : c;
    default: return std::nullopt;
  }
}

}  // namespace

std::optional<SymShape> Reshape::fold_shapes(const Values& inputs) const {
  return inputs[0].dtype() == type.dtype ? sym_words_of(inputs[0]) : std::nullopt;
}

std::optional<SymShape> Copy::fold_shapes(const Values& inputs) const {
  const auto sources = words_of_all(inputs);
  if (!sources) return std::nullopt;
  SymShape words(type.size().hint());
  for (const CopyRegion& region : regions) {
    for (int64_t i = 0; i < element_count(region.extents); ++i) {
      const int64_t from =
          region.source_offset + strided_offset(i, region.extents, region.source_strides);
      const int64_t to =
          region.target_offset + strided_offset(i, region.extents, region.target_strides);
      words[to] = (*sources)[region.input][from];
    }
  }
  return words;
}

std::optional<SymShape> Gather::fold_shapes(const Values& inputs) const {
  const auto source = sym_words_of(inputs[0]);
  if (!source || inputs[0].rank() != 1 || !inputs[1].is_constant()) return std::nullopt;
  SymShape words;
  for (const int64_t index : inputs[1].integers()) {
    const int64_t position = index < 0 ? index + std::ssize(*source) : index;
    if (position < 0 || position >= std::ssize(*source)) return std::nullopt;
    words.push_back((*source)[position]);
  }
  return words;
}

std::optional<SymShape> Reduce::fold_shapes(const Values& inputs) const {
  const auto source = sym_words_of(inputs[0]);
  const bool is_count = kind == Reduction::product && inputs[0].dtype() == DType::int64 &&
                        std::ssize(axes) == inputs[0].rank();
  if (!source || !is_count) return std::nullopt;
  SymInt product = 1;
  for (const SymInt factor : *source) {
    const auto next = fold_instruction({Scalar::mul, DType::int64}, product, factor, 0);
    if (!next) return std::nullopt;
    product = *next;
  }
  return SymShape{product};
}

std::optional<SymShape> Map::fold_shapes(const Values& inputs) const {
  const auto sources = words_of_all(inputs);
  const auto is_index_arithmetic = [](const Instruction& it) {
    return it.dtype == DType::int64 || it.dtype == DType::int32 || it.dtype == DType::boolean;
  };
  if (!sources || !std::ranges::all_of(expression, is_index_arithmetic)) return std::nullopt;
  SymShape words;
  for (int64_t i = 0; i < element_count(shape); ++i) {
    SymShape results;
    for (const Instruction& it : expression) {
      const auto operand = [&](int which) {
        return which < operand_count(it.op) ? results[it.operands[which]] : SymInt();
      };
      std::optional<SymInt> result = it.integer;
      if (it.op == Scalar::input) {
        const SymShape strides = broadcast_strides(inputs[it.operands[0]].shape(), shape);
        result = (*sources)[it.operands[0]][strided_offset(i, shape, strides)];
      } else if (it.op != Scalar::literal) {
        result = fold_instruction(it, operand(0), operand(1), operand(2));
      }
      if (!result || (it.dtype == DType::int32 && (*result < INT32_MIN || *result > INT32_MAX))) {
        return std::nullopt;
      }
      results.push_back(*result);
    }
    words.push_back(results.back());
  }
  return words;
}

}  // namespace falconet::ops
