#include "runtime/session_state.hpp"

#include <algorithm>
#include <cstring>

#include "runtime/ports.hpp"

namespace falconet {
namespace {

[[noreturn]] void refuse_tie(const TensorInfo& input, const TensorInfo& output,
                             const std::string& reason) {
  fail(Error::Kind::invalid_argument, "input '{}' can't be fed from output '{}': {}", input.name,
       output.name, reason);
}

/// Whether two shapes can be equal. A negative extent is open.
template <class Extents>
bool can_be_equal(const Shape& declared, const Extents& other) {
  return std::ranges::equal(declared, other,
                            [](int64_t a, int64_t b) { return a < 0 || b < 0 || a == b; });
}

void check_tie(const TensorInfo& input, const TensorInfo& output) {
  if (!input.shape) refuse_tie(input, output, "the model declares no shape for it to start with");
  if (input.dtype != output.dtype) {
    refuse_tie(input, output, text("one is {}, the other {}", input.dtype, output.dtype));
  }
  if (is_fixed(input) && is_fixed(output) && input.shape != output.shape) {
    refuse_tie(input, output,
               text("one has the shape {}, the other {}", *input.shape, *output.shape));
  }
}

bool holds_tensor(const RuntimeValue& value) {
  return value.value_type->kind == ValueType::Kind::tensor;
}

std::shared_ptr<const ValueType> shared_tensor_type(Type type) {
  return std::make_shared<const ValueType>(ValueType::tensor(std::move(type)));
}

/// Real zeros, which for a quantised type are its zero point.
RuntimeValue zeros_of(std::shared_ptr<const ValueType> value_type, BufferPool& pool) {
  const Type& type = value_type->type;
  Buffer buffer = pool.take(type.byte_size());
  std::memset(buffer.data(), 0, type.byte_size());
  for (int64_t i = type.is_quantised() ? type.size() : SymInt(0); i-- > 0;) {
    store_integer(buffer.data(), type.dtype, i, type.zero_point());
  }
  return {.value_type = std::move(value_type), .buffer = std::move(buffer), .is_exclusive = true};
}

/// The axis along which `after` is longer, if that is all that differs. Otherwise -1.
int axis_of_growth(const SymShape& before, const SymShape& after) {
  if (before.size() != after.size()) return -1;
  const auto [old_extent, new_extent] = std::ranges::mismatch(before, after);
  const bool has_grown = old_extent != before.end() && *old_extent < *new_extent &&
                         std::equal(old_extent + 1, before.end(), new_extent + 1);
  return has_grown ? static_cast<int>(old_extent - before.begin()) : -1;
}

/// Keeps the first `length` rows along an axis. No element moves unless the value has room to grow
/// along another axis.
void shorten(RuntimeValue& value, int axis, int64_t length, Executor& executor) {
  Type type = value.value_type->type;
  const size_t size = value.byte_size();
  const auto count = static_cast<size_t>(element_count(type.shape, 0, axis));
  if (size > 0 && value.lanes.count != count) {
    value.make_dense(executor.pool, executor.device_pool);
    value.lanes = {count, size / count};
  }
  // The next rows would replace ones that a borrower may still read.
  if (value.is_lent()) value.is_exclusive = false;
  type.shape[axis] = length;
  value.value_type = shared_tensor_type(std::move(type));
}

}  // namespace

SessionState::Checkpoint::Checkpoint(SessionState& state)
    : state_(state), entries_(state.entries_), journal_size_(state.finished_journal_size_) {
  ++state_.checkpoints_;
}

SessionState::Checkpoint::~Checkpoint() {
  try {
    restore();
  } catch (const std::exception&) {
    // The journal keeps what is left to undo, so the state's next reader tries again, or reports
    // it.
  }
  --state_.checkpoints_;
}

void SessionState::Checkpoint::restore() {
  state_.finished_journal_size_ = journal_size_;
  std::ranges::copy(entries_, state_.entries_.begin());
  state_.finish_undoing();
}

SessionState::SessionState(Model model, const std::map<std::string, std::string>& ties,
                           Executor& executor)
    : model_(std::move(model)),
      executor_(executor),
      own_count_(model_.impl()->source.states.size()) {
  for (const StateInfo& state : model_.impl()->source.states) names_.push_back(state.name);
  for (const auto& [input, output] : ties) {
    const Tie tie{model_.input_index(input), model_.output_index(output)};
    const TensorInfo& info = model_.inputs()[tie.input];
    check_tie(info, model_.outputs()[tie.output]);
    if (std::ranges::find(ties_, tie.input, &Tie::input) != ties_.end()) {
      fail(Error::Kind::invalid_argument, "input '{}' is tied twice, by its two names", info.name);
    }
    ties_.push_back(tie);
  }
  std::ranges::sort(ties_, {}, &Tie::input);
  for (const Tie& tie : ties_) {
    names_.push_back(model_.inputs()[tie.input].name);
    executor_.tied_outputs.push_back(tie.output);
  }
}

void SessionState::initialise() {
  const ImportedModel& source = model_.impl()->source;
  const RuntimeValue absent{std::make_shared<const ValueType>(), {}};
  RuntimeValues own;
  for (const StateInfo& state : source.states) {
    if (!state.initial) {
      own.push_back(absent);
      continue;
    }
    const Bytes bytes = state.initial->bytes();
    require(bytes.size() == state.type.byte_size(), "the state '{}' of {} starts with {} bytes",
            state.name, state.type, bytes.size());
    own.push_back(
        {shared_tensor_type(state.type), executor_.pool.copy_of(bytes.data(), bytes.size())});
  }
  if (source.initialiser) executor_.run(*source.initialiser, own, nullptr);
  for (const RuntimeValue& value : own) initial_.push_back({value});
  for (const Tie& tie : ties_) {
    const TensorInfo& info = model_.inputs()[tie.input];
    Entry& entry = initial_.emplace_back(Entry{absent, declared_growing_axis(model_, tie)});
    if (!is_fixed(info)) continue;
    entry.value = zeros_of(shared_tensor_type(type_of(info, *info.shape)), executor_.pool);
  }
  reset();
}

void SessionState::reset() {
  next_ = initial_;
  for (Entry& entry : next_) {
    if (holds_tensor(entry.value)) entry.value.move_to_new_buffer({}, executor_.pool);
  }
  entries_ = next_;
  updates_in_place_ = true;
  next_.clear();
}

bool SessionState::is_tied_output(size_t output) const {
  return std::ranges::find(ties_, output, &Tie::output) != ties_.end();
}

const TensorInfo& SessionState::input_of(size_t entry) const {
  return model_.inputs()[ties_[entry - own_count_].input];
}

bool SessionState::has_unassigned_variable() const {
  return !std::ranges::all_of(std::span(entries_).first(own_count_), holds_tensor, &Entry::value);
}

bool SessionState::has_unshaped_tie() const {
  return !std::ranges::all_of(std::span(entries_).subspan(own_count_), holds_tensor, &Entry::value);
}

/// Most models' shapes follow from specialising alone, at least once the caller's small inputs are
/// taken as constants. Any other is run on zeros.
std::optional<std::vector<SymShape>> SessionState::probe(const RuntimeValues& inputs,
                                                         const std::vector<SymShape>& shapes) {
  const Region& main = *model_.impl()->source.main;
  RuntimeValues values = inputs;
  supply_ties(values);
  supply_own(values);
  std::vector<SymShape> outputs;
  try {
    std::vector<ValueType> arguments;
    for (RuntimeValue& value : values) {
      arguments.push_back(*value.value_type);
      value.is_state = false;
    }
    for (const Tie& tie : ties_) {
      if (holds_tensor(values[tie.input])) continue;
      const Type type = type_of(model_.inputs()[tie.input], shapes[tie.input].hints());
      arguments[tie.input] = ValueType::tensor({type.element(), shapes[tie.input]});
      values[tie.input] = zeros_of(shared_tensor_type(type), executor_.pool);
    }
    const auto is_whole = [&] {
      const Stage stage =
          specialise(StageStart::start_of(main), arguments, own_count_, 0, evaluate);
      if (stage.terminator.kind != StageTerminator::Kind::finished) return false;
      for (const Tie& tie : ties_) {
        outputs.push_back(stage.terminator.results[tie.output].value_type->type.shape);
      }
      return true;
    };
    if (is_whole()) return outputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool is_tied = std::ranges::find(ties_, i, &Tie::input) != ties_.end();
      if (is_tied || !holds_tensor(values[i]) || values[i].byte_size() > Constant::small_size) {
        continue;
      }
      arguments[i].kind = ValueType::Kind::constant;
      arguments[i].constant = Constant::stored(
          Bytes::copy_of(values[i].on_host(executor_.pool), values[i].byte_size()));
    }
    if (is_whole()) return outputs;
    executor_.run_unobserved(main, values);
    for (const Tie& tie : ties_) outputs.push_back(values[tie.output].value_type->type.shape);
  } catch (const Error& error) {
    const Error::Kind kind = error.kind();
    if (kind != Error::Kind::invalid_model && kind != Error::Kind::invalid_argument) throw;
    return std::nullopt;
  }
  return outputs;
}

