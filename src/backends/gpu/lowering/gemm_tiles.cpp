#include "backends/gpu/lowering/gemm_tiles.hpp"

#include <algorithm>

namespace falconet::gpu {
namespace {

/// How a work-group divides its tile of the result. Each field becomes a macro of gemm.cl.
struct GemmTile {
  /// One thread accumulates `rows` rows of 4 * `column_vecs` columns.
  int rows;
  int column_vecs;
  /// The work-group is a grid of such threads, repeated `k_splits` times to share the depth.
  int row_threads;
  int column_threads;
  int k_splits;
  /// The vec4s of depth that are staged in shared memory at a time, or 0 if nothing is staged.
  int k_vecs;
  /// The tiles in a work-group, which may be several only if a tile has one thread.
  int tiles_in_group = 1;

  int height() const { return rows * row_threads; }
  int width() const { return 4 * column_vecs * column_threads; }
  int tile_threads() const { return row_threads * column_threads * k_splits; }
  int threads() const { return tile_threads() * tiles_in_group; }
  int64_t count_in(const GemmShape& shape) const {
    return shape.matrices * ceil_div(shape.rows, height()) * ceil_div(shape.columns, width());
  }
  size_t shared_size() const {
    return size_t{16} * (k_vecs * (height() + 1 + width()) + (k_splits > 1 ? threads() : 0) + 3);
  }
};

constexpr GemmTile tiles[] = {
    // Tiles that are staged in shared memory: from 128 x 128 down to 32 x 32, and then one for a
    // result with few columns.
    {8, 2, 16, 16, 1, 4},
    {8, 2, 8, 8, 1, 4},
    {8, 1, 8, 16, 1, 4},
    {4, 1, 8, 16, 1, 4},
    {4, 1, 8, 8, 2, 8},
    {4, 1, 32, 4, 1, 4},
    // Tiles that read global memory directly, for small GEMMs and for devices without fast shared
    // memory.
    {4, 1, 8, 8, 1, 0},
    {4, 2, 8, 4, 1, 0},
    {4, 1, 16, 4, 1, 0},
    {4, 1, 64, 1, 1, 0},
    {4, 1, 2, 8, 4, 0},
    {4, 1, 1, 8, 16, 0},
    {1, 1, 1, 8, 16, 0},
    // Tiles for a device with many registers and few threads, such as a CPU.
    {8, 2, 4, 2, 1, 8},
    {8, 4, 1, 1, 1, 0, 16},
    {8, 2, 1, 1, 1, 0, 16},
    {4, 4, 1, 1, 1, 0, 16},
    {4, 2, 1, 1, 1, 0, 16},
    {1, 2, 1, 1, 1, 0, 16},
    // A single thread, which is within any device's limits.
    {4, 2, 1, 1, 1, 0},
};

/// Estimates the time that a mid-range GPU takes, in arbitrary units. It counts the work wasted at
/// the result's edges, the memory traffic, and having too few threads to hide the memory's latency.
double cost(const GemmTile& tile, const GemmShape& shape, const driver::Limits& limits) {
  constexpr double threads_to_fill = 16384;
  const bool is_staged = tile.k_vecs > 0;
  const auto threads = static_cast<double>(tile.count_in(shape) * tile.tile_threads());
  const int64_t depth = round_up(ceil_div(shape.depth, 4), is_staged ? tile.k_vecs : tile.k_splits);
  const double iterations = static_cast<double>(depth) / tile.k_splits;

  // The costs of one iteration over the depth, in units of one vec4 multiply-add.
  const double arithmetic = 4.0 * tile.rows * tile.column_vecs;
  const double loads = tile.rows + 4.0 * tile.column_vecs;
  const double fetches =
      (tile.height() + tile.width() + 0.0) / (tile.row_threads * tile.column_threads);
  const double shared_price = limits.has_fast_shared_memory ? 1 : 4;
  const double iteration_cost = arithmetic + 4 * fetches + (is_staged ? shared_price : 2.5) * loads;
  const double epilogue_cost =
      tile.rows * tile.column_vecs * (12 + (tile.k_splits > 1 ? 8 + tile.k_splits : 0));
  const double idle_lanes = std::max(1.0, 64.0 / tile.threads());
  // Large tiles spill on Mali, which has few registers for each thread. Most other devices without
  // fast shared memory are alike.
  const double spills = !limits.has_fast_shared_memory && tile.rows * tile.column_vecs > 4 ? 2 : 1;
  return (iterations * iteration_cost + epilogue_cost) * std::max(threads, threads_to_fill) *
         idle_lanes * spills;
}

/// The same for a CPU that stands in for a GPU. It runs a few threads side by side in its vectors,
/// but loads for each of them in turn, from shared memory as from any other.
double software_cost(const GemmTile& tile, const GemmShape& shape) {
  constexpr double load_price = 16;
  constexpr int64_t threads_to_fill = 32;
  const double iterations = static_cast<double>(ceil_div(shape.depth, 4 * tile.k_splits));
  const double arithmetic = 4.0 * tile.rows * tile.column_vecs;
  const double loads = (tile.rows + 4.0 * tile.column_vecs) * (tile.k_vecs > 0 ? 3 : 1);
  const double stores = tile.rows * tile.column_vecs * (tile.k_splits > 1 ? 2 + tile.k_splits : 1);
  const int64_t threads = std::max(tile.count_in(shape) * tile.tile_threads(), threads_to_fill);
  const double idle_lanes = std::max(1.0, 8.0 / tile.threads());
  return (iterations * (arithmetic + load_price * loads) + load_price * stores) *
         static_cast<double>(threads) * idle_lanes;
}

void set_tile_counts(Dispatch& dispatch, const GemmShape& shape, int height, int width) {
  dispatch.set_divisor("row_tiles", ceil_div(shape.rows, height));
  dispatch.set_divisor("column_tiles", ceil_div(shape.columns, width));
}

}  // namespace

void describe_rows(Dispatch& dispatch, const GemmShape& shape, bool is_transposed, int64_t pitch) {
  dispatch.define("X_VECTORISED", !is_transposed && shape.depth % 4 == 0);
  dispatch.define("X_TRANSPOSED", is_transposed);
  dispatch.set("rows", shape.rows);
  dispatch.set("x_row_step", is_transposed ? 1 : pitch);
  dispatch.set("x_depth_step", is_transposed ? pitch : 1);
}

std::vector<Variant> gemm_tilings(Dispatch& dispatch, const GemmShape& shape, int64_t result_pitch,
                                  const DispatchBuilder& builder) {
  dispatch.set("columns", shape.columns);
  dispatch.set("depth", shape.depth);
  dispatch.set("result_row_step", result_pitch);
  dispatch.define("RESULT_VECTORISED", shape.columns % 4 == 0);

  const driver::Limits& limits = builder.limits;
  // A CPU takes many seconds to compile a large tile whose every element is moved on its own.
  const int most_sums = shape.has_vector_loads && shape.columns % 4 == 0 ? INT32_MAX : 8;
  std::vector<GemmTile> allowed;
  std::ranges::copy_if(tiles, std::back_inserter(allowed), [&](const GemmTile& it) {
    return it.threads() <= limits.threads && it.shared_size() <= limits.shared_size &&
           (it.tiles_in_group == 1 || it.rows * it.column_vecs <= most_sums);
  });
  std::ranges::stable_sort(allowed, {}, [&](const GemmTile& it) {
    return builder.is_software() ? software_cost(it, shape) : cost(it, shape, limits);
  });

  std::vector<Variant> variants;
  for (const GemmTile& tile : allowed) {
    const auto apply = [=](Dispatch& it) {
      it.define("ROWS", tile.rows);
      it.define("COLUMN_VECS", tile.column_vecs);
      it.define("ROW_THREADS", tile.row_threads);
      it.define("COLUMN_THREADS", tile.column_threads);
      it.define("K_SPLITS", tile.k_splits);
      it.define("STAGED", tile.k_vecs > 0);
      // Without staging, it says only how often fp16 sums are moved to float32.
      it.define("K_VECS", tile.k_vecs > 0 ? tile.k_vecs : 4);
      set_tile_counts(it, shape, tile.height(), tile.width());
      it.set("tiles", tile.count_in(shape));
      it.launch(ceil_div(tile.count_in(shape), tile.tiles_in_group), tile.threads());
    };
    variants.push_back(
        {text("{}x{} by {} threads{}", tile.height(), tile.width(), tile.tile_threads(),
              tile.k_vecs > 0           ? " staged"
              : tile.tiles_in_group > 1 ? " side by side"
                                        : ""),
         apply});
  }
  return variants;
}

void add_cooperative_tilings(std::vector<Variant>& variants, const GemmShape& shape,
                             const driver::Limits& limits) {
  constexpr int k_vecs = 8;
  // The larger tile loads half as much, but needs this many work-groups to fill a large GPU.
  constexpr int64_t groups_to_fill = 128;
  const driver::MatrixShape matrix = limits.cooperative_matrix;
  const int threads = 4 * limits.subgroup_size;
  if (matrix.rows == 0 || threads < k_vecs || threads > limits.threads) return;

  for (const int side : {64, 128}) {
    const size_t staged = size_t{8} * (side * (k_vecs + 2) + k_vecs * (side + 8));
    if (staged + size_t{8} * matrix.rows * side > limits.shared_size || threads > side * k_vecs)
      continue;
    const int64_t groups =
        shape.matrices * ceil_div(shape.rows, side) * ceil_div(shape.columns, side);
    const auto apply = [=](Dispatch& it) {
      it.files.back() = "cooperative_gemm";
      it.define("TILE_SIDE", side);
      it.define("K_VECS", k_vecs);
      it.define("MATRIX_ROWS", matrix.rows);
      it.define("MATRIX_COLUMNS", matrix.columns);
      it.define("MATRIX_DEPTH", matrix.depth);
      set_tile_counts(it, shape, side, side);
      it.launch(groups, threads);
    };
    const int64_t narrowest = std::min(shape.rows, shape.columns);
    const bool is_default = side == 64 ? narrowest >= side / 2 && shape.depth >= matrix.depth
                                       : narrowest >= side && groups >= groups_to_fill;
    variants.insert(is_default ? variants.begin() : variants.end(),
                    {text("{0}x{0} by cooperative matrices", side), apply});
  }
}

}  // namespace falconet::gpu
