#include "formats/armnn/network.hpp"

#include "formats/armnn/layer_table.hpp"
#include "formats/armnn/schema.hpp"
#include "formats/reading.hpp"

namespace falconet::armnn {
namespace {

/// Positions in Network::layers, by the numbers under which the file refers to layers.
using Positions = std::map<int64_t, int>;

/// The schema's struct Connection.
struct StoredConnection {
  uint32_t layer;
  uint32_t output;
};

/// Sorts a layer's slots by their `index`, which is the first field of both kinds of slot.
std::vector<Table> ordered_slots(const NetworkLayer& layer, const std::vector<Table>& slots) {
  std::vector<Table> ordered(slots.size());
  for (const Table& slot : slots) {
    const int64_t index = unsigned_field(slot, field::input_slot::index);
    if (index >= std::ssize(slots) || ordered[index]) {
      fail(Error::Kind::invalid_model,
           "the Arm NN file is damaged: {} has a wrong or repeated slot number, {}", layer.label(),
           index);
    }
    ordered[index] = slot;
  }
  return ordered;
}

class NetworkReader {
 public:
  NetworkReader(const Table& graph, FieldNotices& notices) : graph_(graph), notices_(notices) {}

  Network read() {
    notices_.check_fields("the model", graph_, field::graph::count);
    const Table versions = graph_.table(field::graph::versions);
    check_versions(versions);
    network_.has_old_depthwise_layout =
        unsigned_field(versions, field::versions::weights_layout) == 0;
    lists_binding_ids_ = unsigned_field(versions, field::versions::binding_ids) != 0;

    for (const Table& any_layer : graph_.tables(field::graph::layers)) add_layer(any_layer);
    std::vector<std::vector<int>> needs;
    for (size_t i = 0; i < bases_.size(); ++i)
      needs.push_back(connect(network_.layers[i], bases_[i]));
    network_.order = topological_order(std::move(needs),
                                       [&](int layer) { return network_.layers[layer].label(); });
    network_.inputs = bound_layers(field::graph::input_ids, input_code, "input");
    network_.outputs = bound_layers(field::graph::output_ids, output_code, "output");
    require(!network_.outputs.empty(), "the model has no outputs");
    return std::move(network_);
  }

 private:
  void check_versions(const Table& versions) {
    notices_.check_fields("the list of feature versions", versions, field::versions::count);
    for (int feature = 0; feature < field::versions::count; ++feature) {
      const int64_t version = unsigned_field(versions, feature);
      if (version <= 1) continue;
      notices_.add(
          text("the Arm NN file has version {} of its feature number {}, but is read as "
               "version 1, the newest that Falconet knows, so its results may be wrong",
               version, feature));
    }
  }

  void add_layer(const Table& any_layer) {
    notices_.check_fields("a layer", any_layer, field::any_layer::count);
    const int position = static_cast<int>(network_.layers.size());
    NetworkLayer& layer = network_.layers.emplace_back();
    layer.code = any_layer.code(field::any_layer::kind);
    layer.table = any_layer.table(field::any_layer::layer);
    const Table first = layer.table.table(field::layer::base);
    const bool is_bindable = layer.code == input_code || layer.code == output_code;
    const Table base = is_bindable ? first.table(field::bindable::base) : first;
    require(static_cast<bool>(base), "the Arm NN file is damaged: layer {} is empty", position);
    notices_.check_fields("a layer", base, field::base::count);
    bases_.push_back(base);
    layer.name = base.string(field::base::name);

    const int64_t index = unsigned_field(base, field::base::index);
    require(by_index_.emplace(index, position).second,
            "the Arm NN file is damaged: two layers have the number {}", index);
    if (is_bindable) {
      notices_.check_fields("an input or output", first, field::bindable::count);
      const int64_t id = lists_binding_ids_ ? first.integer(field::bindable::binding_id) : index;
      require(bindable_[layer.code].emplace(id, position).second,
              "{} has the binding id {}, which another has too", layer.label(), id);
    }
    // Files that were written from JSON often give slots to the far side of an Input or Output.
    if (layer.code == output_code) return;
    for (const Table& slot : ordered_slots(layer, base.tables(field::base::output_slots))) {
      notices_.check_fields("an output slot", slot, field::output_slot::count);
      layer.outputs.push_back(slot.table(field::output_slot::info));
    }
    layer.is_read.resize(layer.outputs.size());
  }

  /// Fills in the layer's inputs, and returns the layers that they come from.
  std::vector<int> connect(NetworkLayer& layer, const Table& base) {
    std::vector<int> sources;
    if (layer.code == input_code || layer.code == constant_code) return sources;
    for (const Table& slot : ordered_slots(layer, base.tables(field::base::input_slots))) {
      notices_.check_fields("an input slot", slot, field::input_slot::count);
      const auto stored =
          slot.scalar(field::input_slot::connection, StoredConnection{UINT32_MAX, UINT32_MAX});
      const auto source = by_index_.find(stored.layer);
      if (source == by_index_.end() ||
          stored.output >= network_.layers[source->second].outputs.size()) {
        fail(Error::Kind::invalid_model,
             "the Arm NN file is damaged: input {} of {} isn't connected to any layer's output",
             sources.size(), layer.label());
      }
      network_.layers[source->second].is_read[stored.output] = true;
      const bool is_overridden = slot.flag(field::input_slot::is_overridden);
      layer.inputs.push_back({source->second, static_cast<int>(stored.output),
                              is_overridden ? slot.table(field::input_slot::info) : Table()});
      sources.push_back(source->second);
    }
    return sources;
  }

  std::vector<int> bound_layers(int list, int code, std::string_view role) {
    Positions& unlisted = bindable_[code];
    std::vector<int> positions;
    for (const int64_t id : graph_.integers(list)) {
      const auto entry = unlisted.extract(id);
      require(!entry.empty(), "the Arm NN file is damaged: it lists {} {}, but has no such layer",
              role, id);
      positions.push_back(entry.mapped());
    }
    require(unlisted.empty(), "the Arm NN file is damaged: its list of {}s leaves out {} of them",
            role, unlisted.size());
    return positions;
  }

  const Table& graph_;
  FieldNotices& notices_;
  Network network_;
  /// Each layer's LayerBase.
  std::vector<Table> bases_;
  Positions by_index_;
  /// The Input and the Output layers, by their code. The oldest files list them by their indices.
  std::map<int, Positions> bindable_;
  bool lists_binding_ids_ = false;
};

}  // namespace

std::string NetworkLayer::label() const {
  return name.empty() ? layer_name(code) : text("{} '{}'", layer_name(code), name);
}

Network read_network(const Table& graph, FieldNotices& notices) {
  return NetworkReader(graph, notices).read();
}

}  // namespace falconet::armnn
