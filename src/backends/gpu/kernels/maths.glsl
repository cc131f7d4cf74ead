// The functions that OpenCL C has and GLSL lacks, or defines too loosely: Vulkan allows `sin` an
// error of 2^-11, and leaves `pow` of a negative number undefined.

float copysign(float x, float sign_of) {
  return float_of((bits_of(x) & 0x7fffffff) | (bits_of(sign_of) & int(0x80000000)));
}

float checked_log(float x) {
  return x > 0.0 && is_finite(x) ? log(x) : x == 0.0 ? -INFINITE : x < 0.0 ? NOT_A_NUMBER : x;
}

float checked_exp(float x) { return is_nan(x) ? x : x > 88.72284 ? INFINITE : exp(max(x, -104.0)); }

float checked_sqrt(float x) { return x < 0.0 ? NOT_A_NUMBER : is_finite(x) ? sqrt(x) : x; }

// The driver's exp may lose two units in the last place for each unit of its argument, so this
// doesn't use it. It takes out the multiples of ln 2 in two parts, the first of which is exact.
float expm1(float x) {
  if (!(x > -20.0 && x <= 88.72284)) return checked_exp(x) - 1.0;
  float twos = roundEven(x * 1.44269504);
  precise float r = twos == 0.0 ? x : (x - twos * 0.693359375) + twos * 2.12194440e-4;
  float series = 1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0 + r * (1.0 / 5040.0)));
  float reduced = r + r * r * (0.5 + r * (1.0 / 6.0 + r * series));
  // The whole power of two could overflow where the result doesn't.
  float half_power = float_of((int(twos) + 126) << 23);
  precise float result = 2.0 * (half_power * reduced + (half_power - 0.5));
  return twos == 0.0 ? reduced : result;
}

float log1p(float x) {
  float s = x / (2.0 + x);
  float z = s * s;
  float series = 2.0 * s * (1.0 + z * (1.0 / 3.0 + z * (0.2 + z * (1.0 / 7.0 + z / 9.0))));
  return abs(x) < 0.3 ? series : checked_log(1.0 + x);
}

float checked_tanh(float x) {
  float e = expm1(2.0 * min(abs(x), 10.0));
  return is_nan(x) ? x : copysign(e / (e + 2.0), x);
}

// Uses the Taylor series near 0, and formula 7.1.26 of Abramowitz and Stegun elsewhere.
float erf(float x) {
  float z = x * x;
  float series = 1.0 - z * (1.0 / 3.0 - z * (0.1 - z * (1.0 / 42.0 - z * (1.0 / 216.0 - z / 1320.0))));
  float t = 1.0 / (1.0 + 0.3275911 * min(abs(x), 10.0));
  float tail = 0.254829592 +
               t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)));
  return abs(x) < 0.5 ? 1.12837917 * x * series : copysign(1.0 - t * tail * checked_exp(-z), x);
}

// Returns sin(|x| + quarters * pi/2). The range reduction computes |x| * 2/pi in fixed point, from
// the bits of 2/pi that x's exponent selects, as in Payne and Hanek's method.
float sine(float x, int quarters) {
  const uint digits[8] = uint[8](0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u,
                                 0xdb629599u, 0x3c439041u, 0xfe5163abu);
  float angle = abs(x);
  if (angle > 0.78) {
    uint bits = floatBitsToUint(angle);
    uint mantissa = (bits & 0x7fffffu) | 0x800000u;
    int first = int(bits >> 23) - 120;
    int word = first >> 5;
    int shift = first & 31;
    uint high = (digits[word] << shift) | (digits[word + 1] >> 1 >> (31 - shift));
    uint low = (digits[word + 1] << shift) | (digits[word + 2] >> 1 >> (31 - shift));
    uint lowest = (digits[word + 2] << shift) | (digits[word + 3] >> 1 >> (31 - shift));
    uint carry, tail;
    umulExtended(mantissa, lowest, tail, lowest);
    umulExtended(mantissa, low, carry, low);
    low += tail;
    high = mantissa * high + carry + uint(low < tail);
    uint nearest = (high + 0x20000000u) >> 30;
    quarters += int(nearest);
    // Each half of `low` converts exactly, which matters when `high` cancels most of it.
    precise float turns = float(int(high - (nearest << 30))) + float(low >> 16) * exp2(-16.0);
    turns += float(low & 0xffffu) * exp2(-32.0);
    angle = turns * 1.46291808e-9;
  }
  float z = angle * angle;
  float odd = angle * (1.0 - z * (1.0 / 6.0 - z * (1.0 / 120.0 - z * (1.0 / 5040.0 - z / 362880.0))));
  float even = 1.0 - z * (0.5 - z * (1.0 / 24.0 - z * (1.0 / 720.0 - z / 40320.0)));
  float value = (quarters & 1) == 0 ? odd : even;
  return !is_finite(x) ? NOT_A_NUMBER : (quarters & 2) == 0 ? value : -value;
}

