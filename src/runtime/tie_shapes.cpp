#include "runtime/tie_shapes.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "base/error.hpp"
#include "ir/shape_trace.hpp"
#include "passes/open_dimensions.hpp"
#include "runtime/ports.hpp"

namespace falconet {
namespace {

std::string_view dimension_name_of(const TensorInfo& info, size_t axis) {
  return axis < info.dimension_names.size() ? info.dimension_names[axis] : std::string_view();
}

/// Whether `sum`, such as "past + 1", has `name` as one of several terms.
bool has_term(std::string_view sum, std::string_view name) {
  const auto enclosed = [](std::string_view terms) {
    std::string result = text("+{}+", terms);
    std::erase(result, ' ');
    return result;
  };
  return !name.empty() && enclosed(sum) != enclosed(name) &&
         enclosed(sum).find(enclosed(name)) != std::string::npos;
}

class TieShapeChooser {
 public:
  TieShapeChooser(const Model& model, const std::vector<Tie>& ties,
                  const std::vector<std::optional<Shape>>& known, const ShapeProbe& probe)
      : model_(model), ties_(ties), probe_(probe) {
    for (size_t i = 0; i < known.size(); ++i) {
      shapes_.push_back(known[i] ? *known[i] : default_shape(model.inputs()[i]));
      if (known[i]) note_extents(model.inputs()[i], *known[i]);
    }
    for (size_t tie = 0; tie < ties.size(); ++tie) {
      growing_axes_.push_back(declared_growing_axis(model, ties[tie]));
      if (!known[ties[tie].input]) add_dimensions(tie);
    }
  }

  std::vector<TieShape> choose() {
    if (!dimensions_.empty()) choose_by_tracing();
    std::vector<TieShape> chosen;
    for (size_t tie = 0; tie < ties_.size(); ++tie) {
      chosen.push_back({shapes_[ties_[tie].input], growing_axes_[tie]});
    }
    return chosen;
  }

 private:
  /// An open dimension that the names leave in doubt.
  struct Dimension {
    size_t tie = 0;
    size_t axis = 0;
    /// Whether it is the first open dimension of its input.
    bool is_first = false;
    /// Whether it has the name of a known dimension, and so starts with that one's extent.
    bool is_named = false;
    /// Whether the model has been found to need its present extent.
    bool is_solved = false;
    /// What stands for it in the latest trace.
    SymInt symbol = 0;
  };
  using Dimensions = std::vector<Dimension>;
  using Outputs = std::optional<std::vector<SymShape>>;

  void note_extents(const TensorInfo& info, const Shape& shape) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const std::string_view name = dimension_name_of(info, axis);
      if (!name.empty()) named_extents_.emplace(name, shape[axis]);
      const bool is_open = !info.shape || (axis < info.shape->size() && (*info.shape)[axis] < 0);
      if (is_open && shape[axis] > 1) open_extents_.insert(shape[axis]);
    }
  }

  void add_dimensions(size_t tie) {
    const TensorInfo& info = model_.inputs()[ties_[tie].input];
    const int growing_axis = growing_axes_[tie];
    int64_t seen = 0;
    for (size_t axis = 0; axis < info.shape->size(); ++axis) {
      if ((*info.shape)[axis] >= 0) continue;
      ++seen;
      const auto named = named_extents_.find(dimension_name_of(info, axis));
      const Dimension dimension{tie, axis, seen == 1, named != named_extents_.end()};
      if (dimension.is_named) extent(dimension) = named->second;
      // Some exporters give a cache's length the same name as the number of new rows. So a name
      // settles a dimension only where the growing axis is known to be another.
      if (static_cast<int>(axis) == growing_axis) {
        extent(dimension) = 0;
      } else if (!dimension.is_named || growing_axis < 0) {
        dimensions_.push_back(dimension);
      }
    }
  }

