// GEMM: result[rows, columns] = x[rows, depth] * w[depth, columns]. With CONVOLUTION it is an
// implicit GEMM, in which a row is an output pixel and the depth runs over its window and the input
// channels.
//
// A thread accumulates ROWS rows of COLUMN_VECS vec4s in registers. A work-group is a grid of
// ROW_THREADS x COLUMN_THREADS such threads, repeated K_SPLITS times. Each repetition sums a share
// of the depth (split-K), which keeps a GPU busy on a small GEMM. If STAGED, the work-group copies
// x and w into shared memory, K_VECS vec4s of depth at a time.
//
// `table` has an int4 for each matrix of a batch, or each group of a convolution: its offsets in x,
// in w, in the result and among the channels. A convolution also has an int4 for each position
// along the depth (each fourth if X_VECTORISED): the tap's z, y and x in the window, and its offset
// in x.
//
// The host says which accesses can move an aligned vec4 at a time: X_VECTORISED for x along the
// depth, W_VECTORISED for w along the columns, and W_VECTORISED_IN_DEPTH for w along the depth.

#define TILE_ROWS (ROWS * ROW_THREADS)
#define TILE_VECS (COLUMN_VECS * COLUMN_THREADS)
#define SPLIT_THREADS (ROW_THREADS * COLUMN_THREADS)
#define X_PITCH (TILE_ROWS + 1)
#define X_LOADS ((K_VECS * TILE_ROWS + THREADS - 1) / THREADS)
#define W_LOADS ((K_VECS * TILE_VECS + THREADS - 1) / THREADS)

// The type in which x and w are multiplied. The accumulators stay float32 even if this is fp16.
#if FP16_ARITHMETIC
#define FACTOR4 half4
#define factors_of(v) to_half4(v)
#else
#define FACTOR4 ACC4
#define factors_of(v) (v)
#endif

#define SHARED_ARRAYS(EACH)                                       \
  EACH(FACTOR4, x_tile, STAGED != 0 ? K_VECS * X_PITCH : 1)       \
  EACH(FACTOR4, w_tile, STAGED != 0 ? 4 * K_VECS * TILE_VECS : 1) \
  EACH(ACC4, partial_sums, K_SPLITS > 1 ? THREADS : 1)
SHARED_ARRAYS(DECLARE_SHARED)

// The weights of four columns at four depths.
STRUCT(WeightBlock) {
  FACTOR4 k0;
  FACTOR4 k1;
  FACTOR4 k2;
  FACTOR4 k3;
};

// Returns the (z, y, x) of the corner of a row's window, and the row's offset in x. A row beyond
// the last repeats the last, so that loads stay in bounds.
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

// A row's element at depth k, less the zero point. It is 0 in the padding and beyond the depth.
ACC x_element(ARGS int4 row, int k) {
  ACC element = 0;
#if CONVOLUTION
  int4 tap = row + load4_table(p_taps_at + 4 * min(k, p_depth - 1));
  if (k < p_depth && is_inside(PASS tap)) element = load_x(tap.w) - X_ZERO_POINT;
#else
  if (k < p_depth) element = load_x(row.w + k * p_x_depth_step) - X_ZERO_POINT;
#endif
  return element;
}

// A row's four elements from depth k on.
FACTOR4 x_vec4(ARGS int4 row, int k) {
#if X_VECTORISED && CONVOLUTION
  int4 tap = row + load4_table(p_taps_at + k);
  ACC4 four = ZERO_ACC4;
  if (is_inside(PASS tap)) four = load4_x(tap.w) - X_ZERO_POINT;
  return factors_of(four);
#elif X_VECTORISED
  return factors_of(load4_x(row.w + k) - X_ZERO_POINT);
#else
  return factors_of(MAKE_ACC4(x_element(PASS row, k), x_element(PASS row, k + 1),
                              x_element(PASS row, k + 2), x_element(PASS row, k + 3)));
#endif
}