const SessionState::Choice& SessionState::choice_for(const RuntimeValues& inputs) {
  const auto known_value = [&](size_t input) -> const RuntimeValue& {
    const auto tie = std::ranges::find(ties_, input, &Tie::input);
    return tie == ties_.end() ? inputs[input] : entries_[own_count_ + (tie - ties_.begin())].value;
  };
  known_extents_.clear();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const SymShape& shape = known_value(i).value_type->type.shape;
    known_extents_.push_back(holds_tensor(known_value(i)) ? std::ssize(shape) : -1);
    known_extents_.insert(known_extents_.end(), shape.begin(), shape.end());
  }
  const auto found = std::ranges::find(choices_, known_extents_, &Choice::known_extents);
  if (found != choices_.end()) return *found;

  std::vector<std::optional<Shape>> known(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (holds_tensor(known_value(i))) known[i] = Shape(known_value(i).value_type->type.shape);
  }
  const std::vector<TieShape> chosen = choose_tie_shapes(
      model_, ties_, known, [&](const std::vector<SymShape>& it) { return probe(inputs, it); });
  Choice choice{.known_extents = known_extents_};
  for (size_t i = 0; i < ties_.size(); ++i) {
    choice.value_types.push_back(
        shared_tensor_type(type_of(input_of(own_count_ + i), chosen[i].shape)));
    choice.growing_axes.push_back(chosen[i].growing_axis);
  }
  constexpr size_t max_choices = 64;
  if (choices_.size() == max_choices) choices_.erase(choices_.begin());
  return choices_.emplace_back(std::move(choice));
}

