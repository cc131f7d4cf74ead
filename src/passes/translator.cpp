#include "passes/translator.hpp"

#include <algorithm>
#include <limits>

#include "base/call_context.hpp"
#include "ops/movement/movement.hpp"

namespace falconet {
namespace {

// Unrolling a loop lets its counter be folded and its steps be fused, but the planning time is paid
// again for each new shape.
constexpr int64_t max_unrolled_iterations = 1024;
constexpr int64_t max_unrolled_operators = 20'000;

/// An Error that names its operator already, so that those around it add nothing.
struct LocatedError : Error {
  using Error::Error;
};

std::string describe(const Value& value) {
  if (!value) return "none";
  return value.is_sequence() ? text("a sequence of {}", value.items().size())
                             : to_text(value.type());
}

[[noreturn]] void fail_at(const Operator& op, const Values& inputs, Error::Kind kind,
                          std::string_view cause) {
  constexpr size_t most_listed = 8;
  std::string types;
  for (size_t i = 0; i < std::min(inputs.size(), most_listed); ++i) {
    types += (i == 0 ? " on " : ", ") + describe(inputs[i]);
  }
  if (inputs.size() > most_listed) types += ", ...";
  throw LocatedError(kind, text("{}{}: {}", label_of(op), types, cause));
}

}  // namespace

std::string label_of(const Operator& op) {
  return op.name.empty() ? op.kind : text("{} '{}'", op.kind, op.name);
}

SlotValues::SlotValues(const Region& region, Graph& graph, bool has_states)
    : region_(region),
      graph_(graph),
      values_(region.slots.size()),
      needed_(region.operators.size()),
      read_until_(region.slots.size()) {
  const auto note_reads = [&](const std::vector<Slot>& slots, size_t until) {
    for (const Slot slot : slots) {
      if (slot != no_slot) read_until_.at(slot) = std::max(read_until_.at(slot), until);
    }
  };
  const auto is_read = [&](Slot slot) { return slot != no_slot && read_until_.at(slot) > 0; };
  note_reads(region.outputs, needed_.size() + 1);
  for (size_t i = needed_.size(); i-- > 0;) {
    // Only running a translation shows whether it assigns a state.
    needed_[i] = has_states || std::ranges::any_of(region.operators[i].outputs, is_read);
    if (needed_[i]) note_reads(region.operators[i].inputs, i + 1);
  }
}

std::vector<Slot> SlotValues::live_slots(size_t op) const {
  std::vector<Slot> slots;
  for (Slot slot = 0; slot < std::ssize(values_); ++slot) {
    const std::optional<Value>& value = values_[slot];
    if (!value || read_until_[slot] <= op) continue;
    const bool is_weight =
        *value && value->is_constant() && value->constant() == region_.slots[slot].constant;
    if (!is_weight) slots.push_back(slot);
  }
  return slots;
}

Values SlotValues::read(const std::vector<Slot>& slots) {
  Values values(slots.size());
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i] == no_slot) continue;
    std::optional<Value>& value = values_.at(slots[i]);
    if (!value) {
      const SlotInfo& info = region_.slots[slots[i]];
      require(info.constant != nullptr, "the tensor '{}' is read before anything has written it",
              info.name);
      value = graph_.constant(info.type, info.constant);
    }
    values[i] = *value;
  }
  return values;
}

void SlotValues::write(const std::vector<Slot>& slots, const Values& values) {
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i] == no_slot) continue;
    require(i < values.size(), "{} values are needed, but only {} are given", slots.size(),
            values.size());
    values_.at(slots[i]) = values[i];
  }
}

void SlotValues::replace(Value old_value, Value new_value) {
  for (std::optional<Value>& value : values_) {
    if (value == old_value) value = new_value;
  }
}

Translator::Translator(Graph& graph, int depth) : graph_(graph), depth_(depth) {
  check_nesting(depth);
}

