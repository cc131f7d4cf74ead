#include "runtime/plan/executable.hpp"

#include <algorithm>
#include <unordered_set>

#include "backends/arena_plan.hpp"
#include "base/call_context.hpp"
#include "base/footprint.hpp"
#include "base/sizes.hpp"
#include "ops/movement/in_place.hpp"

namespace falconet {
namespace {

// Allowances for what isn't measured: a kernel's own object, and a dispatch's arguments and its
// share of a driver's recording.
constexpr size_t kernel_footprint = 256;
constexpr size_t dispatch_footprint = 4096;

/// A model whose weights outgrow the caches evicts its own kernels' objects in each run, and a
/// small step would spend most of its time waiting for them. So they are fetched this many steps
/// early.
constexpr size_t prefetched_calls = 3;

void prefetch_kernel(const Kernel* kernel) {
  for (size_t offset = 0; offset < kernel_footprint; offset += 64) {
    __builtin_prefetch(reinterpret_cast<const std::byte*>(kernel) + offset, 0, 2);
  }
}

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

std::vector<Whereabouts> whereabouts_of(const Graph& graph, const MemoryPlan& plan) {
  if (std::ranges::all_of(plan.steps, [](const Step& it) { return it.residents.empty(); }))
    return {};
  std::vector<Whereabouts> slots(graph.inputs().size() + graph.outputs.size());
  for (const Step& step : plan.steps) {
    for (const Resident& it : step.residents)
      slots[it.slot] = {.on_device = true, .on_host = false};
  }
  for (const Step& step : plan.steps) {
    std::unordered_set<int> resident_ids;
    for (const Resident& it : step.residents) resident_ids.insert(it.value.id());
    for (const Values* operands : {&step.inputs, &step.outputs}) {
      for (const Value& value : *operands) {
        if (!value || value.is_constant() || resident_ids.contains(value.id())) continue;
        const auto [space, index, offset] = plan.locations[value.id()];
        if (space == Location::Space::input) slots[index].on_host = true;
        if (space == Location::Space::output) slots[graph.inputs().size() + index].on_host = true;
      }
    }
  }
  return slots;
}

}  // namespace

void refuse_oversized_tensor(size_t size) {
  if (size > limits().memory) check_room(static_cast<double>(size));
}

Executable Executable::compile(Graph& graph, Placement& placement, WeightCache& weights,
                               const Workspace& workspace, const Residency& residency) {
  const Uses uses(graph);
  for (const Node* node : uses.live_nodes()) {
    for (const Value& output : node->outputs) refuse_oversized_tensor(output.type().byte_size());
  }
  const std::vector<Resident> residents = residents_of(graph, residency);
  const CompileContext context{graph, uses, weights, workspace.shares, residents};
  const DenormalUsers denormal_users(uses, weights);
  Placement::Compiled compiled = placement.compile(context, denormal_users);
  return {plan_memory(graph, std::move(compiled.steps)), compiled.denormals, context, true,
          workspace.threads};
}

Executable::Executable(MemoryPlan plan, Denormals denormals, const CompileContext& context,
                       bool describes_steps, int threads)
    : input_uses_(input_uses_of(context.graph, context.uses)),
      tensors_size_(plan.arena_size),
      arena_size_(plan.arena_size),
      denormals_(denormals) {
  Tables tables{.whereabouts = whereabouts_of(context.graph, plan)};
  if (describes_steps) {
    tables.steps = describe_steps(plan.steps, context.graph, context.uses);
  } else {
    tables.steps.reserve(plan.steps.size());
    for (Step& step : plan.steps) tables.steps.push_back({.origins = std::move(step.origins)});
  }
  calls_.reserve(plan.steps.size());
  tables.kernels.reserve(plan.steps.size());
  size_t has_upcoming = 0;
  for (Step& step : plan.steps) {
    for (; !step.streamed_weights.empty() && has_upcoming < calls_.size(); ++has_upcoming) {
      calls_[has_upcoming].upcoming = step.streamed_weights;
    }
    const auto first = static_cast<uint32_t>(addresses_.size());
    for (const Value& input : step.inputs) add_operand(input, plan, context.weights, tables);
    for (const Value& output : step.outputs) add_operand(output, plan, context.weights, tables);
    calls_.push_back(
        {step.kernel.get(), step.tasks, first, static_cast<uint32_t>(first + step.inputs.size())});
    account_for(step, threads);
    tables.kernels.push_back(std::move(step.kernel));
  }
  footprint_ += footprint_of(tables.steps) +
                tables.constants.size() * (sizeof(Bytes) + 2 * allocation_overhead) +
                heap_bytes(calls_, input_uses_, addresses_, tables.in_arena, tables.in_buffers,
                           tables.kernels, tables.constants, tables.whereabouts);
  tables_ = std::make_shared<const Tables>(std::move(tables));
}

Executable Executable::copy_for(const Graph& graph, const Uses& uses) const {
  Executable copy = *this;
  copy.input_uses_ = input_uses_of(graph, uses);
  copy.footprint_ = heap_bytes(copy.calls_, copy.input_uses_, copy.addresses_);
  return copy;
}

void Executable::replace_kernel(size_t position, std::span<const size_t> twins, Step&& step,
                                int threads) {
  const auto replace = [&](size_t at) {
    calls_[at].kernel = step.kernel.get();
    calls_[at].tasks = step.tasks;
  };
  replace(position);
  std::ranges::for_each(twins, replace);
  account_for(step, threads);
  replaced_kernels_.push_back(std::move(step.kernel));
}

void Executable::account_for(const Step& step, int threads) {
  has_parallel_steps_ |= step.tasks > 1 && threads > 1;
  footprint_ += kernel_footprint + step.table_bytes + step.device_memory +
                step.parts.size() * dispatch_footprint;
  if (step.scratch_size <= scratch_size_) return;
  const int64_t scratch = round_up(static_cast<int64_t>(step.scratch_size), arena_alignment);
  arena_size_ =
      addressable(checked_add(static_cast<int64_t>(tensors_size_), checked_mul(scratch, threads)));
  scratch_size_ = static_cast<size_t>(scratch);
}

void Executable::add_operand(Value value, const MemoryPlan& plan, WeightCache& weights,
                             Tables& tables) {
  std::byte*& address = addresses_.emplace_back();
  if (!value) return;
  if (!value.is_constant()) {
    const Location& location = plan.locations[value.id()];
    auto& relocations =
        location.space == Location::Space::arena ? tables.in_arena : tables.in_buffers;
    relocations.push_back({addresses_.size() - 1, location});
    return;
  }
  std::shared_ptr<const Bytes> bytes = weights.bytes_of(*value.constant());
  // A constant may have been stored as narrower elements than those it is read as.
  if (reinterpret_cast<uintptr_t>(bytes->data()) % size_of(value.dtype()) != 0) {
    bytes = std::make_shared<const Bytes>(Bytes::copy_of(bytes->data(), bytes->size()));
  }
  address = bytes->data();
  tables.constants.push_back(std::move(bytes));
}

void Executable::bind(std::span<std::byte* const> inputs, std::span<std::byte* const> outputs,
                      Bytes& arena) {
  if (arena.data() == nullptr || arena.size() < arena_size_) {
    arena = {};  // Or both would count towards the peak.
    arena = Bytes::allocate(arena_size_);
  }
  if (bound_arena_ != arena.data()) {
    bound_arena_ = arena.data();
    for (const auto& [entry, location] : tables_->in_arena) {
      addresses_[entry] = arena.data() + location.offset;
    }
  }
  for (const auto& [entry, location] : tables_->in_buffers) {
    const auto& buffers = location.space == Location::Space::input ? inputs : outputs;
    addresses_[entry] = buffers[location.index] + location.offset;
  }
}

void Executable::run(std::span<std::byte* const> inputs, std::span<std::byte* const> outputs,
                     Workspace& workspace, std::span<DeviceMemory* const> residents) {
  if (calls_.empty()) return;
  bind(inputs, outputs, workspace.arena);
  std::byte* const* const addresses = addresses_.data();
  std::byte* const scratch = workspace.arena.data() + tensors_size_;
  const CallContext* const context = CallContext::current();
  // An observer times the steps as they were planned.
  const bool tries_threads = has_parallel_steps_ && !workspace.observer;
  const bool runs_alone = tries_threads && threading_.runs_alone();
  const auto now = [is_timing = tries_threads && threading_.is_timing()] {
    return is_timing ? std::chrono::steady_clock::now() : std::chrono::steady_clock::time_point();
  };
  const auto run_start = now();
  const auto execute = [&](const KernelCall& call) {
    Buffers buffers{addresses + call.inputs, addresses + call.outputs, scratch, residents.data()};
    if (call.tasks == 1 || runs_alone) {
      for (int64_t task = 0; task < call.tasks; ++task) call.kernel->run(buffers, task);
    } else {
      workspace.team.for_each(
          call.tasks,
          [buffers, context, kernel = call.kernel, stride = scratch_size_](int64_t task,
                                                                           int thread) {
            const CallContext::WorkerScope worker_scope(context);
            if (should_stop()) return;
            kernel->run({buffers.inputs, buffers.outputs, buffers.scratch + thread * stride}, task);
          },
          call.upcoming);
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
      for (; next < count; ++next) {
        prefetch_kernel(calls_[std::min(next + prefetched_calls, count - 1)].kernel);
        execute(calls_[next]);
      }
    }
    for (; next < count; ++next) {
      const KernelCall& call = calls_[next];
      const Buffers buffers{addresses + call.inputs, addresses + call.outputs, scratch,
                            residents.data()};
      std::vector<PartTime> part_times(workspace.times_parts ? steps()[next].parts.size() : 0);
      const auto start = std::chrono::steady_clock::now();
      part_times.empty() ? execute(call) : call.kernel->run_timed(buffers, part_times);
      const auto duration = std::chrono::steady_clock::now() - start;
      workspace.observer({steps()[next], buffers.outputs, start, duration, part_times});
    }
  } catch (const Error& error) {
    fail(error.kind(), "layer {}: {}", names_of(steps()[next].origins), error.what());
  }
  if (tries_threads) threading_.finish_run(now() - run_start);
}

}  // namespace falconet
