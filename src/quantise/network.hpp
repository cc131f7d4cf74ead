#pragma once

// What the quantiser knows of a model, whatever its format: the file's own layers, and the tensors
// between them.

#include <optional>
#include <string>
#include <vector>

#include "quantise/scale.hpp"
#include "quantise/weights.hpp"

namespace falconet::quantiser {

/// What quantising does to a layer.
enum class Role : std::uint8_t {
  /// It has no 8-bit form.
  none,
  /// These two multiply 8-bit activations by 8-bit weights.
  convolution,
  matmul,
  /// Only its weights are quantised, as for an embedding.
  stores_weights,
  /// It maps 8-bit inputs to 8-bit outputs that have a scale of their own, as Add does.
  rescales,
  /// The same, for a ReLU or its like, which the saturation of the layer before can stand for.
  clamps,
  /// Its 8-bit inputs and outputs share a scale, as Reshape's and Concat's do.
  keeps_scale,
  /// It reads only its input's shape.
  reads_shape,
  /// The two borders of the float part of a model that is partly quantised already. The first gives
  /// the real values of an 8-bit tensor, whose scale is `fixed_scale`.
  dequantises,
  quantises,
};

/// An operator in the file. One with several large weights, such as an LSTM, is a Layer for each.
struct Layer {
  bool is_contraction() const { return role == Role::convolution || role == Role::matmul; }
  /// Whether it is worth running on 8 bits only if the layers around it do.
  bool follows_neighbours() const {
    return role == Role::rescales || role == Role::clamps || role == Role::keeps_scale;
  }

  std::string name;
  std::string kind;
  Role role = Role::none;
  /// Indices of `Network::tensors`. Constants are left out, and so are operands such as axes that
  /// stay as they are when the layer is quantised.
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::optional<Weights> weights;
  /// Whether it puts several operands side by side, which may include constants.
  bool joins_inputs = false;
  /// Set where the format prescribes the output's scale.
  std::optional<Scale> fixed_scale;
  /// Why a layer with weights can't be quantised. Its role is then `none`.
  std::string obstacle;
};

struct Network {
  /// The names of the main graph's tensors.
  std::vector<std::string> tensors;
  /// The main graph's layers are in an order in which they can run. Those of other graphs have
  /// neither inputs nor outputs here.
  std::vector<Layer> layers;
  std::vector<int> float_inputs;
  std::vector<int> float_outputs;
  /// Whether a contraction of 8-bit operands may give a float result.
  bool allows_float_results = false;
  /// Whether the file has quantised tensors already.
  bool has_quantised_tensors = false;
};

/// The user's choices that decide how a file's layers are described.
struct Target {
  bool quantises_activations() const { return weight_bits == 0; }
  bool has_8_bit_ports() const { return ports == DType::int8 || ports == DType::uint8; }

  /// 4, 8 or 16 if only weights are quantised, and otherwise 0.
  int weight_bits = 0;
  /// 0 if the user left it open.
  int64_t block_size = 0;
  std::optional<DType> ports;
};

/// Gives a layer that has `weights` its role, or an obstacle if those can't be quantised or aren't
/// worth it. `is_in_main_graph` says whether calibration can see its inputs. The role that the
/// layer comes with is the one that it would have with 8-bit activations.
void settle_role(Layer& layer, const Target& target, bool is_in_main_graph);

}  // namespace falconet::quantiser
