#pragma once

// Finding the slow or the wrong layer. Layers have the names that they have in the model's file.

#include <optional>
#include <string>
#include <vector>

#include "falconet/session.hpp"

namespace falconet {

/// One step of a plan: a kernel call on the CPU, or a dispatch on a GPU. It may do the work of
/// several layers.
struct ProfileStep {
  std::vector<std::string> layers;
  std::string backend;
  /// The kernel's name, for people to read. It may change from release to release.
  std::string kernel;
  /// The type and shape of the step's first result.
  DType dtype = DType::float32;
  Shape shape;
  /// How many times one run calls the step. The figures below are totals over those calls.
  std::int64_t calls = 0;
  /// The least time over the runs, since other work on the machine only ever adds to it. On a GPU
  /// it comes from the device's timestamps.
  double seconds = 0;
  /// Floating-point or integer operations: twice the multiply-adds of its convolutions and matrix
  /// multiplications.
  double flops = 0;
  /// The bytes that the step has to read and write, weights included.
  double bytes = 0;
  /// The backend's measured peak for the step's number type, or 0 if that is unknown.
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
  /// The calls of the quickest run.
  std::vector<ProfileEvent> timeline;
  /// The number of profiled runs, and the median time of as many runs without profiling.
  int runs = 0;
  double unprofiled_seconds = 0;
  /// The main memory's bandwidth, as measured with the session's threads.
  double peak_bytes_per_second = 0;
  /// Whether the steps usually took much longer than their least times. The machine then had other
  /// work, and a long step may not have had one undisturbed run.
  bool was_busy = false;
};

/// Times each step over `runs` runs, or for about a second if `runs` is 0. The session's state is
/// left as it was. Profiling adds no cost to ordinary runs.
FALCONET_API Profile profile(Session& session, const std::vector<Tensor>& inputs, int runs = 0);

/// A problem that `verify` found in a layer.
struct Finding {
  /// Later releases may add kinds.
  enum class Kind {
    mismatch,   ///< Its result differs from the `reference` backend's by more than rounding.
    nan,        ///< It gives NaN, though its inputs hold none.
    overflow,   ///< A number is too large for float16.
    saturated,  ///< Many quantised results lie at the ends of their range. Only a warning.
  };

  Kind kind = Kind::mismatch;
  /// The layer's name, or several names if layers were fused.
  std::vector<std::string> layers;
  std::string backend;
  std::string kernel;
  /// A sentence for people to read.
  std::string detail;
};

/// How far an output is from that of a float32 run on the `reference` backend, once dequantised.
struct OutputError {
  std::string name;
  /// The largest absolute difference. It is infinite if the shapes differ, or if an element is
  /// finite in only one of the two results.
  double largest_error = 0;
  /// The largest absolute value in the reference's output.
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
  /// True if there are no findings other than warnings.
  bool passed = true;
};

/// Runs the model once, and compares each step's result with the `reference` backend's. Both are
/// given the same inputs, so no layer is blamed for an earlier layer's error.
FALCONET_API Verification verify(const Model& model, const std::vector<Tensor>& inputs,
                                 const SessionOptions& options = {});

/// The optimised graph of one stage of a run, and the kernel calls that compute it. A run has
/// several stages where a shape or a branch depends on the data. The names of operations and
/// kernels may change from release to release.
struct StagePlan {
  /// A tensor in the graph. Each `inputs` and `outputs` below holds indices into `values`.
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
    /// Why each of the more preferred backends doesn't run the node.
    std::vector<std::string> refusals;
  };
  struct Step {
    std::vector<std::string> layers;
    std::string backend;
    std::string kernel;
    /// How a CPU kernel holds its weights, such as "float32" or "int4 in blocks of 32", and their
    /// size in that form. The text is empty for other steps.
    std::string weight_format;
    std::size_t weight_bytes = 0;
  };

  std::vector<Value> values;
  std::vector<std::size_t> inputs;
  std::vector<std::size_t> outputs;
  std::vector<Node> nodes;
  std::vector<Step> steps;
  /// The size of the arena that intermediate tensors share, and of the kernels' scratch memory for
  /// all threads. A session's stages share both.
  std::size_t arena_bytes = 0;
  std::size_t scratch_bytes = 0;
  /// The memory for intermediate tensors on a GPU.
  std::size_t device_bytes = 0;
  /// The size of the weights, before a backend packs them.
  std::size_t weight_bytes = 0;
};

/// Describes how a session with these options would run these inputs, with one plan for each stage.
/// The model is run only if it has several stages.
FALCONET_API std::vector<StagePlan> inspect(const Model& model, const std::vector<Tensor>& inputs,
                                            const SessionOptions& options = {});

}  // namespace falconet
