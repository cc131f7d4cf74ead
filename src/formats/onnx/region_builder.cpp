#include "formats/onnx/region_builder.hpp"

#include <algorithm>

#include "base/call_context.hpp"
#include "formats/onnx/attribute_map.hpp"
#include "formats/onnx/control_flow.hpp"

namespace falconet::onnx {

struct RegionBuilder::InlinedCall {
  const ResolvedNode& call;
  const FunctionProto& function;
  const InlinedCall* caller;
};

namespace {

/// Inlining can blow a small file up to any size, through its nodes or their names and attributes.
/// So the limit is on bytes: this many for each operator that the user's limit allows, plus 4 MB.
constexpr size_t bytes_per_operator = 256;
constexpr size_t base_allowance = size_t{4} << 20;

/// Operators whose meaning changed by opset 7, mostly in how they broadcast. They are refused in
/// older opsets, whereas all other operators are accepted in any.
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

/// Roughly the bytes that a copy of the attribute takes.
size_t footprint(const Attribute& attribute) {
  size_t bytes = sizeof(Attribute) + attribute.name.size() +
                 attribute.integers.size() * sizeof(int64_t) +
                 attribute.reals.size() * sizeof(float);
  for (const std::string& string : attribute.strings) bytes += sizeof(std::string) + string.size();
  return bytes;
}

/// Warns of the attributes that the importer neither read nor ignored. A model repeats its layers,
/// so there is one notice for each operator and attribute, rather than one for each node.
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

std::string kind_of(const NodeProto& node) {
  return node.domain.empty() ? std::string(node.type) : text("{}.{}", node.domain, node.type);
}

CustomOperator custom_operator_for(const NodeProto& node) {
  if (node.domain.empty() && is_supported(node.domain, node.type)) return nullptr;
  return find_custom_operator(kind_of(node));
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

RegionBuilder RegionBuilder::subgraph(Region& region) const {
  check_nesting(depth_ + 1);
  RegionBuilder inner(state_, region);
  inner.opsets_ = opsets_;
  inner.inlined_ = inlined_;
  inner.depth_ = depth_ + 1;
  return inner;
}

void RegionBuilder::charge(size_t bytes) {
  state_.bytes_used += bytes;
  const uint64_t allowance = base_allowance + uint64_t{bytes_per_operator} * limits().operators;
  if (state_.bytes_used > allowance) {
    fail(Error::Kind::limit,
         "the graph is too large: with its functions inlined, its nodes take more than {} MB; "
         "raise the limit 'operators'",
         allowance >> 20);
  }
}

Slot RegionBuilder::find(std::string_view name) const {
  if (name.empty()) return no_slot;
  const auto found = slots_.find(name);
  require(found != slots_.end(),
          "the value '{}' is used, but no input, initialiser or node gives it", name);
  return found->second;
}

Slot RegionBuilder::add_slot(SlotInfo info) {
  charge(sizeof(SlotInfo) + info.name.size());
  region_.slots.push_back(std::move(info));
  return static_cast<Slot>(region_.slots.size()) - 1;
}

Slot RegionBuilder::add_constant(std::string_view name, const Literal& literal) {
  if (literal.sub_byte_bits != 0) {
    state_.sub_byte_bits[literal.contents.get()] = literal.sub_byte_bits;
  }
  return add_slot({std::string(name), literal.contents, literal.type});
}

Slots RegionBuilder::add_inputs(size_t count) {
  Slots slots(count);
  for (Slot& slot : slots) slot = region_.inputs.emplace_back(add_slot());
  return slots;
}

Slots RegionBuilder::arguments_for(const Names& names) const {
  Slots arguments;
  for (const std::string_view name : names) {
    const Slot slot = find(name);
    if (slot != no_slot && !region_.slots[slot].constant) arguments.push_back(slot);
  }
  return arguments;
}

void RegionBuilder::capture(const RegionBuilder& outer, const Names& names) {
  for (const std::string_view name : names) {
    const Slot slot = outer.find(name);
    const Slot copy = slot == no_slot ? no_slot : add_slot(outer.region_.slots[slot]);
    if (copy != no_slot && !region_.slots[copy].constant) region_.inputs.push_back(copy);
    slots_[name] = copy;
  }
}

Slots RegionBuilder::add_operator(const ResolvedNode& node, Slots inputs, size_t output_count,
                                  decltype(Operator::action) action) {
  Slots outputs(output_count);
  for (Slot& slot : outputs) slot = add_slot();
  region_.operators.push_back(
      {node.name, std::string(node.type), std::move(inputs), outputs, std::move(action)});
  return outputs;
}

Slots RegionBuilder::add_graph(const GraphProto& graph, const Slots& inputs) {
  require(inputs.size() == graph.inputs.size(), "its body takes {} inputs, but is given {}",
          graph.inputs.size(), inputs.size());
  const auto bind = [&](std::string_view name, Slot slot) {
    charge(sizeof(Slot) + name.size());
    slots_[name] = slot;
    if (slot == no_slot || !region_.slots[slot].name.empty()) return;
    // Like its nodes, a function's values are named after the call.
    region_.slots[slot].name =
        inlined_ ? text("{}/{}", inlined_->call.name, name) : std::string(name);
    if (inlined_) charge(inlined_->call.name.size());
  };
  for (size_t i = 0; i < inputs.size(); ++i) bind(graph.inputs[i].name, inputs[i]);
  for (const auto& [name, literal] : graph.initialisers) bind(name, add_constant(name, literal));
  for (const ValueInfo& output : graph.outputs) output_types_[output.name] = output.data_type;
  for (const NodeProto& node : graph.nodes) {
    try {
      const Slots outputs = add_node(node);
      require(node.outputs.size() <= outputs.size(), "it lists {} outputs, but gives only {}",
              node.outputs.size(), outputs.size());
      for (size_t i = 0; i < node.outputs.size(); ++i) bind(node.outputs[i], outputs[i]);
    } catch (const Error& error) {
      // Only the outermost few graphs add their node's name to a limit's error, since a hundred
      // more names would bury the cause.
      if (depth_ > 3 && error.kind() == Error::Kind::limit) throw;
      fail(error.kind(), "node '{}' ({}): {}", label_of(node), node.type, error.what());
    }
  }
  Slots outputs;
  for (const ValueInfo& output : graph.outputs) {
    charge(sizeof(Slot) + output.name.size());
    require(outputs.emplace_back(find(output.name)) != no_slot, "the output '{}' has no value",
            output.name);
  }
  return outputs;
}

void RegionBuilder::add_aliases(const GraphProto& graph) {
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

std::vector<Attribute> RegionBuilder::resolve_attributes(const NodeProto& node) {
  std::vector<Attribute> attributes;
  for (const Attribute& attribute : node.attributes) {
    // Only inlining multiplies attributes. Outside functions they aren't counted, since those of a
    // tree ensemble are its weights, and may be large.
    if (inlined_ != nullptr) charge(footprint(attribute));
    if (attribute.reference.empty()) {
      attributes.push_back(attribute);
      continue;
    }
    require(inlined_ != nullptr, "the attribute '{}' refers to a function's, outside any function",
            attribute.name);
    const Attribute* given = Attributes(inlined_->call.attributes).find(attribute.reference);
    if (given == nullptr) given = Attributes(inlined_->function.defaults).find(attribute.reference);
    if (given == nullptr) continue;
    if (given->graph && !given->graph->captures.empty()) {
      unsupported("a graph that reads outer values can't be passed to a function");
    }
    charge(footprint(*given));
    attributes.emplace_back(*given).name = attribute.name;
  }
  return attributes;
}

Slots RegionBuilder::add_node(const NodeProto& node) {
  ResolvedNode resolved{
      std::string(label_of(node)), node.type, {}, node.outputs, resolve_attributes(node)};
  if (inlined_ != nullptr) resolved.name = text("{}/{}", inlined_->call.name, resolved.name);
  charge(sizeof(Operator) + resolved.name.size());
  for (const std::string_view name : node.inputs) {
    charge(sizeof(Slot) + name.size());
    resolved.inputs.push_back(find(name));
  }
  if (const CustomOperator custom = custom_operator_for(node)) return add_custom(resolved, custom);
  if (const FunctionProto* function = state_.model.callee(node)) {
    return add_call(resolved, *function);
  }

  resolved.opset = opset_of(node.domain);
  if (node.domain.empty() && resolved.opset < 7 &&
      std::ranges::count(changed_by_opset_7, node.type) > 0) {
    unsupported("opset {} is too old; convert the model to 7 or later with onnx.version_converter",
                resolved.opset);
  }
  if (const OperatorEntry* entry = find_operator(node.domain, node.type)) {
    return add_translation(resolved, *entry);
  }

  // The survey found every operator, but another thread may have unregistered one since.
  if (!is_supported(node.domain, node.type)) unsupported("the operator is no longer registered");
  Slots outputs = resolved.inputs;
  if (node.type == "Constant") {
    outputs = {add_constant({}, constant_value(resolved.reader))};
  } else if (node.type != "Identity") {
    outputs = find_control_flow(node.type)(*this, resolved);
  }
  report_unread(resolved.reader, node.type, resolved.name, *state_.notices);
  return outputs;
}

int RegionBuilder::opset_of(std::string_view domain) {
  const Opsets& opsets = opsets_->contains(domain) ? *opsets_ : state_.model.opsets;
  require(!domain.empty() || opsets.contains(domain),
          "the model doesn't say which opset it uses; it may be cut short");
  const int version = opsets.contains(domain) ? opsets.at(domain) : 1;
  int& highest = state_.opsets_used[domain];
  highest = std::max(highest, version);
  return version;
}

Slots RegionBuilder::add_call(const ResolvedNode& node, const FunctionProto& function) {
  for (const InlinedCall* inlined = inlined_; inlined != nullptr; inlined = inlined->caller) {
    require(&inlined->function != &function, "the function calls itself, which ONNX doesn't allow");
  }
  const InlinedCall inlined{node, function, inlined_};
  RegionBuilder inner = subgraph(region_);
  inner.opsets_ = &function.opsets;
  inner.inlined_ = &inlined;
  Slots inputs = node.inputs;
  inputs.resize(std::max(inputs.size(), function.body.inputs.size()), no_slot);
  return inner.add_graph(function.body, inputs);
}

Slots RegionBuilder::add_translation(ResolvedNode& node, const OperatorEntry& entry) {
  LayerDeclaration declaration{std::move(node.attributes), node.opset};
  for (const std::string_view name : node.outputs) declaration.wanted.push_back(!name.empty());
  for (const Slot slot : node.inputs) {
    const auto found =
        state_.sub_byte_bits.find(slot == no_slot ? nullptr : region_.slots[slot].constant.get());
    declaration.sub_byte_bits.push_back(found == state_.sub_byte_bits.end() ? 0 : found->second);
  }
  auto translate = [&entry, declaration = std::move(declaration), name = node.name,
                    notices = state_.notices](const Operands& operands) {
    const LayerContext layer(declaration, operands.graph, operands.inputs);
    Values results = onnx::translate(entry, layer);
    // Before opset 6, many operators had this hint for working in place. It changes no result.
    if (layer.opset < 6) layer.ignore({"consumed_inputs"});
    report_unread(layer, entry.name, name, *notices);
    return results;
  };
  add_operator(node, std::move(node.inputs), node.outputs.size(),
               Translation(std::move(translate)));
  Slots& outputs = region_.operators.back().outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (node.outputs[i].empty()) outputs[i] = no_slot;
  }
  return outputs;
}

Slots RegionBuilder::add_custom(const ResolvedNode& node, const CustomOperator& definition) {
  require(!node.outputs.empty(), "it has no outputs");
  CustomLayer layer{node.name, to_attribute_map(node.attributes), {}, node.outputs.size()};
  std::vector<std::optional<DType>> declared;
  for (const std::string_view name : node.outputs) {
    const int64_t code = output_types_.contains(name) ? output_types_.at(name) : 0;
    declared.push_back(code != 0 ? std::optional(data_type_from(code).dtype) : std::nullopt);
  }
  // An application reads an output as the type that the model reports, which is the file's.
  auto checked = [translation = definition(std::move(layer)), declared](const Operands& operands) {
    Values results = translation(operands);
    for (size_t i = 0; i < results.size(); ++i) {
      if (declared[i]) check_declared_type(i, results[i].dtype(), *declared[i]);
    }
    return results;
  };
  return add_operator(node, node.inputs, node.outputs.size(), Translation(std::move(checked)));
}

}  // namespace falconet::onnx
