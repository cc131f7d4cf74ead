#pragma once

// The intermediate representation. A Graph is a list of Nodes, each of which applies an Op to
// Values whose types and shapes are known.

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <typeinfo>
#include <vector>

#include "ir/constant.hpp"
#include "ir/type.hpp"

namespace falconet {

class Graph;
struct Node;
struct ValueData;

/// A handle to a single-assignment value in a Graph. A default one is absent, like an optional
/// input that was left out: it converts to false, and any other use throws Error.
class Value {
 public:
  Value() = default;
  explicit Value(ValueData* data) : data_(data) {}

  explicit operator bool() const { return data_ != nullptr; }
  bool operator==(const Value&) const = default;

  Graph& graph() const;
  /// Counts from 0 within the graph, so that a vector can serve as a map.
  int id() const;
  /// Null for graph inputs and constants.
  const Node* producer() const;

  /// These throw for a sequence. The references last as long as the graph.
  const Type& type() const;
  const SymShape& shape() const { return type().shape; }
  DType dtype() const { return type().dtype; }
  int rank() const { return type().rank(); }
  SymInt size() const { return type().size(); }
  /// The extent of an axis in [-rank, rank), or throws.
  SymInt dim(int64_t axis) const { return shape()[normalise_axis(axis, rank())]; }

  /// Null unless the value is known before a run.
  const SharedConstant& constant() const;
  bool is_constant() const { return constant() != nullptr; }

  /// The raw elements, for a value that decides a shape or a branch. If the value isn't constant,
  /// the stage ends here and the next one is planned for each of its values (see Graph::resolve).
  /// So read only what has to be a number at planning time.
  Bytes bytes() const;
  std::vector<int64_t> integers() const;
  std::vector<double> reals() const;
  /// These also require that there is exactly one element.
  int64_t integer() const;
  double real() const;

  /// Like `integers` and `integer`, but a number that was computed from open dimensions keeps its
  /// formula. Use them for extents, so that one plan serves many shapes.
  SymShape sym_integers() const;
  /// The bits of a single float, which keep their formula too.
  SymInt sym_bits() const;
  SymInt sym_integer() const;

  /// A sequence is a list of tensors that exists only while specialising. No node takes one.
  bool is_sequence() const;
  const std::vector<Value>& items() const;

 private:
  const ValueData& data() const;
  /// A constant or a ShapeTensor with the same contents.
  Value known() const;

  ValueData* data_ = nullptr;
};

using Values = std::vector<Value>;

class Op;
using SharedOp = std::shared_ptr<const Op>;

/// Reads or changes one of an op's attributes. See Op::rebound.
using SymIntUpdate = std::function<void(SymInt&)>;

/// What a node does: its attributes, its shape rule and, for a composite, its decomposition.
class Op {
 public:
  virtual ~Op() = default;

  virtual std::string_view name() const = 0;

  /// Every attribute as text. Ops of one name and equal text must compute the same thing.
  virtual std::string attributes() const = 0;

  /// Checks the inputs and attributes so fully that a kernel can trust them, or throws Error.
  virtual std::vector<Type> result_types(const Values& inputs) const = 0;

  /// A composite is an op that can be written in simpler ops. A backend either runs it whole or
  /// receives its decomposition. Every other op is a primitive, which `reference` must run.
  virtual bool is_composite() const { return false; }
  virtual Values decompose(const Values& /*inputs*/) const { return {}; }

  /// Whether the one output is the first input's bytes as they are.
  virtual bool is_view() const { return false; }

  /// False for an op whose results differ from run to run, which is never folded or merged.
  virtual bool is_pure() const { return true; }

  /// An op that has SymInts among its attributes must override this. It returns a copy of the op in
  /// which `update` has been applied to each, always in the same order.
  virtual SharedOp rebound(const SymIntUpdate& /*update*/) const { return nullptr; }

  /// The result's ShapeTensor::words, where the inputs are constants and ShapeTensors. An op that
  /// gives nothing is still folded, but into formulas that planning can't simplify.
  virtual std::optional<SymShape> fold_shapes(const Values& /*inputs*/) const { return {}; }

  /// The Constant::compact_form of the one result, where the inputs are constants, or null.
  virtual SharedCompactTensor fold_compact_form(const Values& /*inputs*/) const { return nullptr; }

