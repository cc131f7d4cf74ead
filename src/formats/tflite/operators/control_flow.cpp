// Control flow (IF, WHILE, CALL, CALL_ONCE, and StableHLO's CASE and COMPOSITE) and resource
// variables (VAR_HANDLE, READ_VARIABLE and ASSIGN_VARIABLE).

#include <array>

#include "formats/tflite/reader.hpp"
#include "ops/elementwise/elementwise.hpp"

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

/// A composite names a subgraph of ordinary operators that computes it, which is simply called.
/// Options: name, decomposition_subgraph_index, the attributes, their format, and version.
void add_composite(Operator& op, const Layer& layer, Region& region, ModelReader& model) {
  // Its name, attributes and version are for a delegate that has a kernel of its own.
  layer.options.ignore({0, 2, 3, 4});
  add_call<1>(op, layer, region, model);
}

/// The default signature's initialisers run when a session starts, and all signatures usually have
/// the same one. Any other runs with the first run that reaches it, as in LiteRT.
void add_call_once(Operator& op, const Layer& layer, Region& region, ModelReader& model) {
  require_slots(op, 0, 0);
  const int64_t subgraph = layer.options.integer(0);
  if (model.variables.runs_at_start(subgraph)) return;
  const SharedRegion body = model.region(subgraph);
  require(body->inputs.empty() && body->outputs.empty(),
          "subgraph {} has inputs or outputs, but an initialiser has none", subgraph);
  if (!model.variables.is_closed()) return model.variables.run_at_start(subgraph, body);

  // Whether a state is absent is known while specialising, so the If is always inlined.
  const auto test_and_set = [flag = model.variables.once_flag(subgraph)](const Operands& operands) {
    const bool is_first = !operands.states[flag];
    const Value answer = operands.graph.constant(
        {DType::boolean, {}}, Constant::stored(Bytes::copy_of(&is_first, sizeof(is_first))));
    if (is_first) operands.states[flag] = answer;
    return Values{answer};
  };
  const Slot condition = add_slot(region);
  region.operators.push_back({op.name, op.kind, {}, {condition}, test_and_set});
  region.operators.push_back(
      {op.name, op.kind, {condition}, {}, If{body, std::make_shared<const Region>()}});
}

/// Options: then_subgraph_index, else_subgraph_index.
void add_if(Operator& op, const Layer& layer, Region& region, ModelReader& model) {
  const If action{model.region(layer.options.integer(0)), model.region(layer.options.integer(1))};
  for (const SharedRegion& branch : {action.then_body, action.else_body}) {
    require_slots(op, branch->inputs.size() + 1, branch->outputs.size());
  }
  op.action = action;
  region.operators.push_back(op);
}

/// Builds a CASE as a binary tree of Ifs, in a region with the CASE's inputs and outputs. The
/// `branches` are numbered from `first`. An index that is out of range selects the last branch.
SharedRegion choice_among(const Operator& op, std::span<const SharedRegion> branches,
                          int64_t first) {
  Region choice;
  while (choice.inputs.size() < op.inputs.size()) choice.inputs.push_back(add_slot(choice));
  while (choice.outputs.size() < op.outputs.size()) choice.outputs.push_back(add_slot(choice));
  Operator chosen{op.name, op.kind, choice.inputs, choice.outputs};
  if (branches.size() == 1) {
    chosen.inputs.erase(chosen.inputs.begin());
    chosen.action = Call{branches.front()};
  } else {
    const int64_t half = std::ssize(branches) / 2;
    const auto is_in_first_half = [end = first + half](const Operands& operands) -> Values {
      const Value index = operands.inputs[0];
      require(index.dtype() == DType::int32 && index.size() == 1,
              "its index must be one int32, but is {}", index.type());
      // A negative index wraps to a large one.
      const Value position = ops::cast(real_values(index), DType::uint32);
      return {ops::map(ops::Scalar::less,
                       {position, ops::scalar_like(position, static_cast<double>(end))})};
    };
    const Slot condition = add_slot(choice);
    choice.operators.push_back(
        {op.name, op.kind, {choice.inputs[0]}, {condition}, is_in_first_half});
    chosen.inputs.insert(chosen.inputs.begin(), condition);
    chosen.action = If{choice_among(op, branches.first(half), first),
                       choice_among(op, branches.subspan(half), first + half)};
  }
  choice.operators.push_back(std::move(chosen));
  return std::make_shared<const Region>(std::move(choice));
}

