#include "runtime/session_state.hpp"

#include <algorithm>
#include <cstring>

#include "runtime/ports.hpp"

namespace falconet {
namespace {

void check_tie(const TensorInfo& input, const TensorInfo& output) {
  const auto refuse = [&](const std::string& reason) {
    fail(Error::Kind::invalid_argument, "input '{}' can't be fed from output '{}': {}", input.name,
         output.name, reason);
  };
  if (!input.shape) refuse("the model declares no shape for it to start with");
  if (input.dtype != output.dtype)
    refuse(text("one is {}, the other {}", input.dtype, output.dtype));
  if (is_fixed(input) && is_fixed(output) && input.shape != output.shape) {
    refuse(text("one has the shape {}, the other {}", *input.shape, *output.shape));
  }
}

/// Real zeros, which for a quantised type are its zero point.
RuntimeValue zeros_of(Type type, BufferPool& pool) {
  Buffer buffer = pool.take(type.byte_size());
  std::memset(buffer.data(), 0, type.byte_size());
  for (int64_t i = type.is_quantised() ? type.size() : SymInt(0); i-- > 0;) {
    store_integer(buffer.data(), type.dtype, i, type.zero_point());
  }
  return {std::make_shared<const ValueType>(ValueType::tensor(std::move(type))), std::move(buffer)};
}

}  // namespace

SessionState::SessionState(Model model, const std::map<std::string, std::string>& ties,
                           BufferPool& pool)
    : model_(std::move(model)), pool_(pool), own_count_(model_.impl()->source.states.size()) {
  for (const auto& [input, output] : ties) {
    const Tie tie{model_.input_index(input), model_.output_index(output)};
    const TensorInfo& info = model_.inputs()[tie.input];
    check_tie(info, model_.outputs()[tie.output]);
    if (std::ranges::find(ties_, tie.input, &Tie::input) != ties_.end()) {
      fail(Error::Kind::invalid_argument, "input '{}' is tied twice, by its two names", info.name);
    }
    has_open_tie_ |= !is_fixed(info);
    ties_.push_back(tie);
  }
}

void SessionState::initialise(Executor& executor) {
  const ImportedModel& source = model_.impl()->source;
  for (const StateInfo& state : source.states) {
    if (!state.initial) {
      initial_.push_back({std::make_shared<const ValueType>(), {}});
      continue;
    }
    const Bytes bytes = state.initial->bytes();
    require(bytes.size() == state.type.byte_size(), "the state '{}' of {} starts with {} bytes",
            state.name, state.type, bytes.size());
    initial_.push_back({std::make_shared<const ValueType>(ValueType::tensor(state.type)),
                        pool_.copy_of(bytes.data(), bytes.size())});
  }
  if (source.initialiser) executor.run(*source.initialiser, initial_, nullptr);
  choose_batch(1);
}

void SessionState::choose_batch(int64_t batch) {
  RuntimeValues initial(initial_.begin(), initial_.begin() + static_cast<int64_t>(own_count_));
  for (const Tie& tie : ties_) {
    const TensorInfo& info = model_.inputs()[tie.input];
    Shape shape = default_shape(info);
    const auto open = std::ranges::mismatch(shape, *info.shape).in1;
    if (open != shape.end()) *open = batch;
    initial.push_back(zeros_of(type_of(info, std::move(shape)), pool_));
  }
  initial_ = std::move(initial);
  reset();
}

RuntimeValue SessionState::copy_of(const RuntimeValue& value) {
  if (value.value_type->kind != ValueType::Kind::tensor) return value;
  return {value.value_type, pool_.copy_of(value.buffer.data(), value.value_type->type.byte_size())};
}

void SessionState::advance(const RuntimeValues& results, bool has_ties) {
  if (!has_ties && own_count_ == 0) return;
  next_.clear();
  const auto keep = [&](const RuntimeValue& value) {
    next_.push_back(value.buffer.is_borrowed() ? copy_of(value) : value);
  };
  for (const RuntimeValue& value : std::span(results).last(own_count_)) keep(value);
  for (size_t i = 0; has_ties && i < ties_.size(); ++i) keep(results[ties_[i].output]);
  std::ranges::move(next_, current.values.begin());
  current.is_initial = false;
}

void SessionState::restore(const Snapshot& saved) {
  // A run may have chosen other zeros for the tied inputs, which `reset` knows.
  if (saved.is_initial) return reset();
  current = saved;
}

void SessionState::reset() {
  // Copies, so that the first run takes as many buffers from the pool as any later one.
  next_.clear();
  for (const RuntimeValue& value : initial_) next_.push_back(copy_of(value));
  current.values = next_;
  current.is_initial = true;
  next_.clear();
}

}  // namespace falconet