void SessionState::shape_ties(const RuntimeValues& inputs) {
  const Choice& choice = choice_for(inputs);
  for (size_t tie = 0; tie < ties_.size(); ++tie) {
    const size_t index = own_count_ + tie;
    if (holds_tensor(entries_[index].value)) continue;
    newly_shaped_.push_back(index);
    entries_[index] = {zeros_of(choice.value_types[tie], executor_.pool), choice.growing_axes[tie]};
  }
}

RuntimeValue SessionState::argument_of(const Entry& entry) const {
  RuntimeValue value = entry.value;
  value.is_state = updates_in_place_ && executor_.can_update_in_place();
  value.is_resident = executor_.can_keep_on_device();
  return value;
}

void SessionState::supply_ties(RuntimeValues& inputs) const {
  for (size_t tie = 0; tie < ties_.size(); ++tie) {
    inputs[ties_[tie].input] = argument_of(entries_[own_count_ + tie]);
  }
}

void SessionState::supply_own(RuntimeValues& arguments) const {
  for (size_t i = 0; i < own_count_; ++i) arguments.push_back(argument_of(entries_[i]));
}

void SessionState::check_ties(const RuntimeValues& results) const {
  const ImportedModel& source = model_.impl()->source;
  for (const Tie& tie : ties_) {
    const TensorInfo& input = model_.inputs()[tie.input];
    const Type& type = results[tie.output].value_type->type;
    const bool may_resize = source.resizable || source.resizable_batch;
    const bool suits = may_resize ? input.shape->size() == type.shape.size()
                                  : can_be_equal(*input.shape, type.shape);
    if (suits && type.dtype == input.dtype) continue;
    refuse_tie(input, model_.outputs()[tie.output],
               text("the input is {}{}, but the output came out as {}{}", input.dtype, *input.shape,
                    type.dtype, type.shape));
  }
}

void SessionState::advance(const RuntimeValues& results, bool has_ties) {
  next_.clear();
  const auto keep = [&](const RuntimeValue& value) -> RuntimeValue& {
    const Entry& before = entries_[next_.size()];
    const SymShape& shape = value.value_type->type.shape;
    int axis = axis_of_growth(before.value.value_type->type.shape, shape);
    if (axis < 0 && before.growing_axis < std::ssize(shape)) axis = before.growing_axis;
    RuntimeValue& kept = next_.emplace_back(Entry{value, axis}).value;
    if (kept.is_borrowed()) kept.move_to_new_buffer({}, executor_.pool);
    return kept;
  };
  for (const RuntimeValue& value : std::span(results).last(own_count_)) keep(value);
  for (const Tie& tie : std::span(ties_).first(has_ties ? ties_.size() : 0)) {
    RuntimeValue& kept = keep(results[tie.output]);
    if (std::ranges::count(ties_, tie.output, &Tie::output) > 1) kept.is_exclusive = false;
  }
  std::ranges::move(next_, entries_.begin());
  next_.clear();
  newly_shaped_.clear();
  if (checkpoints_ == 0) executor_.clear_journal();
  finished_journal_size_ = executor_.journal_size();
}

