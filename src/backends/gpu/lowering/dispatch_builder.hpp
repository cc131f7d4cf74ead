#pragma once

// Lowering turns the nodes of a partition into dispatches. DispatchBuilder collects them, and fuses
// elementwise Maps into the kernels that feed them.

#include <optional>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "backends/backend.hpp"
#include "backends/gpu/dispatch.hpp"

namespace falconet::gpu {

/// Why the GPU can't run a node, or nothing if it can.
using Refusal = std::optional<std::string>;

/// The most iterations of one thread's loop. lavapipe silently ends a thread's loops after 65,535
/// iterations in all, and on a real GPU a long loop may trigger the watchdog.
constexpr int64_t max_loop_iterations = 1 << 14;

/// Returns the index of the variant to use, where 0 is the default. `tuning_key` covers what
/// decides which variant is fastest: the kernel's macros and parameters, before any Map is fused
/// into it.
using VariantSelector = std::function<size_t(const Dispatch& dispatch, const Digest& tuning_key,
                                             std::span<const Variant> variants)>;

/// Where a tensor's elements lie inside another value, from its first element on.
struct StridedValue {
  Value source;
  Shape strides;
};

/// Builds the dispatches of one partition. Each op's `lower_` function fills in a Dispatch and
/// hands it to one of the `add` functions, which picks its variant and appends it.
class DispatchBuilder {
 public:
  DispatchBuilder(std::span<const Node* const> partition, const CompileContext& context,
                  Device& device, const driver::Limits& limits, const VariantSelector& choose);

  /// Calls `lower` for each node that hasn't been fused into another, and returns the dispatches in
  /// the order in which they must run.
  std::vector<Dispatch> build(void (*lower)(const Node&, DispatchBuilder&));

  /// Adds a dispatch that computes the node's output, and fuses the Maps that follow the node into
  /// its epilogue.
  void add_with_maps(Dispatch dispatch, const Node& node, const std::vector<Variant>& variants);
  /// Adds a dispatch that computes an intermediate `result`, and fuses nothing into it.
  void add(Dispatch dispatch, Value result, const std::vector<Variant>& variants);
  /// Adds a dispatch without an epilogue. Its kernel stores the raw bits of `result` itself, as
  /// elements of `dtype`.
  void add_raw(Dispatch dispatch, Value result, DType dtype, const std::vector<Variant>& variants);

  /// Whether the device is a CPU that stands in for a GPU. It has a few wide threads, each of whose
  /// loads costs as much as many multiply-adds, so it wants far more work in a thread.
  bool is_software() const {
    return device.description.kind == driver::Description::Kind::software;
  }

  /// The default work-group size, for a kernel that works with any power of two.
  int group_size() const;
  /// The variants that launch one thread for each of `items`, for a kernel whose threads don't
  /// cooperate. They differ in work-group size, and there is only one unless it `is_worth_tuning`.
  std::vector<Variant> one_thread_per_item(int64_t items, bool is_worth_tuning = false) const;

  /// Copies constant data to the device. All plans of a model share one copy, through the weight
  /// cache. The second form calls `make` only if nothing is cached under `key`.
  std::shared_ptr<const BufferSlice> upload(std::span<const std::byte> bytes);
  std::shared_ptr<const BufferSlice> upload(Digest key, const std::function<Bytes()>& make);
  /// Uploads a lookup table, and gives it to the kernel as the operand named `table`.
  void add_table(Dispatch& dispatch, std::vector<std::int32_t> words);

  /// The buffer in which kernels report bad data, such as an index that is out of range. The first
  /// call creates it.
  Value status();
  Value status_if_used() const { return status_; }

  /// Whether the node is in this partition, and has yet to be lowered.
  bool is_pending(const Node* node) const { return pending_.contains(node); }

  /// By id, the results of Copies that have no dispatch, because their reader takes the strides.
  std::unordered_map<int, StridedValue> uncopied;

  /// Lowering compiles nothing, but it avoids the programs that the driver has already refused.
  /// These say where it took another variant, and which nodes have none left.
  std::set<std::string> substitutions;
  std::map<const Node*, std::string> failures;

  const CompileContext& context;
  Device& device;
  const driver::Limits& limits;

 private:
  /// Finds a Map that can be fused after `value`: one in this partition that is the value's only
  /// reader and doesn't broadcast it. Returns the Map, or null, and the view of `value` that it
  /// reads.
  std::pair<const Node*, Value> following_map(Value value) const;
  /// Uploads the dispatch's constants, applies a variant that the device can run, and appends it.
  void push(Dispatch dispatch, const Digest& tuning_key, const std::vector<Variant>& variants);
  /// Applies the variant `choice` or, if the driver has refused that, the first that it hasn't.
  Dispatch apply_first_viable(const Dispatch& dispatch, const std::vector<Variant>& variants,
                              size_t choice);

  std::span<const Node* const> partition_;
  const VariantSelector& choose_;
  /// The nodes that have been neither lowered nor fused yet.
  std::unordered_set<const Node*> pending_;
  const Node* lowering_ = nullptr;
  /// A fused Map may have other inputs that are computed later than the node that it is fused into.
  /// So a node's dispatches are deferred until the position of the last Map fused into them.
  const Node* last_fused_ = nullptr;
  std::unordered_map<const Node*, std::vector<Dispatch>> deferred_;
  std::vector<Dispatch> made_;
  Value status_;
};

}  // namespace falconet::gpu
