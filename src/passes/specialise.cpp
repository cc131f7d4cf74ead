#include "passes/specialise.hpp"

#include "ir/shape_tensor.hpp"
#include "passes/translator.hpp"

namespace falconet {
namespace {

/// Whether a constant result stays a constant for the next stage, or becomes an ordinary tensor.
enum class Constants : std::uint8_t { kept, computed };

/// Builds one stage: makes graph values of the arguments, translates operators until the region
/// ends or one throws StageCut, and lists the results.
class StageBuilder {
 public:
  StageBuilder(const StageStart& start, size_t states, int depth, Graph& graph)
      : start_(start),
        graph_(graph),
        scope_(*start.region, graph, states > 0),
        translator_(graph, depth) {
    translator_.states.resize(states);
  }

  StageTerminator make(const std::vector<ValueType>& arguments) {
    receive(arguments);
    graph_.resolve = [this](Value value) {
      return value.is_sequence() ? carry(value.items().front()) : resolve(value);
    };
    walk();
    graph_.resolve = nullptr;
    return std::move(terminator_);
  }

 private:
  void receive(const std::vector<ValueType>& arguments) {
    Values values;
    for (size_t next = 0; next < arguments.size();) values.push_back(receive(arguments, next));
    const auto first_state = values.end() - std::ssize(translator_.states);
    translator_.states.assign(first_state, values.end());
    values.erase(first_state, values.end());
    if (!start_.answers.empty()) {
      carried_.assign(values.begin() + std::ssize(start_.slots), values.end());
      values.resize(start_.slots.size());
    }
    scope_.write(start_.slots, values);
  }

  Value known_value(const ValueType& constant) {
    return constant.words.is_symbolic() ? graph_.shape_tensor(constant.type, constant.words)
                                        : graph_.constant(constant.type, constant.constant);
  }

  Value receive(const std::vector<ValueType>& arguments, size_t& next) {
    const int index = static_cast<int>(next++);
    const ValueType& value_type = arguments[index];
    if (value_type.kind == ValueType::Kind::absent) return {};
    if (value_type.kind == ValueType::Kind::constant) return known_value(value_type);
    if (value_type.kind == ValueType::Kind::sequence) {
      Values items;
      while (std::ssize(items) < value_type.length) items.push_back(receive(arguments, next));
      return graph_.sequence(std::move(items));
    }
    const Value input = graph_.input(value_type.type);
    sources_[input.id()].argument = index;
    return input;
  }

  /// A translation is deterministic, so when it is run again it asks for the same values in the
  /// same order. Each gets the next stored answer, and the first without one ends the stage.
  Value resolve(Value value) {
    for (size_t i = 0; i < answered_.size(); ++i) {
      if (answered_[i] == value) return known_value(start_.answers[i]);
    }
    if (!replaying_ || answered_.size() == start_.answers.size()) throw StageCut{value};
    answered_.push_back(value);
    const ValueType& answer = start_.answers[answered_.size() - 1];
    require(answer.type.shape == value.shape(), "{} was read, but {} is given", value.type(),
            answer.type);
    return known_value(answer);
  }

  /// Serves `carried`. It is given the same values in the same order too, so those that an earlier
  /// stage has computed come first.
  Value carry(Value value) {
    if (next_carried_ == carried_.size()) carried_.push_back(value);
    return carried_[next_carried_++];
  }

  void walk() {
    const Region& region = *start_.region;
    Values states_before;
    for (size_t i = start_.next_operator; i < region.operators.size(); ++i) {
      if (!scope_.needs(i)) continue;
      states_before = translator_.states;
      try {
        translator_.apply(region.operators[i], scope_);
      } catch (const StageCut& cut) {
        translator_.states = states_before;
        return cut.wanted ? end_at_read(i, cut.wanted) : end_at_control(i, *cut.body);
      }
      if (replaying_) finish_replay();
      carried_.clear();
      next_carried_ = 0;
    }
    add_result(scope_.read(region.outputs), Constants::computed);
    add_state_results();
  }

  /// Replaces each small value that the first operator read with a constant, so that later readers
  /// of it don't end the stage again.
  void finish_replay() {
    for (size_t i = 0; i < answered_.size(); ++i) {
      const ValueType& answer = start_.answers[i];
      if (answer.constant->size() > Constant::small_size) continue;
      scope_.replace(answered_[i], known_value(answer));
    }
    answered_.clear();
    replaying_ = false;
  }

