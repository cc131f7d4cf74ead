#include "runtime/plan/executable.hpp"

#include <algorithm>

#include "backends/arena_plan.hpp"
#include "base/call_context.hpp"
#include "base/footprint.hpp"
#include "ops/movement/in_place.hpp"

namespace falconet {
namespace {

// Allowances for what isn't measured: a kernel's own object, and a dispatch's arguments and its
// share of a driver's recording.
constexpr size_t kernel_footprint = 256;
constexpr size_t dispatch_footprint = 4096;

size_t footprint_of(const std::vector<StepInfo>& steps) {
  size_t bytes = heap_bytes(steps);
  for (const StepInfo& step : steps) {
    bytes += heap_bytes(step.name, step.origins, step.outputs, step.type.shape) +
             footprint_of(step.parts);
  }
  return bytes;
}

std::vector<InputUse> input_uses_of(const Graph& graph, const Uses& uses) {
  const auto output_index = [&](Value value) {
    return std::ranges::find(graph.outputs, value) - graph.outputs.begin();
  };
  std::vector<InputUse> input_uses;
  for (Value value : graph.inputs()) {
    InputUse& use = input_uses.emplace_back(InputUse{.is_read = uses.is_used(value)});
    const Node* node = uses.sole_reader(value);
    while (node != nullptr && node->op->is_view())
      node = uses.sole_reader(value = node->outputs[0]);
    if (node == nullptr || node->inputs[0] != value) continue;
    if (const auto* append = node->as<ops::Append>()) {
      const auto count = static_cast<size_t>(element_count(value.shape(), 0, append->axis));
      use.update = InPlaceUpdate{.lanes = {count, value.type().byte_size() / count}};
    } else if (node->as<ops::Overwrite>()) {
      use.update = InPlaceUpdate{.journal = static_cast<int>(output_index(node->outputs[1]))};
    }
    if (use.update) use.update->output = output_index(node->outputs[0]);
  }
  return input_uses;
}

/// Kernels build tables whose size follows their operands' extents. So a tensor that exceeds the
/// memory limit is refused before any kernel is made.
void refuse_oversized_tensors(const Uses& uses) {
  size_t largest = 0;
  for (const Node* node : uses.live_nodes()) {
    for (const Value& output : node->outputs)
      largest = std::max(largest, output.type().byte_size());
  }
  if (largest > limits().memory) check_room(static_cast<double>(largest));
}

}  // namespace

Executable::Executable(Graph& graph, Placement& placement, WeightCache& weights,
                       const Workspace& workspace, std::span<Carried> carried) {
  const Uses uses(graph);
  refuse_oversized_tensors(uses);
  compile({graph, uses, weights, workspace.shares, carried}, DenormalUsers(uses, weights), true,
          placement, workspace.threads);
}

Executable::Executable(Graph& graph, const Uses& uses, const DenormalUsers& denormal_users,
                       StepMemo& memo, bool describes_steps, Placement& placement,
                       WeightCache& weights, const Workspace& workspace) {
  refuse_oversized_tensors(uses);
  compile({.graph = graph,
           .uses = uses,
           .weights = weights,
           .threads = workspace.shares,
           .memo = &memo},
          denormal_users, describes_steps, placement, workspace.threads);
}

void Executable::compile(const CompileContext& context, const DenormalUsers& denormal_users,
                         bool describes_steps, Placement& placement, int threads) {
  Graph& graph = context.graph;
  const Uses& uses = context.uses;
  WeightCache& weights = context.weights;
  input_uses_ = input_uses_of(graph, uses);
  Placement::Compiled compiled = placement.compile(context, denormal_users);
  denormals_ = compiled.denormals;
  MemoryPlan plan = plan_memory(graph, std::move(compiled.steps));
  if (describes_steps) {
    steps_ = describe_steps(plan.steps, graph, uses);
  } else {
    steps_.reserve(plan.steps.size());
    for (Step& step : plan.steps) steps_.push_back({.origins = std::move(step.origins)});
  }
  calls_.reserve(plan.steps.size());
  for (Step& step : plan.steps) {
    const auto first = static_cast<uint32_t>(addresses_.size());
    for (const Value& input : step.inputs) add_operand(input, plan, weights);
    for (const Value& output : step.outputs) add_operand(output, plan, weights);
    calls_.push_back({std::move(step.kernel), step.tasks, first,
                      static_cast<uint32_t>(first + step.inputs.size())});
    scratch_size_ = std::max(scratch_size_, step.scratch_size);
    footprint_ += kernel_footprint + step.table_bytes + step.device_memory +
                  step.parts.size() * dispatch_footprint;
  }
  const int64_t scratch = round_up(static_cast<int64_t>(scratch_size_), arena_alignment);
  scratch_size_ = scratch;
  tensors_size_ = plan.arena_size;
  arena_size_ = checked_add(static_cast<int64_t>(tensors_size_), checked_mul(scratch, threads));
  footprint_ += footprint_of(steps_) +
                constants_.size() * (sizeof(Bytes) + 2 * allocation_overhead) +
                heap_bytes(calls_, input_uses_, addresses_, in_arena_, in_buffers_, constants_);
}

void Executable::add_operand(Value value, const MemoryPlan& plan, WeightCache& weights) {
  std::byte*& address = addresses_.emplace_back();
  if (!value) return;
  if (!value.is_constant()) {
    const Location& location = plan.locations[value.id()];
    auto& relocations = location.space == Location::Space::arena ? in_arena_ : in_buffers_;
    relocations.push_back({addresses_.size() - 1, location});
    return;
  }
  std::shared_ptr<const Bytes> bytes = weights.bytes_of(*value.constant());
  // A constant may have been stored as narrower elements than those it is read as.
  if (reinterpret_cast<uintptr_t>(bytes->data()) % size_of(value.dtype()) != 0) {
    bytes = std::make_shared<const Bytes>(Bytes::copy_of(bytes->data(), bytes->size()));
  }
  address = bytes->data();
  constants_.push_back(std::move(bytes));
}

void Executable::bind(std::span<std::byte* const> inputs, std::span<std::byte* const> outputs,
                      Bytes& arena) {
  if (arena.data() == nullptr || arena.size() < arena_size_) {
    arena = {};  // Or both would count towards the peak.
    arena = Bytes::allocate(arena_size_);
  }
  if (bound_arena_ != arena.data()) {
    bound_arena_ = arena.data();
    for (const auto& [entry, location] : in_arena_) {
      addresses_[entry] = arena.data() + location.offset;
    }
  }
  for (const auto& [entry, location] : in_buffers_) {
    const auto& buffers = location.space == Location::Space::input ? inputs : outputs;
    addresses_[entry] = buffers[location.index] + location.offset;
  }
}

void Executable::run(std::span<std::byte* const> inputs, std::span<std::byte* const> outputs,
                     Workspace& workspace) {
  if (calls_.empty()) return;
  bind(inputs, outputs, workspace.arena);
  std::byte* const* const addresses = addresses_.data();
  std::byte* const scratch = workspace.arena.data() + tensors_size_;
  const CallContext* const context = CallContext::current();
  const auto execute = [&](const KernelCall& call) {
    Buffers buffers{addresses + call.inputs, addresses + call.outputs, scratch};
    if (call.tasks == 1) {
      call.kernel->run(buffers, 0);
    } else {
      workspace.team.for_each(call.tasks, [buffers, context, kernel = call.kernel.get(),
                                           stride = scratch_size_](int64_t task, int thread) {
        const CallContext::WorkerScope worker_scope(context);
        if (should_stop()) return;
        kernel->run({buffers.inputs, buffers.outputs, buffers.scratch + thread * stride}, task);
      });
    }
    throw_if_stopped();
  };

  // A denormal that this stage computes may be read by a later one.
  if (denormals_ == Denormals::keep) workspace.denormals = Denormals::keep;
  const ThreadTeam::RunScope shift(workspace.team, workspace.denormals);
  const size_t count = calls_.size();
  size_t next = 0;
  try {
    if (!workspace.observer) {
      for (; next < count; ++next) execute(calls_[next]);
    }
    for (; next < count; ++next) {
      const KernelCall& call = calls_[next];
      const Buffers buffers{addresses + call.inputs, addresses + call.outputs, scratch};
      std::vector<PartTime> part_times(workspace.times_parts ? steps_[next].parts.size() : 0);
      const auto start = std::chrono::steady_clock::now();
      part_times.empty() ? execute(call) : call.kernel->run_timed(buffers, part_times);
      const auto duration = std::chrono::steady_clock::now() - start;
      workspace.observer({steps_[next], buffers.outputs, start, duration, part_times});
    }
  } catch (const Error& error) {
    fail(error.kind(), "layer {}: {}", names_of(steps_[next].origins), error.what());
  }
}

}  // namespace falconet
