#include "formats/tflite/reader.hpp"

#include "base/call_context.hpp"
#include "formats/tflite/custom_operator.hpp"
#include "formats/tflite/operator_table.hpp"
#include "formats/tflite/schema.hpp"

namespace falconet::tflite {
namespace {

/// Adapts a LayerTranslation to the IR's Translation, and gives its results their declared types.
Translation translation_of(LayerTranslation translation, const Layer& layer,
                           std::vector<int> variables) {
  std::vector<ElementType> elements(layer.outputs.begin(), layer.outputs.end());
  return [translation = std::move(translation), elements = std::move(elements),
          variables = std::move(variables)](const Operands& operands) {
    Values results = translation(Inputs(operands, variables)).values;
    require(results.size() == elements.size(), "it gives {} outputs, but the file lists {}",
            results.size(), elements.size());
    for (size_t i = 0; i < results.size(); ++i) results[i] = coerce_to(results[i], elements[i]);
    return results;
  };
}

/// Reads one subgraph. A tensor gets a new slot each time that it is written.
class SubgraphReader {
 public:
  SubgraphReader(ModelReader& model, int64_t index)
      : model_(model),
        index_(index),
        subgraph_(model.subgraph(index)),
        tensors_(model.tensors(index)),
        slots_(tensors_.size(), no_slot),
        states_(tensors_.size(), -1) {}

  SharedRegion read() {
    model_.notices.check_fields("a subgraph", subgraph_, field::subgraph::count);
    for (const int64_t tensor : subgraph_.integers(field::subgraph::inputs)) {
      region_.inputs.push_back(add_slot(region_, {tensors_.name(tensor)}));
      slots_[tensor] = region_.inputs.back();
    }
    const std::vector<Table> operators = subgraph_.tables(field::subgraph::operators);
    for (int64_t i = 0; i < std::ssize(operators); ++i) {
      size_t added = region_.operators.size();
      read_operator(operators[i]);
      while (added < region_.operators.size()) region_.operators[added++].place = place_of(i);
    }
    for (const int64_t tensor : subgraph_.integers(field::subgraph::outputs)) {
      region_.outputs.push_back(output_slot(tensor));
    }
    return std::make_shared<const Region>(std::move(region_));
  }

 private:
  FilePlace place_of(int64_t index) const {
    return {static_cast<int>(index_), static_cast<int>(index)};
  }

  void read_operator(const Table& table) {
    const Table& code = model_.operator_code(table.scalar<uint32_t>(field::op::code));
    const OperatorKind kind = find_operator(code);
    ++model_.source.operator_counts[kind.name];
    const Shape outputs = table.integers(field::op::outputs);
    Operator op{outputs.empty() ? kind.name : tensors_.name(outputs[0]), kind.name};
    for (const int64_t tensor : outputs) {
      op.outputs.push_back(add_slot(region_, {tensors_.name(tensor)}));
    }
    try {
      if (kind.registered) {
        add_operator(op, table, kind);
      } else if (kind.ordinary == nullptr && kind.control == nullptr) {
        model_.lacking.insert(kind.name);
        pass_over(table, kind);
      } else {
        add_operator(op, table, kind);
        model_.notices.check_version(kind.name, code.integer(field::code::version, 1));
      }
    } catch (const Error& error) {
      const std::string message = text("{} '{}': {}", op.kind, op.name, error.what());
      if (error.kind() != Error::Kind::unsupported) throw Error(error.kind(), message);
      if (refused_.insert(op.kind).second) model_.lacking.insert(message);
      pass_over(table, kind);
    }
    for (size_t i = 0; i < outputs.size(); ++i) write(outputs[i], op.outputs[i]);
  }

  /// Records an operator that is unsupported, and counts its weights if the user wants that.
  void pass_over(const Table& table, const OperatorKind& kind) {
    model_.lacking_kinds.insert(kind.name);
    if (!model_.counts_all_weights()) return;
    for (const int64_t tensor : table.integers(field::op::inputs)) {
      if (tensor != -1) tensors_.is_supported(tensor);  // Reading a tensor counts its weights.
    }
  }

