#include "passes/open_dimensions.hpp"

#include <algorithm>
#include <set>

#include "base/call_context.hpp"

namespace falconet::passes {
namespace {

using Relation = ShapeTrace::Relation;

/// Dimension i gets the hint first + i * step.
struct HintSeries {
  int64_t first;
  int64_t step;
};

/// Networks that halve an image and double it again need multiples of a power of two. Tables of
/// positions, and the limits on memory, need smaller extents.
constexpr HintSeries hint_series[] = {{1009, 12}, {1920, 960}, {211, 12}, {192, 96}, {19, 4},
                                      {8, 4},     {224, 0},    {64, 0},   {1, 0}};

/// A check that two extents agree fails just after comparing them. If one is a symbol, this gives
/// it the other's value, and returns true. A plain value is taken only if `takes_plain`.
bool adopt_required_extent(const SymbolicInputs& failed, bool takes_plain, Shape& hints) {
  constexpr size_t recent = 6;
  const auto& guards = failed.trace->guards();
  for (size_t i = guards.size(); i-- > guards.size() - std::min(guards.size(), recent);) {
    const ShapeTrace::Guard& guard = guards[i];
    if (guard.relation != Relation::unequal) continue;
    for (const auto& [symbol, other] : {std::pair{guard.b, guard.a}, {guard.a, guard.b}}) {
      const auto is_it = [&](SymInt it) { return it.is_same(symbol); };
      if (other.hint() <= 1 || std::ranges::none_of(failed.symbols, is_it)) continue;
      if (!takes_plain && !other.is_symbolic()) continue;
      std::ranges::replace(hints, symbol.hint(), other.hint());
      return true;
    }
  }
  return false;
}

/// What pins a symbol is often a loop that is unrolled, which is slow to trace again and again at a
/// large extent. So this traces with a small hint for each pinned symbol, if the model allows it.
SymbolicInputs with_small_pinned_hints(
    SymbolicInputs inputs, const OpenDimensions& dimensions,
    const std::function<void(const SymbolicInputs&)>& translate) {
  constexpr int64_t small = 5;
  const Shape hints = inputs.symbols.hints();
  Shape smaller = hints;
  for (const SymInt symbol : inputs.symbols) {
    if (symbol.hint() > small && is_pinned(*inputs.trace, symbol)) {
      std::ranges::replace(smaller, symbol.hint(), small);
    }
  }
  if (smaller == hints) return inputs;
  try {
    SymbolicInputs other(dimensions, smaller);
    translate(other);
    return other;
  } catch (const Error&) {
    SymbolicInputs again(dimensions, hints);
    translate(again);
    return again;
  }
}

/// The extents that `guard_breaches` gives to a symbol, in increasing order: every remainder of a
/// small divisor, both sides of each number that a guard names, and a ladder of large extents.
std::set<int64_t> extents_to_try(const ShapeTrace& trace, const Shape& hints) {
  constexpr int64_t largest = 1 << 20;
  std::set<int64_t> extents;
  const auto add_around = [&](int64_t middle) {
    if (middle > 1 && middle < largest) extents.insert({middle - 1, middle, middle + 1});
  };
  for (int64_t extent = 1; extent <= 64; ++extent) extents.insert(extent);
  for (int64_t extent = 32; extent < largest; extent *= 2) {
    for (const int64_t factor : {2, 3}) add_around(extent * factor);
  }
  for (const int64_t hint : hints) {
    add_around(hint);
    add_around(2 * hint);
  }
  for (const ShapeTrace::Guard& guard : trace.guards()) {
    if (!guard.a.is_symbolic()) add_around(guard.a.hint());
    if (!guard.b.is_symbolic()) add_around(guard.b.hint());
  }
  return extents;
}

void add_breaches(const SymbolicInputs& inputs, const std::vector<size_t>& moved,
                  const std::set<int64_t>& extents, std::vector<GuardBreach>& breaches) {
  const ShapeTrace& trace = *inputs.trace;
  std::map<std::vector<size_t>, std::vector<GuardBreach>> by_guards;
  // What pins a symbol may be a loop that is unrolled, which is slow to trace for a large extent.
  const SymInt first = inputs.symbols[moved.front()];
  const int64_t limit = is_pinned(trace, first) ? 2 * first.hint() + 64 : INT64_MAX;
  for (const int64_t extent : extents) {
    if (extent > limit) break;
    throw_if_stopped();
    GuardBreach breach{moved, inputs.symbols.hints()};
    for (const size_t symbol : moved) breach.extents[symbol] = extent;
    if (trace.evaluate(breach.extents, breach.values)) continue;
    if (breach.values.formulas.size() < trace.formula_count()) breach.values = {};
    for (size_t i = 0; i < trace.guards().size() && !breach.values.formulas.empty(); ++i) {
      if (!trace.guards()[i].holds_for(breach.values)) breach.guards.push_back(i);
    }
    by_guards[breach.guards].push_back(std::move(breach));
  }
  for (auto& [guards, alike] : by_guards) {
    std::set<size_t> chosen{0, alike.size() / 2, alike.size() - 1};
    // A guard on a remainder fails for most extents, and matters most where it is furthest out.
    for (const size_t index : guards) {
      const ShapeTrace::Guard& guard = trace.guards()[index];
      if (guard.relation != Relation::equal) continue;
      const auto [least, most] = std::ranges::minmax_element(alike, {}, [&](const GuardBreach& it) {
        return static_cast<double>(it.values(guard.a)) - static_cast<double>(it.values(guard.b));
      });
      chosen.insert(least - alike.begin());
      chosen.insert(most - alike.begin());
    }
    for (const size_t i : chosen) breaches.push_back(std::move(alike[i]));
  }
}

/// Whether the formula is built of + - * / % on named symbols, with at most `budget` variables.
bool is_plain_arithmetic(SymInt number, std::span<const std::string> names, int& budget) {
  if (!number.is_symbolic()) return true;
  for (const Monomial& term : number.formula()->polynomial) {
    for (const int index : term.variables) {
      const ShapeTrace::Variable& variable = number.formula()->trace->variables()[index];
      if (--budget < 0) return false;
      if (variable.function ? variable.name.size() != 1 : names[variable.symbol].empty()) {
        return false;
      }
      for (const SymInt operand : variable.operands) {
        if (!is_plain_arithmetic(operand, names, budget)) return false;
      }
    }
  }
  return true;
}

DeclaredShape declaration_of(const SymShape& shape, std::span<const std::string> names) {
  DeclaredShape declared{Shape()};
  for (const SymInt extent : shape) {
    declared.shape->push_back(extent.is_symbolic() ? -1 : extent.hint());
    declared.dimension_names.push_back(formula_name(extent, names));
  }
  return declared;
}

/// Withdraws each claim that the traced shape makes and the `actual` one at a breach refutes.
void withdraw_claims(DeclaredShape& declared, const SymShape& traced, const Shape& actual,
                     const SymbolValues& values) {
  if (actual.size() != traced.size()) declared = {};
  for (size_t axis = 0; declared.shape && axis < actual.size(); ++axis) {
    const SymInt extent = traced[axis];
    // A formula such as "n - 2" is still a fair name where too small an input leaves nothing.
    if (extent.is_symbolic() && actual[axis] == 0) continue;
    const bool has_value = !extent.is_symbolic() || !values.formulas.empty();
    if (has_value && values(extent) == actual[axis]) continue;
    (*declared.shape)[axis] = -1;
    declared.dimension_names[axis].clear();
  }
}

}  // namespace

OpenDimensions::OpenDimensions(std::span<const TensorInfo> inputs) {
  for (const TensorInfo& info : inputs) {
    Shape& shape = shapes_.emplace_back(info.shape.value());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] >= 0) continue;
      const std::string name = axis < info.dimension_names.size() ? info.dimension_names[axis] : "";
      const auto known = name.empty() ? names_.end() : std::ranges::find(names_, name);
      shape[axis] = -1 - (known - names_.begin());
      if (known == names_.end()) names_.push_back(name);
    }
  }
}