float checked_sin(float x) { return x < 0.0 ? -sine(x, 0) : sine(x, 0); }
float checked_cos(float x) { return sine(x, 1); }

float checked_atan2(float y, float x) {
  float a = abs(x);
  float b = abs(y);
  float t = a == b ? (a == 0.0 ? 0.0 : 1.0) : min(a, b) / max(a, b);
  float s = t > 0.41421356 ? (t - 1.0) / (t + 1.0) : t;
  float z = s * s;
  float tail = 1.0 / 9.0 - z * (1.0 / 11.0 - z * (1.0 / 13.0 - z / 15.0));
  float angle = s * (1.0 - z * (1.0 / 3.0 - z * (0.2 - z * (1.0 / 7.0 - z * tail))));
  if (t > 0.41421356) angle += 0.78539816;
  if (b > a) angle = 1.57079633 - angle;
  if (bits_of(x) < 0) angle = 3.14159265 - angle;
  return is_nan(x) || is_nan(y) ? NOT_A_NUMBER : copysign(angle, y);
}

// Keeps the first 12 bits of x's significand. The product of two such numbers is exact.
float head(float x) { return float_of(bits_of(x) & ~0xfff); }

// Returns 2^(y * log2(x)) for a positive x. An error in the logarithm is multiplied by y, so the
// logarithm is kept in two floats: a 12-bit head and the rest.
float power(float x, float y) {
  int whole;
  float m = frexp(x, whole);
  if (m < 0.70710678) {
    m *= 2.0;
    whole -= 1;
  }
  precise float s = (m - 1.0) / (m + 1.0);
  precise float s_rest = (((m - 1.0) - 2.0 * head(s)) - head(s) * (m - 1.0)) / (m + 1.0);
  float z = s * s;
  float series = s * z * (1.0 / 3.0 + z * (0.2 + z * (1.0 / 7.0 + z * (1.0 / 9.0 + z / 11.0))));
  precise float part = head(s) * 2.884765625;
  precise float rest = head(s) * 6.24456778e-4 + (s_rest + series) * 2.88539008;
  precise float logarithm = head(float(whole) + part + rest);
  rest += (float(whole) - logarithm) + part;
  precise float exponent = head(y) * logarithm;
  rest = (y - head(y)) * logarithm + y * rest;
  precise float nearest = roundEven(exponent + rest);
  if (abs(nearest) > 150.0) return nearest > 0.0 ? INFINITE : 0.0;
  precise float fraction = (exponent - nearest) + rest;
  precise float scaled = ldexp(exp2(fraction), int(nearest) / 2) * ldexp(1.0, int(nearest) - int(nearest) / 2);
  return scaled;
}

float checked_pow(float x, float y) {
  if (y == 0.0 || x == 1.0 || (x == -1.0 && abs(y) == INFINITE)) return 1.0;
  if (is_nan(x) || is_nan(y)) return NOT_A_NUMBER;
  bool is_whole = floor(y) == y;
  if (x < 0.0 && is_finite(x) && !is_whole) return NOT_A_NUMBER;
  bool is_extreme = x == 0.0 || !is_finite(x) || abs(y) > 1e30;
  float size = !is_extreme ? power(abs(x), y) : abs(x) == 1.0 ? 1.0 : (abs(x) > 1.0) == (y > 0.0) ? INFINITE : 0.0;
  return is_whole && floor(0.5 * y) != 0.5 * y ? copysign(size, x) : size;
}

// The remainder by binary long division, in which every subtraction is exact.
float fmod(float x, float y) {
  if (!is_finite(x) || is_nan(y) || y == 0.0) return NOT_A_NUMBER;
  precise float rest = abs(x);
  int divisor = bits_of(abs(y));
  for (int shift = (bits_of(rest) >> 23) - (divisor >> 23); shift >= 0; --shift) {
    float part = float_of(divisor + (shift << 23));
    if (rest >= part) rest -= part;
  }
  return copysign(rest, x);
}

#define atan2 checked_atan2
#define cos checked_cos
#define exp checked_exp
#define log checked_log
#define pow checked_pow
#define sin checked_sin
#define sqrt checked_sqrt
#define tanh checked_tanh

#if SUBGROUPS
// GLSL's own versions ignore NaN.
float subgroup_min(float x) { return subgroupAny(is_nan(x)) ? NOT_A_NUMBER : subgroupMin(x); }
float subgroup_max(float x) { return subgroupAny(is_nan(x)) ? NOT_A_NUMBER : subgroupMax(x); }
int subgroup_min(int x) { return subgroupMin(x); }
int subgroup_max(int x) { return subgroupMax(x); }
#endif
