// The Arm NN importer's entry point. It turns the layers of a Network into a Region.

#include "formats/armnn/layer_table.hpp"
#include "formats/armnn/network.hpp"
#include "formats/armnn/schema.hpp"
#include "formats/import.hpp"
#include "formats/reading.hpp"
#include "ops/movement/movement.hpp"

namespace falconet {
namespace armnn {
namespace {

/// Adapts a LayerTranslation to the IR's Translation, and gives its operands their declared types.
struct TypedTranslation {
  LayerTranslation translation;
  /// For each connected input, the type under which it sees its tensor's bytes, if that isn't the
  /// tensor's own. Arm NN's parsers broadcast in this way.
  std::vector<std::optional<DeclaredType>> overrides;
  std::vector<DeclaredType> outputs;
  bool ends_branch = false;

  Values operator()(const Operands& operands) const {
    Values inputs = operands.inputs;
    for (size_t i = 0; i < overrides.size(); ++i) {
      if (!inputs[i] && !ends_branch) return Values(outputs.size());
      if (!inputs[i] || !overrides[i]) continue;
      inputs[i] = formats::coerce_to(inputs[i], overrides[i]->element);
      if (overrides[i]->is_fixed()) inputs[i] = ops::reshape(inputs[i], *overrides[i]->shape);
    }
    Values results = translation(inputs).values;
    require(results.size() == outputs.size(), "it gives {} outputs, but the file lists {}",
            results.size(), outputs.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i]) results[i] = conform(results[i], outputs[i]);
    }
    return results;
  }
};

class RegionReader {
 public:
  RegionReader(const Network& network, FieldNotices& notices)
      : network_(network), notices_(notices), results_(network.layers.size()) {}

  /// If any layer is unsupported, the result lists it and has no main region.
  ImportedModel read() {
    for (const int position : network_.order) read_layer(position);
    source_.inputs = read_ports(network_.inputs, region_.inputs, "input");
    source_.outputs = read_ports(network_.outputs, region_.outputs, "output");
    for (const auto& [kind, reason] : lacking_) source_.unsupported.push_back(kind);
    if (lacking_.empty()) source_.main = std::make_shared<const Region>(std::move(region_));
    return std::move(source_);
  }

  [[noreturn]] void refuse() const {
    std::string list;
    for (const auto& [kind, reason] : lacking_) list += (list.empty() ? "" : "; ") + reason;
    unsupported(
        "the model has layers that Falconet doesn't support: {}. Use the .tflite or .onnx file "
        "that it was made from",
        list);
  }

 private:
  /// One output of a layer.
  struct Result {
    Slot slot = no_slot;
    DeclaredType type;
  };

  Slot add_slot(SlotInfo info) {
    region_.slots.push_back(std::move(info));
    return static_cast<Slot>(region_.slots.size() - 1);
  }

  void read_layer(int position) {
    const NetworkLayer& stored = network_.layers[position];
    std::vector<Result>& results = results_[position];
    // An Output layer has no slot in the file, but it has a result here.
    results.resize(stored.code == output_code ? 1 : stored.outputs.size());
    const std::string kind = layer_name(stored.code);
    const bool is_operator =
        stored.code != input_code && stored.code != output_code && stored.code != constant_code;
    if (is_operator) ++source_.operator_counts[kind];
    try {
      Layer layer(stored.table, notices_);
      declare(layer, stored, results);
      if (stored.code == input_code || stored.code == constant_code) {
        require(results.size() == 1, "it has {} outputs, but needs 1", results.size());
        if (stored.code == constant_code) fill_constant(layer, results[0]);
      } else if (const LayerEntry* entry = find_layer(stored.code)) {
        add_operator(layer, stored, *entry, results);
      } else {
        lacking_.emplace(kind, stored.label());
        return;
      }
      layer.check_unread(kind);
    } catch (const Error& error) {
      const std::string message = text("{}: {}", stored.label(), error.what());
      if (error.kind() != Error::Kind::unsupported) throw Error(error.kind(), message);
      lacking_.emplace(kind, message);
    }
  }

  /// Reads the types of a layer's inputs and outputs, and gives each output a slot.
  void declare(Layer& layer, const NetworkLayer& stored, std::vector<Result>& results) {
    layer.has_old_depthwise_layout = network_.has_old_depthwise_layout;
    for (const Connection& input : stored.inputs) {
      layer.inputs.push_back(input.overriding_info ? read_type(input.overriding_info, notices_)
                                                   : results_[input.layer][input.output].type);
    }
    for (const Table& info : stored.outputs) layer.outputs.push_back(read_type(info, notices_));
    if (stored.code == output_code) {
      require(layer.inputs.size() == 1, "it has {} inputs, but needs 1", layer.inputs.size());
      layer.outputs = layer.inputs;
    }
    for (size_t i = 0; i < results.size(); ++i) {
      stored.table.spend(stored.name.size());
      const std::string name = i == 0 ? stored.name : text("{}:{}", stored.name, i);
      results[i] = {add_slot({name, nullptr, {layer.outputs[i].element, {}}}), layer.outputs[i]};
    }
  }

