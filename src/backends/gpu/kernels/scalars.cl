// The scalar operations of src/ops/expression.hpp that take more than a symbol or one call.

float float_min(float a, float b) { return a < b || is_nan(a) ? a : b; }
float float_max(float a, float b) { return a > b || is_nan(a) ? a : b; }
float sigmoid(float x) { return 1.0f / (1.0f + exp(x < -87.0f ? 87.0f : -x)); }

float float_floor_mod(float a, float b) {
  float rest = fmod(a, b);
  return rest != 0.0f && (rest < 0.0f) != (b < 0.0f) ? rest + b : rest;
}

// Signed overflow is undefined in OpenCL C.
int int_add(int a, int b) { return to_int(to_uint(a) + to_uint(b)); }
int int_sub(int a, int b) { return to_int(to_uint(a) - to_uint(b)); }
int int_mul(int a, int b) { return to_int(to_uint(a) * to_uint(b)); }
int int_abs(int a) { return a < 0 ? int_sub(0, a) : a; }

// By magnitudes: the lowest number over -1 may trap, and GLSL leaves % of a negative undefined.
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

// a + b, rounded once and never overflowing. Both parts are exact as floats, so no conversion
// rounds, and Vulkan doesn't say which way one would.
float float_of_sum(int a, int b) {
  PRECISE float sum = to_float((a >> 16) + (b >> 16)) * 65536.0f + to_float((a & 65535) + (b & 65535));
  return sum;
}

int truncate_into(float x, int lowest, int highest) {
  int whole = to_int(clamp(is_nan(x) ? 0.0f : x, -2147483648.0f, 2147483520.0f));
  return x >= 2147483648.0f ? highest : clamp(whole, lowest, highest);
}

// For results of 8 or 16 bits.
int quantise(float x, float multiplier, int zero_point, int lowest, int highest) {
  PRECISE float scaled = x * multiplier;
  float units = is_nan(scaled) ? 0.0f : rint(clamp(scaled, -131072.0f, 131072.0f));
  return clamp(to_int(units) + zero_point, lowest, highest);
}
