#include "runtime/executor.hpp"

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

}  // namespace

Executor::Executor(Model::Impl& model, Placement backends, int threads)
    : placement(std::move(backends)),
      workspace(threads),
      planner(model.templates, model.weights, placement, workspace),
      model_(model),
      counter_type_(std::make_shared<const ValueType>(ValueType::tensor({DType::int64, {}}))) {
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
    outputs_.clear();
    results_.clear();
    for (ControlFlowScratch& scratch : control_scratch_) {
      scratch.values.clear();
      scratch.invariants.clear();
      for (StackedOutput& stack : scratch.stacks) stack.buffer = {};
    }
    plans.end_run();
    throw;
  }
  return plans.end_run();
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
    ops::undo_overwrite(journal_.back().old_rows.data(), journal_.back().target.data());
  }
}

void Executor::add_to_key(const RuntimeValues& values) {
  for (const RuntimeValue& value : values) {
    key_.add(*value.value_type);
    key_.add_flag(value.is_state);
  }
}

void Executor::release_memory() {
  plans.clear();
  planner.release_memory();
  planned_starts_.clear();
  trimmer.release_all();
}

void Executor::run_region(const Region& region, RuntimeValues& values, int depth,
                          Destination* destination) {
  SharedPlan plan = first_plan(region, values, depth);
  while (plan->terminator.kind != StageTerminator::Kind::finished) {
    execute(*plan, values, nullptr);
    plan = plan->terminator.kind == StageTerminator::Kind::read
               ? plan_after_read(*plan, values, depth)
               : plan_after_control(*plan, values, depth);
  }
  execute(*plan, values, destination);
}

SharedPlan Executor::first_plan(const Region& region, const RuntimeValues& values, int depth) {
  key_.start(region);
  add_to_key(values);
  if (SharedPlan plan = plans.find(key_)) return plan;
  return make_plan(StageStart::start_of(region), values, depth);
}

SharedPlan Executor::plan_after_read(const Plan& before, RuntimeValues& values, int depth) {
  RuntimeValue answer = std::move(values.back());
  values.pop_back();
  if (!answer.lanes.is_dense()) answer.move_to_new_buffer({}, pool);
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
  const int64_t kept_before = bytes_kept_by_this_thread();
  StageRequest request{start, {}, model_.source.states.size(), depth};
  request.arguments.reserve(values.size());
  for (const RuntimeValue& value : values) {
    if (value.is_state)
      request.state_arguments.push_back(static_cast<int>(request.arguments.size()));
    request.arguments.push_back(*value.value_type);
  }
  auto plan = std::make_shared<Plan>(planner.make(request));
  // The cache must know how much memory this plan added. A stage's first plan packs the weights,
  // which later plans share, so those don't count. Whatever a later plan adds depends on its
  // shapes, as a folded mask does, and counts.
  const bool is_first = planned_starts_.emplace(start.region, start.next_operator).second;
  const int64_t added = std::max<int64_t>(bytes_kept_by_this_thread() - kept_before, 0);
  plans.insert(key_, plan, is_first ? 0 : added);
  return plan;
}

void Executor::bind_arguments(const Plan& plan, RuntimeValues& values) {
  input_addresses_.clear();
  for (RuntimeValue& value : values) {
    if (value.value_type->kind != ValueType::Kind::tensor) continue;
    const auto& [is_read, update] = plan.executable.input_uses()[input_addresses_.size()];
    if (update) {
      // An append leaves the rows that a borrower may read as they are.
      const bool overwrites = update->journal >= 0;
      if (value.lanes != update->lanes || !value.is_exclusive ||
          (overwrites && value.buffer.is_lent()) ||
          value.buffer.capacity() < plan.output_sizes[update->output]) {
        value.move_to_new_buffer(update->lanes, pool);
      }
      outputs_[update->output] = {.buffer = value.buffer, .lanes = value.lanes};
      if (overwrites) {
        const Buffer old_rows = pool.take(plan.output_sizes[update->journal]);
        // The run may fail before the step that fills it in.
        std::memset(old_rows.data(), 0, sizeof(ops::OverwriteJournal));
        outputs_[update->journal].buffer = old_rows;
        journal_.push_back({value.buffer, old_rows});
      }
    } else if (is_read && !value.lanes.is_dense()) {
      value.move_to_new_buffer({}, pool);
    }
    input_addresses_.push_back(value.buffer.data());
  }
  for (const Bytes& input : plan.shape_inputs) input_addresses_.push_back(input.data());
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
      value.is_exclusive = sharers_of(result) == 1 && !value.buffer.is_borrowed();
    }
    value.value_type = result.value_type;
  }
  outputs_.clear();
  values.clear();
  move_tail(results_, 0, values);
}

void Executor::execute(Plan& plan, RuntimeValues& values, Destination* destination) {
  const std::vector<StageResult>& results = plan.terminator.results;
  outputs_.resize(plan.output_sizes.size());
  bind_arguments(plan, values);
  if (destination != nullptr) {
    for (size_t i = 0; i < results.size() - model_.source.states.size(); ++i) {
      std::byte* const address = destination->place(i, *results[i].value_type);
      if (address == nullptr || results[i].output < 0) continue;
      Buffer& buffer = outputs_[results[i].output].buffer;
      if (buffer.data() == nullptr) buffer = Buffer::borrowed(address);
    }
  }
  output_addresses_.clear();
  for (size_t i = 0; i < outputs_.size(); ++i) {
    Buffer& buffer = outputs_[i].buffer;
    if (buffer.data() == nullptr) buffer = pool.take(plan.output_sizes[i]);
    output_addresses_.push_back(buffer.data());
  }

  if (observer) observer(plan, input_addresses_);
  trimmer.note_arena_size(plan.executable.arena_size());
  plan.executable.run(input_addresses_, output_addresses_, workspace);
  collect_results(plan, values);
}

}  // namespace falconet
