#pragma once

// The interface of the convolution and max-pool kernels. Each computes any range of output rows, so
// that several can run as one step with their intermediate rows in the cache (see conv_chain.hpp).
//
// A band is the rows that a kernel is asked for in one call. A strip is the rows that it, or a
// chain, works on at once, and is sized to fit a cache.

#include "backends/cpu/conv/epilogue.hpp"
#include "ops/linear/window.hpp"

namespace falconet::cpu {

/// Where the rows of one image lie in memory. It holds either all of them, or the most recent ones
/// in a ring buffer.
struct ImageRows {
  std::byte* base = nullptr;
  int64_t row_bytes = 0;
  /// The row that lies at `base`, or that lay there before the ring wrapped.
  int64_t first = 0;
  /// The number of rows in the ring buffer, or 0 if the rows never wrap around.
  int64_t ring = 0;

  std::byte* at(int64_t row) const {
    return base + (ring == 0 ? row - first : (row - first) % ring) * row_bytes;
  }
};

/// The arguments of RowKernel::run: consecutive rows of one output image, and the memory for them.
struct RowBand {
  /// It is a ring buffer only if the kernel's windows overlap vertically.
  ImageRows input;
  /// Where row `rows.begin` goes.
  std::byte* output = nullptr;
  int64_t image = 0;
  IndexRange rows;
  /// Which of the kernel's blocks of output channels to compute.
  IndexRange channel_blocks;
  /// The memory of Epilogue::inputs.
  const std::byte* const* epilogue_inputs = nullptr;
  std::byte* scratch = nullptr;
  /// Whether the rows go to a whole tensor, rather than to a buffer within a chain.
  bool output_is_whole = true;
  /// The start of the whole result of Epilogue::sequel, if there is one.
  std::byte* sequel_output = nullptr;
  /// Unpacked weights that will be packed after this call, for the kernel to prefetch.
  std::span<const std::byte> next_weights = {};
};

/// Positions in the arrays of a ConvGeometry: depth, height and width.
constexpr size_t z_axis = 0, y_axis = 1, x_axis = 2;

/// The extents of a convolution or pool, always with three spatial axes. An axis that it lacks has
/// extent 1.
struct ConvGeometry {
  int64_t batch = 1;
  std::array<int64_t, 3> input{1, 1, 1};
  std::array<int64_t, 3> output{1, 1, 1};
  std::array<ops::WindowAxis, 3> window;
  int64_t input_channels = 1;
  int64_t output_channels = 1;
  int64_t groups = 1;

  /// Each plane of a 3-D output counts as an image, whose input rows are those of all planes.
  int64_t images() const { return batch * output[z_axis]; }
  /// The number of positions in the window.
  int64_t taps() const { return window[z_axis].size * window[y_axis].size * window[x_axis].size; }
  int64_t output_size() const {
    return images() * output[y_axis] * output[x_axis] * output_channels;
  }
  bool is_pointwise() const { return window == std::array<ops::WindowAxis, 3>{}; }

  /// The number of input rows, padding included, that `rows` consecutive output rows read.
  int64_t rows_read(int64_t rows) const {
    return (rows - 1) * window[y_axis].stride + window[y_axis].reach();
  }

  /// The index of a row's first element in the whole output.
  int64_t output_offset(int64_t image, int64_t row) const {
    return (image * output[y_axis] + row) * output[x_axis] * output_channels;
  }
};

/// A kernel that computes output rows on request. Its constructor fills in the public members, from
/// which a ConvChain sizes buffers and tasks.
class RowKernel {
 public:
  RowKernel(const ConvGeometry& geometry, Epilogue epilogue);
  virtual ~RowKernel() = default;

  /// Computes the band. It returns early, with the band unfinished, if the call is cancelled.
  virtual void run(const RowBand& band) const = 0;

  /// See Step::table_bytes.
  size_t footprint() const {
    return table_bytes + heap_bytes(name, epilogue.inputs, epilogue.origins) +
           (epilogue.map ? epilogue.map->table_bytes() : 0) +
           (epilogue.sequel ? epilogue.sequel->map.table_bytes() : 0);
  }

  const ConvGeometry geometry;
  Epilogue epilogue;
  std::string name;
  uint64_t scratch_size = 0;
  int64_t weight_bytes = 0;
  /// The packed weights, if they lie in the order of the channel blocks. It may be empty.
  std::span<const std::byte> panels;
  /// See Step::weight_format. It may be left empty if the weights keep their type.
  std::string weight_format;
  /// The heap memory of the kernel and its tables, without its epilogue's.
  size_t table_bytes = sizeof(RowKernel);
  /// The number of blocks of output channels that threads can compute separately.
  int64_t channel_blocks = 1;
  /// A band whose height is a multiple of this wastes no work.
  int64_t row_multiple = 1;
  /// The estimated time for the whole output on one core.
  double nanoseconds = 0;

 protected:
  /// Runs the epilogue's Map, if there is one, and writes the band's output. `tile` is a dense
  /// array of the kernel's results: some `channels` of `pixels` pixels, which start `first_pixel`
  /// into the band. The Map uses the start of the scratch memory.
  void run_epilogue_map(const RowBand& band, int64_t first_pixel, int64_t pixels,
                        IndexRange channels, const std::byte* tile) const;

  /// The memory that `run_epilogue_map` will touch for a tile that has every channel.
  MemoryStreams epilogue_streams(const RowBand& band, int64_t first_pixel, int64_t pixels) const;

 private:
  int64_t output_element_bytes_;
};

/// Fills `bytes` bytes with elements that hold a zero point, which is 0 for floats.
void fill_with_zero_point(int32_t zero_point, int64_t element_bytes, std::byte* to, int64_t bytes);

}  // namespace falconet::cpu