  void add_operator(Operator& op, const Table& table, const OperatorKind& kind) {
    const Table older = table.table(field::op::options);
    const Table newer = table.table(field::op::newer_options);
    const Shape inputs = table.integers(field::op::inputs);
    std::set<int> asked;
    const Layer layer{
        (older ? older : newer).recording(asked),
        table.large_bytes(field::op::custom_options, field::op::custom_options_offset),
        types(table, field::op::inputs),
        types(table, field::op::outputs),
        types(table, field::op::intermediates),
        &model_,
        expects_elements(table),
        inputs.size() > 1 && inputs[1] != -1 && tensors_.is_blockwise(inputs[1])};
    add_layer(op, table, kind, layer);
    model_.notices.check_fields("an operator", table, field::op::count);
    model_.notices.check_options(kind.name, layer.options, asked);
    if (older) model_.notices.check_options(kind.name, newer, {});
    if (layer.named) model_.notices.check_options(kind.name, *layer.named);
  }

  void add_layer(Operator& op, const Table& table, const OperatorKind& kind, const Layer& layer) {
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      region_.slots[op.outputs[i]].type = {layer.outputs[i].element(), {}};
    }
    std::vector<int> variables;
    for (const int64_t tensor : table.integers(field::op::inputs)) {
      op.inputs.push_back(tensor == -1 ? no_slot : slot_to_read(tensor));
      variables.push_back(tensor == -1 ? -1 : states_[tensor]);
    }
    if (kind.control != nullptr) {
      kind.control->add(op, layer, region_, model_);
      return;
    }
    LayerTranslation translation = kind.registered ? parse_custom(kind.registered, op.name, layer)
                                                   : kind.ordinary->parse(layer);
    op.action = translation_of(std::move(translation), layer, std::move(variables));
    region_.operators.push_back(op);
  }

  bool expects_elements(const Table& op) {
    const Shape outputs = op.integers(field::op::outputs);
    if (!model_.source.resizable || outputs.empty()) return false;
    const Shape shape = tensors_.info(outputs[0], false).shape.value_or(Shape());
    return shape.empty() ||
           std::all_of(shape.begin() + 1, shape.end(), [](int64_t extent) { return extent > 0; });
  }

  std::vector<Type> types(const Table& op, int list) {
    std::vector<Type> declared;
    for (const int64_t tensor : op.integers(list)) {
      declared.push_back(tensor == -1 ? Type() : tensors_.at(tensor).type);
    }
    return declared;
  }

  Slot slot_to_read(int64_t tensor) {
    Slot& slot = item_of(slots_, tensor, "tensor");
    if (slot != no_slot) return slot;
    if (tensors_.is_variable(tensor)) return read_variable(tensor);
    const auto& [type, contents] = tensors_.at(tensor);
    std::string name = tensors_.name(tensor);
    require(contents || type.size() == 0,
            "tensor '{}' is read, but it is no input, has no contents, and nothing has written it",
            name);
    slot = add_slot(region_, {std::move(name), contents ? contents : Constant::stored({}), type,
                              place_of(tensor)});
    return slot;
  }

  Slot output_slot(int64_t tensor) {
    try {
      return slot_to_read(tensor);
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::unsupported) throw;
      model_.lacking.insert(error.what());
      return no_slot;
    }
  }

  /// A variable tensor has no lasting slot, since a recurrent layer changes it in place.
  Slot read_variable(int64_t tensor) {
    const std::string name = tensors_.name(tensor);
    if (states_[tensor] < 0) states_[tensor] = model_.variable_tensor(index_, tensor);
    const Slot slot = add_slot(region_, {name});
    const auto read = [state = states_[tensor]](const Operands& operands) -> Values {
      return {operands.states[state]};
    };
    region_.operators.push_back({name, "READ_VARIABLE", {}, {slot}, read});
    return slot;
  }

  void write(int64_t tensor, Slot slot) {
    if (states_[tensor] < 0) {
      slots_[tensor] = slot;
      return;
    }
    const auto assign = [state = states_[tensor]](const Operands& operands) -> Values {
      operands.states[state] = operands.inputs[0];
      return {};
    };
    region_.operators.push_back({tensors_.name(tensor), "ASSIGN_VARIABLE", {slot}, {}, assign});
  }

