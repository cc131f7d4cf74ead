#pragma once

// Planning once for every value of the open dimensions.
//
// A stage's *parameters* are the integers that its plan depends on: the extents of its arguments,
// and the elements of the small constants and answers that it is given. A stage is first planned
// for plain numbers. When it is met with other parameters, it is planned again with a symbol for
// each one that has varied. The result is a template, which serves all parameters that pass its
// guards without translating or optimising anything.

#include <list>
#include <mutex>

#include "ir/shape_trace.hpp"
#include "passes/optimise.hpp"
#include "passes/shape_graph.hpp"
#include "passes/specialise.hpp"
#include "runtime/plan/residents.hpp"

namespace falconet {

/// A stage to be planned, with the arguments that it has in this run.
struct StageRequest {
  StageStart start;
  std::vector<ValueType> arguments;
  size_t states = 0;
  int depth = 0;
  /// The arguments that are states, by their positions. The plan may update them in place.
  std::vector<int> state_arguments = {};
  /// The arguments that should stay on the device, by their positions, and likewise the region's
  /// outputs if it is a main region.
  std::vector<int> resident_arguments = {};
  std::span<const size_t> tied_outputs = {};
  /// See Executor::registered_outputs.
  std::span<const size_t> registered_outputs = {};

  Shape parameters() const;
  /// OptimiseOptions::writable_inputs for the stage that ends so.
  std::vector<bool> writable_inputs(const StageTerminator& terminator) const;
  /// A stage that has a resident argument leaves its results on the device, other than those that
  /// the executor or the caller is about to read.
  Residency residency(const StageTerminator& terminator) const;
};

/// An optimised stage whose extents are formulas. It never changes, so sessions share it.
class PlanTemplate {
 public:
  /// Plans the stage with symbols for the parameters that `varies` marks.
  PlanTemplate(StageRequest request, const std::vector<bool>& varies, OptimiseOptions options);

  /// Whether it serves these parameters. If so, it fills `values`, and otherwise `reason`, unless
  /// that is null.
  bool accepts(const Shape& parameters, SymbolValues& values, std::string* reason = nullptr) const;

  const passes::SplitGraph& graphs() const { return graphs_; }

  /// How the stage ends for these values.
  StageTerminator terminator(const SymbolValues& values) const;

 private:
  ShapeTrace trace_;
  /// What stood for each parameter: a symbol, or its plain value.
  SymShape parameters_;
  /// For each symbol, the first parameter that has it.
  std::vector<size_t> symbol_sources_;
  passes::SplitGraph graphs_;
  StageTerminator terminator_;
};

using SharedTemplate = std::shared_ptr<const PlanTemplate>;

/// The templates of all of a model's sessions. Any thread may use it.
class TemplateCache {
 public:
  struct Found {
    /// Null if the stage should be planned for plain numbers.
    SharedTemplate plan_template;
    SymbolValues values;
    /// Whether this call made the template.
    bool is_new = false;
    /// Not empty if the stage keeps needing new plans: the reason for the latest.
    std::string churn;
  };

  /// Finds a template that serves the request, or makes one. `options_key` must differ between
  /// sessions whose `options` would optimise differently.
  Found find_or_make(const StageRequest& request, const OptimiseOptions& options,
                     std::string_view options_key);

 private:
  /// The requests for one stage that differ only in their parameters.
  struct Family {
    Shape first_parameters;
    std::vector<bool> varies;
    /// The most recently used is first.
    std::list<SharedTemplate> templates;
    /// The requests since a template last served one.
    int misses = 0;
  };

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Family>> families_;
};

}  // namespace falconet
