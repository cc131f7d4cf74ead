#pragma once

// A layer is a kernel that computes bands of image rows, so that several can run as one step, a
// strip at a time, with their intermediate rows in the cache.

#include "backends/cpu/epilogue.hpp"
#include "ops/linear/window.hpp"

namespace falconet::cpu {

/// Where the rows of one image lie: all of them, or a ring of the most recent ones.
struct Rows {
  std::byte* base = nullptr;
  int64_t row_bytes = 0;
  /// The row that lies, or lay, at `base`.
  int64_t first = 0;
  /// 0 unless the rows wrap around.
  int64_t ring = 0;

  std::byte* at(int64_t row) const {
    return base + (ring == 0 ? row - first : (row - first) % ring) * row_bytes;
  }
};

/// Some rows of one output image, which lie one after another.
struct Band {
  /// The rows wrap around only if the layer's windows overlap vertically.
  Rows input;
  /// Where row `rows.begin` goes.
  std::byte* output = nullptr;
  int64_t image = 0;
  Span rows;
  /// Which of the layer's `parts` of the channels to compute.
  Span parts;
  /// The memory of Epilogue::inputs.
  const std::byte* const* extras = nullptr;
  std::byte* scratch = nullptr;
  /// Whether the rows go to a whole tensor, rather than to a window in the cache.
  bool output_is_whole = true;
};

/// A convolution's extents, with missing spatial axes given extent 1. A 1-D one runs down the rows.
struct Geometry {
  int64_t batch = 1;
  std::array<int64_t, 3> input{1, 1, 1};
  std::array<int64_t, 3> output{1, 1, 1};
  std::array<ops::WindowAxis, 3> window;
  int64_t input_channels = 1;
  int64_t output_channels = 1;
  int64_t groups = 1;

  /// Positions in the arrays above.
  static constexpr size_t z = 0, y = 1, x = 2;

  /// Each plane of a 3-D output counts as an image, whose input rows are those of all planes.
  int64_t images() const { return batch * output[z]; }
  int64_t taps() const { return window[z].size * window[y].size * window[x].size; }
  int64_t output_size() const { return images() * output[y] * output[x] * output_channels; }
  bool is_pointwise() const { return window == std::array<ops::WindowAxis, 3>{}; }

  /// The input rows, padding included, that a number of output rows read.
  int64_t rows_read(int64_t rows) const {
    return (rows - 1) * window[y].stride + window[y].reach();
  }

  /// The position among all output elements of a row's first.
  int64_t output_offset(int64_t image, int64_t row) const {
    return (image * output[y] + row) * output[x] * output_channels;
  }
};

class Layer {
 public:
  Layer(const Geometry& geometry, Epilogue epilogue);
  virtual ~Layer() = default;

  /// Returns early, with the band undone, if the call is cancelled.
  virtual void run(const Band& band) const = 0;

  /// See Step::table_bytes.
  size_t footprint() const {
    return table_bytes + heap_bytes(name, epilogue.inputs, epilogue.origins) +
           (epilogue.rest ? epilogue.rest->table_bytes() : 0);
  }

  const Geometry geometry;
  Epilogue epilogue;
  std::string name;
  size_t scratch_size = 0;
  int64_t weight_bytes = 0;
  /// The heap memory of the layer and its tables, without its epilogue's.
  size_t table_bytes = sizeof(Layer);
  /// Into how many parts the output channels can be split between threads.
  int64_t parts = 1;
  /// Bands whose rows are a multiple of this waste no work.
  int64_t row_multiple = 1;
  /// A rough time for the whole layer on one core.
  double nanoseconds = 0;

 protected:
  /// Runs the rest of the epilogue, if there is any, on a dense `tile` of results: some channels of
  /// `pixels` pixels, which start `first_pixel` into the band. It uses the start of the scratch
  /// memory.
  void finish_tile(const Band& band, int64_t first_pixel, int64_t pixels, Span channels,
                   const std::byte* tile) const;

  /// Starts to fetch what that will touch for some `elements` of a tile that has every channel.
  void fetch_for_tile(const Band& band, int64_t first_pixel, Span elements) const;

 private:
  int64_t output_element_bytes_;
};

/// Fills `bytes` bytes with a zero point, which is 0 for floats.
void fill_with(int32_t zero_point, int64_t element_bytes, std::byte* to, int64_t bytes);

/// The size of one core's second-level cache, by which strips and blocks are sized.
int64_t cache_bytes();

}  // namespace falconet::cpu
