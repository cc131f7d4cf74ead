#pragma once

// Finds the shapes that tied inputs start with. An open dimension along which the tied output grows
// is a cache's length and starts at 0. Any other has to suit the inputs that the caller gives.
//
// The model is traced with a symbol for each such dimension. If it rejects the inputs, the failed
// comparison is solved for a symbol. Once it accepts them, the outputs' formulas show what grows.

#include <functional>
#include <optional>

#include "falconet/model.hpp"
#include "ir/sym_int.hpp"

namespace falconet {

/// An input that SessionOptions::state feeds from an output of the previous run.
struct Tie {
  size_t input = 0;
  size_t output = 0;
};

struct TieShape {
  Shape shape;
  /// The axis along which it grows from run to run, or -1 if none is known.
  int growing_axis = -1;
};

/// The axis along which the model's names show that a tie grows, as "past" and "past + new" do, or
/// -1.
int declared_growing_axis(const Model& model, const Tie& tie);

/// Given a shape for each of the model's inputs, returns the shape of each tied output, or nothing
/// if the model can't take those inputs. The results have formulas if the inputs do, unless the
/// model had to be run to find them.
using ShapeProbe =
    std::function<std::optional<std::vector<SymShape>>(const std::vector<SymShape>&)>;

/// Returns a shape for each tie. `known` has an entry for each of the model's inputs, which is
/// empty for the tied inputs that need a shape. It throws if the model doesn't decide one.
std::vector<TieShape> choose_tie_shapes(const Model& model, const std::vector<Tie>& ties,
                                        const std::vector<std::optional<Shape>>& known,
                                        const ShapeProbe& probe);

}  // namespace falconet
