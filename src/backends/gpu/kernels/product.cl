// A matrix product, or a convolution as one: a row is an output pixel, and the depth its window.
//
// A thread keeps ROWS x QUADS quads of sums in registers. A group is a grid of such threads, in
// SLICES layers that each take a share of the depth, which keeps a GPU busy on a small product. If
// STAGED, the group first copies STEP quads of depth into shared memory.
//
// `table` has a quad for each matrix of a batch or group of a convolution: its offsets in x, w, the
// result and the channels. It has another for each tap: its depth, height, width and offset in x.

#define TILE_ROWS (ROWS * ROW_THREADS)
#define TILE_QUADS (QUADS * COLUMN_THREADS)
#define LAYER (ROW_THREADS * COLUMN_THREADS)
#define X_PITCH (TILE_ROWS + 1)
#define X_LOADS ((STEP * TILE_ROWS + THREADS - 1) / THREADS)
#define W_LOADS ((STEP * TILE_QUADS + THREADS - 1) / THREADS)

#if HALF_ARITHMETIC
#define FACTOR4 half4
#define factors_of(v) to_half4(v)
#else
#define FACTOR4 SUM4
#define factors_of(v) (v)
#endif

#define SHARED_ARRAYS(EACH)                                    \
  EACH(FACTOR4, x_tile, STAGED != 0 ? STEP * X_PITCH : 1)      \
  EACH(FACTOR4, w_tile, STAGED != 0 ? 4 * STEP * TILE_QUADS : 1) \
  EACH(SUM4, layers, SLICES > 1 ? THREADS : 1)
SHARED_ARRAYS(DECLARE_SHARED)

// The weights of four columns at four depths.
STRUCT(Block) {
  FACTOR4 k0;
  FACTOR4 k1;
  FACTOR4 k2;
  FACTOR4 k3;
};

// Where a row starts: its window's corner, and its offset in x. Rows beyond the last repeat it.
int4 locate_row(ARGS int offset, int row) {
  row = min(row, p_rows - 1);
#if CONVOLUTION
  int line = row / p_width;
  int plane = line / p_height;
  int image = plane / p_planes;
  int z = (plane - image * p_planes) * p_z_stride - p_z_before;
  int y = (line - plane * p_height) * p_y_stride - p_y_before;
  int x = (row - line * p_width) * p_x_stride - p_x_before;
  return INT4(z, y, x, offset + (((image * p_z_extent + z) * p_y_extent + y) * p_x_extent + x) * p_x_row_step);
#else
  return INT4(0, 0, 0, offset + row * p_x_row_step);
#endif
}

#if CONVOLUTION
bool is_inside(ARGS int4 tap) {
  return to_uint(tap.x) < to_uint(p_z_extent) && to_uint(tap.y) < to_uint(p_y_extent) &&
         to_uint(tap.z) < to_uint(p_x_extent);
}
#endif

SUM x_element(ARGS int4 row, int k) {
  SUM element = 0;
#if CONVOLUTION
  int4 tap = row + load4_table(p_taps_at + 4 * min(k, p_depth - 1));
  if (k < p_depth && is_inside(PASS tap)) element = load_x(tap.w) - X_ZERO_POINT;
#else
  if (k < p_depth) element = load_x(row.w + k * p_x_depth_step) - X_ZERO_POINT;
#endif
  return element;
}

// A row's four elements from depth k on.
FACTOR4 x_quad(ARGS int4 row, int k) {
#if X_QUADS && CONVOLUTION
  int4 tap = row + load4_table(p_taps_at + k);
  SUM4 four = NO_SUM4;
  if (is_inside(PASS tap)) four = load4_x(tap.w) - X_ZERO_POINT;
  return factors_of(four);
#elif X_QUADS
  return factors_of(load4_x(row.w + k) - X_ZERO_POINT);
#else
  return factors_of(MAKE_SUM4(x_element(PASS row, k), x_element(PASS row, k + 1),
                              x_element(PASS row, k + 2), x_element(PASS row, k + 3)));
#endif
}

