#pragma once

// Turning the nodes of a partition into dispatches.

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "backends/backend.hpp"
#include "backends/gpu/dispatch.hpp"

namespace falconet::gpu {

using Refusal = std::optional<std::string>;

/// The most turns of one thread's loop. lavapipe silently ends a thread's loops after 65,535 in
/// all, and on real GPUs a long one risks the watchdog.
constexpr int64_t max_turns = 1 << 14;

/// Picks one of a dispatch's variants, of which the first is the default. `shape` stands for what
/// decides which is fastest.
using Chooser = std::function<size_t(const Dispatch& dispatch, const Digest& shape,
                                     std::span<const Variant> variants)>;

class Lowering {
 public:
  Lowering(std::span<const Node* const> partition, const CompileContext& context, Device& device,
           const driver::Limits& limits, const Chooser& choose);

  /// Calls `lower` for each node that hasn't been fused into another.
  std::vector<Dispatch> run(void (*lower)(const Node&, Lowering&));

  /// Adds a dispatch whose kernel gives the node's output, and fuses the Maps that follow into it.
  void add_with_maps(Dispatch dispatch, const Node& node, const std::vector<Variant>& variants);
  /// The same for a result that no Map reads.
  void add(Dispatch dispatch, Value result, const std::vector<Variant>& variants);
  /// Adds a dispatch whose kernel stores the bits of `result` itself, as elements of `dtype`.
  void add_raw(Dispatch dispatch, Value result, DType dtype, const std::vector<Variant>& variants);

  /// The threads in a group, for a kernel that can have any power of two.
  int group_size() const;
  /// The variants of a kernel whose threads work alone.
  std::vector<Variant> one_thread_each(int64_t items, bool is_worth_tuning = false) const;

  /// These bytes on the device, shared by all plans of the model.
  std::shared_ptr<const Storage> upload(std::span<const std::byte> bytes);
  std::shared_ptr<const Storage> upload(Digest key, const std::function<Bytes()>& make);
  /// Gives the kernel an operand named `table`.
  void add_table(Dispatch& dispatch, std::vector<std::int32_t> words);

  /// Where kernels report an index that is out of range. It is made when it is first asked for.
  Value status();
  Value status_if_used() const { return status_; }

  const CompileContext& context;
  Device& device;
  const driver::Limits& limits;

 private:
  /// The Map in this partition that alone reads `value`, element for element, and what it knows
  /// the value as.
  std::pair<const Node*, Value> following_map(Value value) const;
  void push(Dispatch dispatch, const Digest& shape, const std::vector<Variant>& variants);

  std::span<const Node* const> partition_;
  const Chooser& choose_;
  std::unordered_set<const Node*> pending_;
  /// A dispatch runs where the last node in it would have, when all its inputs are there.
  const Node* last_fused_ = nullptr;
  std::unordered_map<const Node*, std::vector<Dispatch>> waiting_;
  std::vector<Dispatch> made_;
  Value status_;
};

}  // namespace falconet::gpu
