/* A small plug-in, to start your own from. Its "device" is a few plain loops, which run 2-D
 * convolutions, max pools, additions, clamps and reshapes in float32 and in 8 bits. */

#include <falconet/plugin.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef falconet_plugin_tensor tensor;

typedef struct {
  const falconet_plugin_host* host;
  const falconet_plugin_partition* partition;
  void** memory; /* The device's memory for each tensor, by its index. */
} program;

static falconet_status say(falconet_plugin_message* message, falconet_status status,
                           const char* text) {
  snprintf(message->text, sizeof message->text, "%s", text);
  return status;
}

static int64_t size_of(const tensor* t) {
  int64_t size = 1;
  for (int32_t axis = 0; axis < t->rank; ++axis) size *= t->shape[axis];
  return size;
}

/* The device. It computes with real numbers, so one loop serves every type. */

static double load(const program* p, const tensor* t, int64_t i) {
  const void* data = p->memory[t->index];
  if (t->dtype == FALCONET_FLOAT32) return ((const float*)data)[i];
  const double stored = t->dtype == FALCONET_INT8    ? ((const int8_t*)data)[i]
                        : t->dtype == FALCONET_UINT8 ? ((const uint8_t*)data)[i]
                                                     : ((const int32_t*)data)[i];
  /* `supports` lets only the first axis have several scales. */
  const int64_t channel = i / (size_of(t) / t->scale_count);
  return (stored - t->zero_points[channel]) * t->scales[channel];
}

static void store(const program* p, const tensor* t, int64_t i, double real) {
  void* data = p->memory[t->index];
  if (t->dtype == FALCONET_FLOAT32) {
    ((float*)data)[i] = (float)real;
    return;
  }
  const double stored = rint(real / t->scales[0]) + t->zero_points[0];
  if (t->dtype == FALCONET_INT8) ((int8_t*)data)[i] = (int8_t)fmin(fmax(stored, -128), 127);
  if (t->dtype == FALCONET_UINT8) ((uint8_t*)data)[i] = (uint8_t)fmin(fmax(stored, 0), 255);
}

/* Element i of a convolution or a max pool. */
static double slide(const program* p, const falconet_plugin_layer* layer, int64_t i) {
  const tensor* x = layer->inputs[0];
  const int64_t* out = layer->output->shape;
  const falconet_window_axis* w = layer->attributes.window;
  const int64_t channel = i % out[3], column = i / out[3] % out[2];
  const int64_t row = i / (out[3] * out[2]) % out[1], image = i / (out[3] * out[2] * out[1]);
  const int is_pool = layer->kind == FALCONET_LAYER_MAX_POOL;
  double result = is_pool ? -INFINITY : 0;
  if (layer->input_count == 3) result = load(p, layer->inputs[2], channel);

  for (int64_t tap = 0; tap < w[0].size * w[1].size; ++tap) {
    const int64_t r = row * w[0].stride - w[0].before + tap / w[1].size * w[0].dilation;
    const int64_t c = column * w[1].stride - w[1].before + tap % w[1].size * w[1].dilation;
    if (r < 0 || r >= x->shape[1] || c < 0 || c >= x->shape[2]) continue;
    const int64_t pixel = ((image * x->shape[1] + r) * x->shape[2] + c) * x->shape[3];
    if (is_pool) {
      const double element = load(p, x, pixel + channel);
      if (element > result || isnan(element)) result = element;
      continue;
    }
    const int64_t depth = x->shape[3] / layer->attributes.groups;
    const int64_t group = channel / (out[3] / layer->attributes.groups);
    const int64_t weight = (channel * w[0].size * w[1].size + tap) * depth;
    for (int64_t k = 0; k < depth; ++k)
      result += load(p, x, pixel + group * depth + k) * load(p, layer->inputs[1], weight + k);
  }
  return result;
}

static double compute(const program* p, const falconet_plugin_layer* layer, int64_t i) {
  if (layer->kind == FALCONET_LAYER_CONV || layer->kind == FALCONET_LAYER_MAX_POOL)
    return slide(p, layer, i);
  const double x = load(p, layer->inputs[0], i);
  if (layer->kind == FALCONET_LAYER_ADD) return x + load(p, layer->inputs[1], i);
  if (layer->kind == FALCONET_LAYER_RESHAPE) return x;
  const double low = layer->attributes.low, high = layer->attributes.high;
  return x < low ? low : x > high ? high : x;
}

/* The interface. */

static falconet_status create(const falconet_plugin_host* host, void** backend,
                              falconet_plugin_message* message) {
  if (host->options[0] != '\0') return say(message, FALCONET_INVALID_ARGUMENT, "it has no options");
  /* A real plug-in opens its device here, and returns FALCONET_UNSUPPORTED if there is none. */
  *backend = (void*)host;
  return FALCONET_OK;
}