// The weights of four columns at depth k.
ACC4 w_vec4(ARGS int offset, int4 columns, int k) {
#if W_VECTORISED
  return load4_w(offset + k * p_w_depth_step + columns.x);
#else
  int4 at = offset + k * p_w_depth_step + columns * p_w_column_step;
  ACC4 four = ZERO_ACC4;
  if (k < p_depth) four = MAKE_ACC4(load_w(at.x), load_w(at.y), load_w(at.z), load_w(at.w));
  return four;
#endif
}

// The 4 x 4 weights from `column` and depth k on, less their zero points. A column beyond the last
// loads weights that exist, and its result is never stored.
WeightBlock w_block(ARGS int4 matrix, int column, int k) {
  column = min(column, (p_columns - 1) & ~3);
  int4 columns = channels_from(column, p_columns - column);
  ACC4 zero_points = weight_zero_points(PASS matrix.w + columns);
  WeightBlock block;
#if W_VECTORISED_IN_DEPTH
  int4 at = matrix.y + k + columns * p_w_column_step;
  ACC4 a = load4_w(at.x);
  ACC4 b = load4_w(at.y);
  ACC4 c = load4_w(at.z);
  ACC4 d = load4_w(at.w);
  block.k0 = factors_of(MAKE_ACC4(a.x, b.x, c.x, d.x) - zero_points);
  block.k1 = factors_of(MAKE_ACC4(a.y, b.y, c.y, d.y) - zero_points);
  block.k2 = factors_of(MAKE_ACC4(a.z, b.z, c.z, d.z) - zero_points);
  block.k3 = factors_of(MAKE_ACC4(a.w, b.w, c.w, d.w) - zero_points);
#else
  block.k0 = factors_of(w_vec4(PASS matrix.y, columns, k) - zero_points);
  block.k1 = factors_of(w_vec4(PASS matrix.y, columns, k + 1) - zero_points);
  block.k2 = factors_of(w_vec4(PASS matrix.y, columns, k + 2) - zero_points);
  block.k3 = factors_of(w_vec4(PASS matrix.y, columns, k + 3) - zero_points);
#endif
  return block;
}

ACC4 accumulate(ACC4 sum, FACTOR4 a, WeightBlock b) {
#if INTEGERS
  return sum + a.x * b.k0 + a.y * b.k1 + a.z * b.k2 + a.w * b.k3;
#elif FP16_ARITHMETIC
  FACTOR4 four = multiply_add(a.w, b.k3, multiply_add(a.z, b.k2, multiply_add(a.y, b.k1, a.x * b.k0)));
  return sum + to_float4(four);
#else
  return multiply_add(a.w, b.k3, multiply_add(a.z, b.k2, multiply_add(a.y, b.k1, multiply_add(a.x, b.k0, sum))));
#endif
}

// Item i of a tile that is being staged, as (which vec4 of depth, which row or vec4 of columns). It
// is numbered so that adjacent threads load adjacent memory.
int2 tile_item(int i, int count, bool along_depth) {
  return along_depth ? INT2(i % K_VECS, i / K_VECS) : INT2(i / count, i % count);
}