  int64_t& extent(const Dimension& it) { return shapes_[ties_[it.tie].input][it.axis]; }

  /// -1 if the output lacks that axis.
  static SymInt extent_in(const Outputs& outputs, const Dimension& it) {
    const SymShape& shape = (*outputs)[it.tie];
    return it.axis < shape.size() ? shape[it.axis] : SymInt(-1);
  }

  Outputs probe() const { return probe_({shapes_.begin(), shapes_.end()}); }

  Outputs trace() {
    trace_ = std::make_unique<ShapeTrace>();
    std::vector<SymShape> shapes(shapes_.begin(), shapes_.end());
    for (Dimension& it : dimensions_) {
      const SymInt symbol = trace_->symbol(extent(it));
      it.symbol = it.is_solved || extent(it) == 0 ? SymInt(extent(it)) : symbol;
      shapes[ties_[it.tie].input][it.axis] = it.symbol;
    }
    return probe_(shapes);
  }

  /// The extent of one dimension at which the two sides of the guard would be equal, supposing that
  /// they are linear in it.
  std::optional<int64_t> solution_of(const ShapeTrace::Guard& guard, size_t dimension) {
    Shape extents;
    for (const Dimension& it : dimensions_) extents.push_back(extent(it));
    const int64_t present = extents[dimension]++;
    SymbolValues moved;
    trace_->evaluate(extents, moved);
    if (moved.formulas.size() < trace_->formula_count()) return std::nullopt;
    const auto difference = [](int64_t a, int64_t b) {
      return static_cast<double>(a) - static_cast<double>(b);
    };
    const double gap = difference(guard.a.hint(), guard.b.hint());
    const double slope = difference(moved(guard.a), moved(guard.b)) - gap;
    if (slope == 0) return std::nullopt;
    const double solution = static_cast<double>(present) - gap / slope;
    const bool is_extent = solution >= 0 && solution <= INT32_MAX && std::fmod(solution, 1) == 0;
    return is_extent ? std::optional(static_cast<int64_t>(solution)) : std::nullopt;
  }

  /// A check that two extents agree fails just after comparing them. This changes a dimension so
  /// that they do, and returns whether it found one. It passes over comparisons with a plain number
  /// below `least`.
  bool solve_failed_check(int64_t least) {
    constexpr size_t recent = 6;
    for (const ShapeTrace::Guard& guard :
         trace_->guards() | std::views::reverse | std::views::take(recent)) {
      const auto is_trivial = [&](SymInt it) { return !it.is_symbolic() && it.hint() < least; };
      if (guard.relation != ShapeTrace::Relation::unequal || is_trivial(guard.a) ||
          is_trivial(guard.b)) {
        continue;
      }
      for (size_t i = 0; i < dimensions_.size(); ++i) {
        const std::optional<int64_t> solution = solution_of(guard, i);
        if (!solution) continue;
        // Inputs that are declared alike, as a decoder's caches are, probably need the same.
        for (const Dimension& it : dimensions_) {
          if (!it.is_solved && are_alike(it, dimensions_[i])) extent(it) = *solution;
        }
        dimensions_[i].is_solved = true;
        return true;
      }
    }
    return false;
  }

  bool are_alike(const Dimension& a, const Dimension& b) const {
    return a.axis == b.axis &&
           model_.inputs()[ties_[a.tie].input].shape == model_.inputs()[ties_[b.tie].input].shape;
  }

  /// A trace can't see beyond a shape or a loop that depends on the state's contents. For such a
  /// model, the batch is whichever of the known inputs' open extents it accepts.
  Outputs try_batches() {
    const auto is_batch = [](const Dimension& it) { return it.is_first && !it.is_named; };
    if (std::ranges::none_of(dimensions_, is_batch)) return std::nullopt;
    for (const int64_t batch : open_extents_) {
      for (const Dimension& it : dimensions_ | std::views::filter(is_batch)) extent(it) = batch;
      if (Outputs outputs = trace()) return outputs;
    }
    return std::nullopt;
  }