  /// How the one result can be turned back into the first input, where the inputs are constants.
  virtual std::optional<Rearrangement> rearrangement(const Values& /*inputs*/) const { return {}; }
};

/// The attributes that `Op::rebound` visits.
SymShape sym_attributes_of(const Op& op);

/// The names, in the user's file, of the layers that a node came from. The Model owns them.
using Origins = std::vector<std::string_view>;

struct Node {
  SharedOp op;
  /// An optional input that is left out is an absent Value.
  Values inputs;
  Values outputs;
  Origins origins;
  /// Counts from 0 within the graph, so that a vector can serve as a map.
  size_t id = 0;

  /// The op if it is a `T`, or null.
  template <class T>
  const T* as() const {
    const Op& actual = *op;
    return typeid(actual) == typeid(T) ? static_cast<const T*>(&actual) : nullptr;
  }
};

/// What a Value refers to. The Graph owns it.
struct ValueData {
  Graph* graph = nullptr;
  int id = 0;
  Type type;
  SharedConstant constant;
  const Node* producer = nullptr;
  bool is_sequence = false;
  Values items;
};

/// Computes a primitive on dense arrays, one for each input (null if absent) and output.
using Evaluator = void (*)(const Node& node, const std::byte* const* inputs,
                           std::byte* const* outputs);

/// Primitives and composites on values of known shape, in an order in which they can run.
///
/// Adding a node checks it and folds it if it can, so a graph is valid by construction, and holds
/// no node whose inputs are all constant or whose outputs are all empty. Nodes never change: a pass
/// builds a new graph.
class Graph {
 public:
  explicit Graph(Evaluator evaluator) : evaluator_(evaluator) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Appends to `inputs()`.
  Value input(Type type);
  Value constant(Type type, SharedConstant contents);
  /// Constants converted from numbers, of which there is one for each element.
  Value integers(const std::vector<int64_t>& numbers, Type type);
  Value reals(const std::vector<double>& numbers, Type type);
  /// A ShapeTensor of these words, or a constant if none has a formula.
  Value shape_tensor(Type type, SymShape words);
  /// A constant of rank 0.
  Value scalar(double number, DType dtype) { return reals({number}, {dtype, {}}); }
  Value sequence(Values items);
  /// A value without a producer, for memory that one of a backend's steps writes and another reads.
  Value temporary(Type type);

  Values add(SharedOp op, Values inputs);

  /// The same, for an op with one output.
  template <class T>
  Value apply(T op, Values inputs) {
    return add(std::make_shared<const T>(std::move(op)), std::move(inputs)).front();
  }

  const std::deque<Node>& nodes() const { return nodes_; }
  const Values& inputs() const { return inputs_; }
  int value_count() const { return static_cast<int>(values_.size()); }
  Evaluator evaluator() const { return evaluator_; }

  /// May hold inputs, constants and the same value twice.
  Values outputs;
  /// The layer names that each node gets when it is added.
  Origins origins;
  /// In a graph that a pass made: the value that equals each of the earlier graph's, by that one's
  /// id. It is absent where there is none.
  Values counterparts;
  /// Called when a translation reads a value that isn't constant. It returns the contents, as a
  /// constant or a ShapeTensor, if an earlier stage has computed them, or throws StageCut to end
  /// the stage.
  std::function<Value(Value)> resolve;

 private:
  friend class BoundGraph;

  ValueData& new_value(Type type);
  /// Adds a node, without checking or folding it.
  Values append(SharedOp op, Values inputs, std::vector<Type> types);
  /// Folds an op whose inputs are constants and ShapeTensors, and whose one result is small.
  Value fold_shapes(const SharedOp& op, const Values& inputs, Type type);
  Values fold(const SharedOp& op, const Values& inputs, std::vector<Type> types);

  Evaluator evaluator_;
  std::deque<ValueData> values_;
  std::deque<Node> nodes_;
  Values inputs_;
};

/// A line for each node.
std::string to_text(const Graph& graph);

[[noreturn]] void fail_absent_value();
[[noreturn]] void fail_sequence_value();

inline const ValueData& Value::data() const {
  if (data_ == nullptr) fail_absent_value();
  return *data_;
}
inline const Type& Value::type() const {
  if (data().is_sequence) fail_sequence_value();
  return data_->type;
}
inline Graph& Value::graph() const { return *data().graph; }
inline int Value::id() const { return data().id; }
inline const Node* Value::producer() const { return data().producer; }
inline const SharedConstant& Value::constant() const { return data().constant; }
inline bool Value::is_sequence() const { return data().is_sequence; }

}  // namespace falconet
