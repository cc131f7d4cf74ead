#pragma once

#include <initializer_list>

#include "base/bytes.hpp"
#include "ir/type.hpp"

namespace falconet::testing {

/// Seeded random choices and tensors, the same with every standard library.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : state_(seed) {}

  /// Both bounds are included.
  int64_t between(int64_t low, int64_t high);
  double real(double low, double high);
  bool chance(double probability) { return real(0, 1) < probability; }

  /// From 1 to `most`, even on a logarithmic scale, so that small extents are as common as large.
  int64_t extent(int64_t most);

  /// A shape of that rank with at most `most` elements.
  Shape shape(int rank, int64_t most);

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  /// Floats in [-1, 1], or integers over their type's whole range.
  Bytes tensor(const Type& type);
  Bytes tensor(const Type& type, double low, double high);

  /// Replaces some elements with zeros, extremes and, for floats, ties, infinities and NaN.
  void add_corner_cases(const Bytes& tensor, const Type& type, double share = 0.2);

 private:
  std::uint64_t bits();

  std::uint64_t state_;
};

}  // namespace falconet::testing
