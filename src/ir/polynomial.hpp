#pragma once

// Polynomials with integer coefficients, in a canonical form: two that are algebraically equal
// compare equal. That is how planning knows that `seq * 384 / 32` is `seq * 12` for every `seq`.

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace falconet {

/// A coefficient times some variables.
struct Monomial {
  /// The variables' numbers in increasing order, each repeated as often as its power.
  std::vector<int> variables;
  std::int64_t coefficient = 0;

  auto operator<=>(const Monomial&) const = default;
};

/// A sum of monomials with distinct variables and no zero coefficient, highest degree first. Zero
/// has no monomials.
using Polynomial = std::vector<Monomial>;

Polynomial constant_polynomial(std::int64_t value);

/// a + factor * b, and a * b. Each gives nothing if a coefficient would overflow.
std::optional<Polynomial> add_multiple(const Polynomial& a, std::int64_t factor,
                                       const Polynomial& b);
std::optional<Polynomial> multiply(const Polynomial& a, const Polynomial& b);

/// a / b, if that is a polynomial with integer coefficients.
std::optional<Polynomial> divide_exactly(Polynomial a, const Polynomial& b);

/// The value for these values of the variables, or nothing if it overflows.
std::optional<std::int64_t> evaluate_at(const Polynomial& polynomial,
                                        std::span<const std::int64_t> variables);

}  // namespace falconet
