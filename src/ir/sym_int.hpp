#pragma once

// Integers that remember how they depend on a model's open dimensions, as PyTorch's SymInt does.
//
// Planning always works on actual numbers. When a dimension has been seen to vary, each number that
// is computed from it also carries a formula. Arithmetic extends the formula. A comparison gives
// its actual answer, and records a *guard*: the condition under which another shape gets the same
// answer. A plan can then serve every shape for which its guards hold.
//
// Converting a SymInt to a plain integer records the guard that it has exactly this value. So code
// that knows nothing of formulas is still right, and only makes the plan serve fewer shapes.

#include <algorithm>
#include <compare>
#include <concepts>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "base/sizes.hpp"
#include "base/text.hpp"

namespace falconet {

struct Formula;

class SymInt {
 public:
  constexpr SymInt() = default;
  template <std::integral T>
  constexpr SymInt(T value) : hint_(static_cast<int64_t>(value)) {}
  /// Only a ShapeTrace makes formulas.
  constexpr SymInt(int64_t hint, const Formula* formula) : hint_(hint), formula_(formula) {}

  /// The value, with the guard that it never changes.
  operator int64_t() const {
    if (formula_ != nullptr) [[unlikely]]
      specialise();
    return hint_;
  }

  /// The value, with no guard. Use it only for messages, and for choosing among alternatives that
  /// are each right for any value.
  int64_t hint() const { return hint_; }

  /// Null if the value is the same for every shape.
  const Formula* formula() const { return formula_; }
  bool is_symbolic() const { return formula_ != nullptr; }

  /// Whether the two are equal for every shape, judging by their formulas. It records no guard.
  bool is_same(SymInt other) const { return formula_ == other.formula_ && hint_ == other.hint_; }

  enum class Operation : std::uint8_t { add, subtract, multiply, divide, remainder };

  /// The operators below call these when an operand has a formula.
  static SymInt traced(Operation operation, SymInt a, SymInt b);
  static void guard_equality(SymInt a, SymInt b);
  static void guard_order(SymInt a, SymInt b);

  SymInt operator-() const;
  SymInt& operator+=(SymInt other);
  SymInt& operator-=(SymInt other);
  SymInt& operator*=(SymInt other);
  SymInt& operator/=(SymInt other);
  SymInt& operator++() { return *this += 1; }
  SymInt& operator--() { return *this -= 1; }

 private:
  void specialise() const;

