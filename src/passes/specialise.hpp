#pragma once

// Specialising turns a region's operators into a Graph for inputs of known shapes. It has to stop
// wherever a shape or a branch depends on data, as after NonZero. So a region becomes a chain of
// *stages*, each with one graph, and the executor runs one stage before it plans the next.

#include "ir/imported_model.hpp"
#include "ir/shape_trace.hpp"

namespace falconet {

/// All that specialising knows of a value that passes from one stage to another: a tensor's type, a
/// constant's contents too, or a sequence's length. In a list of these, a sequence is followed by
/// its items.
struct ValueType {
  enum class Kind : std::uint8_t { absent, tensor, constant, sequence };

  Kind kind = Kind::absent;
  Type type;
  SharedConstant constant;
  /// The number of items in a sequence.
  int64_t length = 0;
  /// For a small constant whose elements vary from plan to plan, its ShapeTensor::words.
  SymShape words = {};

  static ValueType tensor(Type type) { return {Kind::tensor, std::move(type)}; }
};

/// Where in a region a stage starts. The stage's arguments are a value for each of `slots`, then
/// any that the next operator's translation has passed to `carried`, and last the model's
/// states.
struct StageStart {
  const Region* region = nullptr;
  size_t next_operator = 0;
  std::vector<Slot> slots;
  /// The contents of the non-constant values that the next operator's translation has asked for so
  /// far, in the order in which it asked. Earlier stages computed them.
  std::vector<ValueType> answers;

  static StageStart start_of(const Region& region) { return {&region, 0, region.inputs, {}}; }
};

/// One value that a stage passes on. A tensor's bytes are those of the stage's argument `argument`,
/// or of its graph's output `output`; the other index is -1.
struct StageResult {
  std::shared_ptr<const ValueType> value_type;
  int argument = -1;
  int output = -1;
};

/// Why a stage ends, and what the executor does next.
struct StageTerminator {
  enum class Kind : std::uint8_t {
    /// The region is done. The results are its outputs and then the states, none of them constant.
    finished,
    /// An operator needs a tensor's contents. The results are the next stage's arguments, and last
    /// that tensor, which the executor appends to `next.answers`.
    read,
    /// A branch, loop or call couldn't be inlined. The results are `kept` values for later
    /// operators, the arguments of `body`, and the states. The executor runs `body`, and replaces
    /// the last two groups with its results to make the next stage's arguments.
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

/// Builds the stage that begins at `start`, in a region that is nested `depth` regions deep. The
/// last `states` arguments are the model's states. If the arguments have formulas, `trace` is
/// theirs. An Error names the operator that caused it.
Stage specialise(const StageStart& start, const std::vector<ValueType>& arguments, size_t states,
                 int depth, Evaluator evaluator, ShapeTrace* trace = nullptr);

/// "CONV_2D 'stem/conv'"
std::string label_of(const Operator& op);

}  // namespace falconet
