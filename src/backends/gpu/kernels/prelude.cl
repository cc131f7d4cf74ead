// Defines the kernels' dialect for OpenCL C. prelude.glsl defines the same names for GLSL, and
// explains the dialect.

#pragma OPENCL FP_CONTRACT OFF
#if FP16_ARITHMETIC
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define to_half4(v) convert_half4(v)
#define half4_of(pair) as_half4(pair)
#endif

#if INTEGER_DOT_PRODUCTS
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#define native_dot_int8x4(a, b) arm_dot(as_char4(a), as_char4(b))
#endif

#define FLOAT4(a, b, c, d) ((float4)(a, b, c, d))
#define INT2(a, b) ((int2)(a, b))
#define INT4(a, b, c, d) ((int4)(a, b, c, d))
#define to_float(x) ((float)(x))
#define to_float4(v) convert_float4(v)
#define to_int(x) ((int)(x))
#define to_int4(v) convert_int4(v)
#define to_uint(x) ((uint)(x))
#define bit_width(x) (32 - clz(x))
#define bits_of(x) as_int(x)
#define float_of(x) as_float(x)
#define float4_of(v) as_float4(v)

#define PRECISE
#define UNROLL _Pragma("unroll")
#define STRUCT(name) typedef struct name name; struct name
#define OUT(type, name) type* name
#define FIELD(name, field) name->field
#define INTO(variable) &variable

// Only this function may be contracted into a fused multiply-add. Either factor may be a scalar.
#if FP16_ARITHMETIC
#define PRODUCT4 half4
#else
#define PRODUCT4 float4
#endif
PRODUCT4 contracted(PRODUCT4 a, PRODUCT4 b, PRODUCT4 c) {
#pragma OPENCL FP_CONTRACT ON
  return a * b + c;
}
#define multiply_add(a, b, c) contracted((PRODUCT4)(a), (PRODUCT4)(b), c)

float unpack_fp16(int word) {
  ushort bits = (ushort)word;
  return vload_half(0, (const half*)&bits);
}

int pack_fp16(float x) {
  ushort bits;
  vstore_half(x, 0, (half*)&bits);
  return bits;
}

typedef struct {
  int words[PARAMETERS];
} Parameters;
#define PARAMETER(i) parameters->words[i]

#define READ const
#define WRITTEN
#define OPERAND_ARG(slot, name, access) __global access int* restrict name##_words,
#define OPERAND_NAME(slot, name, access) name##_words,
#define WORD(name, i) name##_words[i]
#define WORD2(name, i) ((__global int2*)name##_words)[i]
#define WORD4(name, i) ((__global int4*)name##_words)[i]
#if RESULT_BITS == 8
#define store_narrow(i, bits) ((__global uchar*)result_words)[i] = (uchar)(bits)
#else
#define store_narrow(i, bits) ((__global ushort*)result_words)[i] = (ushort)(bits)
#endif
#define ATOMIC_AND(name, i, bits) atomic_and(name##_words + (i), bits)
#define ATOMIC_OR(name, i, bits) atomic_or(name##_words + (i), bits)
#define ATOMIC_MAX(name, i, number) atomic_max(name##_words + (i), number)
#define ARGS OPERANDS(OPERAND_ARG) const Parameters* restrict parameters,
#define PASS OPERANDS(OPERAND_NAME) parameters,

#define DECLARE_SHARED(type, name, size)
#define SHARED_ARG(type, name, size) __local type* name,
#define SHARED_NAME(type, name, size) name,
#define SHARED_ARRAY(type, name, size) __local type name[size];
#define SHARED_ARGS SHARED_ARRAYS(SHARED_ARG)
#define PASS_SHARED SHARED_ARRAYS(SHARED_NAME)
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)

// Each operand is passed as a whole buffer and an offset in words, because drivers differ in how
// they treat sub-buffers that overlap.
#define KERNEL_ARG(slot, name, access) __global access int* name##_buffer, uint name##_offset,
#define KERNEL_OPERAND(slot, name, access) name##_buffer + name##_offset,
#define ENTRY_POINT                                                                           \
  __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void run(                     \
      OPERANDS(KERNEL_ARG) Parameters given) {                                                \
    SHARED_ARRAYS(SHARED_ARRAY)                                                               \
    const Parameters* parameters = &given;                                                    \
    int group = p_first_group + get_group_id(0);                                              \
    compute(OPERANDS(KERNEL_OPERAND) parameters, PASS_SHARED group, get_local_id(0));         \
  }
