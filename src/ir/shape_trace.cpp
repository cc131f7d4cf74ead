#include "ir/shape_trace.hpp"

#include <algorithm>

namespace falconet {
namespace {

using Operation = SymInt::Operation;

/// A formula with more monomials or a higher degree is hidden behind a variable of its own, so that
/// a file can't make the algebra slow.
constexpr size_t max_monomials = 32;
constexpr size_t max_degree = 12;

Polynomial polynomial_of(SymInt number) {
  return number.is_symbolic() ? number.formula()->polynomial : constant_polynomial(number.hint());
}

/// C++'s arithmetic, or nothing where that is undefined.
std::optional<int64_t> apply_to(Operation operation, int64_t a, int64_t b) {
  int64_t result = 0;
  bool fails = false;
  switch (operation) {
    case Operation::add: fails = __builtin_add_overflow(a, b, &result); break;
    case Operation::subtract: fails = __builtin_sub_overflow(a, b, &result); break;
    case Operation::multiply: fails = __builtin_mul_overflow(a, b, &result); break;
    default:
      fails = b == 0 || (b == -1 && a == INT64_MIN);
      if (!fails) result = operation == Operation::divide ? a / b : a % b;
  }
  return fails ? std::nullopt : std::optional(result);
}

/// The quotient rounded down, if only the constant term leaves a remainder, as in (2*n + 1) / 2.
std::optional<Polynomial> floor_quotient(const Polynomial& dividend, int64_t divisor) {
  if (dividend.empty() || !dividend.back().variables.empty()) return std::nullopt;
  const int64_t remainder = dividend.back().coefficient % divisor;
  const auto multiple = add_multiple(
      dividend, -1, constant_polynomial(remainder < 0 ? remainder + divisor : remainder));
  return multiple ? divide_exactly(*multiple, constant_polynomial(divisor)) : std::nullopt;
}

bool holds(int64_t a, ShapeTrace::Relation relation, int64_t b) {
  switch (relation) {
    case ShapeTrace::Relation::equal: return a == b;
    case ShapeTrace::Relation::unequal: return a != b;
    case ShapeTrace::Relation::less: return a < b;
    default: return a >= b;
  }
}

}  // namespace

SymInt sym_max(SymInt a, SymInt b) {
  const int64_t larger = std::max(a.hint(), b.hint());
  if (!a.is_symbolic() && !b.is_symbolic()) return larger;
  if (!(a - b).is_symbolic()) return a.hint() == larger ? a : b;
  return ShapeTrace::apply(std::string(max_function), {a, b}, larger,
                           [](std::span<const int64_t> it) { return std::max(it[0], it[1]); });
}

SymInt sym_min(SymInt a, SymInt b) {
  if (!a.is_symbolic() && !b.is_symbolic()) return std::min(a.hint(), b.hint());
  return a + b - sym_max(a, b);
}

bool ShapeTrace::Guard::holds_for(const SymbolValues& values) const {
  return holds(values(a), relation, values(b));
}

ShapeTrace::Key ShapeTrace::key_of(int code, SymInt a, SymInt b) {
  const auto word = [](SymInt it) { return it.is_symbolic() ? it.formula()->index : it.hint(); };
  return {code * 4 + (a.is_symbolic() ? 2 : 0) + (b.is_symbolic() ? 1 : 0), word(a), word(b)};
}

SymInt ShapeTrace::symbol(int64_t hint) { return add_variable({.symbol = symbol_count_++}, hint); }

SymInt ShapeTrace::add_variable(Variable variable, int64_t hint) {
  variable.earlier_formulas = formulas_.size();
  variables_.push_back(std::move(variable));
  return intern({{{static_cast<int>(variables_.size()) - 1}, 1}}, hint);
}

SymInt ShapeTrace::intern(Polynomial polynomial, int64_t hint) {
  if (polynomial.empty() || polynomial.front().variables.empty()) return hint;
  const auto [entry, is_new] = formula_index_.try_emplace(polynomial);
  if (is_new) {
    entry->second = &formulas_.emplace_back(
        Formula{this, static_cast<int>(formulas_.size()), std::move(polynomial)});
  }
  return {hint, entry->second};
}

SymInt ShapeTrace::apply(std::string name, const SymShape& operands, int64_t hint,
                         Function function) {
  const auto symbolic = std::ranges::find_if(operands, &SymInt::is_symbolic);
  if (symbolic == operands.end()) return hint;
  ShapeTrace& trace = *symbolic->formula()->trace;
  std::vector<int64_t> words;
  for (const SymInt operand : operands) {
    words.insert(words.end(),
                 {operand.is_symbolic() ? operand.formula()->index : -1, operand.hint()});
  }
  const auto [entry, is_new] = trace.applications_.try_emplace({name, std::move(words)});
  if (is_new) {
    entry->second = trace.add_variable({std::move(name), operands, std::move(function)}, hint);
  }
  return entry->second;
}

SymInt ShapeTrace::compute(Operation operation, SymInt a, SymInt b) {
  const Key key = key_of(static_cast<int>(operation), a, b);
  if (const auto found = results_.find(key); found != results_.end()) return found->second;
  const SymInt result = compute_anew(operation, a, b);
  if (!ignores_guards) results_.emplace(key, result);
  return result;
}

SymInt ShapeTrace::compute_anew(Operation operation, SymInt a, SymInt b) {
  const std::optional<int64_t> hint = apply_to(operation, a.hint(), b.hint());
  if (!hint) {
    // Callers check for this before or after. Whatever they do holds for these operands alone.
    guard(a, Relation::equal, a.hint());
    guard(b, Relation::equal, b.hint());
    return 0;
  }
  const Polynomial x = polynomial_of(a);
  const Polynomial y = polynomial_of(b);
  std::optional<Polynomial> result;
  if (operation == Operation::add || operation == Operation::subtract) {
    result = add_multiple(x, operation == Operation::add ? 1 : -1, y);
  } else if (operation == Operation::multiply) {
    result = multiply(x, y);
  } else if ((result = divide_exactly(x, y))) {
    guard(b, Relation::unequal, 0);
    if (operation == Operation::remainder) result->clear();
  } else if (operation == Operation::divide && a.hint() >= 0 && !b.is_symbolic() && b.hint() > 0 &&
             (result = floor_quotient(x, b.hint()))) {
    guard(a, Relation::at_least, 0);
  }
  if (result && result->size() <= max_monomials &&
      (result->empty() || result->front().variables.size() <= max_degree)) {
    return intern(std::move(*result), *hint);
  }
  constexpr std::array names{"+", "-", "*", "/", "%"};
  return apply(names.at(static_cast<size_t>(operation)), {a, b}, *hint,
               [operation](std::span<const int64_t> operands) {
                 return apply_to(operation, operands[0], operands[1]);
               });
}

void ShapeTrace::guard(SymInt a, Relation relation, SymInt b) {
  if (ignores_guards || (!a.is_symbolic() && !b.is_symbolic())) return;
  if (!recorded_guards_.insert(key_of(static_cast<int>(relation), a, b)).second) return;
  guards_.push_back({a, relation, b, current_layer ? current_layer() : ""});
}

bool ShapeTrace::evaluate(std::span<const int64_t> symbols, SymbolValues& values,
                          std::string* reason) const {
  const auto fail_because = [&](std::string_view cause) {
    if (reason != nullptr) *reason = cause;
    return false;
  };
  values.formulas.clear();
  std::vector<int64_t> variables;
  const auto evaluate_formulas = [&](size_t end) {
    while (values.formulas.size() < end) {
      const auto value = evaluate_at(formulas_[values.formulas.size()].polynomial, variables);
      if (!value) return false;
      values.formulas.push_back(*value);
    }
    return true;
  };
  std::vector<int64_t> operands;
  for (const Variable& variable : variables_) {
    if (!evaluate_formulas(variable.earlier_formulas)) return fail_because("a size overflows");
    operands.clear();
    for (const SymInt operand : variable.operands) operands.push_back(values(operand));
    const auto value = variable.function ? variable.function(operands) : symbols[variable.symbol];
    if (!value) return fail_because("the model's arithmetic on shapes has no result");
    variables.push_back(*value);
  }
  if (!evaluate_formulas(formulas_.size())) return fail_because("a size overflows");

  const auto broken = std::ranges::find_if(
      guards_, [&](const Guard& it) { return !holds(values(it.a), it.relation, values(it.b)); });
  if (broken == guards_.end()) return true;
  if (reason == nullptr) return false;
  constexpr std::array relations{"equal to", "other than", "less than", "at least"};
  return fail_because(text(
      "{} was planned for a size {} {}, which is now {}",
      broken->layer.empty() ? "a rewrite of the graph" : text("layer '{}'", broken->layer),
      relations.at(static_cast<size_t>(broken->relation)), values(broken->b), values(broken->a)));
}

std::string ShapeTrace::describe(SymInt number, std::span<const std::string> symbol_names) const {
  if (!number.is_symbolic()) return to_text(number);
  std::string sum;
  for (const Monomial& term : number.formula()->polynomial) {
    if (!sum.empty() || term.coefficient < 0) sum += term.coefficient < 0 ? " - " : " + ";
    const bool shows_coefficient = term.variables.empty() || std::abs(term.coefficient) != 1;
    std::string product = shows_coefficient ? std::to_string(std::abs(term.coefficient)) : "";
    for (const int index : term.variables) {
      const Variable& variable = variables_[index];
      if (!product.empty()) product += '*';
      if (!variable.function) {
        product += symbol_names[variable.symbol];
      } else if (variable.name.size() == 1) {
        product += text("(({}) {} {})", describe(variable.operands[0], symbol_names), variable.name,
                        describe(variable.operands[1], symbol_names));
      } else {
        product += text("f{}", index);
      }
    }
    sum += product;
  }
  return sum;
}

}  // namespace falconet