void Translator::apply(const Operator& op, SlotValues& scope) {
  Values inputs;
  try {
    throw_if_stopped();
    // Functions that each call the next twice make a small file inline to any size.
    if (++operators_ > limits().operators) {
      fail(Error::Kind::limit,
           "the model has more than {} operators once its calls are inlined; raise the limit "
           "'operators'",
           limits().operators);
    }
    inputs = scope.read(op.inputs);
    graph_.origins.assign(1, op.name.empty() ? op.kind : op.name);
    scope.write(op.outputs, translate(op, inputs));
  } catch (const LocatedError&) {
    throw;
  } catch (const Error& error) {
    fail_at(op, inputs, error.kind(), error.what());
  } catch (const std::out_of_range&) {
    fail_at(op, inputs, Error::Kind::invalid_model,
            "an input, an attribute or an element of one is missing");
  }
}

Values Translator::translate(const Operator& op, const Values& inputs) {
  if (const auto* translation = std::get_if<Translation>(&op.action)) {
    return (*translation)({graph_, inputs, states});
  }
  const Region* body = nullptr;
  try {
    if (const auto* loop = std::get_if<Loop>(&op.action)) {
      body = loop->body.get();
      return unroll(*loop, inputs);
    }
    if (const auto* branches = std::get_if<If>(&op.action)) {
      body = inputs.at(0).real() != 0 ? branches->then_body.get() : branches->else_body.get();
      return inline_region(*body, {inputs.begin() + 1, inputs.end()});
    }
    body = std::get<Call>(op.action).body.get();
    return inline_region(*body, inputs);
  } catch (const StageCut&) {
    if (body == nullptr) throw;
    throw StageCut{{}, body};
  }
}

Values Translator::inline_region(const Region& region, const Values& arguments) {
  check_nesting(++depth_);
  require(arguments.size() == region.inputs.size(), "its body takes {} values, but is given {}",
          region.inputs.size(), arguments.size());
  SlotValues scope(region, graph_, !states.empty());
  scope.write(region.inputs, arguments);
  const Origins origins = graph_.origins;
  for (size_t i = 0; i < region.operators.size(); ++i) {
    if (scope.needs(i)) apply(region.operators[i], scope);
  }
  graph_.origins = origins;
  --depth_;
  return scope.read(region.outputs);
}

Values Translator::unroll(const Loop& loop, const Values& inputs) {
  const int64_t carried = loop.carried;
  const int64_t scanned = std::ssize(loop.body->outputs) - 1 - carried;
  require(carried >= 0 && std::ssize(inputs) >= 2 + carried && scanned >= 0 &&
              loop.body->inputs.size() == inputs.size(),
          "a body of {} inputs and {} outputs doesn't suit a loop of {} inputs that carries {}",
          loop.body->inputs.size(), loop.body->outputs.size(), inputs.size(), carried);
  const auto known = [](Value value) {
    require(value.size() == 1, "one number is needed, but {} is given", value.type());
    if (!value.is_constant()) throw StageCut{};
    return value;
  };
  const bool conditional = static_cast<bool>(inputs[1]);
  const int64_t trips =
      inputs[0] ? known(inputs[0]).integer() : std::numeric_limits<int64_t>::max();
  const int64_t most_trips = std::min(max_unrolled_iterations, limits().iterations);
  if (!conditional && trips > most_trips) throw StageCut{};

  Values arguments = inputs;
  if (!conditional) arguments[1] = graph_.scalar(1, DType::boolean);
  std::vector<Values> rows(scanned);
  const int64_t operator_limit =
      std::min(operators_ + max_unrolled_operators, limits().operators / 4);
  for (int64_t i = 0; i < trips && known(arguments[1]).real() != 0; ++i) {
    if (i == most_trips || ++operators_ > operator_limit) throw StageCut{};
    arguments[0] = graph_.integers({i}, {DType::int64, {}});
    const Values results = inline_region(*loop.body, arguments);
    if (conditional) arguments[1] = results[0];
    std::copy_n(results.begin() + 1, carried, arguments.begin() + 2);
    for (int64_t k = 0; k < scanned; ++k) rows[k].push_back(results[1 + carried + k]);
  }

  Values outputs(arguments.begin() + 2, arguments.begin() + 2 + carried);
  for (int64_t k = 0; k < scanned; ++k) {
    outputs.push_back(rows[k].empty()
                          ? graph_.constant(loop.empty_scans.at(k), Constant::stored({}))
                          : ops::stack(rows[k], 0));
  }
  return outputs;
}

}  // namespace falconet
