#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "falconet/attributes.hpp"
#include "falconet/layers.hpp"
#include "falconet/model.hpp"

namespace falconet {

/// Makes a Model in code, from inputs, weights and layers. One thread at a time may use it.
///
/// Images are channels-last, [batch, spatial..., channels], and a negative axis counts from the
/// end. A layer whose operands have fixed shapes is checked when it is added; if that throws Error,
/// the Builder is unchanged. A layer with open dimensions is checked when a session runs it.
///
/// A layer's result has the DType of its first operand, unless the layer says otherwise. If that
/// operand is quantised, so is the result, and `Layer::quantisation` gives its scale and zero
/// point. That may be left out, to keep the operand's own, where the result stays within the
/// operand's range: for movement, pooling, resizing, min, max, mean and ReLUs.
class FALCONET_API Builder {
 public:
  Builder();
  Builder(Builder&&) noexcept;
  Builder& operator=(Builder&&) noexcept;
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  /// Adds an input of the model. -1 in `shape` marks an open dimension.
  Symbol input(const std::string& name, DType dtype, const Shape& shape,
               const std::optional<Quantisation>& quantisation = {});
  /// The same, with `dimension_names` for the open dimensions. `info.shape` must be set. Dimensions
  /// of one name must have one extent in each run.
  Symbol declare_input(const TensorInfo& info);
  /// Adds a constant. The Builder copies `values`.
  Symbol weights(const Tensor& values, const std::optional<Quantisation>& quantisation = {});
  /// Adds an output of the model.
  void output(const std::string& name, Symbol x);
  /// Makes a Model of all that has been added so far.
  Model build() const;

  /// The name, type and shape of a symbol. An open dimension that follows from named ones has that
  /// name, or a formula such as "2*height".
  ///
  /// In a Composition every extent is known. The session's plan then serves only the extents that
  /// were read, and is made again for others, so prefer the next two there.
  TensorInfo info(Symbol x) const;
  /// The same, without the shape.
  TensorInfo element_info(Symbol x) const;
  /// One extent of the shape, or -1 if it is open.
  std::int64_t extent(Symbol x, std::int64_t axis) const;

  // Any ONNX operator that takes and gives tensors, such as "Conv" or "com.microsoft.Gelu", or a
  // custom operator. These follow ONNX's specification rather than the rules above, so images are
  // channels-first. Quantised operands are dequantised, and no result is quantised.

  Symbol add(const std::string& op_type, const std::vector<Symbol>& inputs,
             const AttributeMap& attributes = {}, const OperatorOptions& options = {});
  /// The same, for the first `outputs` results.
  std::vector<Symbol> add_many(const std::string& op_type, const std::vector<Symbol>& inputs,
                               const AttributeMap& attributes, std::size_t outputs,
                               const OperatorOptions& options = {});

  // Convolutions and matrix multiplications. `bias` has one element for each output channel, and
  // may be left out. With quantised operands it is int32, and its scale is x's times the weights'.

  /// Convolves over 1 to 3 spatial axes. The weights are [output channels, window..., channels /
  /// groups].
  Symbol conv(Symbol x, Symbol weights, Symbol bias = {}, const ConvOptions& options = {},
              const Layer& layer = {});
  /// The weights are [1, window..., channels * multiplier]. `groups` stays 1.
  Symbol depthwise_conv(Symbol x, Symbol weights, Symbol bias = {}, const ConvOptions& options = {},
                        const Layer& layer = {});
  /// The weights are as for `conv`. Padding crops the result, or extends it if negative.
  Symbol conv_transpose(Symbol x, Symbol weights, Symbol bias = {}, const ConvOptions& options = {},
                        const Layer& layer = {});
  /// Multiplies along x's last axis. The weights are [outputs, features].
  Symbol fully_connected(Symbol x, Symbol weights, Symbol bias = {}, const Layer& layer = {});
  /// Multiplies [batch..., M, K] by [batch..., K, N], and broadcasts the batch axes.
  Symbol matmul(Symbol a, Symbol b, const MatmulOptions& options = {}, const Layer& layer = {});

  // Reductions.

  Symbol pool(PoolKind kind, Symbol x, const PoolOptions& options = {}, const Layer& layer = {});
  Symbol reduce(ReduceKind kind, Symbol x, const Shape& axes, bool keep_axes = false,
                const Layer& layer = {});

  // Normalisation. Each parameter has an element for each channel.

  Symbol batch_norm(Symbol x, Symbol scale, Symbol shift, Symbol mean, Symbol variance,
                    float epsilon = 1e-5F, const Layer& layer = {});
  /// Normalises over the spatial axes. `scale` and `shift` may be left out.
  Symbol instance_norm(Symbol x, Symbol scale = {}, Symbol shift = {}, float epsilon = 1e-5F,
                       const Layer& layer = {});
  /// x / max(sqrt(sum of squares along the axis), epsilon)
  Symbol l2_norm(Symbol x, std::int64_t axis = -1, float epsilon = 1e-6F, const Layer& layer = {});
  Symbol local_response_norm(Symbol x, const LocalResponseOptions& options = {},
                             const Layer& layer = {});
  /// Both multiply x by `beta` first.
  Symbol softmax(Symbol x, std::int64_t axis = -1, float beta = 1, const Layer& layer = {});
  Symbol log_softmax(Symbol x, std::int64_t axis = -1, float beta = 1, const Layer& layer = {});

