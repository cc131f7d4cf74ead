#pragma once

// Specialising translates a region's operators for values of known shape. Where a shape or a
// branch depends on data it stops, so a region becomes a chain of stages, each with one graph.

#include "ir/imported_model.hpp"

namespace falconet {

/// A value apart from any graph: all that specialising knows of it. In a list of forms, a sequence
/// is followed by its items.
struct ValueType {
  enum class Kind : std::uint8_t { absent, tensor, constant, sequence };

  Kind kind = Kind::absent;
  Type type;
  SharedConstant constant;
  /// The number of items in a sequence.
  int64_t length = 0;

  static ValueType tensor(Type type) { return {Kind::tensor, std::move(type)}; }
};

/// Where a stage starts. Its arguments are a value for each of `slots`, and then the states.
struct StageStart {
  const Region* region = nullptr;
  size_t next_operator = 0;
  std::vector<Slot> slots;
  /// The contents of the values that the next operator reads, as far as they are known, in order.
  std::vector<Bytes> answers;

  static StageStart start_of(const Region& region) { return {&region, 0, region.inputs, {}}; }
};

/// One value that a stage hands on. A tensor's bytes are those of an argument or a graph output.
struct StageResult {
  std::shared_ptr<const ValueType> form;
  int argument = -1;
  int output = -1;
};

/// How a stage ends, and what comes after it.
struct StageTerminator {
  enum class Kind : std::uint8_t {
    /// The results are the region's outputs and the states, none of them constant.
    finished,
    /// The results are the next stage's arguments and a tensor whose contents join its answers.
    read,
    /// The results are `kept` forms, the arguments of `body`, and the states. The executor runs
    /// `body`, whose results take their place as the next stage's arguments.
    control,
  };

  Kind kind = Kind::finished;
  std::vector<StageResult> results;
  StageStart next;
  size_t kept = 0;
  /// For a Loop, the arguments and results are those of the operator rather than of its body.
  const Operator* control = nullptr;
  const Region* body = nullptr;
};

struct Stage {
  /// It has an input for each argument that is a tensor.
  std::unique_ptr<Graph> graph;
  StageTerminator terminator;
};

/// The stage that starts at `position`, in a region that lies `depth` regions deep. The last
/// `states` arguments are the states. An Error names the operator that it came from.
Stage specialise(const StageStart& position, const std::vector<ValueType>& arguments, size_t states,
                 int depth, Evaluator evaluator);

/// "CONV_2D 'stem/conv'"
std::string label_of(const Operator& op);

}  // namespace falconet
