#pragma once

// The kinds and options of the Builder's layers. Later releases may add to the end of each.

#include <cstdint>
#include <optional>
#include <string>

#include "falconet/tensor.hpp"

namespace falconet {

/// A tensor in a model that is being built. It belongs to the Builder that returned it. A
/// default-constructed Symbol stands for an optional operand that is left out.
class Symbol {
 public:
  explicit operator bool() const { return builder_ != 0; }

 private:
  friend class Builder;
  std::uint64_t builder_ = 0;
  int index_ = 0;
};

/// The options that all layers share, which each takes as its last argument.
struct Layer {
  /// Appears in errors and notices. By default it is made from the layer's kind.
  std::string name;
  /// The result's quantisation, for a layer whose first operand is quantised.
  std::optional<Quantisation> quantisation;
};

/// The options of `Builder::add`.
struct OperatorOptions {
  /// Appears in errors and notices. By default it is made from the operator's type.
  std::string name;
  /// The version of the operator's domain. 0 means the newest that this release knows.
  std::int64_t opset = 0;
  /// The results' types. They are needed only if an error asks for them: where shapes or values
  /// that only a run brings keep the Builder from trying the operator.
  std::vector<DType> dtypes;
};

// clang-format off
enum class ActivationKind : std::uint8_t {
  relu, relu6, leaky_relu, elu, sigmoid, tanh, hard_sigmoid, hard_swish, softplus, silu, gelu,
};

/// `round` takes ties to even.
enum class UnaryKind : std::uint8_t {
  abs, neg, sign, floor, ceil, round, square, sqrt, rsqrt, exp, log, sin, cos, logical_not,
};

/// On integers, `div` truncates.
enum class BinaryKind : std::uint8_t {
  add, sub, mul, div, floor_div, pow, min, max, squared_difference,
  equal, not_equal, less, less_equal, greater, greater_equal, logical_and, logical_or,
};
// clang-format on

/// `arg_min` and `arg_max` take one axis, and give the int64 position of the first such element.
enum class ReduceKind : std::uint8_t { sum, mean, product, min, max, arg_min, arg_max };

/// `l2` is the root of the average square.
enum class PoolKind : std::uint8_t { max, average, l2 };

/// As in NumPy: `reflect` doesn't repeat the edge, and `symmetric` does.
enum class PadKind : std::uint8_t { constant, edge, reflect, symmetric, wrap };

/// How an update is combined with the element that it lands on.
enum class ScatterKind : std::uint8_t { replace, add, mul, min, max };

enum class ResizeKind : std::uint8_t { nearest, linear };

/// Each list has a number for each spatial axis, or one number for all of them. `padding` may also
/// have two for each axis: all the amounts before, and then all those after.
struct ConvOptions {
  Shape strides{1};
  Shape dilations{1};
  Shape padding{0};
  /// Pads as TensorFlow's "SAME" does, instead of by `padding`. The result's extent is the input's
  /// divided by the stride and rounded up, or for a transposed convolution multiplied by it.
  bool same = false;
  std::int64_t groups = 1;
};

/// Lists and padding are as in ConvOptions.
struct PoolOptions {
  /// The window's size. By default it is the whole input.
  Shape size;
  /// By default, `size`.
  Shape strides;
  Shape padding{0};
  bool same = false;
  /// Whether padding counts towards an average.
  bool count_padding = false;
  /// Whether there is a last window for what is left over, as in PyTorch's `ceil_mode`.
  bool ceil = false;
};

struct MatmulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
};

/// x / (bias + alpha * s)^beta, where s sums the squares of the channels within `radius`.
struct LocalResponseOptions {
  std::int64_t radius = 5;
  float bias = 1;
  float alpha = 1;
  float beta = 0.5F;
};

/// As in TensorFlow. `align_corners` takes precedence.
struct ResizeOptions {
  bool align_corners = false;
  bool half_pixel_centres = true;
};

/// The gates are stacked in the order input, forget, cell, output. With coupled gates, the input
/// gate is 1 - forget, and is left out. `input` and `recurrent` are needed, and the rest optional.
struct LstmWeights {
  Symbol input;            ///< [gates * cells, features]
  Symbol recurrent;        ///< [gates * cells, outputs]
  Symbol bias;             ///< [gates * cells]
  Symbol peephole;         ///< [(gates - 1) * cells], as the cell gate has none
  Symbol layer_norm;       ///< [gates * cells]: scales each normalised gate, before the bias
  Symbol projection;       ///< [outputs, cells]
  Symbol projection_bias;  ///< [outputs]
};

struct LstmOptions {
  bool coupled_gates = false;
  /// Whether a sequence is [time, batch, features] rather than [batch, time, features].
  bool time_major = false;
  /// Bounds on the magnitude of the cell state and of the projection. 0 means none.
  float cell_clip = 0;
  float projection_clip = 0;
  /// The activation of the cell gate and of the cell's output: tanh, sigmoid, relu or relu6.
  ActivationKind activation = ActivationKind::tanh;
};

/// The options of TensorFlow Lite's TFLite_Detection_PostProcess.
struct DetectionOptions {
  /// The number of classes, without the background class, which is the first of the scores if there
  /// is one.
  std::int64_t classes = 1;
  std::int64_t max_detections = 10;
  float score_threshold = 0;
  float iou_threshold = 0.5F;
  /// What the encoded y, x, height and width are divided by.
  std::vector<float> scales{10, 10, 5, 5};
  /// If positive, non-maximum suppression runs for each class separately, and keeps at most this
  /// many boxes of each.
  std::int64_t detections_per_class = 0;
  /// Otherwise, each box that is kept reports this many of its best classes.
  std::int64_t classes_per_detection = 1;
};

}  // namespace falconet
