// How the Builder learns the types and shapes of a layer's results: it translates the layer into a
// scratch graph.

#include <numeric>

#include "api/builder.hpp"
#include "backends/backend.hpp"
#include "runtime/ports.hpp"

namespace falconet {
namespace {

Value trial_contents(Value wanted, TrialContents kind) {
  std::vector<int64_t> numbers = table_of<int64_t>(wanted.size());
  if (kind == TrialContents::positions) {
    std::iota(numbers.begin(), numbers.end(), 0);
  } else {
    std::ranges::fill(numbers, 1);
    if (kind == TrialContents::inferred_extent && !numbers.empty()) numbers.back() = -1;
  }
  return wanted.graph().integers(numbers, {wanted.dtype(), Shape(wanted.shape())});
}

}  // namespace

std::vector<LayerResult> Builder::Impl::trace(const Operator& op, Trial& trial) const {
  // An operand that is given twice is listed once, so that its unnamed dimensions are known to
  // agree.
  std::vector<Slot> slots;
  std::vector<TensorInfo> infos;
  for (const Slot input : op.inputs) {
    if (input == no_slot || std::ranges::count(slots, input) > 0) continue;
    slots.push_back(input);
    TensorInfo& info = infos.emplace_back(info_of(input));
    if (!info.shape) info.shape = Shape(trial.rank, -1);
  }
  const bool is_exact = has_fixed_operands(op);
  std::vector<LayerResult> results;
  const auto shapes_for = [&](const passes::SymbolicInputs& given) {
    Graph graph(evaluate);
    graph.resolve = [&](Value wanted) {
      if (wanted.is_sequence()) return wanted.items().front();  // See `carried`.
      trial.has_read_contents = true;
      return trial_contents(wanted, trial.contents);
    };
    Values operands;
    for (const Slot input : op.inputs) {
      Value& operand = operands.emplace_back();
      if (input == no_slot) continue;
      const Type type(region_.slots[input].type.element(),
                      given.shapes[std::ranges::find(slots, input) - slots.begin()]);
      const SharedConstant& contents = known_[input].contents;
      operand = contents ? graph.constant(type, contents) : graph.input(type);
    }
    Values states;
    std::vector<SymShape> shapes;
    const Values values = std::get<Translation>(op.action)({graph, operands, states});
    results.clear();  // Only now, since the last extents that are tried may be refused.
    for (const Value result : values) {
      shapes.push_back(result.shape());
      const bool is_known = is_exact && !trial.has_read_contents && result.is_constant() &&
                            result.constant()->size() <= Constant::small_size;
      results.push_back({result.type().element(), {}, is_known ? result.constant() : nullptr});
    }
    return shapes;
  };
  std::vector<passes::DeclaredShape> shapes = passes::infer_shapes(infos, shapes_for);
  if (!has_ranked_operands(op)) return results;
  for (size_t i = 0; i < results.size(); ++i) {
    // Extents that follow from trial contents say nothing, but the rank holds for any contents.
    if (trial.has_read_contents && shapes[i].shape)
      shapes[i] = {Shape(shapes[i].shape->size(), -1)};
    results[i].shape = std::move(shapes[i]);
  }
  return results;
}

bool Builder::Impl::has_ranked_operands(const Operator& op) const {
  return std::ranges::all_of(op.inputs,
                             [&](Slot x) { return x == no_slot || known_[x].shape.shape; });
}

bool Builder::Impl::has_fixed_operands(const Operator& op) const {
  return std::ranges::all_of(op.inputs,
                             [&](Slot x) { return x == no_slot || is_fixed(info_of(x)); });
}

std::vector<LayerResult> Builder::Impl::infer(const Operator& op,
                                              const std::vector<ElementType>& declared) const {
  // An unknown rank is tried only for the sake of the types, the commonest first.
  std::vector<int> ranks{4, 2, 3, 1, 5};
  if (has_ranked_operands(op)) {
    ranks.resize(1);
  } else if (!declared.empty()) {
    ranks.clear();
  }
  std::string first_error;
  for (const int rank : ranks) {
    using enum TrialContents;
    for (const TrialContents contents : {ones, inferred_extent, positions}) {
      Trial trial{rank, contents};
      try {
        return trace(op, trial);
      } catch (const Error& error) {
        // Otherwise the layer may suit other extents or contents, so a session decides.
        if (has_fixed_operands(op) && !trial.has_read_contents) throw;
        if (first_error.empty()) first_error = error.what();
      }
      if (!trial.has_read_contents) break;
    }
  }
  require(!declared.empty(),
          "{}. If it suits the shapes and values that runs will bring, give its results' `dtypes`",
          first_error);
  std::vector<LayerResult> results;
  for (const ElementType& element : declared) results.push_back({element});
  return results;
}

}  // namespace falconet
