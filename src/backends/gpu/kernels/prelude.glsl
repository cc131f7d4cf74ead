// What the kernels' common language means in GLSL. prelude.cl defines the same names.
//
// That language has no pointers, casts, vector literals or vector comparisons. Every operand is an
// array of 32-bit words, which OPERANDS lists, and a function that reads one starts with ARGS.

#extension GL_EXT_control_flow_attributes : require
#if HALF_ARITHMETIC
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define half4 f16vec4
#define to_half4(v) f16vec4(v)
#endif

#define float4 vec4
#define int2 ivec2
#define int4 ivec4
#define FLOAT4(a, b, c, d) vec4(a, b, c, d)
#define INT2(a, b) ivec2(a, b)
#define INT4(a, b, c, d) ivec4(a, b, c, d)
#define to_float(x) float(x)
#define to_float4(v) vec4(v)
#define to_int(x) int(x)
#define to_uint(x) uint(x)
#define bits_of(x) floatBitsToInt(x)
#define float_of(x) intBitsToFloat(x)
#define float4_of(v) intBitsToFloat(v)

#define PRECISE precise
#define UNROLL [[unroll]]
#define STRUCT(name) struct name
#define multiply_add(a, b, c) ((a) * (b) + (c))
#define low_half(word) unpackHalf2x16(uint(word)).x
#define bits_of_half(x) int(packHalf2x16(vec2(x, 0.0)))

layout(std140, binding = 0) uniform Parameters { ivec4 parameters[(PARAMETERS + 3) / 4]; };
#define PARAMETER(i) parameters[(i) / 4][(i) % 4]

#define READ readonly
#define WRITTEN
#define DECLARE_OPERAND(slot, name, access)                                                 \
  layout(std430, binding = slot + 1) access buffer name##_Words { int name##_words[]; };    \
  layout(std430, binding = slot + 1) access buffer name##_Pairs { ivec2 name##_pairs[]; };  \
  layout(std430, binding = slot + 1) access buffer name##_Quads { ivec4 name##_quads[]; };
OPERANDS(DECLARE_OPERAND)
#define WORD(name, i) name##_words[i]
#define PAIR(name, i) name##_pairs[i]
#define QUAD(name, i) name##_quads[i]
#define ATOMIC_AND(name, i, bits) atomicAnd(name##_words[i], bits)
#define ATOMIC_OR(name, i, bits) atomicOr(name##_words[i], bits)
#define ARGS
#define PASS

#define DECLARE_SHARED(type, name, size) shared type name[size];
#define SHARED_ARGS
#define PASS_SHARED
#define BARRIER() barrier()

layout(local_size_x = THREADS) in;
#define ENTRY_POINT                                                               \
  void main() {                                                                   \
    int group = int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x);    \
    if (group < p_groups) compute(group, int(gl_LocalInvocationID.x));            \
  }

#define fabs(x) abs(x)
#define rint(x) roundEven(x)
#define rsqrt(x) inversesqrt(x)
