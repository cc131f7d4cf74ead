// Reads compact weights from `w`, in the layout that lowering/compact.hpp describes. Each function
// works on the four columns from `column` on, which is a multiple of four.

#define CODES_IN_WORD (32 / CODE_BITS)

// Each column's word that holds its code at depth k.
int4 code_words(ARGS int column, int k) {
  return WORD4(w, (to_int(to_uint(k) / to_uint(CODES_IN_WORD)) * p_w_depth_step + column) >> 2);
}

STRUCT(BlockScales) {
  float4 scales;
  float4 zero_points;
};

// Those of the block that holds depth k.
void load_block_scales(ARGS int column, int k, OUT(BlockScales, it)) {
  int at = over_block(k) * p_w_depth_step + column;
  FIELD(it, scales) = float4_of(WORD4(w, (p_scales_at + at) >> 2));
#if BLOCK_ZERO_POINTS
  FIELD(it, zero_points) = float4_of(WORD4(w, (p_block_zero_points_at + at) >> 2));
#else
  FIELD(it, zero_points) = FLOAT4(0, 0, 0, 0) + float_of(p_shared_zero_point);
#endif
}

// Code i of each word, less its zero point.
float4 steps_at(int4 words, int i, BlockScales scales) {
#if SIGNED_CODES
  int4 codes = (words << (32 - CODE_BITS * (i + 1))) >> (32 - CODE_BITS);
#else
  int4 codes = (words >> (CODE_BITS * i)) & ((1 << CODE_BITS) - 1);
#endif
  return to_float4(codes) - scales.zero_points;
}
