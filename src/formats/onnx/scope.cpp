#include "formats/onnx/scope.hpp"

#include <algorithm>

#include "base/call_context.hpp"
#include "formats/onnx/control_flow.hpp"

namespace falconet::onnx {

struct Scope::Frame {
  const BoundNode& call;
  const FunctionProto& function;
  const Frame* caller;
};

namespace {

/// Inlining can make a small file any size, in nodes or in their names and attributes, so it is
/// their bytes that are bounded: this many for each operator that the limit allows, and a few MB.
constexpr size_t bytes_per_operator = 256;
constexpr size_t bytes_besides = size_t{4} << 20;

/// Operators that meant something else before opset 7. The rest are read in any opset.
constexpr std::string_view changed_by_opset_7[] = {"Add",   "And",     "BatchNormalization",
                                                   "Div",   "Dropout", "Equal",
                                                   "GRU",   "Greater", "LSTM",
                                                   "Less",  "Mul",     "Or",
                                                   "PRelu", "Pow",     "RNN",
                                                   "Sub",   "Tile",    "Upsample",
                                                   "Xor"};

template <class T>
Literal literal_of(const std::vector<T>& numbers, bool is_list) {
  const Type type(dtype_of<T>(), is_list ? Shape{std::ssize(numbers)} : Shape{});
  return {type, Constant::stored(Bytes::copy_of(numbers.data(), type.byte_size()))};
}

Literal constant_value(const Attributes& node) {
  if (node.has("value_int")) return literal_of<int64_t>({node.integer("value_int")}, false);
  if (node.has("value_ints")) return literal_of(node.integers("value_ints"), true);
  if (node.has("value_float")) return literal_of<float>({node.real("value_float")}, false);
  if (node.has("value_floats")) return literal_of(node.reals("value_floats"), true);
  if (node.has("value_string") || node.has("value_strings")) {
    unsupported("string tensors aren't supported");
  }
  return node.tensor(node.has("sparse_value") ? "sparse_value" : "value");
}

size_t footprint(const Attribute& attribute) {
  size_t bytes = sizeof(Attribute) + attribute.name.size() +
                 attribute.integers.size() * sizeof(int64_t) +
                 attribute.reals.size() * sizeof(float);
  for (const std::string& string : attribute.strings) bytes += sizeof(std::string) + string.size();
  return bytes;
}

/// A model repeats its layers, so one notice stands for all the nodes of an operator.
void report_unread(const Attributes& attributes, std::string_view type, std::string_view node,
                   Notices& notices) {
  for (const std::string_view name : attributes.unread()) {
    notices.add(text("{} {}", type, name),
                text("the attribute '{}' of {} is ignored (first at node '{}'), so the results may "
                     "be wrong",
                     name, type, node));
  }
}

}  // namespace

Scope Scope::subgraph(Region& region) const {
  check_nesting(depth_ + 1);
  Scope inner(ledger_, region);
  inner.opsets_ = opsets_;
  inner.frame_ = frame_;
  inner.depth_ = depth_ + 1;
  return inner;
}

void Scope::spend(size_t bytes) {
  ledger_.spent += bytes;
  const size_t most = bytes_besides + bytes_per_operator * limits().operators;
  if (ledger_.spent > most) {
    fail(Error::Kind::limit,
         "the graph is too large: with its functions inlined, its nodes take more than {} MB; "
         "raise the limit 'operators'",
         most >> 20);
  }
}

Slot Scope::find(std::string_view name) const {
  if (name.empty()) return no_slot;
  const auto found = slots_.find(name);
  require(found != slots_.end(),
          "the value '{}' is used, but no input, initialiser or node gives it", name);
  return found->second;
}

Slot Scope::add_slot(SlotInfo info) {
  spend(sizeof(SlotInfo) + info.name.size());
  region_.slots.push_back(std::move(info));
  return static_cast<Slot>(region_.slots.size()) - 1;
}

Slot Scope::add_constant(std::string_view name, const Literal& literal) {
  if (literal.narrow_bits != 0) ledger_.narrow_bits[literal.contents.get()] = literal.narrow_bits;
  return add_slot({std::string(name), literal.contents, literal.type});
}

Slots Scope::add_inputs(size_t count) {
  Slots slots(count);
  for (Slot& slot : slots) slot = region_.inputs.emplace_back(add_slot());
  return slots;
}

Slots Scope::arguments_for(const Names& names) const {
  Slots arguments;
  for (const std::string_view name : names) {
    const Slot slot = find(name);
    if (slot != no_slot && !region_.slots[slot].constant) arguments.push_back(slot);
  }
  return arguments;
}

void Scope::capture(const Scope& outer, const Names& names) {
  for (const std::string_view name : names) {
    const Slot slot = outer.find(name);
    const Slot copy = slot == no_slot ? no_slot : add_slot(outer.region_.slots[slot]);
    if (copy != no_slot && !region_.slots[copy].constant) region_.inputs.push_back(copy);
    slots_[name] = copy;
  }
}

Slots Scope::add_step(const BoundNode& node, Slots inputs, size_t output_count,
                      decltype(Operator::action) action) {
  Slots outputs(output_count);
  for (Slot& slot : outputs) slot = add_slot();
  region_.operators.push_back(
      {node.name, std::string(node.type), std::move(inputs), outputs, std::move(action)});
  return outputs;
}

Slots Scope::add_graph(const GraphProto& graph, const Slots& inputs) {
  require(inputs.size() == graph.inputs.size(), "its body takes {} inputs, but is given {}",
          graph.inputs.size(), inputs.size());
  const auto bind = [&](std::string_view name, Slot slot) {
    spend(sizeof(Slot) + name.size());
    slots_[name] = slot;
    if (slot == no_slot || !region_.slots[slot].name.empty()) return;
    // Like its nodes, a function's values are named after the call.
    region_.slots[slot].name = frame_ ? text("{}/{}", frame_->call.name, name) : std::string(name);
    if (frame_) spend(frame_->call.name.size());
  };
  for (size_t i = 0; i < inputs.size(); ++i) bind(graph.inputs[i].name, inputs[i]);
  for (const auto& [name, literal] : graph.initialisers) bind(name, add_constant(name, literal));
  for (const NodeProto& node : graph.nodes) {
    try {
      const Slots outputs = add_node(node);
      require(node.outputs.size() <= outputs.size(), "it lists {} outputs, but gives only {}",
              node.outputs.size(), outputs.size());
      for (size_t i = 0; i < node.outputs.size(); ++i) bind(node.outputs[i], outputs[i]);
    } catch (const Error& error) {
      // The outermost few say where a limit was met, and a hundred more would bury the cause.
      if (depth_ > 3 && error.kind() == Error::Kind::limit) throw;
      fail(error.kind(), "node '{}' ({}): {}", label_of(node), node.type, error.what());
    }
  }
  Slots outputs;
  for (const ValueInfo& output : graph.outputs) {
    spend(sizeof(Slot) + output.name.size());
    require(outputs.emplace_back(find(output.name)) != no_slot, "the output '{}' has no value",
            output.name);
  }
  return outputs;
}

void Scope::add_aliases(const GraphProto& graph) {
  const Translation same = [](const Operands& operands) { return operands.inputs; };
  for (const NodeProto& node : graph.nodes) {
    for (const std::string_view name : node.outputs) {
      const Slot slot = find(name);
      if (slot == no_slot || region_.slots[slot].name == name) continue;
      SlotInfo info = region_.slots[slot];
      info.name = name;
      const Slot alias = add_slot(std::move(info));
      if (region_.slots[alias].constant) continue;
      region_.operators.push_back({std::string(label_of(node)), "Identity", {slot}, {alias}, same});
    }
  }
}

std::vector<Attribute> Scope::bound_attributes(const NodeProto& node) {
  std::vector<Attribute> attributes;
  for (const Attribute& attribute : node.attributes) {
    // Outside functions an attribute is copied only once, and those of a forest are its weights.
    if (frame_ != nullptr) spend(footprint(attribute));
    if (attribute.reference.empty()) {
      attributes.push_back(attribute);
      continue;
    }
    require(frame_ != nullptr, "the attribute '{}' refers to a function's, outside any function",
            attribute.name);
    const Attribute* given = Attributes(frame_->call.attributes).find(attribute.reference);
    if (given == nullptr) given = Attributes(frame_->function.defaults).find(attribute.reference);
    if (given == nullptr) continue;
    if (given->graph && !given->graph->captures.empty()) {
      unsupported("a graph that reads outer values can't be passed to a function");
    }
    spend(footprint(*given));
    attributes.emplace_back(*given).name = attribute.name;
  }
  return attributes;
}

Slots Scope::add_node(const NodeProto& node) {
  BoundNode bound{std::string(label_of(node)), node.type, {}, node.outputs, bound_attributes(node)};
  if (frame_ != nullptr) bound.name = text("{}/{}", frame_->call.name, bound.name);
  spend(sizeof(Operator) + bound.name.size());
  for (const std::string_view name : node.inputs) {
    spend(sizeof(Slot) + name.size());
    bound.inputs.push_back(find(name));
  }
  if (const FunctionProto* function = ledger_.model.callee(node)) return add_call(bound, *function);

  bound.opset = opset_of(node.domain);
  if (node.domain.empty() && bound.opset < 7 &&
      std::ranges::count(changed_by_opset_7, node.type) > 0) {
    unsupported("opset {} is too old; convert the model to 7 or later with onnx.version_converter",
                bound.opset);
  }
  if (const Rule* rule = find_rule(node.domain, node.type)) return add_translation(bound, *rule);

  Slots outputs = bound.inputs;
  if (node.type == "Constant") {
    outputs = {add_constant({}, constant_value(bound.reader))};
  } else if (node.type != "Identity") {
    outputs = find_lowering(node.type)(*this, bound);
  }
  report_unread(bound.reader, node.type, bound.name, *ledger_.notices);
  return outputs;
}

int Scope::opset_of(std::string_view domain) {
  const Opsets& opsets = opsets_->contains(domain) ? *opsets_ : ledger_.model.opsets;
  require(!domain.empty() || opsets.contains(domain),
          "the model doesn't say which opset it uses; it may be cut short");
  const int version = opsets.contains(domain) ? opsets.at(domain) : 1;
  int& highest = ledger_.opsets_used[domain];
  highest = std::max(highest, version);
  return version;
}

Slots Scope::add_call(const BoundNode& node, const FunctionProto& function) {
  for (const Frame* frame = frame_; frame != nullptr; frame = frame->caller) {
    require(&frame->function != &function, "the function calls itself, which ONNX doesn't allow");
  }
  const Frame frame{node, function, frame_};
  Scope inner = subgraph(region_);
  inner.opsets_ = &function.opsets;
  inner.frame_ = &frame;
  Slots inputs = node.inputs;
  inputs.resize(std::max(inputs.size(), function.body.inputs.size()), no_slot);
  return inner.add_graph(function.body, inputs);
}

Slots Scope::add_translation(BoundNode& node, const Rule& rule) {
  NodeFacts facts{std::move(node.attributes), node.opset};
  for (const std::string_view name : node.outputs) facts.wanted.push_back(!name.empty());
  for (const Slot slot : node.inputs) {
    const auto found =
        ledger_.narrow_bits.find(slot == no_slot ? nullptr : region_.slots[slot].constant.get());
    facts.narrow_bits.push_back(found == ledger_.narrow_bits.end() ? 0 : found->second);
  }
  auto translate = [&rule, facts = std::move(facts), name = node.name,
                    notices = ledger_.notices](const Operands& operands) {
    const Site site(facts, operands.graph, operands.inputs);
    Values results = rule(site);
    // Many operators had this hint for working in place, which changes no result.
    if (site.opset < 6) site.ignore({"consumed_inputs"});
    report_unread(site, rule.name, name, *notices);
    results.resize(facts.wanted.size());
    for (size_t i = 0; i < results.size(); ++i) {
      require(results[i] || !facts.wanted[i], "it can't give an output at position {}", i);
    }
    return results;
  };
  add_step(node, std::move(node.inputs), node.outputs.size(), Translation(std::move(translate)));
  Slots& outputs = region_.operators.back().outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (node.outputs[i].empty()) outputs[i] = no_slot;
  }
  return outputs;
}

}  // namespace falconet::onnx
