// The scalar operations of src/ops/scalar/expression.hpp that need more than an operator or a
// built-in function.

float float_min(float a, float b) { return a < b || is_nan(a) ? a : b; }
float float_max(float a, float b) { return a > b || is_nan(a) ? a : b; }
float sigmoid(float x) { return x < -87.0f ? 0.0f : 1.0f / (1.0f + exp(-x)); }

// OpenCL lets these two fall a few units in the last place short of -1. GELU multiplies that
// shortfall by its argument, however large.
float saturating_tanh(float x) { return fabs(x) > 9.1f ? copysign(1.0f, x) : tanh(x); }
float saturating_erf(float x) { return fabs(x) > 4.0f ? copysign(1.0f, x) : erf(x); }

float float_floor_mod(float a, float b) {
  float rest = fmod(a, b);
  return rest != 0.0f && (rest < 0.0f) != (b < 0.0f) ? rest + b : rest;
}

// A GPU's own pow may be some ulp out, so that a cast truncates 5^3 to 124. Multiplying is exact for
// as long as the result is a whole number of at most 24 bits.
float float_pow(float a, float b) {
  if (floor(a) != a || floor(b) != b || !(b >= 1.0f && b <= 24.0f)) return pow(a, b);
  float product = a;
  for (int i = 1; i < to_int(b); ++i) product *= a;
  return fabs(product) <= 16777216.0f ? product : pow(a, b);
}

// These wrap by way of unsigned arithmetic, since signed overflow is undefined in OpenCL C.
int int_add(int a, int b) { return to_int(to_uint(a) + to_uint(b)); }
int int_sub(int a, int b) { return to_int(to_uint(a) - to_uint(b)); }
int int_mul(int a, int b) { return to_int(to_uint(a) * to_uint(b)); }
int int_abs(int a) { return to_int(abs(a)); }

// Division that is rounded correctly if the operands and the quotient are normal numbers. A GPU's
// own may be 2.5 ulp out, so that floor(41 / 41) is 0. This estimates the quotient of the
// significands, and corrects it by the remainder. The remainder is small, so wrapping int32
// arithmetic gives it exactly. Such a quotient is never a tie.
float float_div(float a, float b) {
  int a_exponent = (bits_of(a) >> 23) & 255;
  int b_exponent = (bits_of(b) >> 23) & 255;
  int x = (bits_of(a) & 0x7fffff) | 0x800000;
  int y = (bits_of(b) & 0x7fffff) | 0x800000;
  int exponent = a_exponent - b_exponent + (x < y ? 126 : 127);
  if (min(min(a_exponent, b_exponent), exponent) < 1 || max(max(a_exponent, b_exponent), exponent) > 254) {
    return a / b;
  }
  if (x < y) x *= 2;
  float reciprocal_y = 1.0f / to_float(y);
  int guess = to_int(to_float(x) * reciprocal_y * 8388608.0f);
  int rest = int_sub(int_mul(x, 0x800000), int_mul(guess, y));
  int correction = to_int(rint(to_float(rest) * reciprocal_y));
  rest -= correction * y;
  int significand = guess + correction + (2 * rest > y ? 1 : 2 * rest < -y ? -1 : 0);
  return float_of((((exponent - 1) << 23) + significand) | ((bits_of(a) ^ bits_of(b)) & ~0x7fffffff));
}

// n / divisor for any n that isn't negative, by a multiplication, since GPUs take dozens of
// instructions to divide. `reciprocal_of` in dispatch.hpp gives the reciprocal.
int divide(int n, int divisor, int reciprocal) {
  return to_int(mul_hi(to_uint(n) << 1, to_uint(reciprocal)) >> bit_width(divisor - 1));
}

// This divides the magnitudes, because INT_MIN / -1 may trap. int_mod is built on it, because GLSL
// leaves % undefined for negative operands.
int int_div(int a, int b) {
  int quotient = b == 0 ? 0 : to_int(to_uint(int_abs(a)) / max(to_uint(int_abs(b)), 1u));
  return (a < 0) != (b < 0) ? int_sub(0, quotient) : quotient;
}

int int_mod(int a, int b) { return b == 0 ? 0 : int_sub(a, int_mul(int_div(a, b), b)); }
bool rounds_up(int a, int b) { return int_mod(a, b) != 0 && (a < 0) != (b < 0); }
int int_floor_div(int a, int b) { return int_div(a, b) - (rounds_up(a, b) ? 1 : 0); }
int int_floor_mod(int a, int b) { return int_mod(a, b) + (rounds_up(a, b) ? b : 0); }
int shift_left(int a, int b) { return to_uint(b) < 32u ? a << (b & 31) : 0; }
int shift_right(int a, int b) { return a >> to_int(min(to_uint(b), 31u)); }

// Returns a + b as a float, rounded once and without integer overflow. The sums of the high and of
// the low 16 bits each convert exactly, which matters because Vulkan doesn't say which way a
// conversion rounds.
float float_of_sum(int a, int b) {
  PRECISE float sum = to_float((a >> 16) + (b >> 16)) * 65536.0f + to_float((a & 65535) + (b & 65535));
  return sum;
}

// Casts a float to an integer, towards zero and with saturation. NaN gives 0.
int truncate_into(float x, int lowest, int highest) {
  int whole = to_int(clamp(is_nan(x) ? 0.0f : x, -2147483648.0f, 2147483520.0f));
  return x >= 2147483648.0f ? highest : clamp(whole, lowest, highest);
}

// saturate(round(x) + zero_point), for a result of 8 or 16 bits and an x that isn't NaN.
int round_into(float x, int zero_point, int lowest, int highest) {
  return to_int(rint(clamp(x, to_float(lowest - zero_point), to_float(highest - zero_point)))) + zero_point;
}

int quantise(float x, float multiplier, int zero_point, int lowest, int highest) {
  PRECISE float scaled = x * multiplier;
  return round_into(is_nan(scaled) ? 0.0f : scaled, zero_point, lowest, highest);
}
