#pragma once

// Turns the subgraphs of a TFLite file into regions.

#include <set>

#include "formats/tflite/operator.hpp"
#include "formats/tflite/tensors.hpp"

namespace falconet::tflite {

/// Reads subgraphs on demand, and holds what the subgraphs of one file share.
class ModelReader {
 public:
  /// With `counts_all_weights`, `parameters` also covers the operators that Falconet lacks.
  ModelReader(const Table& model, bool counts_all_weights);

  /// Reads a subgraph, once, and those that it calls.
  SharedRegion region(int64_t subgraph);
  Tensors& tensors(int64_t subgraph);
  const Table& subgraph(int64_t index) const { return item_of(subgraphs_, index, "subgraph"); }
  const Table& operator_code(int64_t index) const {
    return item_of(codes_, index, "operator code");
  }
  int64_t parameters() const { return buffers_.parameters; }
  bool counts_all_weights() const { return counts_all_weights_; }

  /// The index of a new state.
  int add_state(StateInfo state);
  /// The state of the resource variable with that name.
  int resource(const std::string& container, const std::string& name);
  /// Implements CALL_ONCE: adds a subgraph to those that run before the first run.
  void call_once(int64_t subgraph);

  /// Reading fills in its states, initialiser and operator counts.
  ImportedModel source;
  /// What the model needs and Falconet lacks, so that all of it can be reported at once.
  std::set<std::string> lacking;
  /// The kinds of operator that are the cause, as they are named in the operator counts.
  std::set<std::string> lacking_kinds;
  SchemaNotices notices;

 private:
  struct Entry {
    std::optional<Tensors> tensors;
    SharedRegion region;
    /// Whether it is being read, so that a call to it would be recursive.
    bool is_open = false;
    /// How deep its calls go.
    int height = 0;
  };

  std::vector<Table> codes_;
  std::vector<Table> subgraphs_;
  Buffers buffers_;
  bool counts_all_weights_;
  std::vector<Entry> entries_;
  /// The subgraphs that are being read, outermost first.
  std::vector<Entry*> open_;
  std::map<std::pair<std::string, std::string>, int> resources_;
  std::set<int64_t> called_once_;
  std::shared_ptr<Region> initialiser_ = std::make_shared<Region>();
};

/// Adds a slot to a region.
Slot add_slot(Region& region, SlotInfo info = {});

/// The table row of an operator that calls subgraphs or uses resource variables. It edits the
/// Region itself, which a LayerTranslation can't.
struct ControlEntry {
  int code;
  std::string_view name;
  /// Completes `op`, which has its slots, and adds it to the region. It may point an output at a
  /// slot that exists already.
  void (*add)(Operator& op, const Layer& layer, Region& region, ModelReader& model);
};

std::span<const ControlEntry> control_operators();

}  // namespace falconet::tflite
