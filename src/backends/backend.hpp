#pragma once

// The interface between the runtime and a backend. A backend says which nodes it can run, and
// compiles them into steps, each of which is a kernel with its operands.

#include <chrono>
#include <optional>
#include <span>

#include "backends/weight_cache.hpp"
#include "ir/precision.hpp"
#include "ir/uses.hpp"

namespace falconet {

class DeviceMemory;

/// The memory of one step in one run. Tensors are dense and aligned to their elements, and nothing
/// outside them may be read or written. No output overlaps an input.
struct Buffers {
  /// One for each of the step's inputs (null if absent) and outputs.
  const std::byte* const* inputs;
  std::byte* const* outputs;
  /// This thread's own Step::scratch_size bytes, aligned to a cache line and holding anything.
  std::byte* scratch;
  /// The memory of each Resident, by its slot.
  DeviceMemory* const* residents = nullptr;

  template <class T>
  const T* input(size_t index) const {
    return reinterpret_cast<const T*>(inputs[index]);
  }
  template <class T>
  T* output(size_t index = 0) const {
    return reinterpret_cast<T*>(outputs[index]);
  }
};

/// When a part of a step ran, by its device's clock, counted from the start of the first part.
struct PartTime {
  std::chrono::nanoseconds start{};
  std::chrono::nanoseconds duration{};
};

/// The work of one or more nodes, for fixed shapes. It refers to no graph once it is made.
class Kernel {
 public:
  virtual ~Kernel() = default;

  /// Does one of the step's tasks. Tasks run in any order, on any threads. It allocates nothing,
  /// starts no thread, and throws only if it is the step's one task.
  virtual void run(const Buffers& buffers, int64_t task) const = 0;

  /// Runs a step that has parts, and times each of them.
  virtual void run_timed(const Buffers& buffers, std::span<PartTime> /*times*/) const {
    run(buffers, 0);
  }
};

/// One dispatch of a step that hands a whole partition to a device.
struct StepPart {
  std::string name;
  Origins origins;
  Values inputs;
  Values outputs;
};

/// An input or output of a graph that lies in a device's memory, which each run supplies. A step
/// never sends a resident to the device, and fetches one that it computes only if the run also
/// gives that output an address on the host.
struct Resident {
  /// It is not a view.
  Value value;
  /// Its position in a list of the graph's inputs and then its outputs.
  size_t slot = 0;
};

class Backend;

/// One call of a kernel in a plan. Its work is split into `tasks`, which threads share.
struct Step {
  /// Names the kernel, such as "depthwise f32 avx2".
  std::string name;
  Origins origins;
  /// The values whose addresses the kernel gets. Leave out the constants that the kernel has
  /// packed, since the runtime would keep a copy of them.
  Values inputs;
  Values outputs;
  std::shared_ptr<const Kernel> kernel;
  int64_t tasks = 1;
  uint64_t scratch_size = 0;
  /// Empty unless it runs on a device, and then it has one task.
  std::vector<StepPart> parts;
  /// Those of its inputs and outputs that stay on that device.
  std::vector<Resident> residents;
  /// The bytes that its intermediate values take on that device.
  size_t device_memory = 0;
  /// The heap memory that the kernel holds in tables. It leaves out Bytes, which count themselves,
  /// and the first few hundred bytes of the kernel's own object.
  size_t table_bytes = 0;
  /// How the kernel holds its packed weights, such as "int4 in blocks of 32", and their size. The
  /// text is empty if it has none.
  std::string weight_format;
  size_t weight_bytes = 0;
  /// Set if task i of n starts by reading the i-th n-th of these bytes. Threads prefetch them while
  /// they wait for the step. The kernel owns them.
  std::span<const std::byte> streamed_weights;
  /// The runtime sets it. It stays null for a copy that the runtime itself makes.
  const Backend* backend = nullptr;
};

/// Steps that a backend may keep from one compilation of a BoundGraph to the next. Their owner
/// empties an entry when one of its nodes changes.
struct StepMemo {
  struct Entry {
    std::vector<Step> steps;
    /// The ids of the later nodes whose work those steps do too.
    std::vector<size_t> absorbed;
  };

  /// By the id of the first node that the steps compute.
  std::vector<std::optional<Entry>> entries;
  /// By a node's id, whether it has changed since the last compilation. Such a node will probably
  /// change again, so it isn't worth remembering.
  std::vector<bool> has_changed;
};

/// What a backend needs to compile a partition of `graph`.
struct CompileContext {
  Graph& graph;
  const Uses& uses;
  WeightCache& weights;
  /// Into how many tasks to split a large step. It is at least the number of threads.
  int threads = 1;
  /// The values that stay on this backend's device.
  std::span<const Resident> residents = {};
  /// Whether a kernel may use an algorithm that rounds worse than a plain sum, as Winograd's does.
  bool fast_math = true;
  /// It may be null.
  StepMemo* memo = nullptr;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string_view name() const = 0;

  /// Why this backend can't run the node, or nothing if it can.
  virtual std::optional<std::string> refusal(const Node& node) const = 0;

  /// Whether it has kernels that compute in this precision.
  virtual bool supports(Precision precision) const { return precision == Precision::fp32; }

  /// Whether a float32 contraction would be faster in this lower precision, which it supports.
  virtual bool gains_from(Precision /*precision*/, const Node& /*contraction*/) const {
    return false;
  }

  /// Whether it reads the node's weights in their compact form, rather than expanded.
  virtual bool keeps_compact(const Node& /*node*/, bool /*fast_math*/) const { return false; }

  /// Whether it can compute with denormal floats. A backend on the CPU follows its thread's mode.
  virtual bool can_keep_denormals() const { return true; }

  /// Whether it has memory of its own, to and from which a partition's values must travel.
  virtual bool is_device() const { return false; }

  /// Uninitialised memory on its device, for residents. Null unless it is a device.
  virtual std::shared_ptr<DeviceMemory> allocate(size_t /*size*/) const { return nullptr; }
  /// Whether the memory is on its device, whichever session allocated it.
  virtual bool can_reach(const DeviceMemory& /*memory*/) const { return false; }

  /// A device's float32 operations a second, which it measures when asked.
  virtual std::optional<double> peak_flops() const { return std::nullopt; }

  /// Turns a partition (consecutive nodes that this backend accepts) into steps. Views are left out
  /// of partitions, since the runtime gives them their input's memory. A value that only the
  /// partition reads need not be the output of any step.
  virtual std::vector<Step> compile(std::span<const Node* const> partition,
                                    const CompileContext& context) const = 0;
};

/// The backend of that name. Throws an Error that lists the names, or says why it is unavailable.
std::unique_ptr<Backend> make_backend(std::string_view name);

/// Computes a primitive with `reference`'s kernels, which is how graphs fold constants.
void evaluate(const Node& node, const std::byte* const* inputs, std::byte* const* outputs);

}  // namespace falconet