  /// Other layers see a constant under its output slot's type. Older serialisers don't store scales
  /// for each channel there, though.
  void fill_constant(const Layer& layer, Result& result) {
    const Table table = layer.table().table(1);
    require(static_cast<bool>(table), "it has no contents");
    auto [type, contents] = read_constant(table, notices_);
    const DeclaredType& declared = result.type;
    if (declared.element.dtype == type.dtype && !type.is_per_axis()) {
      if (declared.element.is_quantised()) type.quantisation = declared.element.quantisation;
      if (declared.is_fixed() && element_count(*declared.shape) == type.size()) {
        type.shape = *declared.shape;
      }
    }
    type.verify();
    const bool may_be_index = is_integer(type.dtype) && size_of(type.dtype) >= 4;
    if (!may_be_index) source_.parameters += type.size();
    result.type = {type.element(), Shape(type.shape)};
    region_.slots[result.slot].constant = contents;
    region_.slots[result.slot].type = type;
  }

  void add_operator(Layer& layer, const NetworkLayer& stored, const LayerEntry& entry,
                    const std::vector<Result>& results) {
    require(entry.inputs == varying || entry.inputs == std::ssize(layer.inputs),
            "it has {} inputs, but needs {}", layer.inputs.size(), entry.inputs);
    TypedTranslation typed{entry.parse(layer), {}, layer.outputs};
    typed.ends_branch = layer.ends_branch;
    // Writers differ over the shapes of outputs that are seldom read, such as an LSTM's states.
    for (size_t i = 0; i < stored.is_read.size(); ++i) {
      if (!stored.is_read[i]) typed.outputs[i].shape.reset();
    }
    Operator op{stored.name, std::string(entry.name)};
    for (size_t i = 0; i < stored.inputs.size(); ++i) {
      const Connection& input = stored.inputs[i];
      op.inputs.push_back(results_[input.layer][input.output].slot);
      typed.overrides.emplace_back();
      if (input.overriding_info) typed.overrides.back() = layer.inputs[i];
    }
    for (const InnerConstant& constant : layer.constants) {
      op.inputs.push_back(add_inner_constant(stored, constant));
    }
    for (const Result& result : results) op.outputs.push_back(result.slot);
    op.action = std::move(typed);
    region_.operators.push_back(std::move(op));
  }

  Slot add_inner_constant(const NetworkLayer& owner, const InnerConstant& constant) {
    const auto& [type, contents] = constant.tensor;
    if (!contents) return no_slot;
    type.verify();
    source_.parameters += type.size();
    owner.table.spend(owner.name.size());
    return add_slot({text("{}/{}", owner.name, constant.role), contents, type});
  }

  /// Describes Input or Output layers, and appends their slots to `slots`.
  std::vector<Port> read_ports(const std::vector<int>& layers, std::vector<Slot>& slots,
                               std::string_view role) {
    std::vector<Port> ports;
    for (const int position : layers) {
      // It has no result only if it was refused before that could be checked.
      const Result result = results_[position].empty() ? Result() : results_[position][0];
      const auto& [element, shape] = result.type;
      TensorInfo info{network_.layers[position].name, element.dtype};
      info.shape = shape;
      if (element.is_quantised()) info.quantisation = *element.quantisation;
      if (result.type.is_fixed()) Type(element, *shape).verify();
      ports.push_back({std::move(info)});
      slots.push_back(result.slot);
    }
    make_names_distinct(ports, role);
    return ports;
  }

  const Network& network_;
  FieldNotices& notices_;
  ImportedModel source_{.format = "armnn"};
  Region region_;
  /// By the layer's position in the network.
  std::vector<std::vector<Result>> results_;
  /// For each kind of layer that can't be run, the first such layer and the reason.
  std::map<std::string, std::string> lacking_;
};

}  // namespace
}  // namespace armnn

bool resembles_armnn(const Bytes& file) {
  // A FlatBuffer starts with the offset of its root table, which writers put near the start. So its
  // second and third bytes are 0, which no valid ONNX file has.
  const std::string_view contents(file.as<const char>(), file.size());
  if (!contents.substr(std::min<size_t>(1, contents.size())).starts_with(std::string(3, '\0'))) {
    return false;
  }
  try {
    FlatFile flat(file, "Arm NN");
    const Table graph = Table::root(flat);
    namespace field = armnn::field::graph;
    constexpr size_t element_size = 4;
    graph.bytes(field::input_ids, element_size);
    return graph.bytes(field::layers, element_size).size() > 0 &&
           graph.bytes(field::output_ids, element_size).size() > 0;
  } catch (const Error&) {
    return false;
  }
}

ImportedModel import_armnn(const Bytes& file, const ModelOptions& options) {
  FlatFile flat(file, "Arm NN");
  FieldNotices notices;
  const armnn::Network network = armnn::read_network(Table::root(flat), notices);
  armnn::RegionReader reader(network, notices);
  ImportedModel source = reader.read();
  if (!source.unsupported.empty() && !options.allow_unsupported) reader.refuse();
  source.notices = notices.lines();
  return source;
}

}  // namespace falconet
