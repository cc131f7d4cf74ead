// Conv, ConvTranspose and MatMul. Both operands are first converted to double or uint64 in scratch
// memory, with their zero points subtracted, so that every type shares one dot-product loop.

#include "ops/linear/contraction.hpp"

#include "backends/reference/kernels.hpp"
#include "backends/reference/numbers.hpp"
#include "backends/taps.hpp"
#include "ops/elementwise/quantise.hpp"

namespace falconet::reference {
namespace {

template <class T>
T dot(const T* a, const T* b, int64_t count) {
  // Eight independent sums hide the latency of the additions.
  std::array<T, 8> sums{};
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    for (int lane = 0; lane < 8; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  T total = 0;
  for (; i < count; ++i) total += a[i] * b[i];
  if (count >= 8) {
    for (const T sum : sums) total += sum;
  }
  return total;
}

/// What the three ops share: their operands' types, and how a sum becomes a result.
/// `is_integer_kind` selects the integer arithmetic that ops/linear/contraction.hpp defines.
class ContractionBase {
 public:
  ContractionBase(const Node& node, bool is_integer_kind)
      : x(node.inputs[0].type()),
        weights(node.inputs[1].type()),
        result(node.outputs[0].type()),
        is_integer_kind_(is_integer_kind),
        has_zero_point_(node.inputs.size() > 3 && node.inputs[3]) {
    if (node.inputs.size() > 2 && node.inputs[2]) bias_ = node.inputs[2].dtype();
    if (!is_integer_kind || !result.is_quantised()) return;
    for (int64_t channel = 0; channel < result.shape.back(); ++channel) {
      multipliers_.push_back(ops::channel_multiplier(x, weights, result, channel));
    }
  }

  /// Whether sums are accumulated in double rather than in uint64, which wraps. Sums of 8-bit
  /// products are exact in either, and double is faster.
  bool sums_in_double() const {
    return is_float(x.dtype) || (is_integer_kind_ && is_8_bit(x.dtype) && is_8_bit(weights.dtype));
  }

  uint64_t scratch_size() const { return (x.size() + weights.size()) * sizeof(double); }

  size_t table_bytes() const { return sizeof(*this) + heap_bytes(multipliers_); }

  int64_t x_zero_point(const Buffers& buffers) const {
    return has_zero_point_ ? load_integer(buffers.inputs[3], x.dtype, 0) : x.zero_point();
  }

  /// Rounds elements of x that have been widened, if the arithmetic is of the bfloat16 kind.
  template <class T>
  void round_operands(T* elements, int64_t count) const {
    if (!ops::rounds_to_bfloat16(x.dtype, weights.dtype)) return;
    Pacer().for_each(count, [&](int64_t i) {
      elements[i] = static_cast<T>(from_bfloat16(to_bfloat16(static_cast<float>(elements[i]))));
    });
  }

  /// Adds the channel's bias, requantises if the result is quantised, and stores element `index`.
  template <class T>
  void finish(const Buffers& buffers, T sum, int64_t channel, int64_t index) const {
    if (is_float(result.dtype)) {
      const double bias = bias_ ? load<double>(buffers.inputs[2], *bias_, channel) : 0;
      return store(buffers.outputs[0], result.dtype, index, static_cast<double>(sum) + bias);
    }
    const int64_t bias = bias_ ? load_integer(buffers.inputs[2], *bias_, channel) : 0;
    int64_t total = combine(ops::Reduction::sum, static_cast<int64_t>(sum), bias);
    if (!multipliers_.empty()) total = ops::requantise_sum(total, multipliers_[channel], result);
    store(buffers.outputs[0], result.dtype, index, total);
  }

  Type x;
  Type weights;
  Type result;

 private:
  bool is_integer_kind_;
  bool has_zero_point_;
  std::optional<DType> bias_;
  std::vector<float> multipliers_;
};

/// Converts `count` elements, `step` apart from `first` on, to T, and subtracts the zero point.
template <class T>
void widen(const std::byte* data, DType dtype, int64_t first, int64_t step, int64_t count,
           int64_t zero_point, T* widened, Pacer& pacer) {
  pacer.for_each(count, [&](int64_t i) {
    widened[i] = load<T>(data, dtype, first + i * step) - static_cast<T>(zero_point);
  });
}

/// Conv and ConvTranspose, which differ only in their tables of taps.
struct ConvKernel : ContractionBase {
  WindowTaps taps;
  int64_t groups;

  size_t table_bytes() const { return ContractionBase::table_bytes() + table_bytes_of(taps); }

  template <class T>
  void run(const Buffers& buffers) const {
    const int64_t channels = result.shape.back();
    const int64_t filter_size = weights.size() / channels;
    T* images = reinterpret_cast<T*>(buffers.scratch);
    T* filters = images + x.size();
    Pacer pacer;
    widen(buffers.inputs[0], x.dtype, 0, 1, x.size(), x_zero_point(buffers), images, pacer);
    round_operands(images, x.size());
    for (int64_t channel = 0; channel < channels; ++channel) {
      widen(buffers.inputs[1], weights.dtype, channel * filter_size, 1, filter_size,
            weights.zero_point(channel), filters + channel * filter_size, pacer);
    }
    const int64_t image_size = x.size() / x.shape[0];
    int64_t row = 0;
    for (int64_t image = 0; image < x.shape[0]; ++image) {
      for (int64_t z = 0; z < taps[0].output_extent(); ++z) {
        for (int64_t y = 0; y < taps[1].output_extent(); ++y) {
          run_row(buffers, images + image * image_size, filters, z, y, row++, pacer);
        }
      }
    }
  }

  template <class T>
  void run_row(const Buffers& buffers, const T* image, const T* filters, int64_t z, int64_t y,
               int64_t row, Pacer& pacer) const {
    const int64_t channels = result.shape.back();
    const int64_t filter_size = weights.size() / channels;
    const int64_t pixel_size = x.shape.back();
    const int64_t depth = weights.shape.back();
    const int64_t width = taps[2].output_extent();
    for (int64_t channel = 0; channel < channels; ++channel) {
      const T* group = image + channel / (channels / groups) * depth;
      const T* filter = filters + channel * filter_size;
      for (int64_t column = 0; column < width; ++column) {
        pacer.advance(filter_size + 1);
        T sum = 0;
        for_each_tap(taps, z, y, column, [&](int64_t tap, int64_t pixel) {
          sum += dot(group + pixel * pixel_size, filter + tap * depth, depth);
        });
        finish(buffers, sum, channel, (row * width + column) * channels + channel);
      }
    }
  }
};

struct MatMulKernel : ContractionBase {
  bool transpose_a;
  bool transpose_b;
  /// For each batch axis, an operand's stride in matrices, which is 0 where it is broadcast.
  Shape a_strides;
  Shape b_strides;

  /// Widens each matrix into `rows` rows of `depth` elements. If `transposed`, the source has
  /// `depth` rows of `rows` elements.
  template <class T, class ZeroPoint>
  static void widen_rows(const std::byte* data, const Type& type, bool transposed, int64_t rows,
                         int64_t depth, const ZeroPoint& zero_point, T* widened) {
    Pacer pacer;
    for (int64_t start = 0, size = type.size(); start < size; start += rows * depth) {
      for (int64_t row = 0; row < rows; ++row) {
        widen(data, type.dtype, start + (transposed ? row : row * depth), transposed ? rows : 1,
              depth, zero_point(row), widened + start + row * depth, pacer);
      }
    }
  }

  /// The index of the operand's matrix that matrix `batch` of the result reads.
  int64_t matrix_of(int64_t batch, const Shape& strides) const {
    int64_t matrix = 0;
    for (size_t axis = strides.size(); axis-- > 0; batch /= result.shape[axis]) {
      matrix += batch % result.shape[axis] * strides[axis];
    }
    return matrix;
  }

  template <class T>
  void run(const Buffers& buffers) const {
    const int64_t rows = result.shape[result.rank() - 2];
    const int64_t columns = result.shape.back();
    const int64_t depth = x.shape[x.rank() - (transpose_a ? 2 : 1)];
    T* a_matrices = reinterpret_cast<T*>(buffers.scratch);
    T* b_matrices = a_matrices + x.size();
    widen_rows(
        buffers.inputs[0], x, transpose_a, rows, depth,
        [&](int64_t /*row*/) { return x_zero_point(buffers); }, a_matrices);
    round_operands(a_matrices, x.size());
    widen_rows(
        buffers.inputs[1], weights, !transpose_b, columns, depth,
        [&](int64_t column) { return weights.zero_point(column); }, b_matrices);
    const int64_t batches = result.size() / (rows * columns);
    Pacer pacer;
    for (int64_t batch = 0; batch < batches; ++batch) {
      const T* a = a_matrices + matrix_of(batch, a_strides) * rows * depth;
      const T* b = b_matrices + matrix_of(batch, b_strides) * columns * depth;
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t column = 0; column < columns; ++column) {
          pacer.advance(depth + 1);
          finish(buffers, dot(a + row * depth, b + column * depth, depth), column,
                 (batch * rows + row) * columns + column);
        }
      }
    }
  }
};

template <class Contraction>
PreparedKernel prepare_contraction(Contraction contraction) {
  const uint64_t scratch_size = contraction.scratch_size();
  const size_t table_bytes = contraction.table_bytes();
  return {[contraction = std::move(contraction)](const Buffers& buffers) {
            if (contraction.sums_in_double()) return contraction.template run<double>(buffers);
            contraction.template run<uint64_t>(buffers);
          },
          scratch_size, table_bytes};
}

Shape batch_of(const Value& matrices) {
  return {matrices.shape().begin(), matrices.shape().end() - 2};
}

}  // namespace

PreparedKernel conv(const Node& node) {
  const auto& op = *node.as<ops::Conv>();
  return prepare_contraction(
      ConvKernel{{node, op.output.has_value()},
                 window_taps(op.window, node.inputs[0].shape(), node.outputs[0].shape()),
                 op.groups});
}

PreparedKernel conv_transpose(const Node& node) {
  const auto& op = *node.as<ops::ConvTranspose>();
  return prepare_contraction(
      ConvKernel{{node, op.output.has_value()},
                 transposed_taps(op.window, node.inputs[0].shape(), node.outputs[0].shape()),
                 op.groups});
}

PreparedKernel matmul(const Node& node) {
  const auto& op = *node.as<ops::MatMul>();
  const Shape batch = batch_of(node.outputs[0]);
  return prepare_contraction(MatMulKernel{{node, op.output.has_value()},
                                          op.transpose_a,
                                          op.transpose_b,
                                          broadcast_strides(batch_of(node.inputs[0]), batch),
                                          broadcast_strides(batch_of(node.inputs[1]), batch)});
}

}  // namespace falconet::reference
