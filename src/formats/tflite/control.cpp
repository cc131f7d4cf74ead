// Control flow and resource variables.

#include <array>

#include "formats/tflite/reader.hpp"

namespace falconet::tflite {
namespace {

void require_slots(const Operator& op, size_t inputs, size_t outputs) {
  require(op.inputs.size() == inputs && op.outputs.size() == outputs &&
              std::ranges::count(op.inputs, no_slot) == 0,
          "it needs {} inputs, none of them left out, and {} outputs, but has {} and {}", inputs,
          outputs, op.inputs.size(), op.outputs.size());
}

template <int subgraph_field>
void add_call(Operator& op, const Layer& layer, Region& region, ModelReader& model) {
  const SharedRegion body = model.region(layer.options.integer(subgraph_field));
  require_slots(op, body->inputs.size(), body->outputs.size());
  op.action = Call{body};
  region.operators.push_back(op);
}

void add_call_once(Operator& op, const Layer& layer, Region& /*region*/, ModelReader& model) {
  require_slots(op, 0, 0);
  model.call_once(layer.options.integer(0));
}

void add_if(Operator& op, const Layer& layer, Region& region, ModelReader& model) {
  const If action{model.region(layer.options.integer(0)), model.region(layer.options.integer(1))};
  for (const SharedRegion& branch : {action.then_body, action.else_body}) {
    require_slots(op, branch->inputs.size() + 1, branch->outputs.size());
  }
  op.action = action;
  region.operators.push_back(op);
}

/// Whether a loop's body changes its argument. One that it hands back as it is stays out of the
/// carried values, so that a weight is still a constant inside the loop.
bool is_carried(const Region& body, size_t argument) {
  return body.outputs[argument] != body.inputs[argument];
}

/// Appends the carried ones of a loop's arguments to `list`, or else the others.
void append(std::vector<Slot>& list, const std::vector<Slot>& arguments, const Region& body,
            bool carried) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (is_carried(body, i) == carried) list.push_back(arguments[i]);
  }
}

/// One turn of a Loop: the WHILE's body, and then its condition for the next turn.
SharedRegion loop_turn(const Operator& op, const SharedRegion& condition,
                       const SharedRegion& body) {
  Region turn;
  std::vector<Slot> before;
  std::vector<Slot> after;
  for (const Slot argument : body->inputs) {
    before.push_back(add_slot(turn, {body->slots[argument].name}));
    after.push_back(add_slot(turn, {body->slots[argument].name}));
  }
  turn.inputs = {add_slot(turn), add_slot(turn)};
  append(turn.inputs, before, *body, true);
  append(turn.inputs, before, *body, false);
  turn.outputs = {add_slot(turn)};
  turn.operators.push_back({op.name, op.kind, before, after, Call{body}});
  turn.operators.push_back({op.name, op.kind, after, turn.outputs, Call{condition}});
  append(turn.outputs, after, *body, true);
  return std::make_shared<const Region>(std::move(turn));
}

void add_while(Operator& op, const Layer& layer, Region& region, ModelReader& model) {
  const SharedRegion condition = model.region(layer.options.integer(0));
  const SharedRegion body = model.region(layer.options.integer(1));
  const size_t count = condition->inputs.size();
  require_slots(op, count, count);
  require_slots(op, body->inputs.size(), body->outputs.size());
  require(condition->outputs.size() == 1, "its condition gives {} outputs, but must give one",
          condition->outputs.size());

  const Slot first_condition = add_slot(region);
  region.operators.push_back({op.name, op.kind, op.inputs, {first_condition}, Call{condition}});
  Operator loop{op.name, op.kind, {no_slot, first_condition}};
  append(loop.inputs, op.inputs, *body, true);
  append(loop.inputs, op.inputs, *body, false);
  append(loop.outputs, op.outputs, *body, true);
  loop.action = Loop{loop_turn(op, condition, body), static_cast<int>(loop.outputs.size())};
  region.operators.push_back(std::move(loop));
  for (size_t i = 0; i < count; ++i) {
    if (!is_carried(*body, i)) op.outputs[i] = op.inputs[i];
  }
}

/// A handle is a constant that holds the index of its state, so it can pass into subgraphs.
void add_handle(Operator& op, const Layer& layer, Region& region, ModelReader& model) {
  require_slots(op, 0, 1);
  const int32_t state = model.resource(layer.options.string(0), layer.options.string(1));
  SlotInfo& slot = region.slots[op.outputs[0]];
  slot.constant = Constant::stored(Bytes::copy_of(&state, sizeof(state)));
  slot.type = {DType::int32, {}};
}

Value& variable(const Operands& operands) {
  return item_of(operands.states, operands.inputs[0].integer(), "variable");
}

void add_read(Operator& op, const Layer& layer, Region& region, ModelReader& /*model*/) {
  require_slots(op, 1, 1);
  op.action = [element = layer.output().element()](const Operands& operands) -> Values {
    const Value value = variable(operands);
    require(static_cast<bool>(value), "the variable is read before anything is assigned to it");
    return {conform(value, element)};
  };
  region.operators.push_back(op);
}

void add_assign(Operator& op, const Layer& /*layer*/, Region& region, ModelReader& /*model*/) {
  require_slots(op, 2, 0);
  op.action = [](const Operands& operands) -> Values {
    variable(operands) = operands.inputs[1];
    return {};
  };
  region.operators.push_back(op);
}

constexpr auto entries = std::to_array<ControlEntry>({
    {31, "CALL", add_call<0>},
    {118, "IF", add_if},
    {119, "WHILE", add_while},
    {129, "CALL_ONCE", add_call_once},
    {142, "VAR_HANDLE", add_handle},
    {143, "READ_VARIABLE", add_read},
    {144, "ASSIGN_VARIABLE", add_assign},
    // It names a subgraph of ordinary operators that computes it.
    {206, "STABLEHLO_COMPOSITE", add_call<1>},
});

}  // namespace

std::span<const ControlEntry> control_operators() { return entries; }

}  // namespace falconet::tflite