std::vector<SymShape> OpenDimensions::shapes(const SymShape& extents) const {
  std::vector<SymShape> shapes(shapes_.begin(), shapes_.end());
  for (SymShape& shape : shapes) {
    for (SymInt& extent : shape) {
      if (extent.hint() < 0) extent = extents[-1 - extent.hint()];
    }
  }
  return shapes;
}

SymbolicInputs::SymbolicInputs(const OpenDimensions& dimensions, const Shape& hints) {
  for (const int64_t hint : hints) symbols.push_back(trace->symbol(hint));
  shapes = dimensions.shapes(symbols);
}

SymbolicInputs trace_open(const OpenDimensions& dimensions,
                          const std::function<void(const SymbolicInputs&)>& translate,
                          std::optional<int64_t> preferred) {
  // This bounds the work for a file with very many inputs.
  constexpr size_t max_adoptions = 16;
  const size_t count = dimensions.names().size();
  std::exception_ptr first_error;
  std::vector<HintSeries> series(std::begin(hint_series), std::end(hint_series));
  if (preferred) series.insert(series.begin(), {*preferred, 0});
  // A plain value pins its symbol, and may be only an upper limit, so it is the last resort.
  for (const bool takes_plain : {false, true}) {
    for (const auto [first, step] : series) {
      Shape hints;
      while (hints.size() < count) hints.push_back(first + step * std::ssize(hints));
      for (size_t adopted = 0; adopted <= std::min(count, max_adoptions); ++adopted) {
        SymbolicInputs inputs(dimensions, hints);
        try {
          translate(inputs);
          return with_small_pinned_hints(std::move(inputs), dimensions, translate);
        } catch (const Error&) {
          if (count == 0) throw;
          if (!first_error) first_error = std::current_exception();
        }
        throw_if_stopped();
        if (!adopt_required_extent(inputs, takes_plain, hints)) break;
      }
    }
  }
  std::rethrow_exception(first_error);
}