  // Element by element. Operands broadcast by NumPy's rule.

  /// `alpha` is the slope of `leaky_relu` (0.01 by default), the factor of `elu` (1), and the slope
  /// of `hard_sigmoid` (1/6).
  Symbol activation(ActivationKind kind, Symbol x, std::optional<float> alpha = {},
                    const Layer& layer = {});
  Symbol prelu(Symbol x, Symbol slope, const Layer& layer = {});
  Symbol clamp(Symbol x, double low, double high, const Layer& layer = {});
  Symbol unary(UnaryKind kind, Symbol x, const Layer& layer = {});
  /// A comparison gives booleans.
  Symbol binary(BinaryKind kind, Symbol a, Symbol b, const Layer& layer = {});
  /// Converts x to `dtype`, after dequantising it if it is quantised. A float that becomes an
  /// integer is truncated towards zero and saturated.
  Symbol cast(Symbol x, DType dtype, const Layer& layer = {});
  /// Quantises floats, or requantises a quantised tensor.
  Symbol quantise(Symbol x, DType dtype, const Quantisation& quantisation, const Layer& layer = {});
  /// Dequantises to float32.
  Symbol dequantise(Symbol x, const Layer& layer = {});

  // Movement.

  /// One extent may be -1, and is then inferred from the number of elements.
  Symbol reshape(Symbol x, const Shape& shape, const Layer& layer = {});
  /// Axis i of the result is axis `order[i]` of x.
  Symbol permute(Symbol x, const Shape& order, const Layer& layer = {});
  Symbol concat(const std::vector<Symbol>& parts, std::int64_t axis, const Layer& layer = {});
  Symbol stack(const std::vector<Symbol>& parts, std::int64_t axis, const Layer& layer = {});
  std::vector<Symbol> split(Symbol x, std::int64_t axis, const Shape& extents,
                            const Layer& layer = {});
  /// Python's start:stop:step on each of the leading axes. Without `steps`, they are 1.
  Symbol slice(Symbol x, const Shape& starts, const Shape& stops, const Shape& steps = {},
               const Layer& layer = {});
  Symbol tile(Symbol x, const Shape& repeats, const Layer& layer = {});
  Symbol reverse(Symbol x, const Shape& axes, const Layer& layer = {});
  Symbol broadcast(Symbol x, const Shape& shape, const Layer& layer = {});
  Symbol fill(DType dtype, const Shape& shape, double value, const Layer& layer = {});
  /// `before` and `after` have an amount for each axis. For PadKind::constant, `value` is the
  /// padding's real value, even if x is quantised.
  Symbol pad(Symbol x, const Shape& before, const Shape& after, PadKind kind = PadKind::constant,
             double value = 0, const Layer& layer = {});
  /// Reads the channels as [groups, rest], and writes them as [rest, groups].
  Symbol channel_shuffle(Symbol x, std::int64_t groups, std::int64_t axis = -1,
                         const Layer& layer = {});

  // As in TensorFlow. `blocks` has a number for each spatial axis, and `padding` and `crops` are as
  // ConvOptions::padding.

  Symbol space_to_batch(Symbol x, const Shape& blocks, const Shape& padding = {0},
                        const Layer& layer = {});
  Symbol batch_to_space(Symbol x, const Shape& blocks, const Shape& crops = {0},
                        const Layer& layer = {});
  Symbol space_to_depth(Symbol x, std::int64_t block, const Layer& layer = {});
  Symbol depth_to_space(Symbol x, std::int64_t block, const Layer& layer = {});
  Symbol resize(ResizeKind kind, Symbol x, std::int64_t height, std::int64_t width,
                const ResizeOptions& options = {}, const Layer& layer = {});

  // Gathering and scattering. An index that is out of range stops the run with an Error.

  Symbol gather(Symbol x, Symbol indices, std::int64_t axis = 0, const Layer& layer = {});
  /// The last axis of `indices` holds coordinates in x's leading axes.
  Symbol gather_nd(Symbol x, Symbol indices, const Layer& layer = {});
  /// A copy of x, with the updates applied at the positions that `gather_nd` would read.
  Symbol scatter_nd(Symbol x, Symbol indices, Symbol updates,
                    ScatterKind kind = ScatterKind::replace, const Layer& layer = {});

  // Whole algorithms.

  /// Runs an LSTM over a sequence, or for one time step if x is [batch, features]. The initial
  /// states are h [batch, outputs] and c [batch, cells]. Returns h for every time step, then the
  /// last h and the last c.
  ///
  /// The states may be left out, for zeros, unless x is quantised. The results have the states'
  /// types, and are rounded to them at each time step.
  std::vector<Symbol> lstm(Symbol x, const LstmWeights& weights, Symbol h = {}, Symbol c = {},
                           const LstmOptions& options = {}, const Layer& layer = {});

  /// Decodes the boxes [1, n, 4] against the anchors [n, 4], both as (y, x, height, width), and
  /// suppresses overlaps by the scores [1, n, classes]. Gives float32 boxes [1, k, 4] as
  /// (top, left, bottom, right), classes [1, k] and scores [1, k], best first, and their count [1].
  std::vector<Symbol> detection_post_process(Symbol boxes, Symbol scores, Symbol anchors,
                                             const DetectionOptions& options,
                                             const Layer& layer = {});

  /// Internal to Falconet.
  class Impl;

 private:
  std::unique_ptr<Impl> impl_;
};

}  // namespace falconet
