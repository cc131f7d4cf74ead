#pragma once

// Finding the slow or the wrong layer. Layers have the names that they have in the model's file.

#include <optional>
#include <string>
#include <vector>

#include "falconet/session.hpp"

namespace falconet {

/// A kernel's call on the CPU, or a dispatch on a GPU. It may do the work of several layers.
struct ProfileStep {
  std::vector<std::string> layers;
  std::string backend;
  /// For people to read. It may change from release to release.
  std::string kernel;
  /// Those of its first result.
  DType dtype = DType::float32;
  Shape shape;
  /// How often one run calls it. The figures below are for all those calls together.
  std::int64_t calls = 0;
  /// The median over the runs. A GPU's comes from its timestamps.
  double seconds = 0;
  /// Twice the multiply-adds of its convolutions and matrix products.
  double flops = 0;
  /// What it has to read and write, weights included.
  double bytes = 0;
  /// The most that its backend was measured to do with such numbers, or 0 if that is unknown.
  double peak_flops_per_second = 0;
};

/// One call of a step, in seconds from the start of the run.
struct ProfileEvent {
  /// A position in `Profile::steps`.
  std::size_t step = 0;
  double start = 0;
  double seconds = 0;
};

struct Profile {
  /// In the order of their first calls.
  std::vector<ProfileStep> steps;
  /// The calls in the run that came nearest to the medians.
  std::vector<ProfileEvent> timeline;
  /// How many runs were profiled, and the median time of as many that weren't.
  int runs = 0;
  double unprofiled_seconds = 0;
  /// The rate at which the session's threads were measured to move bytes in main memory.
  double peak_bytes_per_second = 0;
};

/// Times each step over `runs` runs, or with 0 for about a second, and leaves the session's state
/// as it was. Runs at other times pay nothing for this.
FALCONET_API Profile profile(Session& session, const std::vector<Tensor>& inputs, int runs = 0);

/// Something amiss in a layer.
struct Finding {
  /// Later releases may add kinds.
  enum class Kind {
    mismatch,   ///< Its result differs from the `reference` backend's by more than rounding.
    nan,        ///< It gives NaN, though its inputs hold none.
    overflow,   ///< A number is too large for float16.
    saturated,  ///< Many quantised results lie at the ends of their range. Only a warning.
  };

  Kind kind = Kind::mismatch;
  /// More than one where they are computed as one.
  std::vector<std::string> layers;
  std::string backend;
  std::string kernel;
  /// A sentence for people to read.
  std::string detail;
};

/// How far an output is, in real numbers, from that of a float32 run on `reference`.
struct OutputError {
  std::string name;
  /// Infinite if the shapes differ, or if only one of two elements is finite.
  double largest_error = 0;
  double largest_magnitude = 0;
};

struct Verification {
  /// In the order in which the layers ran, with at most one of a kind for a layer.
  std::vector<Finding> findings;
  std::vector<OutputError> outputs;
  /// How many of the run's steps were checked, on each backend.
  std::map<std::string, std::int64_t> steps;
  /// The precision in effect: see Session::precision.
  std::string precision;
  /// Whether every finding is only a warning.
  bool passed = true;
};

/// Runs the model once, and holds each step against the `reference` backend on that step's own
/// inputs, so that no layer is blamed for an earlier one's error.
FALCONET_API Verification verify(const Model& model, const std::vector<Tensor>& inputs,
                                 const SessionOptions& options = {});

/// The optimised graph of a run, or of a stretch of one: a run has several stages where a shape or
/// a branch depends on the data. Its operations and kernels may change from release to release.
struct StagePlan {
  /// A tensor, which the positions below refer to.
  struct Value {
    DType dtype = DType::float32;
    Shape shape;
    bool is_constant = false;
  };
  struct Node {
    std::string operation;
    std::string attributes;
    std::vector<std::string> layers;
    std::vector<std::size_t> inputs;
    std::vector<std::size_t> outputs;
    /// Empty for a reshape, which needs no work.
    std::string backend;
    /// Why each earlier backend doesn't run it.
    std::vector<std::string> refusals;
  };
  struct Step {
    std::vector<std::string> layers;
    std::string backend;
    std::string kernel;
  };

  std::vector<Value> values;
  std::vector<std::size_t> inputs;
  std::vector<std::size_t> outputs;
  std::vector<Node> nodes;
  std::vector<Step> steps;
  /// Intermediate tensors share the arena by their lifetimes, and each thread has scratch memory.
  /// A session's stages share both.
  std::size_t arena_bytes = 0;
  std::size_t scratch_bytes = 0;
  /// Intermediate tensors on a GPU.
  std::size_t device_bytes = 0;
  /// Before a backend packs them.
  std::size_t weight_bytes = 0;
};

/// How a session with these options would run these inputs. It runs them only if there are several
/// stages.
FALCONET_API std::vector<StagePlan> inspect(const Model& model, const std::vector<Tensor>& inputs,
                                            const SessionOptions& options = {});

}  // namespace falconet