  ModelReader& model_;
  int64_t index_;
  const Table& subgraph_;
  Tensors& tensors_;
  Region region_;
  /// For each tensor, its current slot, and its state's index if it is a variable that has been
  /// read.
  std::vector<Slot> slots_;
  std::vector<int> states_;
  /// The kinds of operator of which one has been refused already.
  std::set<std::string> refused_;
};

}  // namespace

Slot add_slot(Region& region, SlotInfo info) {
  region.slots.push_back(std::move(info));
  return static_cast<Slot>(region.slots.size() - 1);
}

ModelReader::ModelReader(const Table& model, SharedTensors& shared, bool counts_all_weights)
    : variables(shared.variables),
      codes_(model.tables(field::model::operator_codes)),
      subgraphs_(model.tables(field::model::subgraphs)),
      buffers_{model.tables(field::model::buffers), shared.constants},
      counts_all_weights_(counts_all_weights),
      entries_(subgraphs_.size()) {}

Tensors& ModelReader::tensors(int64_t subgraph) {
  std::optional<Tensors>& tensors = item_of(entries_, subgraph, "subgraph").tensors;
  return tensors ? *tensors : tensors.emplace(subgraphs_[subgraph], buffers_, notices);
}

SharedRegion ModelReader::region(int64_t subgraph) {
  Entry& entry = item_of(entries_, subgraph, "subgraph");
  if (entry.is_open)
    unsupported("subgraph {} calls itself, and recursion isn't supported", subgraph);
  check_nesting(std::ssize(open_) + entry.height);
  if (!entry.region) {
    entry.is_open = true;
    open_.push_back(&entry);
    entry.region = SubgraphReader(*this, subgraph).read();
    open_.pop_back();
    entry.is_open = false;
  }
  if (!open_.empty()) open_.back()->height = std::max(open_.back()->height, entry.height + 1);
  return entry.region;
}

int ModelReader::variable_tensor(int64_t subgraph, int64_t tensor) {
  const auto& [type, contents] = tensors(subgraph).at(tensor);
  return variables.tensor(subgraph, tensor, tensors(subgraph).name(tensor), type, contents);
}

void ModelReader::number_variable_tensors(int64_t subgraph) {
  const std::vector<Table> tables = subgraphs_[subgraph].tables(field::subgraph::tensors);
  for (int64_t i = 0; i < std::ssize(tables); ++i) {
    if (tables[i].flag(field::tensor::is_variable) && tensors(subgraph).is_supported(i)) {
      variable_tensor(subgraph, i);
    }
  }
}

void ModelReader::number_named_states(int64_t subgraph,
                                      const std::map<int64_t, std::string>& kinds) {
  for (const Table& op : subgraphs_[subgraph].tables(field::subgraph::operators)) {
    const auto kind = kinds.find(op.scalar<uint32_t>(field::op::code));
    if (kind == kinds.end()) continue;
    const Table options = op.table(field::op::options);
    if (kind->second == "VAR_HANDLE") {
      variables.resource(options.string(0), options.string(1));
    } else if (!variables.runs_at_start(options.integer(0))) {
      variables.once_flag(options.integer(0));
    }
  }
}

void ModelReader::number_all_variables() {
  const auto unless_damaged = [](const auto& read) {
    try {
      read();
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::cancelled) throw;
    }
  };
  std::map<int64_t, std::string> kinds;
  for (int64_t code = 0; code < std::ssize(codes_); ++code) {
    unless_damaged([&] {
      const std::string kind = find_operator(codes_[code]).name;
      if (kind == "VAR_HANDLE" || kind == "CALL_ONCE") kinds[code] = kind;
    });
  }
  for (int64_t subgraph = 0; subgraph < std::ssize(subgraphs_); ++subgraph) {
    unless_damaged([&] { number_variable_tensors(subgraph); });
    if (!kinds.empty()) unless_damaged([&] { number_named_states(subgraph, kinds); });
  }
}

}  // namespace falconet::tflite
