#pragma once

// Turns the subgraphs of a TFLite file into regions.

#include <set>

#include "formats/tflite/operator.hpp"
#include "formats/tflite/tensors.hpp"
#include "formats/tflite/variables.hpp"

namespace falconet::tflite {

/// What the signatures of one file share.
struct SharedTensors {
  FileConstants constants;
  Variables variables;
};

/// Reads subgraphs on demand, and holds what the subgraphs of one signature share.
class ModelReader {
 public:
  /// With `counts_all_weights`, `parameters` also covers the operators that Falconet lacks.
  ModelReader(const Table& model, SharedTensors& shared, bool counts_all_weights);

  /// Reads a subgraph, once, and those that it calls.
  SharedRegion region(int64_t subgraph);
  Tensors& tensors(int64_t subgraph);
  const Table& subgraph(int64_t index) const { return item_of(subgraphs_, index, "subgraph"); }
  const Table& operator_code(int64_t index) const {
    return item_of(codes_, index, "operator code");
  }
  int64_t parameters() const { return buffers_.parameters; }
  bool counts_all_weights() const { return counts_all_weights_; }

  /// The state of a variable tensor.
  int variable_tensor(int64_t subgraph, int64_t tensor);
  /// Numbers the variables of every subgraph, which is far quicker than reading the subgraphs. It
  /// passes over a damaged one, whose error is given if a signature that needs it is asked for.
  void number_all_variables();

  Variables& variables;
  /// Reading fills in its operator counts.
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

  void number_variable_tensors(int64_t subgraph);
  /// `kinds` has the kind of each operator code that names a state, by the code's index.
  void number_named_states(int64_t subgraph, const std::map<int64_t, std::string>& kinds);

  std::vector<Table> codes_;
  std::vector<Table> subgraphs_;
  Buffers buffers_;
  bool counts_all_weights_;
  std::vector<Entry> entries_;
  /// The subgraphs that are being read, outermost first.
  std::vector<Entry*> open_;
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
