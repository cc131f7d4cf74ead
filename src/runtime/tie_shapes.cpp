#include "runtime/tie_shapes.hpp"

#include <algorithm>

#include "base/error.hpp"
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
    if (!dimensions_.empty()) choose_by_probing();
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
    /// Among the open dimensions of its input.
    bool is_first = false;
    bool is_last = false;
    /// Whether it has the name of a known dimension, and so starts with that one's extent.
    bool is_named = false;
  };
  using Dimensions = std::vector<Dimension>;
  using Outputs = std::optional<std::vector<Shape>>;

  void note_extents(const TensorInfo& info, const Shape& shape) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const std::string_view name = dimension_name_of(info, axis);
      if (!name.empty()) named_extents_.emplace(name, shape[axis]);
      const bool is_open = !info.shape || (axis < info.shape->size() && (*info.shape)[axis] < 0);
      if (is_open && std::ranges::count(batches_, shape[axis]) == 0) {
        batches_.push_back(shape[axis]);
      }
    }
  }

  void add_dimensions(size_t tie) {
    const TensorInfo& info = model_.inputs()[ties_[tie].input];
    const int growing_axis = growing_axes_[tie];
    const int64_t count = std::ranges::count_if(*info.shape, [](int64_t it) { return it < 0; });
    int64_t seen = 0;
    for (size_t axis = 0; axis < info.shape->size(); ++axis) {
      if ((*info.shape)[axis] >= 0) continue;
      ++seen;
      const auto named = named_extents_.find(dimension_name_of(info, axis));
      const Dimension dimension{tie, axis, seen == 1, seen == count, named != named_extents_.end()};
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
  static int64_t extent_in(const Outputs& outputs, const Dimension& it) {
    const Shape& shape = (*outputs)[it.tie];
    return it.axis < shape.size() ? shape[it.axis] : -1;
  }

  /// Probes with `empty` at 0. A first open dimension without a known name is taken for the batch,
  /// which is 1 or one of the known inputs' open extents.
  Outputs probe_batches(const Dimensions& empty) {
    const auto is_batch = [](const Dimension& it) { return it.is_first && !it.is_named; };
    for (const int64_t batch : batches_) {
      for (const Dimension& it : dimensions_) {
        if (is_batch(it)) extent(it) = batch;
      }
      for (const Dimension& it : empty) extent(it) = 0;
      if (Outputs outputs = probe_(shapes_)) return outputs;
      if (std::ranges::none_of(dimensions_, is_batch)) break;
    }
    return std::nullopt;
  }

  void choose_by_probing() {
    const std::vector<Shape> first_guess = shapes_;
    if (const Outputs outputs = probe_batches({})) return settle_changes(outputs);

    // Another input, such as a mask, may suit only caches that are empty.
    Dimensions lengths = dimensions_;
    std::erase_if(lengths, [](const Dimension& it) { return !it.is_last; });
    if (!std::ranges::all_of(lengths, &Dimension::is_first)) {
      std::erase_if(lengths, [](const Dimension& it) { return it.is_first; });
    }
    if (const Outputs outputs = probe_batches(lengths)) return start_empty(lengths, outputs);
    // No state suits these inputs, and the run will say what is wrong with them.
    shapes_ = first_guess;
  }

  /// Decides the dimensions that a run with the present shapes would change, or that nothing has
  /// given an extent.
  void settle_changes(const Outputs& outputs) {
    Dimensions unsettled = dimensions_;
    std::erase_if(unsettled, [&](const Dimension& it) {
      const int64_t next = extent_in(outputs, it);
      return next < 0 || (next == extent(it) && (it.is_first || it.is_named));
    });
    if (unsettled.empty()) return;
    const std::vector<Shape> before = shapes_;
    for (const Dimension& it : unsettled) extent(it) = 0;
    if (const Outputs from_empty = probe_(shapes_)) return start_empty(unsettled, from_empty);

    // They can't be empty. If they were only broadcast, the outputs' extents will last.
    shapes_ = before;
    for (const Dimension& it : unsettled) extent(it) = extent_in(outputs, it);
    const Outputs next = probe_(shapes_);
    for (const Dimension& it : unsettled) {
      if (!next || extent_in(next, it) != extent(it)) refuse(it);
    }
  }

  void start_empty(const Dimensions& empty, const Outputs& outputs) {
    for (const Dimension& it : empty) {
      if (extent_in(outputs, it) == 0) refuse(it);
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
  Shape batches_{1};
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