  void end_at_read(size_t index, Value wanted) {
    terminator_.kind = StageTerminator::Kind::read;
    terminator_.next = {start_.region, index, scope_.live_slots(index), {}};
    if (replaying_) terminator_.next.answers = start_.answers;
    add_result(scope_.read(terminator_.next.slots), Constants::kept);
    add_result(carried_, Constants::kept);
    add_state_results();
    add_result(wanted, Constants::computed);
  }

  void end_at_control(size_t index, const Region& body) {
    const Operator& op = start_.region->operators[index];
    terminator_.kind = StageTerminator::Kind::control;
    terminator_.control = &op;
    terminator_.body = &body;
    std::vector<Slot> slots = scope_.live_slots(index + 1);
    add_result(scope_.read(slots), Constants::kept);
    terminator_.kept = terminator_.results.size();
    slots.insert(slots.end(), op.outputs.begin(), op.outputs.end());
    terminator_.next = {start_.region, index + 1, std::move(slots), {}};

    // A constant that changes with each iteration would give each a plan of its own.
    const auto* loop = std::get_if<Loop>(&op.action);
    const int64_t changing = loop != nullptr ? 2 + loop->carried : 0;
    const Values inputs = scope_.read(op.inputs);
    for (int64_t i = std::holds_alternative<If>(op.action) ? 1 : 0; i < std::ssize(inputs); ++i) {
      add_result(inputs[i], i < changing ? Constants::computed : Constants::kept);
    }
    add_state_results();
  }

  void add_state_results() {
    for (const Value& state : translator_.states) {
      if (state && state.is_sequence()) fail_sequence_value();
      add_result(state, Constants::computed);
    }
  }

  void add_result(const Values& values, Constants constants) {
    for (const Value& value : values) add_result(value, constants);
  }

  void add_result(Value value, Constants constants) {
    const auto add = [&](ValueType value_type, StageResult result = {}) {
      result.value_type = std::make_shared<const ValueType>(std::move(value_type));
      terminator_.results.push_back(std::move(result));
    };
    if (!value) {
      add({});
    } else if (value.is_sequence()) {
      add({.kind = ValueType::Kind::sequence, .length = std::ssize(value.items())});
      add_result(value.items(), constants);
    } else if (value.is_constant() && constants == Constants::kept) {
      add({ValueType::Kind::constant, value.type(), value.constant()});
    } else if (shape_tensor_of(value) != nullptr && constants == Constants::kept) {
      add({.kind = ValueType::Kind::constant,
           .type = value.type(),
           .words = shape_tensor_of(value)->words});
    } else {
      add(ValueType::tensor(value.type()), source_of(value));
    }
  }

  /// Bytes that are an argument's or another result's already are shared rather than copied.
  StageResult source_of(Value value) {
    while (value.producer() != nullptr && value.producer()->op->is_view() &&
           value.producer()->inputs.front().dtype() == value.dtype()) {
      value = value.producer()->inputs.front();
    }
    const auto [source, is_new] = sources_.try_emplace(value.id());
    if (is_new) {
      source->second.output = static_cast<int>(graph_.outputs.size());
      graph_.outputs.push_back(value);
    }
    return source->second;
  }

  const StageStart& start_;
  Graph& graph_;
  SlotValues scope_;
  Translator translator_;
  StageTerminator terminator_;
  /// By the value's id.
  std::map<int, StageResult> sources_;
  /// Whether the stage's first operator is still being translated. The start's answers are for that
  /// operator alone.
  bool replaying_ = true;
  Values answered_;
  /// What the present operator has passed to `carried`, and how far it has got in this stage.
  Values carried_;
  size_t next_carried_ = 0;
};

}  // namespace

Stage specialise(const StageStart& start, const std::vector<ValueType>& arguments, size_t states,
                 int depth, Evaluator evaluator, ShapeTrace* trace) {
  auto graph = std::make_unique<Graph>(evaluator);
  if (trace != nullptr) {
    trace->current_layer = [&] { return graph->origins.empty() ? "" : graph->origins.front(); };
  }
  StageTerminator terminator = StageBuilder(start, states, depth, *graph).make(arguments);
  if (trace != nullptr) trace->current_layer = nullptr;
  return {std::move(graph), std::move(terminator)};
}

}  // namespace falconet
