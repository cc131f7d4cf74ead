#include "passes/specialise.hpp"

#include "passes/specialise_walk.hpp"

namespace falconet {
namespace {

/// Whether a constant is handed on as one, or as bytes that the executor can hold and change.
enum class Constants : std::uint8_t { kept, computed };

/// Makes one stage: turns forms into values, walks the operators, and turns values into forms.
class StageMaker {
 public:
  StageMaker(const StageStart& position, size_t states, int depth, Graph& graph)
      : position_(position),
        graph_(graph),
        scope_(*position.region, graph, states > 0),
        translator_(graph, depth) {
    translator_.states.resize(states);
  }

  StageTerminator make(const std::vector<ValueType>& arguments) {
    receive(arguments);
    graph_.resolve = [this](Value value) { return resolve(value); };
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
    scope_.write(position_.slots, values);
  }

  Value receive(const std::vector<ValueType>& arguments, size_t& next) {
    const int index = static_cast<int>(next++);
    const ValueType& form = arguments[index];
    if (form.kind == ValueType::Kind::absent) return {};
    if (form.kind == ValueType::Kind::constant) return graph_.constant(form.type, form.constant);
    if (form.kind == ValueType::Kind::sequence) {
      Values items;
      while (std::ssize(items) < form.length) items.push_back(receive(arguments, next));
      return graph_.sequence(std::move(items));
    }
    const Value input = graph_.input(form.type);
    sources_[input.id()].argument = index;
    return input;
  }

  Bytes resolve(Value value) {
    for (size_t i = 0; i < answered_.size(); ++i) {
      if (answered_[i] == value) return position_.answers[i];
    }
    if (!replaying_ || answered_.size() == position_.answers.size()) throw StageCut{value};
    answered_.push_back(value);
    return position_.answers[answered_.size() - 1];
  }

  void walk() {
    const Region& region = *position_.region;
    Values states_before;
    for (size_t i = position_.next_operator; i < region.operators.size(); ++i) {
      if (!scope_.needs(i)) continue;
      states_before = translator_.states;
      try {
        translator_.apply(region.operators[i], scope_);
      } catch (const StageCut& cut) {
        translator_.states = states_before;
        return cut.wanted ? end_at_read(i, cut.wanted) : end_at_control(i, *cut.body);
      }
      if (replaying_) finish_replay();
    }
    hand_on(scope_.read(region.outputs), Constants::computed);
    hand_on_states();
  }

  /// What has been read is constant from here on, so that other readers cut nothing.
  void finish_replay() {
    for (size_t i = 0; i < answered_.size(); ++i) {
      const Bytes& answer = position_.answers[i];
      if (answer.size() > Constant::small_size) continue;
      scope_.replace(answered_[i], graph_.constant(answered_[i].type(), Constant::stored(answer)));
    }
    answered_.clear();
    replaying_ = false;
  }

  void end_at_read(size_t index, Value wanted) {
    terminator_.kind = StageTerminator::Kind::read;
    terminator_.next = {position_.region, index, scope_.live_slots(index), {}};
    if (replaying_) terminator_.next.answers = position_.answers;
    hand_on(scope_.read(terminator_.next.slots), Constants::kept);
    hand_on_states();
    hand_on(wanted, Constants::computed);
  }

  void end_at_control(size_t index, const Region& body) {
    const Operator& op = position_.region->operators[index];
    terminator_.kind = StageTerminator::Kind::control;
    terminator_.control = &op;
    terminator_.body = &body;
    std::vector<Slot> slots = scope_.live_slots(index + 1);
    hand_on(scope_.read(slots), Constants::kept);
    terminator_.kept = terminator_.results.size();
    slots.insert(slots.end(), op.outputs.begin(), op.outputs.end());
    terminator_.next = {position_.region, index + 1, std::move(slots), {}};

    // A constant that changes with each iteration would give each a plan of its own.
    const auto* loop = std::get_if<Loop>(&op.action);
    const int64_t changing = loop != nullptr ? 2 + loop->carried : 0;
    const Values inputs = scope_.read(op.inputs);
    for (int64_t i = std::holds_alternative<If>(op.action) ? 1 : 0; i < std::ssize(inputs); ++i) {
      hand_on(inputs[i], i < changing ? Constants::computed : Constants::kept);
    }
    hand_on_states();
  }

  void hand_on_states() {
    for (const Value& state : translator_.states) {
      if (state && state.is_sequence()) fail_sequence_value();
      hand_on(state, Constants::computed);
    }
  }

  void hand_on(const Values& values, Constants constants) {
    for (const Value& value : values) hand_on(value, constants);
  }

  void hand_on(Value value, Constants constants) {
    const auto add = [&](ValueType form, StageResult result = {}) {
      result.form = std::make_shared<const ValueType>(std::move(form));
      terminator_.results.push_back(std::move(result));
    };
    if (!value) {
      add({});
    } else if (value.is_sequence()) {
      add({.kind = ValueType::Kind::sequence, .length = std::ssize(value.items())});
      hand_on(value.items(), constants);
    } else if (value.is_constant() && constants == Constants::kept) {
      add({ValueType::Kind::constant, value.type(), value.constant()});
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

  const StageStart& position_;
  Graph& graph_;
  SlotValues scope_;
  Translator translator_;
  StageTerminator terminator_;
  /// By the value's id.
  std::map<int, StageResult> sources_;
  /// Whether the first operator, to which the position's answers belong, is being translated.
  bool replaying_ = true;
  Values answered_;
};

}  // namespace

Stage specialise(const StageStart& position, const std::vector<ValueType>& arguments, size_t states,
                 int depth, Evaluator evaluator) {
  auto graph = std::make_unique<Graph>(evaluator);
  StageTerminator terminator = StageMaker(position, states, depth, *graph).make(arguments);
  return {std::move(graph), std::move(terminator)};
}

}  // namespace falconet
