// The kernels are written in a dialect that compiles as both GLSL and OpenCL C. This file defines
// that dialect for GLSL, and prelude.cl defines the same names for OpenCL C.
//
// A program is the host's macros, a prelude, elements.cl, maths.glsl (for GLSL only), scalars.cl,
// the generated epilogue, and then the kernel's own files. Those define the function that every
// thread runs, `compute(ARGS int group, int thread)`.
//
// The dialect has no pointers, casts, vector literals or vector comparisons.
// - Every operand is an array of 32-bit words. A kernel reads the operand NAME with load_NAME(i) or
//   load4_NAME(i), and the parameter NAME as p_NAME.
// - OpenCL C has no global buffers. So a function that uses operands or parameters starts its
//   argument list with ARGS, and its callers start theirs with PASS. Both are empty in GLSL.
// - A kernel lists its arrays in shared memory by defining SHARED_ARRAYS. SHARED_ARGS and
//   PASS_SHARED pass them on in the same way.
// - Oclgrind can't run a function that returns a struct. Such a function takes OUT(type, name)
//   instead, and sets each FIELD(name, field). Its caller passes INTO(variable).
// - In an #if, a macro that the host hasn't defined counts as 0.

#extension GL_EXT_control_flow_attributes : require
#if FP16_ARITHMETIC
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define half4 f16vec4
#define to_half4(v) f16vec4(v)
#define half4_of(pair) f16vec4(unpackFloat2x16(uint(pair.x)), unpackFloat2x16(uint(pair.y)))
#endif
#if NARROW_STORES
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#endif
#if SUBGROUPS
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_vote : require
#endif
#if MATRIX_ROWS
#pragma use_vulkan_memory_model
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_NV_cooperative_matrix : require
#endif
#if INTEGER_DOT_PRODUCTS
// Older versions of glslang have no function for OpSDot, so this gives its numbers in SPIR-V: the
// capabilities DotProduct and DotProductInput4x8BitPacked, and the opcode.
#extension GL_EXT_spirv_intrinsics : require
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6019, 6018], id = 4450)
int signed_dot(int a, int b, spirv_literal int format);
#define native_dot_int8x4(a, b) signed_dot(a, b, 0)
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
#define to_int4(v) ivec4(v)
#define to_uint(x) uint(x)
#define bits_of(x) floatBitsToInt(x)
#define float_of(x) intBitsToFloat(x)
#define float4_of(v) intBitsToFloat(v)

#define PRECISE precise
#define UNROLL [[unroll]]
#define STRUCT(name) struct name
#define OUT(type, name) out type name
#define FIELD(name, field) name.field
#define INTO(variable) variable
// AMD's compiler contracts fp16 on its older GPUs only if it is asked to.
#if FP16_ARITHMETIC
#define multiply_add(a, b, c) fma(half4(a), b, c)
#else
#define multiply_add(a, b, c) ((a) * (b) + (c))
#endif
#define unpack_fp16(word) unpackHalf2x16(uint(word)).x
#define pack_fp16(x) int(packHalf2x16(vec2(x, 0.0)))

layout(std140, binding = 0) uniform Parameters { ivec4 parameters[(PARAMETERS + 3) / 4]; };
#define PARAMETER(i) parameters[(i) / 4][(i) % 4]

#define READ readonly
#define WRITTEN
#define DECLARE_OPERAND(slot, name, access)                                                 \
  layout(std430, binding = slot + 1) access buffer name##_Words { int name##_words[]; };    \
  layout(std430, binding = slot + 1) access buffer name##_Words2 { ivec2 name##_words2[]; };  \
  layout(std430, binding = slot + 1) access buffer name##_Words4 { ivec4 name##_words4[]; };
OPERANDS(DECLARE_OPERAND)
#define WORD(name, i) name##_words[i]
#define WORD2(name, i) name##_words2[i]
#define WORD4(name, i) name##_words4[i]
#if NARROW_STORES && RESULT_BITS == 8
layout(std430, binding = 1) buffer NarrowResult { int8_t narrow_result[]; };
#define store_narrow(i, bits) narrow_result[i] = int8_t(bits)
#elif NARROW_STORES
layout(std430, binding = 1) buffer NarrowResult { int16_t narrow_result[]; };
#define store_narrow(i, bits) narrow_result[i] = int16_t(bits)
#endif
#define ATOMIC_AND(name, i, bits) atomicAnd(name##_words[i], bits)
#define ATOMIC_OR(name, i, bits) atomicOr(name##_words[i], bits)
#define ATOMIC_MAX(name, i, number) atomicMax(name##_words[i], number)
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
    group += p_first_group;                                                       \
    if (group < p_end_group) compute(group, int(gl_LocalInvocationID.x));         \
  }

uint mul_hi(uint a, uint b) {
  uint high;
  uint low;
  umulExtended(a, b, high, low);
  return high;
}

#define bit_width(x) (findMSB(x) + 1)
#define fabs(x) abs(x)
#define rint(x) roundEven(x)
#define rsqrt(x) inversesqrt(x)