SUM4 w_quad(ARGS int offset, int4 columns, int k) {
#if W_QUADS
  return load4_w(offset + k * p_w_depth_step + columns.x);
#else
  int4 at = offset + k * p_w_depth_step + columns * p_w_column_step;
  SUM4 four = NO_SUM4;
  if (k < p_depth) four = MAKE_SUM4(load_w(at.x), load_w(at.y), load_w(at.z), load_w(at.w));
  return four;
#endif
}

// Columns beyond the last repeat some that exist.
Block w_block(ARGS int4 matrix, int column, int k) {
  column = min(column, (p_columns - 1) & ~3);
  int4 columns = channels_from(column, p_columns - column);
  SUM4 zeros = weight_zero_points(PASS matrix.w + columns);
  Block block;
#if W_DEPTH_QUADS
  int4 at = matrix.y + k + columns * p_w_column_step;
  SUM4 a = load4_w(at.x);
  SUM4 b = load4_w(at.y);
  SUM4 c = load4_w(at.z);
  SUM4 d = load4_w(at.w);
  block.k0 = factors_of(MAKE_SUM4(a.x, b.x, c.x, d.x) - zeros);
  block.k1 = factors_of(MAKE_SUM4(a.y, b.y, c.y, d.y) - zeros);
  block.k2 = factors_of(MAKE_SUM4(a.z, b.z, c.z, d.z) - zeros);
  block.k3 = factors_of(MAKE_SUM4(a.w, b.w, c.w, d.w) - zeros);
#else
  block.k0 = factors_of(w_quad(PASS matrix.y, columns, k) - zeros);
  block.k1 = factors_of(w_quad(PASS matrix.y, columns, k + 1) - zeros);
  block.k2 = factors_of(w_quad(PASS matrix.y, columns, k + 2) - zeros);
  block.k3 = factors_of(w_quad(PASS matrix.y, columns, k + 3) - zeros);
#endif
  return block;
}

SUM4 accumulate(SUM4 sum, FACTOR4 a, Block b) {
#if INTEGERS
  return sum + a.x * b.k0 + a.y * b.k1 + a.z * b.k2 + a.w * b.k3;
#elif HALF_ARITHMETIC
  FACTOR4 four = multiply_add(a.w, b.k3, multiply_add(a.z, b.k2, multiply_add(a.y, b.k1, a.x * b.k0)));
  return sum + to_float4(four);
#else
  return multiply_add(a.w, b.k3, multiply_add(a.z, b.k2, multiply_add(a.y, b.k1, multiply_add(a.x, b.k0, sum))));
#endif
}

// Item i of a tile is (which quad of depth, which row or quad of columns). Neighbouring threads
// take items that are neighbours in memory.
int2 tile_item(int i, int count, bool along_depth) {
  return along_depth ? INT2(i % STEP, i / STEP) : INT2(i / count, i % count);
}

