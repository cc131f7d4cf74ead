// Merges Maps, so that a chain of elementwise steps reads and writes memory once.

#include <algorithm>

#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/copy.hpp"
#include "ops/reduction/normalisation.hpp"
#include "passes/match.hpp"
#include "passes/rules.hpp"

namespace falconet::passes {
namespace {

using ops::Scalar;

constexpr size_t max_instructions = 48;
constexpr int max_inputs = 8;
/// Up to this many elements, a step's overhead outweighs work that broadcasting repeats.
constexpr int64_t tiny_size = 256;

/// A value that the fused Map reads, or computes on its way.
struct FusedValue {
  Value value;
  /// The shape under which its elements broadcast to the fused Map's. It has that Map's rank.
  SymShape shape;
  bool is_computed = false;
  /// Whether no other node needs it computed.
  bool is_enclosed = false;
  bool is_decided = false;
  /// If it is computed, the term for each input of its Map.
  std::vector<int> inputs = {};
};

const ops::Expression& expression_of(Value value) { return made_by<ops::Map>(value)->expression; }

bool is_exact(const ops::Expression& expression) {
  return std::ranges::all_of(expression, [](const auto& step) { return ops::is_exact(step.op); });
}

/// Whether the value only converts its input to a wider type. Each reader should then convert for
/// itself, which moves fewer bytes than reading a wide copy.
bool only_widens(Value value) {
  const Operation operation = operation_of(value);
  const Value x = operation.operands[0].value;
  return (operation.op == Scalar::dequantise || operation.op == Scalar::cast) && x &&
         size_of(x.dtype()) < size_of(value.dtype());
}

/// Decides which of the Maps before a given Map are fused into it, and builds the fused Map.
class MapFusion {
 public:
  MapFusion(Value result, const Uses& uses, bool crosses_8_bits)
      : uses_(&uses), crosses_8_bits_(crosses_8_bits), terms_{{result, result.shape()}} {
    terms_[0].is_decided = terms_[0].is_enclosed = true;
    if (!take_in(0)) return;
    // Going from the latest value to the earliest, all of a value's readers are decided before it.
    for (int term = latest_undecided(); term >= 0; term = latest_undecided()) {
      terms_[term].is_decided = true;
      terms_[term].is_enclosed = is_enclosed(terms_[term].value);
      if (pays_to_take_in(terms_[term]) && take_in(term)) is_useful_ = true;
    }
    follow_producer();
  }

  bool is_useful() const { return is_useful_; }

  Values operands() const {
    Values values;
    for (const FusedValue& term : terms_) {
      if (!term.is_computed) values.push_back(term.value);
    }
    return values;
  }

  Value build(const Values& operands) const {
    const Type& type = terms_[0].value.type();
    ops::Map map;
    map.shape = terms_[0].shape;
    if (!type.is_per_axis() || map.shape == type.shape) map.quantisation = type.quantisation;
    Values inputs;
    std::vector<int> places(terms_.size(), -1);
    for (size_t i = 0; i < terms_.size(); ++i) {
      if (terms_[i].is_computed) continue;
      const Value input = operands[inputs.size()];
      const SymShape& shape = terms_[i].shape;
      const bool fits =
          input.shape().size() <= shape.size() && with_rank(input.shape(), shape.size()) == shape;
      places[i] = static_cast<int>(inputs.size());
      map.expression.push_back({Scalar::input, input.dtype(), {places[i]}});
      inputs.push_back(fits ? input : ops::view(input, {input.dtype(), shape}));
    }
    write(0, places, map.expression);
    return ops::view(operands[0].graph().apply(std::move(map), std::move(inputs)), type);
  }

 private:
  int latest_undecided() const {
    int latest = -1;
    for (int i = 0; i < std::ssize(terms_); ++i) {
      if (terms_[i].is_decided) continue;
      if (latest < 0 || terms_[i].value.id() > terms_[latest].value.id()) latest = i;
    }
    return latest;
  }

  /// Whether nothing outside the fused Map reads the value, directly or through a view.
  bool is_enclosed(Value value, int views_left = 4) const {
    if (uses_->is_output(value)) return false;
    return std::ranges::all_of(uses_->readers(value), [&](const Node* reader) {
      const Value result = reader->outputs.front();
      if (is_plain_view(*reader)) return views_left > 0 && is_enclosed(result, views_left - 1);
      const auto term = std::ranges::find(terms_, result, &FusedValue::value);
      return term != terms_.end() && term->is_computed && term->is_enclosed;
    });
  }

  bool pays_to_take_in(const FusedValue& term) const {
    const Value value = term.value;
    if (!made_by<ops::Map>(value) || (is_8_bit(value.dtype()) && !crosses_8_bits_)) return false;
    if (std::ranges::count(terms_, value, &FusedValue::value) > 1) return false;
    const SymInt size = terms_[0].value.size();
    return (value.size() == size || size.hint() <= tiny_size) &&
           (term.is_enclosed || only_widens(value));
  }

  /// Computes the term within the fused Map, unless that would break a limit.
  bool take_in(int index) {
    const Value value = terms_[index].value;
    const size_t old_count = terms_.size();
    std::vector<int> inputs;
    for (const Value& input : value.producer()->inputs) {
      auto shape = regroup(input.shape(), value.shape(), terms_[index].shape);
      if (!shape) break;
      inputs.push_back(term_for(behind_views(input), std::move(*shape)));
    }
    terms_[index].is_computed = true;
    if (inputs.size() == value.producer()->inputs.size() && is_within_limits()) {
      terms_[index].inputs = std::move(inputs);
      return true;
    }
    terms_[index].is_computed = false;
    terms_.resize(old_count);
    return false;
  }

