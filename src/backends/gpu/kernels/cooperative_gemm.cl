// GEMM with cooperative matrices, on the operands that gemm_operands.cl loads. The operands are fp16
// and the sums are float32. OpenCL has no such matrices, so this file is GLSL alone.
//
// A work-group stages a square tile's rows of x and columns of w in shared memory, K_VECS vec4s of
// depth at a time. Its four subgroups each sum a quarter of the tile, as matrices of MATRIX_ROWS x
// MATRIX_COLUMNS. Only the driver knows which thread holds which element of a matrix, so the sums
// reach the epilogue through shared memory too.

// These are the older extension's types, with KHR's Use plus one in place of the scope.
// vulkan/cooperative_matrices.hpp says why.
#define X_MATRIX fcoopmatNV<16, 1, MATRIX_ROWS, MATRIX_DEPTH>
#define W_MATRIX fcoopmatNV<16, 2, MATRIX_DEPTH, MATRIX_COLUMNS>
#define SUM_MATRIX fcoopmatNV<32, 3, MATRIX_ROWS, MATRIX_COLUMNS>

#define QUARTER_SIDE (TILE_SIDE / 2)
#define TILE_VECS (TILE_SIDE / 4)
#define DOWN (QUARTER_SIDE / MATRIX_ROWS)
#define ACROSS (QUARTER_SIDE / MATRIX_COLUMNS)
#define X_LOADS (TILE_SIDE * K_VECS / THREADS)
// The padding spreads a column over the memory's banks, and keeps each row aligned to 16 bytes.
#define X_PITCH (K_VECS + 2)
#define W_PITCH (TILE_VECS + 2)

shared uvec2 x_tile[TILE_SIDE * X_PITCH];
shared uvec2 w_tile[4 * K_VECS * W_PITCH];
// One row of matrices from each subgroup.
shared uvec4 sum_rows[2 * MATRIX_ROWS * TILE_VECS];

uvec2 words_of(half4 four) { return uvec2(packFloat2x16(four.xy), packFloat2x16(four.zw)); }

void stage_weights(int thread, int offset, int first_column, int start) {
  for (int item = thread; item < K_VECS * TILE_VECS; item += THREADS) {
    int k_vec = W_TRANSPOSED != 0 ? item % K_VECS : item / TILE_VECS;
    int column_vec = W_TRANSPOSED != 0 ? item / K_VECS : item % TILE_VECS;
    WeightBlock block;
    UNROLL for (int i = 0; i < 4; ++i) block.vecs[i] = ZERO_W_VEC;
    if (start + 4 * k_vec < p_depth) load_w_block(offset, first_column + 4 * column_vec, start + 4 * k_vec, block);
    UNROLL for (int i = 0; i < 4; ++i) w_tile[(4 * k_vec + i) * W_PITCH + column_vec] = words_of(block.vecs[i]);
  }
}

// `first_row` is the result's row for the first of sum_rows.
void finish_sum_rows(int thread, int4 matrix, int first_row, int first_column) {
  for (int item = thread; item < 2 * MATRIX_ROWS * TILE_VECS; item += THREADS) {
    int line = item / TILE_VECS;
    int row = first_row + line / MATRIX_ROWS * QUARTER_SIDE + line % MATRIX_ROWS;
    int column = first_column + 4 * (item % TILE_VECS);
    if (row >= p_rows || column >= p_columns) continue;
    OutputChannels outputs;
    load_output_channels(channels_from(matrix.w + column, p_columns - column), outputs);
    finish_sums(matrix.z + row * p_result_row_step + column, p_columns - column, outputs, uintBitsToFloat(sum_rows[item]));
  }
}

void compute(int group, int thread) {
  int strip = over_column_tiles(group);
  int matrix_index = over_row_tiles(strip);
  int first_column = (group - strip * p_column_tiles) * TILE_SIDE;
  int first_row = (strip - matrix_index * p_row_tiles) * TILE_SIDE;
  int4 matrix = load4_table(p_matrices_at + 4 * matrix_index);
  int row_half = int(gl_SubgroupID) / 2;
  int own_row = row_half * QUARTER_SIDE;
  int own_vec = int(gl_SubgroupID) % 2 * (QUARTER_SIDE / 4);

  SUM_MATRIX sums[DOWN * ACROSS];
  UNROLL for (int i = 0; i < DOWN * ACROSS; ++i) sums[i] = SUM_MATRIX(0.0);
  int k_vec = thread % K_VECS;
  int4 rows[X_LOADS];
  UNROLL for (int i = 0; i < X_LOADS; ++i) rows[i] = locate_row(matrix.x, first_row + (thread + i * THREADS) / K_VECS);

  for (int start = 0; start < p_depth; start += 4 * K_VECS) {
    int k = start + 4 * k_vec;
    int4 tap = tap_at(min(k, (p_depth - 1) & ~3));
    UNROLL for (int i = 0; i < X_LOADS; ++i) {
      half4 four = ZERO_X_QUAD;
      if (k < p_depth) four = x_quad(rows[i], tap);
      x_tile[(thread + i * THREADS) / K_VECS * X_PITCH + k_vec] = words_of(four);
    }
    stage_weights(thread, matrix.y, first_column, start);
    BARRIER();
    UNROLL for (int depth = 0; depth < 4 * K_VECS; depth += MATRIX_DEPTH) {
      W_MATRIX w[ACROSS];
      UNROLL for (int c = 0; c < ACROSS; ++c) {
        coopMatLoadNV(w[c], w_tile, depth * W_PITCH + own_vec + c * MATRIX_COLUMNS / 4, W_PITCH, false);
      }
      UNROLL for (int r = 0; r < DOWN; ++r) {
        X_MATRIX x;
        coopMatLoadNV(x, x_tile, (own_row + r * MATRIX_ROWS) * X_PITCH + depth / 4, X_PITCH, false);
        UNROLL for (int c = 0; c < ACROSS; ++c) sums[r * ACROSS + c] = coopMatMulAddNV(x, w[c], sums[r * ACROSS + c]);
      }
    }
    BARRIER();
  }

  UNROLL for (int r = 0; r < DOWN; ++r) {
    UNROLL for (int c = 0; c < ACROSS; ++c) {
      int at = row_half * MATRIX_ROWS * TILE_VECS + own_vec + c * MATRIX_COLUMNS / 4;
      coopMatStoreNV(sums[r * ACROSS + c], sum_rows, at, TILE_VECS, false);
    }
    BARRIER();
    finish_sum_rows(thread, matrix, first_row + r * MATRIX_ROWS, first_column);
    BARRIER();
  }
}