  void choose_by_tracing() {
    const std::vector<Shape> first_guess = shapes_;
    Outputs outputs = trace();
    // A comparison with 1 usually only looks for a shortcut, and one with 0 always does.
    while (!outputs && (solve_failed_check(2) || solve_failed_check(1))) outputs = trace();
    if (!outputs) outputs = try_batches();
    if (outputs) return settle_changes(outputs);
    // No state suits these inputs, and the run will say what is wrong with them.
    shapes_ = first_guess;
  }

  /// Whether the model has compared the dimension with another extent, and found them equal.
  bool is_required(const Dimension& it) {
    return it.is_solved || (extent(it) > 1 && passes::is_pinned(*trace_, it.symbol));
  }

  /// Decides the dimensions that a run with the traced shapes would change, or that nothing has
  /// given an extent.
  void settle_changes(const Outputs& outputs) {
    Dimensions unsettled;
    for (const Dimension& it : dimensions_) {
      const SymInt next = extent_in(outputs, it);
      if (next.hint() < 0) continue;
      const SymInt growth = next - it.symbol;
      if (growth.hint() == 0 && extent(it) > 0 && (it.is_first || it.is_named || is_required(it))) {
        continue;
      }
      const bool is_appended_to = next.is_symbolic() && !growth.is_symbolic() && growth.hint() > 0;
      if (is_appended_to || extent(it) == 0) {
        start_empty({it}, outputs);
      } else {
        unsettled.push_back(it);
      }
    }
    if (unsettled.empty()) return;

    // The formulas say nothing of an empty input, which takes other paths through the translations.
    for (const Dimension& it : unsettled) extent(it) = 0;
    if (const Outputs from_empty = probe()) return start_empty(unsettled, from_empty);

    // They can't be empty. If they were only broadcast, the outputs' extents will last.
    for (const Dimension& it : unsettled) extent(it) = extent_in(outputs, it).hint();
    const Outputs next = probe();
    for (const Dimension& it : unsettled) {
      if (!next || extent_in(next, it) != extent(it)) refuse(it);
    }
  }

  void start_empty(const Dimensions& empty, const Outputs& outputs) {
    for (const Dimension& it : empty) {
      if (extent_in(outputs, it).hint() == 0) refuse(it);
      extent(it) = 0;
      growing_axes_[it.tie] = static_cast<int>(it.axis);
    }
  }

  [[noreturn]] void refuse(const Dimension& it) const {
    fail(Error::Kind::invalid_argument,
         "nothing decides the extent that the tied input '{}' starts with along axis {}: give it "
         "its first value with `set_state`",
         model_.inputs()[ties_[it.tie].input].name, it.axis);
  }

  const Model& model_;
  const std::vector<Tie>& ties_;
  const ShapeProbe& probe_;
  /// One for each of the model's inputs.
  std::vector<Shape> shapes_;
  std::vector<int> growing_axes_;
  std::map<std::string_view, int64_t> named_extents_;
  std::set<int64_t> open_extents_;
  std::unique_ptr<ShapeTrace> trace_;
  Dimensions dimensions_;
};

}  // namespace

int declared_growing_axis(const Model& model, const Tie& tie) {
  const TensorInfo& input = model.inputs()[tie.input];
  for (size_t axis = 0; axis < input.dimension_names.size(); ++axis) {
    if (has_term(dimension_name_of(model.outputs()[tie.output], axis),
                 input.dimension_names[axis])) {
      return static_cast<int>(axis);
    }
  }
  return -1;
}

std::vector<TieShape> choose_tie_shapes(const Model& model, const std::vector<Tie>& ties,
                                        const std::vector<std::optional<Shape>>& known,
                                        const ShapeProbe& probe) {
  return TieShapeChooser(model, ties, known, probe).choose();
}

}  // namespace falconet
