// Loads and stores elements of each type in operands, which are arrays of 32-bit words.
//
// A kernel holds a float of any width in a `float`, and an integer or a boolean in an `int`.
// wrap_TYPE rounds or wraps such a variable to a value that TYPE can hold. LOAD4 loads four
// elements, from an index that is a multiple of four.

#define INFINITE float_of(0x7f800000)
#define NOT_A_NUMBER float_of(0x7fc00000)

// These test the bits, because a compiler may assume that x == x.
bool is_nan(float x) { return (bits_of(x) & 0x7fffffff) > 0x7f800000; }
bool is_finite(float x) { return (bits_of(x) & 0x7fffffff) < 0x7f800000; }

// Rounds to fp16 with ties to even, which a device's own conversion need not do. Adding and then
// subtracting a large enough power of two rounds away the bits that fp16 lacks.
float wrap_float16(float x) {
  float large = float_of(clamp(bits_of(x) & 0x7f800000, 113 << 23, 142 << 23) + (13 << 23));
  PRECISE float rounded = (fabs(x) + large) - large;
  // From 65520 on it is infinite. A product makes that, and leaves NaN as it is.
  int magnitude = (bits_of(x) & 0x7fffffff) < bits_of(65520.0f) ? bits_of(rounded) : bits_of(fabs(x) * 1e35f) & 0x7fffffff;
  return float_of(magnitude | (bits_of(x) & ~0x7fffffff));
}

#define wrap_float32(x) (x)
#define wrap_int8(x) (((x) << 24) >> 24)
#define wrap_uint8(x) ((x) & 255)
#define wrap_int16(x) (((x) << 16) >> 16)
#define wrap_uint16(x) ((x) & 65535)
#define wrap_int32(x) (x)
#define wrap_int64(x) (x)
#define wrap_bool(x) ((x) != 0 ? 1 : 0)

int4 unpack_int8x4(int word) { return INT4(word, word >> 8, word >> 16, word >> 24); }
int4 unpack_int16x4(int2 pair) { return INT4(pair.x, pair.x >> 16, pair.y, pair.y >> 16); }
float4 unpack_fp16x4(int2 pair) {
  return FLOAT4(unpack_fp16(pair.x), unpack_fp16(pair.x >> 16), unpack_fp16(pair.y), unpack_fp16(pair.y >> 16));
}

#define BYTE(name, i) (WORD(name, (i) >> 2) >> (8 * ((i) & 3)))
#define SHORT(name, i) (WORD(name, (i) >> 1) >> (16 * ((i) & 1)))

#define LOAD_float32(name, i) float_of(WORD(name, i))
#define LOAD_float16(name, i) unpack_fp16(SHORT(name, i))
#define LOAD_int8(name, i) wrap_int8(BYTE(name, i))
#define LOAD_uint8(name, i) wrap_uint8(BYTE(name, i))
#define LOAD_bool(name, i) min(LOAD_uint8(name, i), 1)
#define LOAD_int16(name, i) wrap_int16(SHORT(name, i))
#define LOAD_uint16(name, i) wrap_uint16(SHORT(name, i))
#define LOAD_int32(name, i) WORD(name, i)
// This loads only the low 32 bits. The host accepts an int64 only where those are all that matter.
#define LOAD_int64(name, i) WORD(name, 2 * (i))

#define LOAD4_float32(name, i) float4_of(WORD4(name, (i) >> 2))
#define LOAD4_float16(name, i) unpack_fp16x4(WORD2(name, (i) >> 2))
#define LOAD4_int8(name, i) wrap_int8(unpack_int8x4(WORD(name, (i) >> 2)))
#define LOAD4_uint8(name, i) wrap_uint8(unpack_int8x4(WORD(name, (i) >> 2)))
#define LOAD4_bool(name, i) min(LOAD4_uint8(name, i), INT4(1, 1, 1, 1))
#define LOAD4_int16(name, i) wrap_int16(unpack_int16x4(WORD2(name, (i) >> 2)))
#define LOAD4_uint16(name, i) wrap_uint16(unpack_int16x4(WORD2(name, (i) >> 2)))
#define LOAD4_int32(name, i) WORD4(name, (i) >> 2)
#define LOAD4_int64(name, i) \
  INT4(WORD(name, 2 * (i)), WORD(name, 2 * (i) + 2), WORD(name, 2 * (i) + 4), WORD(name, 2 * (i) + 6))

// Where the device can't store less than a word, a narrower element is stored with atomics, since
// other threads write the rest of that word. A kernel must use either `store` or `store4`, never both.
void store(ARGS int index, int bits) {
#if RESULT_BITS == 64
  WORD2(result, index) = INT2(bits, bits >> 31);
#elif RESULT_BITS == 32
  WORD(result, index) = bits;
#elif defined(store_narrow)
  store_narrow(index, bits);
#else
  int shift = (index & (32 / RESULT_BITS - 1)) * RESULT_BITS;
  int mask = ((1 << RESULT_BITS) - 1) << shift;
  ATOMIC_AND(result, index / (32 / RESULT_BITS), ~mask);
  ATOMIC_OR(result, index / (32 / RESULT_BITS), (bits << shift) & mask);
#endif
}

// Tensors are padded, so the last four elements may reach past the end.
void store4(ARGS int index, int4 bits) {
#if RESULT_BITS == 64
  WORD4(result, index >> 1) = INT4(bits.x, bits.x >> 31, bits.y, bits.y >> 31);
  WORD4(result, (index >> 1) + 1) = INT4(bits.z, bits.z >> 31, bits.w, bits.w >> 31);
#elif RESULT_BITS == 32
  WORD4(result, index >> 2) = bits;
#elif RESULT_BITS == 16
  WORD2(result, index >> 2) = INT2((bits.x & 65535) | (bits.y << 16), (bits.z & 65535) | (bits.w << 16));
#else
  WORD(result, index >> 2) =
      (bits.x & 255) | ((bits.y & 255) << 8) | ((bits.z & 255) << 16) | (bits.w << 24);
#endif
}
