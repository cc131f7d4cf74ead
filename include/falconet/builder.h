/* The Builder in C: makes a model from inputs, weights and ONNX operators. The conventions are
 * those of falconet.h. One thread at a time may use a builder, and a call that fails leaves it as
 * it was. */

#ifndef FALCONET_BUILDER_H
#define FALCONET_BUILDER_H

#include "falconet/falconet.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct falconet_builder falconet_builder;

/* A tensor in the model that one builder is making. 0 stands for an optional input that is left
 * out. */
typedef int32_t falconet_symbol;

/* One of an operator's attributes. Set one of the four pointers, and for a list its `count`, which
 * is 1 for a single number or string. Set none for an empty list. */
typedef struct falconet_attribute {
  const char* name;
  size_t count;
  const int64_t* integers;
  const double* reals;
  const char* const* strings;
  const falconet_tensor* tensor;
} falconet_attribute;

typedef struct falconet_operator_options {
  size_t struct_size;
  const char* name; /* Appears in errors and profiles. By default it is made from the type. */
  int64_t opset;    /* The version of the operator's domain. By default the newest. */
  /* One type for each output. They are needed only if an error asks for them. */
  const falconet_dtype* dtypes;
} falconet_operator_options;

FALCONET_API falconet_status falconet_builder_create(falconet_builder** builder);

/* Models that it has built go on working. Null is ignored. */
FALCONET_API void falconet_builder_free(falconet_builder* builder);

/* Adds an input of the model. -1 in `shape` marks an open dimension. */
FALCONET_API falconet_status falconet_builder_input(falconet_builder* builder, const char* name,
                                                    falconet_dtype dtype, int32_t rank,
                                                    const int64_t* shape, falconet_symbol* input);

/* Adds a constant, which is a copy of `values`. */
FALCONET_API falconet_status falconet_builder_weights(falconet_builder* builder,
                                                      const falconet_tensor* values,
                                                      falconet_symbol* weights);

/* Adds an ONNX operator, such as "Conv" or "com.microsoft.Gelu", or a custom one, and fills in
 * `outputs`. `options` may be null. */
FALCONET_API falconet_status falconet_builder_add(falconet_builder* builder, const char* op_type,
                                                  const falconet_symbol* inputs, size_t input_count,
                                                  const falconet_attribute* attributes,
                                                  size_t attribute_count,
                                                  const falconet_operator_options* options,
                                                  falconet_symbol* outputs, size_t output_count);

/* Gives a symbol's type and shape in `type`, whose `data` is null. An open extent or rank is -1.
 * The shape lasts until this is next called for the builder. */
FALCONET_API falconet_status falconet_builder_info(falconet_builder* builder, falconet_symbol x,
                                                   falconet_tensor* type);

/* Adds an output of the model. */
FALCONET_API falconet_status falconet_builder_output(falconet_builder* builder, const char* name,
                                                     falconet_symbol x);

/* Makes a model of all that has been added so far. Free it with `falconet_model_free`. */
FALCONET_API falconet_status falconet_builder_build(const falconet_builder* builder,
                                                    falconet_model** model);

#ifdef __cplusplus
}
#endif

#endif
