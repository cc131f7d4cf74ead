// GEMM, on the operands that gemm_operands.cl loads.
//
// A thread accumulates ROWS rows of COLUMN_VECS vec4s in registers. A tile of the result belongs to
// a grid of ROW_THREADS x COLUMN_THREADS such threads, repeated K_SPLITS times. Each repetition sums
// a share of the depth (split-K), which keeps a GPU busy on a small GEMM. If STAGED, the work-group
// copies x and w into shared memory, K_VECS vec4s of depth at a time. A work-group has one tile,
// unless a tile has one thread.

#define TILE_ROWS (ROWS * ROW_THREADS)
#define TILE_VECS (COLUMN_VECS * COLUMN_THREADS)
#define SPLIT_THREADS (ROW_THREADS * COLUMN_THREADS)
#define TILE_THREADS (SPLIT_THREADS * K_SPLITS)
#define X_PITCH (TILE_ROWS + 1)
#define X_LOADS ((K_VECS * TILE_ROWS + THREADS - 1) / THREADS)
#define W_LOADS ((K_VECS * TILE_VECS + THREADS - 1) / THREADS)
#define SUMS (ROWS * COLUMN_VECS)

#define SHARED_ARRAYS(EACH)                                          \
  EACH(X_QUAD, x_tile, STAGED != 0 ? K_VECS * X_PITCH : 1)           \
  EACH(W_VEC, w_tile, STAGED != 0 ? W_VECS * K_VECS * TILE_VECS : 1) \
  EACH(ACC4, partial_sums, K_SPLITS > 1 ? THREADS : 1)
SHARED_ARRAYS(DECLARE_SHARED)

// Products are added to RUNNING sums. With FP16_ARITHMETIC those are fp16, two to an instruction,
// and are moved to the float32 sums after each K_VECS vec4s of depth.
#if FP16_ARITHMETIC
#define RUNNING4 half4
#define RUNNING half_sums
#define START_RUNNING_SUMS \
  half4 half_sums[SUMS];   \
  UNROLL for (int i = 0; i < SUMS; ++i) half_sums[i] = ZERO_X_QUAD;
#define END_RUNNING_SUMS UNROLL for (int i = 0; i < SUMS; ++i) sums[i] += to_float4(half_sums[i]);
#else
#define RUNNING4 ACC4
#define RUNNING sums
#define START_RUNNING_SUMS
#define END_RUNNING_SUMS
#endif

#if !INTEGERS
RUNNING4 accumulate(RUNNING4 sum, X_QUAD a, WeightBlock b) {
  sum = multiply_add(a.y, b.vecs[1], multiply_add(a.x, b.vecs[0], sum));
  return multiply_add(a.w, b.vecs[3], multiply_add(a.z, b.vecs[2], sum));
}
#elif defined(native_dot_int8x4)
int4 accumulate(int4 sum, int a, WeightBlock b) {
  return sum + INT4(native_dot_int8x4(a, b.vecs[0].x), native_dot_int8x4(a, b.vecs[0].y),
                    native_dot_int8x4(a, b.vecs[0].z), native_dot_int8x4(a, b.vecs[0].w));
}
#else
// Four products of bytes add up exactly in floats, which GPUs multiply faster than integers.
#define BYTE_OF(word, i) (((word) << (24 - 8 * (i))) >> 24)
int4 accumulate(int4 sum, int a, WeightBlock b) {
  float4 four = to_float(BYTE_OF(a, 0)) * to_float4(BYTE_OF(b.vecs[0], 0));
  UNROLL for (int i = 1; i < 4; ++i) {
    four = multiply_add(to_float(BYTE_OF(a, i)), to_float4(BYTE_OF(b.vecs[0], i)), four);
  }
  return sum + to_int4(four);
}
#endif

