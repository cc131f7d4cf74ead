#pragma once

// A model as imported. Shapes and even ranks may still be open, so each operator carries a
// translation: a function that adds its primitives to a Graph once the shapes are known.

#include <map>
#include <optional>
#include <variant>

#include "ir/graph.hpp"

namespace falconet {

/// The index of a tensor or sequence within its Region.
using Slot = int;
/// An optional input or output that is left out.
constexpr Slot no_slot = -1;

/// The arguments of a Translation.
struct Operands {
  Graph& graph;
  /// One for each of the operator's input slots, absent for `no_slot`.
  const Values& inputs;
  /// The present value of each of ImportedModel::states. Assign to one to change it, shape and all.
  /// One that has no initial value is absent until it is assigned.
  Values& states;
};

/// Gives a value for each output slot; those for `no_slot` may be absent or, at the end, missing.
/// It may be called many times and from many threads, and must do the same for the same operands.
using Translation = std::function<Values(const Operands&)>;

struct Region;
using SharedRegion = std::shared_ptr<const Region>;

/// Runs a region on the operator's inputs.
struct Call {
  SharedRegion body;
};

/// Inputs: a condition of one element, then the arguments, which both regions take.
struct If {
  SharedRegion then_body;
  SharedRegion else_body;
};

/// Runs `body` while the condition holds and the trip count isn't reached.
///
///   inputs:       trip count, condition (either may be `no_slot`), carried..., invariant...
///   body inputs:  iteration (int64, rank 0), condition, carried..., invariant...
///   body outputs: condition, carried..., scanned...
///   outputs:      carried..., then each scanned value stacked along a new first axis
///
/// Without a condition input, the body's condition is ignored. Carried values may change shape.
struct Loop {
  SharedRegion body;
  int carried = 0;
  /// The type of each stacked output after no iterations at all.
  std::vector<Type> empty_scans;
};

/// Where an operator or a constant lies in a TFLite file, whose names needn't be unique: its
/// subgraph, and its index there. Both are -1 for other formats.
struct FilePlace {
  int subgraph = -1;
  int index = -1;
};

struct Operator {
  /// The name of the layer in the user's file, and of its kind, such as "CONV_2D".
  std::string name;
  std::string kind;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::variant<Translation, Call, If, Loop> action;
  FilePlace place;
};

struct SlotInfo {
  std::string name;
  /// Set for a weight or another constant, and then `type` is its type.
  SharedConstant constant;
  Type type;
  FilePlace place;
};

/// Operators in an order in which they can run. A region sees nothing outside it but the states:
/// an importer passes captured values as arguments. Regions don't recurse.
struct Region {
  std::vector<SlotInfo> slots;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::vector<Operator> operators;
};

/// A tensor that lasts from run to run.
struct StateInfo {
  std::string name;
  /// May be null; otherwise `type` is its type.
  SharedConstant initial;
  Type type;
};

/// Makes `info.dimension_names` keep its contract: an entry for each dimension, which is empty
/// unless the dimension is open. Call it after setting or changing the shape.
inline void fit_dimension_names(TensorInfo& info) {
  info.dimension_names.resize(info.shape ? info.shape->size() : 0);
  for (size_t axis = 0; axis < info.dimension_names.size(); ++axis) {
    if ((*info.shape)[axis] >= 0) info.dimension_names[axis].clear();
  }
}

/// An input or output of the model.
struct Port {
  TensorInfo info;
  /// Another name that it answers to, or empty.
  std::string alias;
};

struct ImportedModel {
  std::string format;
  SharedRegion main;
  /// One for each of the main region's inputs and outputs.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// Whether an input that is declared as [1, ...], with more axes, may be given any batch.
  bool resizable_batch = false;
  /// Whether the inputs take any extents, so that their declared shapes are only defaults.
  bool resizable = false;
  std::vector<StateInfo> states;
  /// May be null. It has no inputs or outputs, and sets states before the first run.
  SharedRegion initialiser;
  /// The names of all the file's signatures, and of the one that `main` is, if any.
  std::vector<std::string> signatures;
  std::string signature;
  /// Imports a signature on demand, or throws why it can't. The result has the same `states` and
  /// `initialiser` and shares its weights' constants, and each call gives the same regions, which
  /// last as long as this function does. Any thread may call it. Only TFLite models have it.
  std::function<ImportedModel(const std::string& name)> import_signature;
  /// See Model::files. An importer adds only external data.
  std::map<std::string, Bytes> files;
  /// How often each kind of operator occurs in the file, and the elements in its weights.
  std::map<std::string, int64_t> operator_counts;
  int64_t parameters = 0;
  /// See Model::optional_inputs.
  std::vector<TensorInfo> optional_inputs;
  /// The kinds of operator that Falconet lacks. If there are any, `main` can't be run.
  std::vector<std::string> unsupported;
  /// What the importer found doubtful in the file. Each new session passes these to its log.
  std::vector<std::string> notices;
};

}  // namespace falconet
