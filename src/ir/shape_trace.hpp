#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <unordered_map>

#include "ir/polynomial.hpp"
#include "ir/sym_int.hpp"

namespace falconet {

class ShapeTrace;

/// How a SymInt follows from the symbols. Equal formulas of a trace are the same object.
struct Formula {
  ShapeTrace* trace = nullptr;
  /// Its position in a SymbolValues.
  int index = 0;
  Polynomial polynomial;
};

/// The value of each formula of a trace, for one choice of its symbols.
struct SymbolValues {
  std::vector<int64_t> formulas;

  int64_t operator()(SymInt number) const {
    return number.is_symbolic() ? formulas[number.formula()->index] : number.hint();
  }
};

/// Records the formulas and guards of the SymInts that one stage's planning computes. See
/// sym_int.hpp. It must outlive those SymInts.
///
/// One thread records. After that, any number of threads may call the const functions.
class ShapeTrace {
 public:
  ShapeTrace() = default;
  ShapeTrace(const ShapeTrace&) = delete;
  ShapeTrace& operator=(const ShapeTrace&) = delete;

  /// A new independent integer, such as an open dimension, whose present value is `hint`.
  SymInt symbol(int64_t hint);

  /// Gives nothing where it has no result, as for a division by zero.
  using Function = std::function<std::optional<int64_t>(std::span<const int64_t> operands)>;

  /// The result of a function that a polynomial can't express. Calls with the same name and
  /// operands must mean the same function. `hint` is its result for the operands' hints.
  static SymInt apply(std::string name, const SymShape& operands, int64_t hint, Function function);

  /// Evaluates every formula for other values of the symbols. If a guard fails, it returns false,
  /// and puts the failure in `reason` unless that is null.
  bool evaluate(std::span<const int64_t> symbols, SymbolValues& values,
                std::string* reason = nullptr) const;

  /// The formula as text, such as "2*n + 1", given a name for each symbol.
  std::string describe(SymInt number, std::span<const std::string> symbol_names) const;

  /// Returns the name of the layer that is being planned, which a guard keeps for messages.
  std::function<std::string_view()> current_layer;

  /// While it is set, comparisons record no guards. That is right only for a decision that is made
  /// again for each shape.
  bool ignores_guards = false;

  // SymInt's operators call these.
  enum class Relation : std::uint8_t { equal, unequal, less, at_least };
  SymInt compute(SymInt::Operation operation, SymInt a, SymInt b);
  void guard(SymInt a, Relation relation, SymInt b);

  /// A variable of the polynomials: a symbol, or the result of a function.
  struct Variable {
    /// Empty for a symbol.
    std::string name;
    SymShape operands;
    Function function;
    /// A symbol's position among the symbols.
    int symbol = 0;
    /// How many formulas existed before it. Those are all that its operands can be.
    size_t earlier_formulas = 0;
  };

  struct Guard {
    SymInt a;
    Relation relation = Relation::equal;
    SymInt b;
    std::string_view layer;

    bool holds_for(const SymbolValues& values) const;
  };

  /// A Monomial's variables are positions in this list.
  const std::vector<Variable>& variables() const { return variables_; }
  /// In the order in which they were first recorded.
  const std::vector<Guard>& guards() const { return guards_; }
  /// `evaluate` gives this many values even if a guard fails, and fewer if a formula has no result.
  size_t formula_count() const { return formulas_.size(); }

 private:
  /// An operation or relation with its operands, each a formula or else a number.
  using Key = std::array<int64_t, 3>;
  static Key key_of(int code, SymInt a, SymInt b);

  SymInt add_variable(Variable variable, int64_t hint);
  SymInt intern(Polynomial polynomial, int64_t hint);
  SymInt compute_anew(SymInt::Operation operation, SymInt a, SymInt b);

  std::vector<Variable> variables_;
  int symbol_count_ = 0;
  std::deque<Formula> formulas_;
  std::vector<Guard> guards_;

  // A network repeats the same arithmetic in each of its blocks, so each is recorded once.
  std::map<Polynomial, const Formula*> formula_index_;
  std::map<Key, SymInt> results_;
  std::set<Key> recorded_guards_;
  std::map<std::pair<std::string, std::vector<int64_t>>, SymInt> applications_;
};

/// Unlike std::min and std::max, these record no guard: the result's formula makes the choice.
SymInt sym_min(SymInt a, SymInt b);
SymInt sym_max(SymInt a, SymInt b);

/// The name of the Variable that they make.
inline constexpr std::string_view max_function = "max";

}  // namespace falconet