  int term_for(Value value, SymShape shape) {
    for (int i = 0; i < std::ssize(terms_); ++i) {
      if (terms_[i].value == value && terms_[i].shape == shape) return i;
    }
    terms_.push_back({value, std::move(shape)});
    return static_cast<int>(terms_.size()) - 1;
  }

  bool is_within_limits() const {
    size_t instructions = 0;
    int inputs = 0;
    bool reads_8_bits = false;
    bool passes_8_bits = false;
    bool all_exact = true;
    for (const FusedValue& term : terms_) {
      if (!term.is_computed) {
        ++inputs;
        reads_8_bits = is_8_bit(term.value.dtype());
        continue;
      }
      const ops::Expression& expression = expression_of(term.value);
      instructions += expression.size() - term.value.producer()->inputs.size();
      passes_8_bits |= &term != terms_.data() && is_8_bit(term.value.dtype());
      all_exact = all_exact && is_exact(expression);
    }
    // A function of one 8-bit value is a table, which is exact whatever it computes. Merging it
    // with anything else would have each backend compute it, and round it, in its own way.
    const bool is_table = inputs == 1 && reads_8_bits && is_8_bit(terms_[0].value.dtype());
    return instructions + inputs <= max_instructions && inputs <= max_inputs &&
           (!passes_8_bits || all_exact || is_table);
  }

  /// A backend runs a Map as the epilogue of the kernel before it, provided that no view lies
  /// between them. So this gives the fused Map that kernel's shape, and the view comes after it.
  void follow_producer() {
    const FusedValue* latest = nullptr;
    for (const FusedValue& term : terms_) {
      const Node* producer = term.value.producer();
      if (!producer || !(is_contraction(*producer) || producer->as<ops::Normalise>())) continue;
      if (!term.is_enclosed || term.value.size() != terms_[0].value.size()) continue;
      if (!latest || term.value.id() > latest->value.id()) latest = &term;
    }
    if (!latest) return;
    std::vector<SymShape> shapes;
    for (const FusedValue& term : terms_) {
      auto shape = term.is_computed ? latest->value.shape()
                                    : regroup(term.shape, terms_[0].shape, latest->value.shape());
      if (!shape) return;
      shapes.push_back(std::move(*shape));
    }
    for (size_t i = 0; i < terms_.size(); ++i) terms_[i].shape = std::move(shapes[i]);
    is_useful_ |= std::ranges::count(terms_[0].value.producer()->inputs, latest->value) == 0;
  }

  /// Appends what computes a term, and gives the place of its result. Equal instructions are
  /// shared.
  int write(int index, std::vector<int>& places, ops::Expression& fused) const {
    if (places[index] >= 0) return places[index];
    const ops::Expression& expression = expression_of(terms_[index].value);
    std::vector<int> own_places;
    for (ops::Instruction step : expression) {
      if (step.op == Scalar::input) {
        own_places.push_back(write(terms_[index].inputs[step.operands[0]], places, fused));
        continue;
      }
      for (int i = 0; i < ops::operand_count(step.op); ++i) {
        step.operands[i] = own_places[step.operands[i]];
      }
      own_places.push_back(static_cast<int>(std::ranges::find(fused, step) - fused.begin()));
      if (own_places.back() == std::ssize(fused)) fused.push_back(step);
    }
    // The last instruction gives the result, even if an earlier one is equal to it.
    if (index == 0 && own_places.back() + 1 != std::ssize(fused)) {
      fused.push_back(ops::Instruction(fused[own_places.back()]));
    }
    return places[index] = own_places.back();
  }

  const Uses* uses_;
  bool crosses_8_bits_;
  /// The first is the result.
  std::vector<FusedValue> terms_;
  bool is_useful_ = false;
};

Match fuse(const Node& node, const Uses& uses, bool crosses_8_bits) {
  const auto may_merge = [](Value input) {
    return input.producer() && (input.producer()->op->is_view() || made_by<ops::Map>(input));
  };
  if (!node.as<ops::Map>() || std::ranges::none_of(node.inputs, may_merge)) return {};
  MapFusion fusion(node.outputs.front(), uses, crosses_8_bits);
  if (!fusion.is_useful()) return {};
  Values operands = fusion.operands();
  if (operands.empty()) return {};
  return Replacement{std::move(operands),
                     [fusion = std::move(fusion)](const Values& in) { return fusion.build(in); }};
}

}  // namespace

/// Pattern: `Map(Map(x), ...)`, perhaps with reshapes between. It becomes one Map, which performs
/// the same instructions with the same roundings, so it is always valid.
///
/// This rule stops at 8-bit values, so that each quantised operator is still one Map for the next
/// rule to judge.
Match fuse_maps(const Node& node, const Uses& uses) { return fuse(node, uses, false); }

/// The same pattern, across 8-bit values. It is valid only where every backend is sure to give the
/// same bits: all instructions are exact, or the whole is a function of one 8-bit value, which
/// becomes a lookup table.
Match fuse_maps_across_8_bits(const Node& node, const Uses& uses) { return fuse(node, uses, true); }

}  // namespace falconet::passes
