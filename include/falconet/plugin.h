/* The interface of a plug-in: a backend in a shared library, such as a vendor's for an NPU.
 *
 * EXPERIMENTAL. This header is outside Falconet's promise of compatibility. Any release may change
 * it, and then raises FALCONET_PLUGIN_VERSION. A plug-in of another version is refused.
 *
 * A plug-in exports falconet_plugin_entry, and doesn't link to Falconet. A session creates a
 * backend, and asks it about each layer. It groups the layers that the backend supports into
 * partitions, and has each compiled into a program. All shapes are fixed: new input shapes bring
 * new questions and new programs.
 *
 * Calls on one backend and its programs are serialised, but may come from any thread. Different
 * backends may be called at once. No function may throw a C++ exception. */

#ifndef FALCONET_PLUGIN_H
#define FALCONET_PLUGIN_H

#include "falconet/falconet.h"

#ifdef __cplusplus
extern "C" {
#endif

#define FALCONET_PLUGIN_VERSION 1
#define FALCONET_PLUGIN_MAX_RANK 8

/* A dense row-major tensor that has at least one element. */
typedef struct falconet_plugin_tensor {
  int32_t index; /* Its position in the partition's `tensors`. */
  falconet_dtype dtype;
  int32_t rank;
  const int64_t* shape;
  size_t byte_size;
  /* real = (integer - zero point) * scale. A tensor that isn't quantised has no scales, and any
   * other has one. A constant may instead have one for each index along `quantised_axis`. */
  int32_t scale_count;
  int32_t quantised_axis;
  const float* scales;
  const int32_t* zero_points;
  int32_t is_constant;
  /* A constant's elements, valid only until `supports` or `compile` returns. In `supports` it is
   * null for a constant of more than 64 elements. */
  const void* data;
} falconet_plugin_tensor;

/* What a layer computes from its inputs x, y and so on. `Quoted` names are its attributes.
 *
 * One rule covers quantised tensors: dequantise the inputs, compute, and quantise the result,
 * rounding to the nearest and saturating. The result may be one level from Falconet's own. Each
 * tensor has a type of its own, so check them all: a quantised ADD may have a float32 constant. */
typedef int32_t falconet_layer_kind;
enum {
  /* The inputs are x, the weights and perhaps a bias for each output channel. With a quantised
   * output, the bias is int32 or int64, and its scales are x's times the weights'. An int32 output
   * without scales is the bias plus the exact sum of (x - zero point) * (weight - zero point).
   *
   * A convolution's x is [batch, spatial..., channels], and its weights are [output channels,
   * window..., channels / `groups`]. A depthwise one has a group for each channel of x. */
  FALCONET_LAYER_CONV = 0,
  /* Input position i adds to output position i * stride - before + k * dilation, through tap k.
   * `before` and `after` may be negative. */
  FALCONET_LAYER_CONV_TRANSPOSE,
  /* [batch..., M, K] by [batch..., K, N], where the batch axes broadcast. `transposed` says which
   * inputs have their last two axes exchanged. A fully connected layer is a MATMUL. */
  FALCONET_LAYER_MATMUL,

  /* `window` slides over [batch, spatial..., channels]. Padding takes no part in a maximum. An
   * average divides by the number of taps in x or in the counted padding, or is 0 without any. */
  FALCONET_LAYER_MAX_POOL,
  FALCONET_LAYER_AVERAGE_POOL,

  /* These reduce `axes` to extent 1. Global pooling is one of them. */
  FALCONET_LAYER_REDUCE_SUM,
  FALCONET_LAYER_REDUCE_MEAN,
  FALCONET_LAYER_REDUCE_MIN,
  FALCONET_LAYER_REDUCE_MAX,

  /* These work over `axes`. A learned scale and shift follow as a MUL and an ADD. */
  FALCONET_LAYER_SOFTMAX,    /* exp(`beta` * x) / sum(exp(`beta` * x)), over one axis */
  FALCONET_LAYER_LAYER_NORM, /* (x - mean(x)) / sqrt(variance(x) + `epsilon`) */
  FALCONET_LAYER_RMS_NORM,   /* x / sqrt(mean(x * x) + `epsilon`) */

  /* These resize [batch, height, width, channels] to the output's shape, by `coordinates`. */
  FALCONET_LAYER_RESIZE_NEAREST,
  FALCONET_LAYER_RESIZE_LINEAR,

  /* These move elements, and keep their type and quantisation. */
  FALCONET_LAYER_RESHAPE,
  FALCONET_LAYER_TRANSPOSE, /* Axis i of the output is axis `axes[i]` of x. */
  FALCONET_LAYER_SLICE,     /* Position p of axis i is x's `starts[i]` + p * `steps[i]`. */
  FALCONET_LAYER_CONCAT,    /* Joins any number of inputs along `axes[0]`. */
  FALCONET_LAYER_PAD,       /* x begins at `starts`, and the rest is the real number `fill`. */

  /* Gives x the output's type: it quantises, dequantises, requantises, or casts between floats. */
  FALCONET_LAYER_CONVERT,

  /* Functions of x and y, which broadcast to the output's shape by NumPy's rule. */
  FALCONET_LAYER_ADD,
  FALCONET_LAYER_SUB,
  FALCONET_LAYER_MUL,
  FALCONET_LAYER_DIV,
  FALCONET_LAYER_MIN,
  FALCONET_LAYER_MAX,
  FALCONET_LAYER_POW,
  FALCONET_LAYER_PRELU, /* x < 0 ? x * y : x */

  /* Functions of x. */
  FALCONET_LAYER_CLAMP,        /* min(max(x, `low`), `high`). A ReLU's `high` is infinite. */
  FALCONET_LAYER_LEAKY_RELU,   /* x < 0 ? x * `alpha` : x */
  FALCONET_LAYER_ELU,          /* x < 0 ? (exp(x) - 1) * `alpha` : x */
  FALCONET_LAYER_HARD_SIGMOID, /* x * `alpha` + `beta`, clamped to [0, 1] */
  FALCONET_LAYER_HARD_SWISH,   /* x * (x / 6 + 0.5, clamped to [0, 1]) */
  FALCONET_LAYER_SILU,         /* x * sigmoid(x) */
  FALCONET_LAYER_GELU,         /* x / 2 * (1 + erf(x / sqrt(2))) */
  FALCONET_LAYER_GELU_TANH,    /* x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) */
  FALCONET_LAYER_SOFTPLUS,     /* log(1 + exp(x)) */
  FALCONET_LAYER_SIGMOID,
  FALCONET_LAYER_TANH,
  FALCONET_LAYER_ABS,
  FALCONET_LAYER_NEG,
  FALCONET_LAYER_SQRT,
  FALCONET_LAYER_RSQRT,
  FALCONET_LAYER_EXP,
  FALCONET_LAYER_LOG
};

/* Where output position p lies in the input, when an axis is resized from extent m to n. It is
 * clamped to the input. RESIZE_NEAREST rounds it as noted. */
typedef int32_t falconet_resize_coordinates;
enum {
  FALCONET_RESIZE_HALF_PIXEL = 0, /* (p + 0.5) * m / n - 0.5, with halves rounded up */
  FALCONET_RESIZE_ALIGN_CORNERS,  /* p * (m - 1) / max(n - 1, 1), with halves rounded up */
  FALCONET_RESIZE_ASYMMETRIC      /* p * m / n, rounded down */
};

/* One spatial axis of a window. Through tap k, which is less than `size`, output position p reads
 * input position p * stride - before + k * dilation. */
typedef struct falconet_window_axis {
  int64_t size;
  int64_t stride;
  int64_t dilation;
  int64_t before; /* The padding, which is a real 0 for a convolution. */
  int64_t after;
  int64_t counted_before; /* How much of it counts towards the divisor of an average. */
  int64_t counted_after;
} falconet_window_axis;

/* A field has a meaning only for the kinds that name it. No axis is negative. */
typedef struct falconet_layer_attributes {
  falconet_window_axis window[3]; /* One for each spatial axis: the input's rank less 2. */
  int64_t groups;
  int32_t transposed[2];
  int32_t axis_count;
  int32_t axes[FALCONET_PLUGIN_MAX_RANK];
  falconet_resize_coordinates coordinates;
  int64_t starts[FALCONET_PLUGIN_MAX_RANK];
  int64_t steps[FALCONET_PLUGIN_MAX_RANK]; /* They may be negative. */
  double low, high, alpha, beta, epsilon, fill;
} falconet_layer_attributes;

typedef struct falconet_plugin_layer {
  falconet_layer_kind kind;
  const char* kind_name; /* Such as "conv" or "max_pool". */
  const char* name;      /* In the model's file. Several layers may have one name. */
  int32_t input_count;
  const falconet_plugin_tensor* const* inputs;
  const falconet_plugin_tensor* output;
  falconet_layer_attributes attributes;
  /* Whether the user allows this layer's float32 tensors to be rounded to float16 inside the
   * program. The program's own inputs and outputs keep their types. */
  int32_t allows_fp16;
} falconet_plugin_layer;

/* Layers in an order in which they can run. A tensor that is no input, output or constant is the
 * program's own affair, so layers may be fused. An output may be read by later layers too. */
typedef struct falconet_plugin_partition {
  int32_t layer_count;
  const falconet_plugin_layer* layers;
  int32_t tensor_count;
  const falconet_plugin_tensor* const* tensors;
  int32_t input_count;
  const falconet_plugin_tensor* const* inputs;
  int32_t output_count;
  const falconet_plugin_tensor* const* outputs;
} falconet_plugin_partition;

/* What Falconet gives a backend. It lasts as long as the backend. Call its functions only from
 * within `create`, `supports`, `compile` or `run`, and on the thread that called that. */
typedef struct falconet_plugin_host {
  const char* options; /* What follows the colon in a backend such as "npu:core=1", or "". */
  /* Adds a line to the session's log. Each text is logged once. */
  void (*notify)(const struct falconet_plugin_host* host, const char* notice);
  /* Whether the user has cancelled the call, or its time is up. Return FALCONET_CANCELLED then. */
  int32_t (*should_stop)(void);
} falconet_plugin_host;

/* Where a function that doesn't return FALCONET_OK says why, for the user to read. */
typedef struct falconet_plugin_message {
  char text[512];
} falconet_plugin_message;

/* Every function is required. A status that isn't mentioned here ends the user's call with an
 * error, which quotes the message. A function that fails leaves nothing to destroy. */
typedef struct falconet_plugin {
  uint32_t version; /* FALCONET_PLUGIN_VERSION. This stays the first field in every version. */
  const char* name; /* Lower-case letters, digits, '_' and '-'. Notices and profiles show it. */
  const char* description;
  int32_t times_layers; /* Whether `run` can report the time of each layer. */

  /* FALCONET_UNSUPPORTED means that the device or its driver is absent. The session then passes
   * over this backend, if the user has named another. */
  falconet_status (*create)(const falconet_plugin_host* host, void** backend,
                            falconet_plugin_message* message);
  /* It is called after all the backend's programs have been destroyed. */
  void (*destroy)(void* backend);

  /* FALCONET_OK claims the layer, and FALCONET_UNSUPPORTED leaves it to the next backend. Falconet
   * may ask about a layer several times, and needs the same answer each time. */
  falconet_status (*supports)(void* backend, const falconet_plugin_layer* layer,
                              falconet_plugin_message* message);

  /* The partition lasts as long as the program, except for the `data` of its constants.
   * FALCONET_UNSUPPORTED or FALCONET_LIMIT hands its layers to the next backend. */
  falconet_status (*compile)(void* backend, const falconet_plugin_partition* partition,
                             void** program, falconet_plugin_message* message);
  /* Sets the `dtype`, `rank`, `shape` and `byte_size` of what the program will write to an output.
   * `shape` must last until the next call. Report what your compiler inferred: Falconet refuses a
   * program that disagrees with the partition, before it can write beyond a buffer. */
  void (*describe_output)(void* program, int32_t index, falconet_tensor* output);
  /* Computes the outputs, and returns when they are written. The buffers are in the partition's
   * order, in host memory and aligned to their elements. They may move from run to run, and no
   * output overlaps an input. `layer_seconds` is null unless the plug-in `times_layers` and the
   * user is profiling. It then has a zero for each layer, to be replaced by its time. */
  falconet_status (*run)(void* program, const void* const* inputs, void* const* outputs,
                         double* layer_seconds, falconet_plugin_message* message);
  void (*destroy_program)(void* program);
} falconet_plugin;

/* The plug-in defines this. `version` is Falconet's FALCONET_PLUGIN_VERSION, so that one library
 * can serve several. The result must last until the process ends. */
FALCONET_EXPORT const falconet_plugin* falconet_plugin_entry(uint32_t version);

#ifdef __cplusplus
}
#endif

#endif