static void destroy(void* backend) { (void)backend; }

static int has_known_type(const tensor* t) {
  const int is_quantised = t->scale_count == 1 || (t->scale_count > 1 && t->quantised_axis == 0);
  const int is_bias = t->dtype == FALCONET_INT32 && t->is_constant;
  return t->dtype == FALCONET_FLOAT32 ||
         (is_quantised && (t->dtype == FALCONET_INT8 || t->dtype == FALCONET_UINT8 || is_bias));
}

static falconet_status supports(void* backend, const falconet_plugin_layer* layer,
                                falconet_plugin_message* message) {
  (void)backend;
  int has_known_types = has_known_type(layer->output);
  for (int32_t i = 0; i < layer->input_count; ++i)
    has_known_types &= has_known_type(layer->inputs[i]);
  if (!has_known_types) return say(message, FALCONET_UNSUPPORTED, "it has only float32 and 8 bits");

  switch (layer->kind) {
    case FALCONET_LAYER_CONV:
    case FALCONET_LAYER_MAX_POOL:
      if (layer->output->rank == 4) return FALCONET_OK;
      return say(message, FALCONET_UNSUPPORTED, "its windows have two axes");
    case FALCONET_LAYER_ADD:
      if (size_of(layer->inputs[0]) == size_of(layer->output) &&
          size_of(layer->inputs[1]) == size_of(layer->output)) {
        return FALCONET_OK;
      }
      return say(message, FALCONET_UNSUPPORTED, "it doesn't broadcast");
    case FALCONET_LAYER_CLAMP:
    case FALCONET_LAYER_RESHAPE: return FALCONET_OK;
    default: return FALCONET_UNSUPPORTED;
  }
}

static void destroy_program(void* compiled) {
  program* p = compiled;
  for (int32_t i = 0; p->memory != NULL && i < p->partition->tensor_count; ++i) free(p->memory[i]);
  free(p->memory);
  free(p);
}

static falconet_status compile(void* backend, const falconet_plugin_partition* partition,
                               void** compiled, falconet_plugin_message* message) {
  program* p = malloc(sizeof *p);
  if (p == NULL) return say(message, FALCONET_LIMIT, "its memory ran out");
  *p = (program){backend, partition, calloc(partition->tensor_count, sizeof(void*))};
  for (int32_t i = 0; i < partition->tensor_count; ++i) {
    const tensor* t = partition->tensors[i];
    if (p->memory == NULL || (p->memory[i] = malloc(t->byte_size)) == NULL) {
      destroy_program(p);
      return say(message, FALCONET_LIMIT, "its memory ran out");
    }
    /* A constant's data is gone once this function returns. */
    if (t->is_constant) memcpy(p->memory[i], t->data, t->byte_size);
  }
  *compiled = p;
  return FALCONET_OK;
}

static void describe_output(void* compiled, int32_t index, falconet_tensor* output) {
  /* This device has no compiler that infers shapes, and writes just what it was asked for. */
  const tensor* t = ((const program*)compiled)->partition->outputs[index];
  *output = (falconet_tensor){t->dtype, t->rank, t->shape, NULL, t->byte_size};
}

static falconet_status run(void* compiled, const void* const* inputs, void* const* outputs,
                           double* layer_seconds, falconet_plugin_message* message) {
  (void)layer_seconds;
  const program* p = compiled;
  const falconet_plugin_partition* partition = p->partition;
  for (int32_t i = 0; i < partition->input_count; ++i)
    memcpy(p->memory[partition->inputs[i]->index], inputs[i], partition->inputs[i]->byte_size);
  for (int32_t n = 0; n < partition->layer_count; ++n) {
    if (p->host->should_stop()) return say(message, FALCONET_CANCELLED, "it was cancelled");
    const falconet_plugin_layer* layer = &partition->layers[n];
    const int64_t size = size_of(layer->output);
    for (int64_t i = 0; i < size; ++i) store(p, layer->output, i, compute(p, layer, i));
  }
  for (int32_t i = 0; i < partition->output_count; ++i)
    memcpy(outputs[i], p->memory[partition->outputs[i]->index], partition->outputs[i]->byte_size);
  return FALCONET_OK;
}

const falconet_plugin* falconet_plugin_entry(uint32_t version) {
  static const falconet_plugin plugin = {
      .version = FALCONET_PLUGIN_VERSION,
      .name = "example",
      .description = "plain loops, to start a plug-in from",
      .create = create,
      .destroy = destroy,
      .supports = supports,
      .compile = compile,
      .describe_output = describe_output,
      .run = run,
      .destroy_program = destroy_program,
  };
  (void)version; /* It serves one version, and Falconet checks that. */
  return &plugin;
}
