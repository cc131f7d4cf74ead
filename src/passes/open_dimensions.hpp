#pragma once

// Learning what a model does for every value of its open dimensions.
//
// A trace with a symbol for each open dimension gives formulas, but they hold only under its
// guards: `x[:10]` has the extent 10 if n >= 10. Most guards are harmless, such as a check that a
// window fits. To tell which are, the model is traced again at extents that break them.

#include <functional>
#include <memory>

#include "ir/shape_trace.hpp"
#include "ir/type.hpp"

namespace falconet::passes {

/// The open dimensions of some inputs, which all have a declared rank. Dimensions of one name count
/// as one, and each unnamed dimension is its own.
class OpenDimensions {
 public:
  explicit OpenDimensions(std::span<const TensorInfo> inputs);

  /// One for each dimension, in order of first appearance. It is empty for an unnamed one.
  const std::vector<std::string>& names() const { return names_; }

  /// The inputs' shapes, given an extent for each dimension.
  std::vector<SymShape> shapes(const SymShape& extents) const;

 private:
  /// As declared, but with -1 - i for dimension i.
  std::vector<Shape> shapes_;
  std::vector<std::string> names_;
};

/// A trace with one symbol for each open dimension, in their order.
struct SymbolicInputs {
  SymbolicInputs(const OpenDimensions& dimensions, const Shape& hints);

  std::unique_ptr<ShapeTrace> trace = std::make_unique<ShapeTrace>();
  SymShape symbols;
  std::vector<SymShape> shapes;
};

/// Calls `translate` with symbolic inputs until it accepts their hints, and returns those inputs.
/// The first hints are large and distinct, so that few comparisons come out equal by chance. Throws
/// the first Error if the model rejects all that are tried. If `preferred` is given, every
/// dimension tries that extent before any other.
SymbolicInputs trace_open(const OpenDimensions& dimensions,
                          const std::function<void(const SymbolicInputs&)>& translate,
                          std::optional<int64_t> preferred = {});

/// Other extents for the open dimensions, at which some of a trace's guards fail.
struct GuardBreach {
  /// The symbols whose extents differ from their hints.
  std::vector<size_t> moved;
  Shape extents;
  /// The formulas' values there. It is empty if one has no result.
  SymbolValues values;
  /// The failing guards, as positions in ShapeTrace::guards.
  std::vector<size_t> guards;
};

/// Moves each symbol in turn, and symbols with equal hints together, through extents from 1 to
/// about a million. Returns a few breaches for each set of guards that then fails.
std::vector<GuardBreach> guard_breaches(const SymbolicInputs& inputs);

/// Whether a guard says that a symbol has exactly its hint, so that code has used its plain value.
bool is_pinned(const ShapeTrace& trace, SymInt symbol);

/// The formula as a dimension's name, or nothing if it involves an unnamed symbol, can't be written
/// as arithmetic, or is too long to read.
std::string formula_name(SymInt extent, std::span<const std::string> symbol_names);

/// A shape as TensorInfo declares it.
struct DeclaredShape {
  std::optional<Shape> shape;
  std::vector<std::string> dimension_names;
};

/// Translates a model or a layer for these inputs, and gives the shapes of its results.
using ShapeFunction = std::function<std::vector<SymShape>(const SymbolicInputs&)>;

/// Declares the results of `shapes_for`. An extent is fixed only if it has no formula, and keeps
/// its value where the guards fail. An open one is named after its formula, if that holds there
/// too. Throws as `trace_open` does.
std::vector<DeclaredShape> infer_shapes(std::span<const TensorInfo> inputs,
                                        const ShapeFunction& shapes_for);

}  // namespace falconet::passes
