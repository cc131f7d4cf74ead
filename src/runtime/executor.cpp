#include "runtime/executor.hpp"

#include <algorithm>
#include <cstring>

#include "base/footprint.hpp"
#include "ops/movement/in_place.hpp"

namespace falconet {
namespace {

/// Moves the values from `first` on to the end of `target`. Each list keeps its own storage.
void move_tail(RuntimeValues& source, size_t first, RuntimeValues& target) {
  for (size_t i = first; i < source.size(); ++i) target.push_back(std::move(source[i]));
  source.resize(first);
}

/// Undoes an Overwrite of a value that has just one buffer.
void put_rows_back(const std::byte* journal, const RuntimeValue& target) {
  std::vector<DeviceMemory::Piece> pieces;
  ops::undo_overwrite(journal, [&](size_t offset, std::span<const std::byte> row) {
    if (target.device_buffer) {
      pieces.push_back({offset, row});
    } else {
      std::memcpy(target.buffer.data() + offset, row.data(), row.size());
    }
  });
  if (target.device_buffer) target.device_buffer->memory->send(pieces);
}

}  // namespace

Executor::Executor(Model::Impl& model, Placement backends, int threads)
    : placement(std::move(backends)),
      workspace(threads),
      planner(model.templates, model.weights, placement, workspace),
      model_(model),
      counter_type_(std::make_shared<const ValueType>(ValueType::tensor({DType::int64, {}}))) {
  placement.model_notices = model.notices.get();
  constexpr bool yes = true;
  true_condition_ = {std::make_shared<const ValueType>(ValueType::tensor({DType::boolean, {}})),
                     pool.copy_of(&yes, sizeof(yes))};
}

bool Executor::run(const Region& region, RuntimeValues& values, Destination* destination) {
  iterations_ = 0;
  workspace.denormals = Denormals::flush;
  try {
    run_region(region, values, 0, destination);
  } catch (...) {
    drop_scratch();
    throw;
  }
  return plans.end_run();
}

void Executor::run(Plan& plan, RuntimeValues& values, Destination& destination) {
  workspace.denormals = Denormals::flush;
  try {
    execute(plan, values, &destination, 1);
  } catch (...) {
    drop_scratch();
    throw;
  }
  plans.end_run();
}

void Executor::drop_scratch() {
  outputs_.clear();
  results_.clear();
  for (ControlFlowScratch& scratch : control_scratch_) {
    scratch.values.clear();
    scratch.invariants.clear();
    for (StackedOutput& stack : scratch.stacks) stack.buffer = {};
  }
  plans.end_run();
}

void Executor::run_unobserved(const Region& region, RuntimeValues& values) {
  decltype(observer) stage_observer;
  decltype(workspace.observer) step_observer;
  const auto swap_observers = [&] {
    std::swap(stage_observer, observer);
    std::swap(step_observer, workspace.observer);
  };
  swap_observers();
  try {
    run(region, values, nullptr);
  } catch (...) {
    swap_observers();
    throw;
  }
  swap_observers();
}

void Executor::undo_overwrites(size_t kept) {
  for (; journal_.size() > kept; journal_.pop_back()) {
    put_rows_back(journal_.back().old_rows.data(), journal_.back().target);
  }
}

void Executor::add_to_key(const RuntimeValues& values) {
  const bool keeps_on_device = can_keep_on_device();
  for (const RuntimeValue& value : values) {
    key_.add(*value.value_type);
    key_.add_flag(value.is_state);
    if (keeps_on_device) key_.add_flag(value.is_resident);
  }
}

void Executor::release_memory() {
  plans.clear();
  planner.release_memory();
  planned_starts_.clear();
  trimmer.release_all();
  device_pool.trim(0);
}

void Executor::run_region(const Region& region, RuntimeValues& values, int depth,
                          Destination* destination) {
  SharedPlan plan = first_plan(region, values, depth);
  while (plan->terminator.kind != StageTerminator::Kind::finished) {
    execute(*plan, values);
    plan = plan->terminator.kind == StageTerminator::Kind::read
               ? plan_after_read(*plan, values, depth)
               : plan_after_control(*plan, values, depth);
  }
  execute(*plan, values, destination,
          plan->terminator.results.size() - model_.source.states.size());
}

SharedPlan Executor::first_plan(const Region& region, const RuntimeValues& values, int depth) {
  key_.start(region);
  add_to_key(values);
  // The keys of later stages start with this plan's number, so they cover these too.
  if (depth == 0 && !registered_outputs.empty()) {
    key_.add(std::as_bytes(std::span(registered_outputs)));
  }
  if (SharedPlan plan = plans.find(key_)) return plan;
  return make_plan(StageStart::start_of(region), values, depth);
}

SharedPlan Executor::plan_after_read(const Plan& before, RuntimeValues& values, int depth) {
  RuntimeValue answer = std::move(values.back());
  values.pop_back();
  if (!answer.lanes.is_dense() || answer.is_only_on_device()) answer.move_to_new_buffer({}, pool);
  const size_t size = answer.value_type->type.byte_size();
  key_.start(before);
  key_.add(std::span(answer.buffer.data(), size));
  if (SharedPlan plan = plans.find(key_)) return plan;
  StageStart start = before.terminator.next;
  start.answers.push_back({ValueType::Kind::constant, answer.value_type->type,
                           Constant::stored(Bytes::copy_of(answer.buffer.data(), size))});
  return make_plan(start, values, depth);
}

SharedPlan Executor::plan_after_control(const Plan& before, RuntimeValues& values, int depth) {
  const StageTerminator& terminator = before.terminator;
  if (std::ssize(control_scratch_) == depth) control_scratch_.emplace_back();
  ControlFlowScratch& scratch = control_scratch_[depth];
  move_tail(values, terminator.kept, scratch.values);
  if (std::holds_alternative<Loop>(terminator.control->action)) {
    run_loop(*terminator.control, scratch, depth);
  } else {
    run_region(*terminator.body, scratch.values, depth + 1, nullptr);
  }
  key_.start(before);
  add_to_key(scratch.values);
  move_tail(scratch.values, 0, values);
  if (SharedPlan plan = plans.find(key_)) return plan;
  return make_plan(terminator.next, values, depth);
}

SharedPlan Executor::make_plan(const StageStart& start, const RuntimeValues& values, int depth) {
  StageRequest request{start, {}, model_.source.states.size(), depth};
  if (start.region == model_.source.main.get()) request.tied_outputs = tied_outputs;
  if (depth == 0) request.registered_outputs = registered_outputs;
  request.arguments.reserve(values.size());
  for (const RuntimeValue& value : values) {
    const auto position = static_cast<int>(request.arguments.size());
    if (value.is_state) request.state_arguments.push_back(position);
    if (value.is_resident) request.resident_arguments.push_back(position);
    request.arguments.push_back(*value.value_type);
  }
  return insert_plan(key_, {start.region, start.next_operator},
                     [&] { return std::make_shared<Plan>(planner.make(request)); });
}

SharedPlan Executor::find_or_make(const PlanKey& key, const std::function<SharedPlan()>& make) {
  if (SharedPlan plan = plans.find(key)) return plan;
  return insert_plan(key, {}, make);
}

SharedPlan Executor::insert_plan(const PlanKey& key, StageId start,
                                 const std::function<SharedPlan()>& make) {
  const int64_t kept_before = bytes_kept_by_this_thread();
  SharedPlan plan;
  while (!plan) {
    try {
      plan = make();
    } catch (const LayersHandedBack&) {
      // The plug-in now refuses those layers, so each attempt leaves it fewer.
    }
  }
  // The cache must know how much memory this plan added. A stage's first plan packs the weights,
  // which later plans share, so those don't count. Whatever a later plan adds depends on its
  // shapes, as a folded mask does, and counts.
  const bool is_first = planned_starts_.insert(start).second;
  const int64_t added = std::max<int64_t>(bytes_kept_by_this_thread() - kept_before, 0);
  plans.insert(key, plan, is_first ? 0 : added);
  return plan;
}

void Executor::bind_update(const Plan& plan, const InPlaceUpdate& update, RuntimeValue& value,
                           bool on_device) {
  const size_t capacity = !on_device            ? value.buffer.capacity()
                          : value.device_buffer ? value.device_buffer->memory->size()
                                                : 0;
  // An append leaves the rows that a borrower may read as they are.
  const bool overwrites = update.journal >= 0;
  if (value.lanes != update.lanes || !value.is_exclusive || (overwrites && value.is_lent()) ||
      capacity < plan.output_sizes[update.output]) {
    on_device ? value.move_to_new_buffer(update.lanes, device_pool)
              : value.move_to_new_buffer(update.lanes, pool);
  }
  RuntimeValue& updated = outputs_[update.output];
  updated = on_device ? RuntimeValue{.device_buffer = value.device_buffer, .lanes = value.lanes}
                      : RuntimeValue{.buffer = value.buffer, .lanes = value.lanes};
  if (!overwrites) return;
  const Buffer old_rows = pool.take(plan.output_sizes[update.journal]);
  // The run may fail before the step that fills it in.
  std::memset(old_rows.data(), 0, sizeof(ops::OverwriteJournal));
  outputs_[update.journal].buffer = old_rows;
  journal_.push_back({updated, old_rows});
}

void Executor::bind_arguments(const Plan& plan, RuntimeValues& values) {
  input_addresses_.clear();
  for (RuntimeValue& value : values) {
    if (value.value_type->kind != ValueType::Kind::tensor) continue;
    const size_t slot = input_addresses_.size();
    const auto& [is_read, update] = plan.executable.input_uses()[slot];
    const auto [on_device, on_host] = plan.executable.whereabouts(slot);
    if (update) {
      bind_update(plan, *update, value, on_device);
    } else if (is_read) {
      value.make_dense(pool, device_pool);
    }
    if (on_device) residents_[slot] = value.on_device(device_pool);
    if (is_read && on_host && value.is_only_on_device() && value.is_borrowed()) {
      placement.notify_once("fetched input",
                            "an input is copied from its registered buffer in each run, since a "
                            "layer on the CPU reads it, though the first backend is a GPU");
    }
    input_addresses_.push_back(is_read && on_host ? value.on_host(pool) : value.buffer.data());
  }
  for (const Bytes& input : plan.shape_inputs) input_addresses_.push_back(input.data());
}

bool Executor::bind_on_device(const Plan& plan, Destination& destination, size_t returned) {
  const std::vector<StageResult>& results = plan.terminator.results;
  const int output = results[returned].output;
  if (output < 0 || outputs_[output].device_buffer) return false;
  const auto [on_device, on_host] = plan.executable.whereabouts(input_addresses_.size() + output);
  if (!on_device || on_host || std::ranges::count(results, output, &StageResult::output) > 1) {
    return false;
  }
  outputs_[output].device_buffer =
      destination.place_on_device(returned, *results[returned].value_type);
  return outputs_[output].device_buffer != nullptr;
}

void Executor::bind_outputs(const Plan& plan, Destination* destination, size_t returned) {
  const size_t first_slot = input_addresses_.size();
  for (size_t i = 0; destination != nullptr && i < returned; ++i) {
    if (!registered_outputs.empty() && bind_on_device(plan, *destination, i)) continue;
    const StageResult& result = plan.terminator.results[i];
    std::byte* const address = destination->place(i, *result.value_type);
    if (address == nullptr || result.output < 0) continue;
    Buffer& buffer = outputs_[result.output].buffer;
    if (buffer.data() != nullptr) continue;
    // A resident that the caller wants is fetched by the submission that computes it. It outlasts
    // the run, so it can't lie in the caller's memory.
    const bool is_resident = plan.executable.whereabouts(first_slot + result.output).on_device;
    buffer = is_resident ? pool.take(plan.output_sizes[result.output]) : Buffer::borrowed(address);
  }
  output_addresses_.clear();
  for (size_t i = 0; i < outputs_.size(); ++i) {
    RuntimeValue& output = outputs_[i];
    const auto [on_device, on_host] = plan.executable.whereabouts(first_slot + i);
    if (on_host && output.buffer.data() == nullptr) output.buffer = pool.take(plan.output_sizes[i]);
    output_addresses_.push_back(output.buffer.data());
    if (!on_device) continue;
    if (!output.device_buffer) output.device_buffer = device_pool.take(plan.output_sizes[i]);
    output.is_resident = true;
    residents_[first_slot + i] = output.device_buffer->memory.get();
  }
}

void Executor::collect_results(const Plan& plan, RuntimeValues& values) {
  const std::vector<StageResult>& results = plan.terminator.results;
  sharers_.assign(values.size() + outputs_.size(), 0);
  const auto sharers_of = [&](const StageResult& result) -> int& {
    return sharers_[result.argument >= 0 ? result.argument : values.size() + result.output];
  };
  for (const StageResult& result : results) {
    if (result.argument >= 0 || result.output >= 0) ++sharers_of(result);
  }
  for (const StageResult& result : results) {
    RuntimeValue& value = results_.emplace_back();
    if (result.argument >= 0) {
      value = values[result.argument];
      value.is_exclusive &= sharers_of(result) == 1;
    } else if (result.output >= 0) {
      value = outputs_[result.output];
      value.is_exclusive = sharers_of(result) == 1 && !value.is_borrowed();
    }
    value.value_type = result.value_type;
  }
  outputs_.clear();
  values.clear();
  move_tail(results_, 0, values);
}

void Executor::execute(Plan& plan, RuntimeValues& values, Destination* destination,
                       size_t returned) {
  outputs_.resize(plan.output_sizes.size());
  residents_.resize(plan.executable.input_uses().size() + outputs_.size());
  bind_arguments(plan, values);
  bind_outputs(plan, destination, returned);
  if (observer) observer(plan, input_addresses_);
  trimmer.note_arena_size(plan.executable.arena_size());
  plan.executable.run(input_addresses_, output_addresses_, workspace, residents_);
  collect_results(plan, values);
}

}  // namespace falconet
