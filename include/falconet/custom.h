/* Custom operators in C. The conventions are those of falconet.h, and custom.hpp gives the rules
 * for names, threads and quantised tensors.
 *
 * Each function of an operator returns FALCONET_OK, or the status of a Falconet call that failed,
 * or the result of `falconet_fail`. Its arguments last only for the call. */

#ifndef FALCONET_CUSTOM_H
#define FALCONET_CUSTOM_H

#include "falconet/builder.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One use of a custom operator in a model. */
typedef struct falconet_layer falconet_layer;

enum { FALCONET_MAX_RANK = 64 };

/* The type and shape of a callback's result. */
typedef struct falconet_tensor_spec {
  falconet_dtype dtype;
  int32_t rank;
  int64_t shape[FALCONET_MAX_RANK];
} falconet_tensor_spec;

/* Adds the operator's layers to `builder`, which it must not free, and sets every output. */
typedef falconet_status (*falconet_composition)(void* context, const falconet_layer* layer,
                                                falconet_builder* builder,
                                                const falconet_symbol* inputs, size_t input_count,
                                                falconet_symbol* outputs, size_t output_count);

/* In both functions, an optional input that is left out has the rank -1. */
typedef struct falconet_callback {
  size_t struct_size;
  void* context;
  /* Sets every output, from its arguments alone. Only the inputs that `shape_inputs` lists have
   * `data`. If it is null, every result has the type and shape of the first input. */
  falconet_status (*shapes)(void* context, const falconet_layer* layer,
                            const falconet_tensor* inputs, size_t input_count,
                            falconet_tensor_spec* outputs, size_t output_count);
  /* Writes every element of the outputs. It must not call the session that is running it. */
  falconet_status (*compute)(void* context, const falconet_layer* layer,
                             const falconet_tensor* inputs, size_t input_count,
                             const falconet_tensor* outputs, size_t output_count);
  /* The positions of the inputs whose contents `shapes` needs. */
  const size_t* shape_inputs;
  size_t shape_input_count;
} falconet_callback;

/* `context` is passed to the operator's functions. It must last for as long as the operator is
 * registered, or a model that uses it exists. */
FALCONET_API falconet_status falconet_register_composition(const char* name,
                                                           falconet_composition composition,
                                                           void* context);
FALCONET_API falconet_status falconet_register_callback(const char* name,
                                                        const falconet_callback* callback);

/* Models that are open keep the operator. An unknown name is no error. */
FALCONET_API falconet_status falconet_unregister_operator(const char* name);

/* Loads a shared library for good, and calls its `falconet_register_operators`. */
FALCONET_API falconet_status falconet_load_operators(const char* path);

/* A library of operators defines this, to register them. Falconet itself doesn't define it. */
FALCONET_EXPORT falconet_status falconet_register_operators(void);

/* Copies `message` for the error that the user will see, and returns FALCONET_INVALID_ARGUMENT. */
FALCONET_API falconet_status falconet_fail(const char* message);

/* The layer's name in the model. */
FALCONET_API const char* falconet_layer_name(const falconet_layer* layer);

/* A TFLite operator's options as the file holds them, and in `size` the number of bytes. */
FALCONET_API const void* falconet_layer_custom_options(const falconet_layer* layer, size_t* size);

/* These read an ONNX attribute, or an entry of a TFLite operator's FlexBuffers map. If there is
 * none of that name, `value` keeps what it held, which is thus the default. One of another kind is
 * an error. An integer can be read as a real. A single string has the index 0, and an index past
 * the end of a list counts as missing. */
FALCONET_API falconet_status falconet_layer_integer(const falconet_layer* layer, const char* name,
                                                    int64_t* value);
FALCONET_API falconet_status falconet_layer_real(const falconet_layer* layer, const char* name,
                                                 double* value);
FALCONET_API falconet_status falconet_layer_string(const falconet_layer* layer, const char* name,
                                                   size_t index, const char** value);
FALCONET_API falconet_status falconet_layer_tensor(const falconet_layer* layer, const char* name,
                                                   falconet_tensor* value);

/* These copy at most `capacity` numbers of a list, and set `count` to its whole length, which is 0
 * if it is missing. */
FALCONET_API falconet_status falconet_layer_integers(const falconet_layer* layer, const char* name,
                                                     int64_t* values, size_t capacity,
                                                     size_t* count);
FALCONET_API falconet_status falconet_layer_reals(const falconet_layer* layer, const char* name,
                                                  double* values, size_t capacity, size_t* count);

#ifdef __cplusplus
}
#endif

#endif