void compute(ARGS SHARED_ARGS int group, int thread) {
  int strip = group / p_column_tiles;
  int first_column = (group - strip * p_column_tiles) * TILE_VECS * 4;
  int first_row = strip % p_row_tiles * TILE_ROWS;
  int4 matrix = load4_table(p_matrices_at + 4 * (strip / p_row_tiles));
  int own_vec = thread % COLUMN_THREADS;
  int own_row = thread / COLUMN_THREADS % ROW_THREADS;
  int split = thread / SPLIT_THREADS;

  ACC4 sums[ROWS * COLUMN_VECS];
  UNROLL for (int i = 0; i < ROWS * COLUMN_VECS; ++i) sums[i] = ZERO_ACC4;

#if STAGED
  int4 rows[X_LOADS];
  UNROLL for (int i = 0; i < X_LOADS; ++i) {
    int2 item = tile_item(thread + i * THREADS, TILE_ROWS, X_TRANSPOSED == 0);
    rows[i] = locate_row(PASS matrix.x, first_row + item.y);
  }
  for (int start = 0; start < p_depth; start += 4 * K_VECS) {
    UNROLL for (int i = 0; i < X_LOADS; ++i) {
      int2 item = tile_item(thread + i * THREADS, TILE_ROWS, X_TRANSPOSED == 0);
      if (thread + i * THREADS < K_VECS * TILE_ROWS) {
        FACTOR4 four = factors_of(ZERO_ACC4);
        if (start + 4 * item.x < p_depth) four = x_vec4(PASS rows[i], start + 4 * item.x);
        x_tile[item.x * X_PITCH + item.y] = four;
      }
    }
    UNROLL for (int i = 0; i < W_LOADS; ++i) {
      int2 item = tile_item(thread + i * THREADS, TILE_VECS, W_TRANSPOSED != 0);
      if (thread + i * THREADS < K_VECS * TILE_VECS) {
        WeightBlock b;
        b.k0 = b.k1 = b.k2 = b.k3 = factors_of(ZERO_ACC4);
        if (start + 4 * item.x < p_depth) {
          b = w_block(PASS matrix, first_column + 4 * item.y, start + 4 * item.x);
        }
        int at = 4 * item.x * TILE_VECS + item.y;
        w_tile[at] = b.k0;
        w_tile[at + TILE_VECS] = b.k1;
        w_tile[at + 2 * TILE_VECS] = b.k2;
        w_tile[at + 3 * TILE_VECS] = b.k3;
      }
    }
    BARRIER();
    UNROLL for (int iteration = 0; iteration < K_VECS / K_SPLITS; ++iteration) {
      int q = iteration * K_SPLITS + split;
      UNROLL for (int c = 0; c < COLUMN_VECS; ++c) {
        int at = 4 * q * TILE_VECS + own_vec + c * COLUMN_THREADS;
        WeightBlock b;
        b.k0 = w_tile[at];
        b.k1 = w_tile[at + TILE_VECS];
        b.k2 = w_tile[at + 2 * TILE_VECS];
        b.k3 = w_tile[at + 3 * TILE_VECS];
        UNROLL for (int r = 0; r < ROWS; ++r) {
          FACTOR4 a = x_tile[q * X_PITCH + own_row + r * ROW_THREADS];
          sums[r * COLUMN_VECS + c] = accumulate(sums[r * COLUMN_VECS + c], a, b);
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
  for (int k = 4 * split; k < p_depth; k += 4 * K_SPLITS) {
    FACTOR4 a[ROWS];
    UNROLL for (int r = 0; r < ROWS; ++r) a[r] = x_vec4(PASS rows[r], k);
    UNROLL for (int c = 0; c < COLUMN_VECS; ++c) {
      WeightBlock b = w_block(PASS matrix, first_column + 4 * (own_vec + c * COLUMN_THREADS), k);
      UNROLL for (int r = 0; r < ROWS; ++r) {
        sums[r * COLUMN_VECS + c] = accumulate(sums[r * COLUMN_VECS + c], a[r], b);
      }
    }
  }
#endif

  // The threads of split 0 add up the other splits' partial sums, and store the results.
  UNROLL for (int i = 0; i < ROWS * COLUMN_VECS; ++i) {
#if K_SPLITS > 1
    partial_sums[thread] = sums[i];
    BARRIER();
    if (split == 0) {
      UNROLL for (int other = 1; other < K_SPLITS; ++other)
        sums[i] += partial_sums[thread + other * SPLIT_THREADS];
    }
    BARRIER();
#endif
    int row = first_row + own_row + i / COLUMN_VECS * ROW_THREADS;
    int column = first_column + 4 * (own_vec + i % COLUMN_VECS * COLUMN_THREADS);
    if (split == 0 && row < p_rows && column < p_columns) {
      finish_sums(PASS matrix.z + row * p_result_row_step + column, p_columns - column,
                  channels_from(matrix.w + column, p_columns - column), sums[i]);
    }
  }
}