std::vector<GuardBreach> guard_breaches(const SymbolicInputs& inputs) {
  const Shape hints = inputs.symbols.hints();
  const std::set<int64_t> extents = extents_to_try(*inputs.trace, hints);
  std::vector<GuardBreach> breaches;
  std::map<int64_t, std::vector<size_t>> by_hint;
  for (size_t symbol = 0; symbol < hints.size(); ++symbol) {
    add_breaches(inputs, {symbol}, extents, breaches);
    by_hint[hints[symbol]].push_back(symbol);
  }
  for (const auto& [hint, symbols] : by_hint) {
    if (symbols.size() > 1) add_breaches(inputs, symbols, extents, breaches);
  }
  return breaches;
}

bool is_pinned(const ShapeTrace& trace, SymInt symbol) {
  // A loop that counts up to the symbol pins it between two bounds.
  bool has_floor = false;
  bool has_ceiling = false;
  for (const ShapeTrace::Guard& guard : trace.guards()) {
    const bool is_first = guard.a.is_same(symbol);
    const SymInt other = is_first ? guard.b : guard.a;
    if ((!is_first && !guard.b.is_same(symbol)) || other.is_symbolic()) continue;
    if (guard.relation == Relation::equal) return true;
    if (guard.relation == Relation::at_least && other.hint() == symbol.hint()) {
      (is_first ? has_floor : has_ceiling) = true;
    } else if (guard.relation == Relation::less &&
               other.hint() == symbol.hint() + (is_first ? 1 : -1)) {
      (is_first ? has_ceiling : has_floor) = true;
    }
  }
  return has_floor && has_ceiling;
}

std::string formula_name(SymInt extent, std::span<const std::string> symbol_names) {
  constexpr size_t max_length = 100;
  int budget = max_length;
  if (!extent.is_symbolic() || !is_plain_arithmetic(extent, symbol_names, budget)) return "";
  const ShapeTrace& trace = *extent.formula()->trace;
  std::string name = trace.describe(extent, symbol_names);
  if (std::ranges::count(symbol_names, name) > 0) return name;
  // A symbol's own name may be a formula.
  std::vector<std::string> operands(symbol_names.begin(), symbol_names.end());
  for (std::string& operand : operands) {
    if (operand.find_first_of(" +-*/%") != std::string::npos) operand = text("({})", operand);
  }
  name = trace.describe(extent, operands);
  return name.size() <= max_length ? name : "";
}

std::vector<DeclaredShape> infer_shapes(std::span<const TensorInfo> inputs,
                                        const ShapeFunction& shapes_for) {
  // These bound the work for a file. Beyond them, only ranks are declared.
  constexpr size_t max_symbols = 32;
  constexpr size_t max_breaches = 1024;
  const OpenDimensions dimensions(inputs);
  std::vector<SymShape> traced;
  const SymbolicInputs general =
      trace_open(dimensions, [&](const SymbolicInputs& given) { traced = shapes_for(given); });
  std::vector<DeclaredShape> declared;
  for (const SymShape& shape : traced)
    declared.push_back(declaration_of(shape, dimensions.names()));

  std::vector<GuardBreach> breaches;
  if (general.symbols.size() <= max_symbols) breaches = guard_breaches(general);
  const bool is_too_large = general.symbols.size() > max_symbols || breaches.size() > max_breaches;
  if (is_too_large) breaches.clear();
  // Once a symbol's plain value has been used, any plain extent may have been computed from it.
  bool has_lost_formulas = is_too_large;
  for (const GuardBreach& breach : breaches) {
    const SymbolicInputs other(dimensions, breach.extents);
    std::vector<SymShape> actual;
    try {
      actual = shapes_for(other);
    } catch (const Error&) {
      throw_if_stopped();
      continue;  // The model rejects these extents, so no run gives results for them.
    }
    for (size_t i = 0; i < traced.size(); ++i) {
      withdraw_claims(declared[i], traced[i], actual.at(i).hints(), breach.values);
    }
    has_lost_formulas |= std::ranges::any_of(
        breach.moved, [&](size_t i) { return is_pinned(*general.trace, general.symbols[i]); });
  }
  for (DeclaredShape& one : declared) {
    if (has_lost_formulas && one.shape) std::ranges::fill(*one.shape, -1);
    if (is_too_large) std::ranges::fill(one.dimension_names, "");
  }
  return declared;
}

}  // namespace falconet::passes
