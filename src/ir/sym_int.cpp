#include "ir/sym_int.hpp"

#include <algorithm>

#include "ir/shape_trace.hpp"

namespace falconet {
namespace {

ShapeTrace& trace_of(SymInt a, SymInt b) { return *(a.is_symbolic() ? a : b).formula()->trace; }

}  // namespace

SymInt SymInt::traced(Operation operation, SymInt a, SymInt b) {
  return trace_of(a, b).compute(operation, a, b);
}

void SymInt::guard_equality(SymInt a, SymInt b) {
  using enum ShapeTrace::Relation;
  trace_of(a, b).guard(a, a.hint() == b.hint() ? equal : unequal, b);
}

void SymInt::guard_order(SymInt a, SymInt b) {
  using enum ShapeTrace::Relation;
  trace_of(a, b).guard(a, a.hint() < b.hint() ? less : at_least, b);
}

void SymInt::specialise() const { guard_equality(*this, hint_); }

Shape SymShape::hints() const {
  Shape values(size());
  std::ranges::transform(*this, values.begin(), &SymInt::hint);
  return values;
}

bool SymShape::is_symbolic() const { return std::ranges::any_of(*this, &SymInt::is_symbolic); }

bool operator==(const SymShape& a, const SymShape& b) {
  if (a.size() != b.size()) return false;
  // One unequal pair settles it, so only that pair needs a guard. A fixed pair needs none.
  const SymInt* unequal = nullptr;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i].hint() == b[i].hint()) continue;
    if (!a[i].is_symbolic() && !b[i].is_symbolic()) return false;
    unequal = &a[i];
  }
  if (unequal != nullptr) return *unequal == b[unequal - a.data()];
  return std::ranges::equal(a, b);
}

SymInt element_count(const SymShape& shape) {
  return element_count(shape, 0, static_cast<int>(shape.size()));
}

SymInt element_count(const SymShape& shape, int begin, int end) {
  // Nearly every shape is fixed, has no zero and is within the limit, and needs nothing more.
  int64_t count = 1;
  bool is_ordinary = true;
  for (int axis = begin; axis < end && is_ordinary; ++axis) {
    is_ordinary = !shape[axis].is_symbolic() && shape[axis].hint() > 0 &&
                  !__builtin_mul_overflow(count, shape[axis].hint(), &count);
  }
  if (is_ordinary && count <= max_elements) return count;

  // This throws if the present values break a limit. Binding a graph checks any others.
  std::array<int64_t, max_rank> hints{};
  if (end - begin > max_rank) return element_count(Shape(shape), begin, end);
  std::transform(shape.begin() + begin, shape.begin() + end, hints.begin(),
                 [](SymInt extent) { return extent.hint(); });
  element_count(std::span(hints).first(end - begin));
  SymInt product = 1;
  for (int axis = begin; axis < end; ++axis) {
    if (shape[axis] >= 0) product *= shape[axis];
  }
  return product;
}

SymShape dense_strides(const SymShape& shape) {
  SymShape strides(shape.size());
  SymInt stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

std::string to_text(SymInt number) { return std::to_string(number.hint()); }
std::string to_text(const SymShape& shape) { return text("{}", shape.hints()); }

}  // namespace falconet