void compute(ARGS SHARED_ARGS int group, int thread) {
  int strip = group / p_column_tiles;
  int first_column = (group - strip * p_column_tiles) * TILE_QUADS * 4;
  int first_row = strip % p_row_tiles * TILE_ROWS;
  int4 matrix = load4_table(p_matrices_at + 4 * (strip / p_row_tiles));
  int own_quad = thread % COLUMN_THREADS;
  int own_row = thread / COLUMN_THREADS % ROW_THREADS;
  int slice = thread / LAYER;

  SUM4 sums[ROWS * QUADS];
  UNROLL for (int i = 0; i < ROWS * QUADS; ++i) sums[i] = NO_SUM4;

#if STAGED
  int4 rows[X_LOADS];
  UNROLL for (int i = 0; i < X_LOADS; ++i) {
    int2 item = tile_item(thread + i * THREADS, TILE_ROWS, X_TRANSPOSED == 0);
    rows[i] = locate_row(PASS matrix.x, first_row + item.y);
  }
  for (int start = 0; start < p_depth; start += 4 * STEP) {
    UNROLL for (int i = 0; i < X_LOADS; ++i) {
      int2 item = tile_item(thread + i * THREADS, TILE_ROWS, X_TRANSPOSED == 0);
      if (thread + i * THREADS < STEP * TILE_ROWS) {
        FACTOR4 four = factors_of(NO_SUM4);
        if (start + 4 * item.x < p_depth) four = x_quad(PASS rows[i], start + 4 * item.x);
        x_tile[item.x * X_PITCH + item.y] = four;
      }
    }
    UNROLL for (int i = 0; i < W_LOADS; ++i) {
      int2 item = tile_item(thread + i * THREADS, TILE_QUADS, W_TRANSPOSED != 0);
      if (thread + i * THREADS < STEP * TILE_QUADS) {
        Block b;
        b.k0 = b.k1 = b.k2 = b.k3 = factors_of(NO_SUM4);
        if (start + 4 * item.x < p_depth) {
          b = w_block(PASS matrix, first_column + 4 * item.y, start + 4 * item.x);
        }
        int at = 4 * item.x * TILE_QUADS + item.y;
        w_tile[at] = b.k0;
        w_tile[at + TILE_QUADS] = b.k1;
        w_tile[at + 2 * TILE_QUADS] = b.k2;
        w_tile[at + 3 * TILE_QUADS] = b.k3;
      }
    }
    BARRIER();
    UNROLL for (int turn = 0; turn < STEP / SLICES; ++turn) {
      int q = turn * SLICES + slice;
      UNROLL for (int c = 0; c < QUADS; ++c) {
        int at = 4 * q * TILE_QUADS + own_quad + c * COLUMN_THREADS;
        Block b;
        b.k0 = w_tile[at];
        b.k1 = w_tile[at + TILE_QUADS];
        b.k2 = w_tile[at + 2 * TILE_QUADS];
        b.k3 = w_tile[at + 3 * TILE_QUADS];
        UNROLL for (int r = 0; r < ROWS; ++r) {
          FACTOR4 a = x_tile[q * X_PITCH + own_row + r * ROW_THREADS];
          sums[r * QUADS + c] = accumulate(sums[r * QUADS + c], a, b);
        }
      }
    }
    BARRIER();
  }
#else
  int4 rows[ROWS];
  UNROLL for (int r = 0; r < ROWS; ++r) {
    rows[r] = locate_row(PASS matrix.x, first_row + own_row + r * ROW_THREADS);
  }
  for (int k = 4 * slice; k < p_depth; k += 4 * SLICES) {
    FACTOR4 a[ROWS];
    UNROLL for (int r = 0; r < ROWS; ++r) a[r] = x_quad(PASS rows[r], k);
    UNROLL for (int c = 0; c < QUADS; ++c) {
      Block b = w_block(PASS matrix, first_column + 4 * (own_quad + c * COLUMN_THREADS), k);
      UNROLL for (int r = 0; r < ROWS; ++r) {
        sums[r * QUADS + c] = accumulate(sums[r * QUADS + c], a[r], b);
      }
    }
  }
#endif

  UNROLL for (int i = 0; i < ROWS * QUADS; ++i) {
#if SLICES > 1
    layers[thread] = sums[i];
    BARRIER();
    if (slice == 0) {
      UNROLL for (int other = 1; other < SLICES; ++other) sums[i] += layers[thread + other * LAYER];
    }
    BARRIER();
#endif
    int row = first_row + own_row + i / QUADS * ROW_THREADS;
    int column = first_column + 4 * (own_quad + i % QUADS * COLUMN_THREADS);
    if (slice == 0 && row < p_rows && column < p_columns) {
      finish_sums(PASS matrix.z + row * p_result_row_step + column, p_columns - column,
                  channels_from(matrix.w + column, p_columns - column), sums[i]);
    }
  }
}
