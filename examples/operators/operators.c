/* A library of two custom operators:
 *
 *     falconet run model.onnx --operators ./liboperators.so -i x.npy
 */

#include <falconet/custom.h>

/* A composition: the leaky ReLU max(x, slope * x), for a slope between 0 and 1. */
static falconet_status leak(void* context, const falconet_layer* layer, falconet_builder* builder,
                            const falconet_symbol* inputs, size_t input_count,
                            falconet_symbol* outputs, size_t output_count) {
  (void)context;
  if (input_count != 1 || output_count != 1) return falconet_fail("it takes and gives one tensor");
  double slope = 0.1;
  falconet_status status = falconet_layer_real(layer, "slope", &slope);
  if (status != FALCONET_OK) return status;

  const falconet_attribute value = {.name = "value_float", .count = 1, .reals = &slope};
  falconet_symbol pair[2] = {inputs[0]};
  status = falconet_builder_add(builder, "Constant", NULL, 0, &value, 1, NULL, &pair[1], 1);
  if (status != FALCONET_OK) return status;
  status = falconet_builder_add(builder, "Mul", pair, 2, NULL, 0, NULL, &pair[1], 1);
  if (status != FALCONET_OK) return status;
  return falconet_builder_add(builder, "Max", pair, 2, NULL, 0, NULL, outputs, 1);
}

/* A callback: counts how often each row changes sign. The result lacks the last axis. */
static falconet_status crossings_shapes(void* context, const falconet_layer* layer,
                                        const falconet_tensor* inputs, size_t input_count,
                                        falconet_tensor_spec* outputs, size_t output_count) {
  (void)context, (void)layer;
  if (input_count != 1 || output_count != 1) return falconet_fail("it takes and gives one tensor");
  if (inputs[0].dtype != FALCONET_FLOAT32 || inputs[0].rank < 1) {
    return falconet_fail("its input must be float32, with at least one axis");
  }
  outputs[0].dtype = FALCONET_INT32;
  outputs[0].rank = inputs[0].rank - 1;
  for (int axis = 0; axis < outputs[0].rank; ++axis) outputs[0].shape[axis] = inputs[0].shape[axis];
  return FALCONET_OK;
}

static falconet_status crossings(void* context, const falconet_layer* layer,
                                 const falconet_tensor* inputs, size_t input_count,
                                 const falconet_tensor* outputs, size_t output_count) {
  (void)context, (void)layer, (void)input_count, (void)output_count;
  const int64_t length = inputs[0].shape[inputs[0].rank - 1];
  const float* x = inputs[0].data;
  int32_t* counts = outputs[0].data;
  for (size_t row = 0; row < outputs[0].byte_size / sizeof *counts; ++row, x += length) {
    counts[row] = 0;
    for (int64_t i = 1; i < length; ++i) counts[row] += (x[i] < 0) != (x[i - 1] < 0);
  }
  return FALCONET_OK;
}

falconet_status falconet_register_operators(void) {
  const falconet_callback callback = {
      .struct_size = sizeof callback, .shapes = crossings_shapes, .compute = crossings};
  const falconet_status status = falconet_register_callback("com.example.Crossings", &callback);
  if (status != FALCONET_OK) return status;
  return falconet_register_composition("com.example.Leak", leak, NULL);
}
