// Loads the operands of result[rows, columns] = x[rows, depth] * w[depth, columns], four elements of
// the depth at a time. With CONVOLUTION it is an implicit GEMM, in which a row is an output pixel and
// the depth runs over its window and the input channels.
//
// `table` has an int4 for each matrix of a batch, or each group of a convolution: its offsets in x,
// in w, in the result and among the channels. A convolution also has an int4 for each position
// along the depth (each fourth if X_VECTORISED): the tap's z, y and x in the window, and its offset
// in x.
//
// The host says which accesses can move an aligned vec4 at a time: X_VECTORISED for x along the
// depth, W_VECTORISED for w along the columns, and W_VECTORISED_IN_DEPTH for w along the depth.
// W_PACKED means that the host has laid out constant weights, as lowering/gemm_weights.hpp says.

// X_QUAD holds four elements of a row, and a WeightBlock the weights of four columns at four depths.
// Both are 0 beyond the depth. Integers stay four to a word, along the depth, and are made signed by
// subtracting X_BIAS or W_BIAS, which is 128 for uint8. gemm.cl corrects for their zero points.
#if INTEGERS
#define X_QUAD int
#define W_VEC int4
#define W_VECS 1
#define ZERO_X_QUAD 0
#define ZERO_W_VEC INT4(0, 0, 0, 0)
#define EACH_BYTE(number) int_mul((number) & 255, 0x01010101)
#define PACK_BYTES(a, b, c, d) (((a) & 255) | (((b) & 255) << 8) | (((c) & 255) << 16) | ((d) << 24))
#define X_PADDING (X_ZERO_POINT - X_BIAS)
#define PADDING_QUAD EACH_BYTE(X_PADDING)
#define x_quad_of(v) PACK_BYTES(v.x, v.y, v.z, v.w)
#define load_x_quad(i) (WORD(x, (i) >> 2) ^ EACH_BYTE(X_BIAS))
#else
#if FP16_ARITHMETIC
#define X_QUAD half4
#define x_quad_of(v) to_half4(v)
#define load_x_quad(i) half4_of(WORD2(x, (i) >> 2))
#define load_w_vec(i) half4_of(WORD2(w, (i) >> 2))
#else
#define X_QUAD float4
#define x_quad_of(v) (v)
#define load_x_quad(i) load4_x(i)
#define load_w_vec(i) load4_w(i)
#endif
#define W_VEC X_QUAD
#define W_VECS 4
#define ZERO_X_QUAD x_quad_of(ZERO_ACC4)
#define ZERO_W_VEC ZERO_X_QUAD
#define X_BIAS 0.0f
#define W_BIAS 0.0f
#define X_PADDING 0.0f
#define PADDING_QUAD ZERO_X_QUAD
#endif

STRUCT(WeightBlock) { W_VEC vecs[W_VECS]; };

// Returns the (z, y, x) of the corner of a row's window, and the row's offset in x. A row beyond
// the last repeats the last, so that loads stay in bounds.
int4 locate_row(ARGS int offset, int row) {
  row = min(row, p_rows - 1);
#if CONVOLUTION
  int line = over_width(row);
  int plane = over_height(line);
  int image = VOLUMES != 0 ? over_planes(plane) : plane;
  int z = VOLUMES != 0 ? (plane - image * p_planes) * p_z_stride - p_z_before : 0;
  int y = (line - plane * p_height) * p_y_stride - p_y_before;
  int x = (row - line * p_width) * p_x_stride - p_x_before;
  return INT4(z, y, x, offset + (((image * p_z_extent + z) * p_y_extent + y) * p_x_extent + x) * p_x_row_step);
#else
  return INT4(0, 0, 0, offset + row * p_x_row_step);
#endif
}

#if CONVOLUTION
// Only a convolution of VOLUMES has a z axis.
bool is_inside(ARGS int4 tap) {
  return (VOLUMES == 0 || to_uint(tap.x) < to_uint(p_z_extent)) && to_uint(tap.y) < to_uint(p_y_extent) &&
         to_uint(tap.z) < to_uint(p_x_extent);
}
#endif

ACC x_element(ARGS int4 row, int k) {
  ACC element = 0;
#if CONVOLUTION
  int4 tap = row + load4_table(p_taps_at + 4 * min(k, p_depth - 1));
  if (k < p_depth) element = is_inside(PASS tap) ? load_x(tap.w) - X_BIAS : X_PADDING;
#else
  if (k < p_depth) element = load_x(row.w + k * p_x_depth_step) - X_BIAS;
#endif
  return element;
}

