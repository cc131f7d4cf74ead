// Runs the loops that weren't unrolled. Each iteration looks up a plan for the body by its shapes.

#include <algorithm>
#include <cstring>
#include <limits>

#include "runtime/executor.hpp"

namespace falconet {
namespace {

/// The position after `count` values, sequences' items included, that start at `first`.
RuntimeValues::iterator skip(RuntimeValues::iterator first, int count) {
  for (int i = 0; i < count; ++i) first += 1 + first->value_type->length;
  return first;
}

DType dtype_of_number(const Operator& op, const RuntimeValue& number) {
  const ValueType& value_type = *number.value_type;
  if (value_type.kind != ValueType::Kind::tensor || value_type.type.size() != 1 ||
      value_type.type.dtype == DType::complex64) {
    fail(Error::Kind::invalid_model,
         "{}: its trip count and condition must each be one real number", label_of(op));
  }
  return value_type.type.dtype;
}

}  // namespace

void Executor::run_loop(const Operator& op, ControlFlowScratch& scratch, int depth) {
  const Loop& loop = std::get<Loop>(op.action);
  const int64_t states = std::ssize(model_.source.states);
  const size_t scanned = loop.body->outputs.size() - 1 - loop.carried;
  if (scratch.stacks.size() < scanned) scratch.stacks.resize(scanned);

  // Between iterations, `values` holds the counter, the condition, the carried values, the
  // invariant values and the states, in that order.
  RuntimeValues& values = scratch.values;
  // Iterations share the invariant values and stack dense rows, so nothing is updated in place.
  for (RuntimeValue& value : values) {
    value.make_dense(pool, device_pool);
    value.is_state = value.is_exclusive = false;
  }
  const bool counted = values[0].value_type->kind != ValueType::Kind::absent;
  const int64_t trips =
      counted ? load_integer(values[0].on_host(pool), dtype_of_number(op, values[0]), 0)
              : std::numeric_limits<int64_t>::max();
  const bool conditional = values[1].value_type->kind != ValueType::Kind::absent;
  const auto goes_on = [&] {
    if (!conditional) values[1] = true_condition_;
    return load_real(values[1].on_host(pool), dtype_of_number(op, values[1]), 0) != 0;
  };
  scratch.invariants.assign(skip(values.begin() + 2, loop.carried), values.end() - states);

  int64_t iteration = 0;
  for (; iteration < trips && goes_on(); ++iteration) {
    throw_if_stopped();
    if (++iterations_ > limits().iterations) {
      fail(Error::Kind::limit,
           "{} hasn't ended after the {} iterations that one run may make; raise the limit "
           "'iterations'",
           label_of(op), limits().iterations);
    }
    values[0] = {counter_type_, pool.copy_of(&iteration, sizeof(iteration))};
    run_region(*loop.body, values, depth + 1, nullptr);
    if (values[0].value_type->kind == ValueType::Kind::sequence) fail_sequence_value();
    const auto rows = skip(values.begin() + 1, loop.carried);
    for (size_t k = 0; k < scanned; ++k) {
      add_row(op, scratch.stacks[k], rows[static_cast<int64_t>(k)], iteration);
    }
    values.insert(values.erase(rows, values.end() - states), scratch.invariants.begin(),
                  scratch.invariants.end());
    values.emplace(values.begin());
  }

  values.erase(values.begin(), values.begin() + 2);
  values.erase(skip(values.begin(), loop.carried), values.end() - states);
  scratch.invariants.clear();
  for (size_t k = 0; k < scanned; ++k) {
    StackedOutput& stack = scratch.stacks[k];
    if (iteration == 0) {
      if (k >= loop.empty_scans.size() || loop.empty_scans[k].size() != 0) {
        unsupported("{}: it made no iteration, and its outputs' types are unknown", label_of(op));
      }
      stack.value_type->kind = ValueType::Kind::tensor;
      stack.value_type->type = loop.empty_scans[k];
      stack.buffer = pool.take(0);
    }
    values.insert(values.end() - states, {stack.value_type, std::exchange(stack.buffer, {})});
  }
}

void Executor::add_row(const Operator& op, StackedOutput& stack, const RuntimeValue& row,
                       int64_t rows_before) {
  const Type& type = row.value_type->type;
  if (row.value_type->kind != ValueType::Kind::tensor || type.is_per_axis()) {
    unsupported("{}: a loop can stack only tensors with at most one scale", label_of(op));
  }
  Type& stacked = stack.value_type->type;
  if (rows_before == 0) {
    stack.value_type->kind = ValueType::Kind::tensor;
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
  row.copy_to(stack.buffer.data() + filled);
}

}  // namespace falconet
