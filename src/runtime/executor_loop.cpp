// Loops that weren't unrolled. Each iteration looks up a plan for the body by its shapes.

#include <algorithm>
#include <cstring>
#include <limits>

#include "runtime/executor.hpp"

namespace falconet {
namespace {

/// The position after `count` values, sequences' items included, that start at `first`.
RuntimeValues::iterator skip(RuntimeValues::iterator first, int count) {
  for (int i = 0; i < count; ++i) first += 1 + first->form->length;
  return first;
}

DType dtype_of_number(const Operator& op, const RuntimeValue& number) {
  const ValueType& form = *number.form;
  if (form.kind != ValueType::Kind::tensor || form.type.size() != 1 ||
      form.type.dtype == DType::complex64) {
    fail(Error::Kind::invalid_model,
         "{}: its trip count and condition must each be one real number", label_of(op));
  }
  return form.type.dtype;
}

}  // namespace

void Executor::run_loop(const Operator& op, Frame& frame, int depth) {
  const Loop& loop = std::get<Loop>(op.action);
  const int64_t states = std::ssize(model_.source.states);
  const size_t scanned = loop.body->outputs.size() - 1 - loop.carried;
  if (frame.stacks.size() < scanned) frame.stacks.resize(scanned);

  // Between iterations: the counter, the condition, carried values, invariants and states.
  RuntimeValues& values = frame.values;
  const bool counted = values[0].form->kind != ValueType::Kind::absent;
  const int64_t trips =
      counted ? load_integer(values[0].buffer.data(), dtype_of_number(op, values[0]), 0)
              : std::numeric_limits<int64_t>::max();
  const bool conditional = values[1].form->kind != ValueType::Kind::absent;
  const auto goes_on = [&] {
    if (!conditional) values[1] = always_;
    return load_real(values[1].buffer.data(), dtype_of_number(op, values[1]), 0) != 0;
  };
  frame.invariants.assign(skip(values.begin() + 2, loop.carried), values.end() - states);

  int64_t iteration = 0;
  for (; iteration < trips && goes_on(); ++iteration) {
    throw_if_stopped();
    if (++iterations_ > limits().iterations) {
      fail(Error::Kind::limit,
           "{} hasn't ended after the {} iterations that one run may make; raise the limit "
           "'iterations'",
           label_of(op), limits().iterations);
    }
    values[0] = {counter_form_, pool.copy_of(&iteration, sizeof(iteration))};
    run_region(*loop.body, values, depth + 1, nullptr);
    if (values[0].form->kind == ValueType::Kind::sequence) fail_sequence_value();
    const auto rows = skip(values.begin() + 1, loop.carried);
    for (size_t k = 0; k < scanned; ++k) {
      add_row(op, frame.stacks[k], rows[static_cast<int64_t>(k)], iteration);
    }
    values.insert(values.erase(rows, values.end() - states), frame.invariants.begin(),
                  frame.invariants.end());
    values.emplace(values.begin());
  }

  values.erase(values.begin(), values.begin() + 2);
  values.erase(skip(values.begin(), loop.carried), values.end() - states);
  frame.invariants.clear();
  for (size_t k = 0; k < scanned; ++k) {
    Stack& stack = frame.stacks[k];
    if (iteration == 0) {
      if (k >= loop.empty_scans.size() || loop.empty_scans[k].size() != 0) {
        unsupported("{}: it made no iteration, and its outputs' types are unknown", label_of(op));
      }
      stack.form->kind = ValueType::Kind::tensor;
      stack.form->type = loop.empty_scans[k];
      stack.buffer = pool.take(0);
    }
    values.insert(values.end() - states, {stack.form, std::exchange(stack.buffer, {})});
  }
}

void Executor::add_row(const Operator& op, Stack& stack, const RuntimeValue& row,
                       int64_t rows_before) {
  const Type& type = row.form->type;
  if (row.form->kind != ValueType::Kind::tensor || type.is_per_axis()) {
    unsupported("{}: a loop can stack only tensors with at most one scale", label_of(op));
  }
  Type& stacked = stack.form->type;
  if (rows_before == 0) {
    stack.form->kind = ValueType::Kind::tensor;
    stacked = type;
    stacked.shape.insert(stacked.shape.begin(), 0);
    stack.buffer = pool.take(0);
  } else if (type.element() != stacked.element() ||
             !std::ranges::equal(type.shape, std::span(stacked.shape).subspan(1))) {
    fail(Error::Kind::invalid_model, "{}: iteration {} gives {}, which can't be stacked on {}",
         label_of(op), rows_before, type, stacked);
  }
  const size_t filled = stacked.byte_size();
  ++stacked.shape.front();
  if (stacked.byte_size() > stack.buffer.capacity()) {
    Buffer larger = pool.take(stacked.byte_size());
    std::memcpy(larger.data(), stack.buffer.data(), filled);
    stack.buffer = std::move(larger);
  }
  std::memcpy(stack.buffer.data() + filled, row.buffer.data(), type.byte_size());
}

}  // namespace falconet