  int64_t hint_ = 0;
  const Formula* formula_ = nullptr;
};

/// Two operands of which one is a SymInt, and the other a SymInt or an integer. The operators are
/// templates so that they match better than the built-in ones, which would convert and specialise.
template <class A, class B>
concept SymOperands = (std::same_as<A, SymInt> && (std::same_as<B, SymInt> || std::integral<B>)) ||
                      (std::integral<A> && std::same_as<B, SymInt>);

#define FALCONET_SYM_ARITHMETIC(symbol, name)                                  \
  template <class A, class B>                                                  \
    requires SymOperands<A, B>                                                 \
  SymInt operator symbol(A left, B right) {                                    \
    const SymInt a = left;                                                     \
    const SymInt b = right;                                                    \
    if (!a.is_symbolic() && !b.is_symbolic()) return a.hint() symbol b.hint(); \
    return SymInt::traced(SymInt::Operation::name, a, b);                      \
  }
FALCONET_SYM_ARITHMETIC(+, add)
FALCONET_SYM_ARITHMETIC(-, subtract)
FALCONET_SYM_ARITHMETIC(*, multiply)
FALCONET_SYM_ARITHMETIC(/, divide)
FALCONET_SYM_ARITHMETIC(%, remainder)
#undef FALCONET_SYM_ARITHMETIC

template <class A, class B>
  requires SymOperands<A, B>
bool operator==(A left, B right) {
  const SymInt a = left;
  const SymInt b = right;
  if (a.formula() != b.formula()) SymInt::guard_equality(a, b);
  return a.hint() == b.hint();
}

template <class A, class B>
  requires SymOperands<A, B>
bool operator<(A left, B right) {
  const SymInt a = left;
  const SymInt b = right;
  if (a.formula() != b.formula()) SymInt::guard_order(a, b);
  return a.hint() < b.hint();
}

template <class A, class B>
  requires SymOperands<A, B>
bool operator!=(A a, B b) {
  return !(a == b);
}
template <class A, class B>
  requires SymOperands<A, B>
bool operator>(A a, B b) {
  return b < a;
}
template <class A, class B>
  requires SymOperands<A, B>
bool operator<=(A a, B b) {
  return !(b < a);
}
template <class A, class B>
  requires SymOperands<A, B>
bool operator>=(A a, B b) {
  return !(a < b);
}
template <class A, class B>
  requires SymOperands<A, B>
std::strong_ordering operator<=>(A a, B b) {
  if (a < b) return std::strong_ordering::less;
  return b < a ? std::strong_ordering::greater : std::strong_ordering::equal;
}

inline SymInt SymInt::operator-() const { return 0 - *this; }
inline SymInt& SymInt::operator+=(SymInt other) { return *this = *this + other; }
inline SymInt& SymInt::operator-=(SymInt other) { return *this = *this - other; }
inline SymInt& SymInt::operator*=(SymInt other) { return *this = *this * other; }
inline SymInt& SymInt::operator/=(SymInt other) { return *this = *this / other; }

/// These are the functions of base/sizes.hpp, for operands that may have formulas. An overflow for
/// another shape fails the plan's guards.
template <class A, class B>
  requires SymOperands<A, B>
SymInt checked_add(A a, B b) {
  checked_add(SymInt(a).hint(), SymInt(b).hint());
  return a + b;
}
template <class A, class B>
  requires SymOperands<A, B>
SymInt checked_mul(A a, B b) {
  checked_mul(SymInt(a).hint(), SymInt(b).hint());
  return a * b;
}
template <class A, class B>
  requires SymOperands<A, B>
SymInt ceil_div(A a, B b) {
  return (a + b - 1) / b;
}

}  // namespace falconet

// The algorithms of std::ranges compare two types only if they have a common one.
template <std::integral T>
struct std::common_type<falconet::SymInt, T> {
  using type = falconet::SymInt;
};
template <std::integral T>
struct std::common_type<T, falconet::SymInt> {
  using type = falconet::SymInt;
};

namespace falconet {

/// Extents, strides or other lists of SymInts. Converting one to a Shape specialises all of them.
struct SymShape : std::vector<SymInt> {
  using std::vector<SymInt>::vector;
  SymShape() = default;
  SymShape(const Shape& shape) : std::vector<SymInt>(shape.begin(), shape.end()) {}

  /// It allocates only if the list is longer than before.
  SymShape& operator=(const Shape& shape) {
    assign(shape.begin(), shape.end());
    return *this;
  }
  SymShape& operator=(std::initializer_list<SymInt> numbers) {
    assign(numbers);
    return *this;
  }

  operator Shape() const { return {begin(), end()}; }

  /// The values, with no guard. See SymInt::hint.
  Shape hints() const;
  bool is_symbolic() const;
};

bool operator==(const SymShape& a, const SymShape& b);
template <std::same_as<Shape> Plain>
bool operator==(const SymShape& a, const Plain& b) {
  return std::ranges::equal(a, b);
}

SymInt element_count(const SymShape& shape);
SymInt element_count(const SymShape& shape, int begin, int end);
SymShape dense_strides(const SymShape& shape);

/// Both print the values, with no guard.
std::string to_text(SymInt number);
std::string to_text(const SymShape& shape);

}  // namespace falconet

template <>
struct fmt::formatter<falconet::SymInt> : falconet::TextFormatter<falconet::SymInt> {};
template <>
struct fmt::formatter<falconet::SymShape> : falconet::TextFormatter<falconet::SymShape> {};