// What x_quad needs to know of depth k, which is the same for every row.
#if X_VECTORISED && CONVOLUTION
#define tap_at(k) load4_table(p_taps_at + (k))
#else
#define tap_at(k) INT4(0, 0, 0, k)
#endif

// A row's four elements from a depth on, the first of which must exist.
X_QUAD x_quad(ARGS int4 row, int4 tap) {
#if X_VECTORISED && CONVOLUTION
  X_QUAD four = PADDING_QUAD;
  if (is_inside(PASS row + tap)) four = load_x_quad(row.w + tap.w);
  return four;
#elif X_VECTORISED
  return load_x_quad(row.w + tap.w);
#else
  ACC4 four = MAKE_ACC4(x_element(PASS row, tap.w), x_element(PASS row, tap.w + 1),
                        x_element(PASS row, tap.w + 2), x_element(PASS row, tap.w + 3));
  return x_quad_of(four);
#endif
}

#if !W_PACKED
// The weights of four columns at depth k.
ACC4 w_vec4(ARGS int offset, int4 columns, int k) {
#if W_VECTORISED
  return load4_w(offset + k * p_w_depth_step + columns.x) - W_BIAS;
#else
  int4 at = offset + k * p_w_depth_step + columns * p_w_column_step;
  ACC4 four = ZERO_ACC4;
  if (k < p_depth) four = MAKE_ACC4(load_w(at.x), load_w(at.y), load_w(at.z), load_w(at.w)) - W_BIAS;
  return four;
#endif
}
#endif

// A vec4 of columns beyond the last is moved to columns that exist. Its result is never stored.
#define existing_column(column) min(column, (p_columns - 1) & ~3)

// The block from `column` and depth k on, of the matrix that starts at `offset`.
void load_w_block(ARGS int offset, int column, int k, OUT(WeightBlock, block)) {
  column = existing_column(column);
#if CODE_BITS
  int4 words = code_words(PASS column, k);
  BlockScales scales;
  load_block_scales(PASS column, k, INTO(scales));
  UNROLL for (int i = 0; i < 4; ++i) {
    FIELD(block, vecs)[i] = steps_at(words, (k & (CODES_IN_WORD - 4)) + i, scales) * scales.scales;
  }
#elif W_PACKED && INTEGERS
  FIELD(block, vecs)[0] = WORD4(w, (offset + (k >> 2) * p_w_depth_step + column) >> 2);
#elif W_VECTORISED && !INTEGERS
  UNROLL for (int i = 0; i < 4; ++i) FIELD(block, vecs)[i] = load_w_vec(offset + (k + i) * p_w_depth_step + column);
#else
  int4 columns = channels_from(column, p_columns - column);
#if W_VECTORISED_IN_DEPTH
  int4 at = offset + k + columns * p_w_column_step;
  ACC4 a = load4_w(at.x) - W_BIAS;
  ACC4 b = load4_w(at.y) - W_BIAS;
  ACC4 c = load4_w(at.z) - W_BIAS;
  ACC4 d = load4_w(at.w) - W_BIAS;
  ACC4 k0 = MAKE_ACC4(a.x, b.x, c.x, d.x);
  ACC4 k1 = MAKE_ACC4(a.y, b.y, c.y, d.y);
  ACC4 k2 = MAKE_ACC4(a.z, b.z, c.z, d.z);
  ACC4 k3 = MAKE_ACC4(a.w, b.w, c.w, d.w);
#else
  ACC4 k0 = w_vec4(PASS offset, columns, k);
  ACC4 k1 = w_vec4(PASS offset, columns, k + 1);
  ACC4 k2 = w_vec4(PASS offset, columns, k + 2);
  ACC4 k3 = w_vec4(PASS offset, columns, k + 3);
#endif
#if INTEGERS
  FIELD(block, vecs)[0] = PACK_BYTES(k0, k1, k2, k3);
#else
  FIELD(block, vecs)[0] = x_quad_of(k0);
  FIELD(block, vecs)[1] = x_quad_of(k1);
  FIELD(block, vecs)[2] = x_quad_of(k2);
  FIELD(block, vecs)[3] = x_quad_of(k3);
#endif
#endif
}