// With zero points zx and zw, the sum of (x - zx) (w - zw) is that of x w, less zw times the sum of
// x, less zx times the sum of w - zw. Packed weights come with their own sums. Any other sum that is
// needed is one more dot product, with ones.
#if INTEGERS && W_ZERO_POINTS
int sum_of_quad(int a) {
  WeightBlock ones;
  ones.vecs[0] = ZERO_W_VEC + EACH_BYTE(1);
  return accumulate(ZERO_ACC4, a, ones).x;
}
#define SUM_ROW(r, a) row_sums[r] += sum_of_quad(a);
#else
#define SUM_ROW(r, a)
#endif
#if INTEGERS && !W_PACKED
#define SUM_COLUMNS(c, b) column_sums[c] = accumulate(column_sums[c], EACH_BYTE(1), b);
#else
#define SUM_COLUMNS(c, b)
#endif

// Item i of a tile that is being staged, as (which vec4 of depth, which row or vec4 of columns). It
// is numbered so that adjacent threads load adjacent memory.
int2 tile_item(int i, uint count, bool along_depth) {
  uint n = to_uint(i);
  uint vecs = to_uint(K_VECS);
  return along_depth ? INT2(to_int(n % vecs), to_int(n / vecs)) : INT2(to_int(n / count), to_int(n % count));
}