/// Its inputs are the index of a branch, and then the arguments that every branch takes.
void add_case(Operator& op, const Layer& layer, Region& region, ModelReader& model) {
  std::vector<SharedRegion> branches;
  for (const int64_t subgraph : layer.options.integers(0)) {
    const SharedRegion& branch = branches.emplace_back(model.region(subgraph));
    require_slots(op, branch->inputs.size() + 1, branch->outputs.size());
    // Each branch adds regions that repeat the operator's slots and name.
    layer.options.spend(sizeof(SlotInfo) * (op.inputs.size() + op.outputs.size()) + op.name.size());
  }
  require(!branches.empty(), "it has no branches");
  op.action = Call{choice_among(op, branches, 0)};
  region.operators.push_back(op);
}

/// Whether a loop's body changes that argument. An argument that it returns unchanged is passed as
/// an invariant, so that a weight is still a constant inside the loop.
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

/// The body of the IR's Loop: the WHILE's body, and then its condition for the next iteration.
SharedRegion loop_iteration(const Operator& op, const SharedRegion& condition,
                            const SharedRegion& body) {
  Region iteration;
  std::vector<Slot> before;
  std::vector<Slot> after;
  for (const Slot argument : body->inputs) {
    before.push_back(add_slot(iteration, {body->slots[argument].name}));
    after.push_back(add_slot(iteration, {body->slots[argument].name}));
  }
  iteration.inputs = {add_slot(iteration), add_slot(iteration)};
  append(iteration.inputs, before, *body, true);
  append(iteration.inputs, before, *body, false);
  iteration.outputs = {add_slot(iteration)};
  iteration.operators.push_back({op.name, op.kind, before, after, Call{body}});
  iteration.operators.push_back({op.name, op.kind, after, iteration.outputs, Call{condition}});
  append(iteration.outputs, after, *body, true);
  return std::make_shared<const Region>(std::move(iteration));
}

/// WHILE tests its condition before each iteration, whereas a Loop takes the first test's result as
/// an input. Options: cond_subgraph_index, body_subgraph_index.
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
  loop.action = Loop{loop_iteration(op, condition, body), static_cast<int>(loop.outputs.size())};
  region.operators.push_back(std::move(loop));
  for (size_t i = 0; i < count; ++i) {
    if (!is_carried(*body, i)) op.outputs[i] = op.inputs[i];
  }
}

/// A handle is a constant that holds the index of its state, so it can be passed into subgraphs.
/// Options: container, shared_name.
void add_handle(Operator& op, const Layer& layer, Region& region, ModelReader& model) {
  require_slots(op, 0, 1);
  const int32_t state = model.variables.resource(layer.options.string(0), layer.options.string(1));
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
    return {coerce_to(value, element)};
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

constexpr auto control_entries = std::to_array<ControlEntry>({
    {31, "CALL", add_call<0>},
    {118, "IF", add_if},
    {119, "WHILE", add_while},
    {129, "CALL_ONCE", add_call_once},
    {142, "VAR_HANDLE", add_handle},
    {143, "READ_VARIABLE", add_read},
    {144, "ASSIGN_VARIABLE", add_assign},
    {206, "STABLEHLO_COMPOSITE", add_composite},
    {209, "STABLEHLO_CASE", add_case},
});

}  // namespace

std::span<const ControlEntry> control_operators() { return control_entries; }

}  // namespace falconet::tflite
