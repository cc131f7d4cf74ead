#include "runtime/executor.hpp"

#include "base/footprint.hpp"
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
  for (const RuntimeValue& value : values) key_.add(*value.value_type);
  if (SharedPlan plan = plans.find(key_)) return plan;
  return make_plan(StageStart::start_of(region), values, depth);
}

SharedPlan Executor::plan_after_read(const Plan& before, RuntimeValues& values, int depth) {
  const RuntimeValue answer = std::move(values.back());
  values.pop_back();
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
  for (const RuntimeValue& value : scratch.values) key_.add(*value.value_type);
  move_tail(scratch.values, 0, values);
  if (SharedPlan plan = plans.find(key_)) return plan;
  return make_plan(terminator.next, values, depth);
}

SharedPlan Executor::make_plan(const StageStart& start, const RuntimeValues& values, int depth) {
  const int64_t kept_before = bytes_kept_by_this_thread();
  StageRequest request{start, {}, model_.source.states.size(), depth};
  request.arguments.reserve(values.size());
  for (const RuntimeValue& value : values) request.arguments.push_back(*value.value_type);
  auto plan = std::make_shared<Plan>(planner.make(request));
  // The cache must know how much memory this plan added. A stage's first plan packs the weights,
  // which later plans share, so those don't count. Whatever a later plan adds depends on its
  // shapes, as a folded mask does, and counts.
  const bool is_first = planned_starts_.emplace(start.region, start.next_operator).second;
  const int64_t added = std::max<int64_t>(bytes_kept_by_this_thread() - kept_before, 0);
  plans.insert(key_, plan, is_first ? 0 : added);
  return plan;
}

void Executor::execute(Plan& plan, RuntimeValues& values, Destination* destination) {
  const std::vector<StageResult>& results = plan.terminator.results;
  outputs_.resize(plan.output_sizes.size());
  if (destination != nullptr) {
    for (size_t i = 0; i < results.size() - model_.source.states.size(); ++i) {
      std::byte* const address = destination->place(i, *results[i].value_type);
      if (address != nullptr && results[i].output >= 0) {
        outputs_[results[i].output] = Buffer::borrowed(address);
      }
    }
  }
  output_addresses_.clear();
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i].data() == nullptr) outputs_[i] = pool.take(plan.output_sizes[i]);
    output_addresses_.push_back(outputs_[i].data());
  }
  input_addresses_.clear();
  for (const RuntimeValue& value : values) {
    if (value.value_type->kind == ValueType::Kind::tensor)
      input_addresses_.push_back(value.buffer.data());
  }

  for (const Bytes& input : plan.shape_inputs) input_addresses_.push_back(input.data());

  if (observer) observer(plan, input_addresses_);
  trimmer.note_arena_size(plan.executable.arena_size());
  plan.executable.run(input_addresses_, output_addresses_, workspace);

  for (const StageResult& result : results) {
    RuntimeValue& value = results_.emplace_back(RuntimeValue{result.value_type, {}});
    if (result.output >= 0) value.buffer = outputs_[result.output];
    if (result.argument >= 0) value.buffer = values[result.argument].buffer;
  }
  outputs_.clear();
  values.clear();
  move_tail(results_, 0, values);
}

}  // namespace falconet