void compute(ARGS SHARED_ARGS int group, int thread) {
#if TILE_THREADS == 1
  int tile = group * THREADS + thread;
  if (tile >= p_tiles) return;
#else
  int tile = group;
#endif
  int strip = over_column_tiles(tile);
  int matrix_index = over_row_tiles(strip);
  int first_column = (tile - strip * p_column_tiles) * TILE_VECS * 4;
  int first_row = (strip - matrix_index * p_row_tiles) * TILE_ROWS;
  int4 matrix = load4_table(p_matrices_at + 4 * matrix_index);
  int own_vec = thread % COLUMN_THREADS;
  int own_row = thread / COLUMN_THREADS % ROW_THREADS;
  int split = K_SPLITS > 1 ? thread / SPLIT_THREADS : 0;

  ACC4 sums[SUMS];
  UNROLL for (int i = 0; i < SUMS; ++i) sums[i] = ZERO_ACC4;
#if INTEGERS
  int row_sums[ROWS];
  UNROLL for (int r = 0; r < ROWS; ++r) row_sums[r] = 0;
  int4 column_sums[COLUMN_VECS];
  UNROLL for (int c = 0; c < COLUMN_VECS; ++c) column_sums[c] = ZERO_ACC4;
#endif

#if STAGED
  int4 rows[X_LOADS];
  UNROLL for (int i = 0; i < X_LOADS; ++i) {
    int2 item = tile_item(thread + i * THREADS, TILE_ROWS, X_TRANSPOSED == 0);
    rows[i] = locate_row(PASS matrix.x, first_row + item.y);
  }
  for (int start = 0; start < p_depth; start += 4 * K_VECS) {
    UNROLL for (int i = 0; i < X_LOADS; ++i) {
      int2 item = tile_item(thread + i * THREADS, TILE_ROWS, X_TRANSPOSED == 0);
      if (K_VECS * TILE_ROWS % THREADS == 0 || thread + i * THREADS < K_VECS * TILE_ROWS) {
        X_QUAD four = ZERO_X_QUAD;
        if (start + 4 * item.x < p_depth) four = x_quad(PASS rows[i], tap_at(start + 4 * item.x));
        x_tile[item.x * X_PITCH + item.y] = four;
      }
    }
    UNROLL for (int i = 0; i < W_LOADS; ++i) {
      int2 item = tile_item(thread + i * THREADS, TILE_VECS, W_TRANSPOSED != 0);
      if (K_VECS * TILE_VECS % THREADS == 0 || thread + i * THREADS < K_VECS * TILE_VECS) {
        WeightBlock b;
        UNROLL for (int v = 0; v < W_VECS; ++v) b.vecs[v] = ZERO_W_VEC;
        if (start + 4 * item.x < p_depth) {
          load_w_block(PASS matrix.y, first_column + 4 * item.y, start + 4 * item.x, INTO(b));
        }
        UNROLL for (int v = 0; v < W_VECS; ++v) w_tile[(W_VECS * item.x + v) * TILE_VECS + item.y] = b.vecs[v];
      }
    }
    BARRIER();
    START_RUNNING_SUMS
    UNROLL for (int iteration = 0; iteration < K_VECS / K_SPLITS; ++iteration) {
      int q = iteration * K_SPLITS + split;
      WeightBlock b[COLUMN_VECS];
      UNROLL for (int c = 0; c < COLUMN_VECS; ++c) {
        UNROLL for (int v = 0; v < W_VECS; ++v) {
          b[c].vecs[v] = w_tile[(W_VECS * q + v) * TILE_VECS + own_vec + c * COLUMN_THREADS];
        }
        SUM_COLUMNS(c, b[c])
      }
      UNROLL for (int r = 0; r < ROWS; ++r) {
        X_QUAD a = x_tile[q * X_PITCH + own_row + r * ROW_THREADS];
        SUM_ROW(r, a)
        UNROLL for (int c = 0; c < COLUMN_VECS; ++c) {
          RUNNING[r * COLUMN_VECS + c] = accumulate(RUNNING[r * COLUMN_VECS + c], a, b[c]);
        }
      }
    }
    END_RUNNING_SUMS
    BARRIER();
  }
#else
  int4 rows[ROWS];
  UNROLL for (int r = 0; r < ROWS; ++r) {
    rows[r] = locate_row(PASS matrix.x, first_row + own_row + r * ROW_THREADS);
  }
#if FP16_ARITHMETIC
  for (int start = 4 * split; start < p_depth; start += 4 * K_SPLITS * K_VECS) {
    int end = min(start + 4 * K_SPLITS * K_VECS, p_depth);
#else
  {
    int start = 4 * split;
    int end = p_depth;
#endif
    START_RUNNING_SUMS
    for (int k = start; k < end; k += 4 * K_SPLITS) {
      int4 tap = tap_at(k);
      X_QUAD a[ROWS];
      UNROLL for (int r = 0; r < ROWS; ++r) {
        a[r] = x_quad(PASS rows[r], tap);
        SUM_ROW(r, a[r])
      }
      UNROLL for (int c = 0; c < COLUMN_VECS; ++c) {
        WeightBlock b;
        load_w_block(PASS matrix.y, first_column + 4 * (own_vec + c * COLUMN_THREADS), k, INTO(b));
        SUM_COLUMNS(c, b)
        UNROLL for (int r = 0; r < ROWS; ++r) {
          RUNNING[r * COLUMN_VECS + c] = accumulate(RUNNING[r * COLUMN_VECS + c], a[r], b);
        }
      }
    }
    END_RUNNING_SUMS
  }
#endif

  // The threads of split 0 add up the other splits' partial sums, and store the results.
  UNROLL for (int c = 0; c < COLUMN_VECS; ++c) {
    int column = first_column + 4 * (own_vec + c * COLUMN_THREADS);
    int existing = existing_column(column);
    int4 channels = channels_from(matrix.w + existing, p_columns - existing);
    OutputChannels outputs;
    load_output_channels(PASS channels, INTO(outputs));
#if INTEGERS
    int4 zero_points = weight_zero_points(PASS channels);
    if (split == 0) {
#if W_PACKED
      WeightBlock after_last;
      load_w_block(PASS matrix.y, column, p_depth + 3, INTO(after_last));
      column_sums[c] = after_last.vecs[0];
#endif
      column_sums[c] -= p_depth * zero_points;
    }
#endif
    UNROLL for (int r = 0; r < ROWS; ++r) {
      ACC4 sum = sums[r * COLUMN_VECS + c];
#if INTEGERS
      sum = sum - row_sums[r] * zero_points - X_PADDING * column_sums[c];
#endif
#if K_SPLITS > 1
      partial_sums[thread] = sum;
      BARRIER();
      if (split == 0) {
        UNROLL for (int other = 1; other < K_SPLITS; ++other) sum += partial_sums[thread + other * SPLIT_THREADS];
      }
      BARRIER();
#endif
      int row = first_row + own_row + r * ROW_THREADS;
      if (split == 0 && row < p_rows && column < p_columns) {
        finish_sums(PASS matrix.z + row * p_result_row_step + column, p_columns - column, outputs, sum);
      }
    }
  }
}