void SessionState::abandon_run() {
  for (const size_t index : newly_shaped_) entries_[index] = initial_[index];
  newly_shaped_.clear();
  finish_undoing();
}

size_t SessionState::index_of(std::string_view name) const {
  for (size_t tie = 0; tie < ties_.size(); ++tie) {
    const Port& port = model_.impl()->source.inputs[ties_[tie].input];
    if (port.info.name == name || (!name.empty() && port.alias == name)) return own_count_ + tie;
  }
  const auto found = std::ranges::find(names_, name);
  if (found != names_.end()) return found - names_.begin();
  if (names_.empty()) {
    fail(Error::Kind::invalid_argument,
         "there is no state named '{}': the model has no variables, and the option `state` ties no "
         "input",
         name);
  }
  fail(Error::Kind::invalid_argument,
       "there is no state named '{}': `state_names` lists the {} that there are, such as '{}'",
       name, names_.size(), names_.back());
}

Tensor SessionState::get(std::string_view name) const {
  const size_t index = index_of(name);
  finish_undoing();
  const RuntimeValue& value = entries_[index].value;
  if (holds_tensor(value)) return LentValue(value).to_tensor();
  if (index < own_count_) {
    fail(Error::Kind::invalid_argument, "the variable '{}' has no value until a run assigns it one",
         name);
  }
  Shape shape = *input_of(index).shape;
  for (int64_t& extent : shape) extent = std::max<int64_t>(extent, 0);
  return {input_of(index).dtype, std::move(shape)};
}

void SessionState::set(std::string_view name, const Tensor& tensor) {
  const size_t index = index_of(name);
  Entry& entry = entries_[index];
  const ImportedModel& source = model_.impl()->source;
  Type type(tensor.dtype(), tensor.shape());
  if (index >= own_count_) {
    check_input(input_of(index), tensor, source);
    type = type_of(input_of(index), tensor.shape());
  } else if (holds_tensor(entry.value)) {
    // A variable declares no open dimensions, but it may have been seen to grow.
    const Type& present = entry.value.value_type->type;
    Shape allowed = present.shape;
    if (entry.growing_axis >= 0) allowed[entry.growing_axis] = -1;
    if (tensor.dtype() != present.dtype || !can_be_equal(allowed, tensor.shape())) {
      fail(Error::Kind::invalid_argument, "the variable '{}' is {}{}, but the value is {}{}", name,
           present.dtype, allowed, tensor.dtype(), tensor.shape());
    }
    type.quantisation = present.quantisation;
  }
  if (!tensor) fail(Error::Kind::invalid_argument, "the value for '{}' has no storage", name);
  type.verify();
  entry.value = {.value_type = shared_tensor_type(std::move(type)),
                 .buffer = executor_.pool.copy_of(tensor.data(), tensor.byte_size()),
                 .is_exclusive = true};
}

void SessionState::truncate(int64_t length) {
  finish_undoing();
  std::vector<Entry> next = entries_;
  bool has_cache = false;
  for (size_t i = 0; i < next.size(); ++i) {
    auto& [value, axis] = next[i];
    if (axis < 0) continue;
    has_cache = true;
    const int64_t held = holds_tensor(value) ? value.value_type->type.shape[axis] : SymInt(0);
    if (length < 0 || length > held) {
      fail(Error::Kind::invalid_argument, "'{}' holds {} rows, so it can't be truncated to {}",
           names_[i], held, length);
    }
    if (length < held) shorten(value, axis, length, executor_);
  }
  if (!has_cache) {
    fail(Error::Kind::invalid_argument,
         "no state is known to grow from run to run, so there is no cache to truncate; run the "
         "model first, or use `set_state`");
  }
  entries_ = std::move(next);
}

SessionState::Lent SessionState::lend() const {
  finish_undoing();
  Lent lent;
  for (const Entry& entry : entries_) {
    lent.values.emplace_back(entry.value);
    lent.growing_axes.push_back(entry.growing_axis);
  }
  return lent;
}

void SessionState::check_matches(const SessionState& other) const {
  if (model_.impl() != other.model_.impl() || names_ != other.names_) {
    fail(Error::Kind::invalid_argument,
         "state can be copied only between sessions of one Model object that tie the same inputs");
  }
}

void SessionState::assign(const Lent& lent) {
  std::vector<Entry> next;
  for (size_t i = 0; i < lent.values.size(); ++i) {
    next.push_back(
        {lent.values[i].copy_into(executor_.pool, executor_.device_pool), lent.growing_axes[i]});
  }
  entries_ = std::move(next);
}

}  // namespace falconet
