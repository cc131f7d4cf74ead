#include "ir/polynomial.hpp"

#include <algorithm>
#include <iterator>

namespace falconet {
namespace {

using std::int64_t;

/// The graded lexicographic order, which multiplication preserves, as long division needs.
bool comes_before(const Monomial& a, const Monomial& b) {
  if (a.variables.size() != b.variables.size()) return a.variables.size() > b.variables.size();
  return a.variables < b.variables;
}

/// Adds a monomial in its place. Returns false on overflow.
bool accumulate(Polynomial& sum, Monomial term) {
  const auto at = std::ranges::lower_bound(sum, term, comes_before);
  if (at == sum.end() || at->variables != term.variables) {
    if (term.coefficient != 0) sum.insert(at, std::move(term));
    return true;
  }
  if (__builtin_add_overflow(at->coefficient, term.coefficient, &at->coefficient)) return false;
  if (at->coefficient == 0) sum.erase(at);
  return true;
}

}  // namespace

Polynomial constant_polynomial(int64_t value) {
  return value == 0 ? Polynomial() : Polynomial{{{}, value}};
}

std::optional<Polynomial> add_multiple(const Polynomial& a, int64_t factor, const Polynomial& b) {
  Polynomial sum = a;
  for (Monomial term : b) {
    if (__builtin_mul_overflow(term.coefficient, factor, &term.coefficient)) return {};
    if (!accumulate(sum, std::move(term))) return {};
  }
  return sum;
}

std::optional<Polynomial> multiply(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const Monomial& x : a) {
    for (const Monomial& y : b) {
      Monomial term;
      std::ranges::merge(x.variables, y.variables, std::back_inserter(term.variables));
      if (__builtin_mul_overflow(x.coefficient, y.coefficient, &term.coefficient)) return {};
      if (!accumulate(product, std::move(term))) return {};
    }
  }
  return product;
}

std::optional<Polynomial> divide_exactly(Polynomial a, const Polynomial& b) {
  if (b.empty()) return {};
  Polynomial quotient;
  while (!a.empty()) {
    const Monomial& top = a.front();
    const Monomial& divisor = b.front();
    if (top.coefficient == INT64_MIN || top.coefficient % divisor.coefficient != 0 ||
        !std::ranges::includes(top.variables, divisor.variables)) {
      return {};
    }
    Monomial term{{}, top.coefficient / divisor.coefficient};
    std::ranges::set_difference(top.variables, divisor.variables,
                                std::back_inserter(term.variables));
    const auto part = multiply({term}, b);
    auto rest = part ? add_multiple(a, -1, *part) : std::nullopt;
    if (!rest) return {};
    a = std::move(*rest);
    quotient.push_back(std::move(term));
  }
  return quotient;
}

std::optional<int64_t> evaluate_at(const Polynomial& polynomial,
                                   std::span<const int64_t> variables) {
  int64_t sum = 0;
  for (const Monomial& term : polynomial) {
    int64_t product = term.coefficient;
    for (const int variable : term.variables) {
      if (__builtin_mul_overflow(product, variables[variable], &product)) return {};
    }
    if (__builtin_add_overflow(sum, product, &sum)) return {};
  }
  return sum;
}

}  // namespace falconet
