/* Falconet's C API, for C programs and for bindings to other languages.
 *
 * A function that can fail returns a status, and leaves a message for falconet_last_error. Strings
 * are UTF-8 and end with a zero. No function keeps a pointer that it is given, except the log's
 * context. Any number of threads may share a model. Calls on one session are serialised. */

#ifndef FALCONET_FALCONET_H
#define FALCONET_FALCONET_H

#include <stddef.h>
#include <stdint.h>

#include "falconet/export.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add statuses. Any but FALCONET_OK is a failure. */
typedef int32_t falconet_status;
enum {
  FALCONET_INTERNAL = -1, /* A fault in Falconet itself. */
  FALCONET_OK = 0,
  FALCONET_INVALID_ARGUMENT = 1, /* The caller's tensors, names or options don't suit the model. */
  FALCONET_INVALID_MODEL = 2,    /* The model is damaged or contradicts itself. */
  FALCONET_UNSUPPORTED = 3,      /* The model is valid, but needs something that Falconet lacks. */
  FALCONET_IO = 4,               /* A file can't be read or written. */
  FALCONET_LIMIT = 5,            /* Memory ran out, or a documented limit was passed. */
  FALCONET_DEVICE = 6,           /* A GPU was lost, or its driver failed. */
  FALCONET_CANCELLED = 7         /* The call was cancelled, or ran out of time. */
};

/* The type of a tensor's elements. A boolean is one byte, 0 or 1. */
typedef int32_t falconet_dtype;
enum {
  FALCONET_FLOAT32 = 0,
  FALCONET_FLOAT16 = 1,
  FALCONET_BFLOAT16 = 2,
  FALCONET_FLOAT64 = 3,
  FALCONET_BOOL = 4,
  FALCONET_INT8 = 5,
  FALCONET_UINT8 = 6,
  FALCONET_INT16 = 7,
  FALCONET_UINT16 = 8,
  FALCONET_INT32 = 9,
  FALCONET_UINT32 = 10,
  FALCONET_INT64 = 11,
  FALCONET_UINT64 = 12,
  FALCONET_COMPLEX64 = 13
};

typedef struct falconet_model falconet_model;
typedef struct falconet_session falconet_session;
typedef struct falconet_profile falconet_profile;
typedef struct falconet_devices falconet_devices;

/* A dense row-major array. `data` needs no alignment. Its `byte_size` must cover the shape, and
 * nothing beyond the tensor's own bytes is touched. Falconet writes only to outputs. */
typedef struct falconet_tensor {
  falconet_dtype dtype;
  int32_t rank;
  const int64_t* shape;
  void* data;
  size_t byte_size;
} falconet_tensor;

/* What a model declares of an input or output. Later releases may add fields at the end. */
typedef struct falconet_tensor_info {
  const char* name;
  falconet_dtype dtype;
  int32_t rank;         /* -1 where it is open. */
  const int64_t* shape; /* -1 marks an open dimension. */
  /* real = (integer - zero point) * scale. There are no scales for a tensor that isn't quantised,
   * one for the whole tensor, or one for each index along `quantised_axis`. */
  int32_t scale_count;
  int32_t quantised_axis;
  const float* scales;
  const int32_t* zero_points;
  /* One string for each dimension: the name that the model gives an open dimension, or "" for a
   * dimension that is fixed or has no name. */
  const char* const* dimension_names;
} falconet_tensor_info;

/* A device that a model can run on, or that it could run on if a driver were installed. Later
 * releases may add fields at the end. */
typedef struct falconet_device_info {
  const char* backend; /* The name to give as a session's `backend`, such as "cpu" or "vulkan:0". */
  const char* kind;    /* "CPU", "discrete GPU", "integrated GPU" or "software". */
  const char* description;
  const char* unavailable; /* Why the device can't be used, and what to install. "" if it can. */
} falconet_device_info;

/* What a session has spent on planning since it was made. */
typedef struct falconet_planning {
  int64_t compiled; /* Plans compiled from the model's operators, which takes milliseconds. */
  int64_t derived;  /* Plans derived from an earlier one for other shapes, which is far quicker. */
  double seconds;
} falconet_planning;

/* In the options below, zero selects each field's default. Set `struct_size` to the `sizeof`.
 * That lets later releases add fields without breaking programs that are built already:
 *
 *     falconet_session_options options = {.struct_size = sizeof options, .threads = 1};
 */

typedef struct falconet_model_options {
  size_t struct_size;
  const char* signature; /* Which signature of a TFLite model is the default. */
  /* Bounds on what the model may ask for, when it is read and in all its sessions. */
  size_t max_memory;      /* Bytes of weights and tensors at once. By default, the machine's. */
  int64_t max_operators;  /* In a graph, once its calls are inlined. By default 1,000,000. */
  int64_t max_iterations; /* Of all loops in one run. By default 4,194,304. */
  int32_t max_rank;       /* By default 16, and at most 64. */
  int32_t max_nesting;    /* Of branches, loops and calls. By default 100, and at most 1,000. */
  /* ONNX inputs that have a default value in the file, and that the caller will feed instead. They
   * follow the other inputs, in this order. */
  const char* const* fed_inputs;
  size_t fed_input_count;
  int32_t resizable; /* Lets a TFLite model's inputs take other extents than its file declares. */
  /* Opens a model that Falconet can't run, for its metadata. A session of it is an error. */
  int32_t allow_unsupported;
  /* A folder in which to keep packed weights, for later starts and other processes to map. */
  const char* weight_cache;
} falconet_model_options;

/* An input that is fed from an output of the run before, and starts as zeros. A cache, whose output
 * is longer than its input, starts empty. */
typedef struct falconet_state {
  const char* input;
  const char* output;
} falconet_state;

typedef struct falconet_session_options {
  size_t struct_size;
  const char* backend; /* In order of preference, separated by commas, such as "vulkan,cpu". */
  int32_t threads;     /* The most that a run may use. 0 means the cores of this process. */
  int32_t no_fallback; /* Unless set, "cpu" and then "reference" take what `backend` can't run. */
  const falconet_state* state; /* These inputs aren't among the session's. */
  size_t state_count;
  /* Receives notices, such as a node that fell back to a slower backend. Falconet never prints.
   * It is called while the session is locked, so it must not call the session. */
  void (*log)(void* context, const char* message);
  void* log_context;
  const char* precision;        /* "fp32", or "fp16" or "bf16" where the first backend has it. */
  const char* const* keep_fp32; /* The names of layers that stay in float32 under those. */
  size_t keep_fp32_count;
  double timeout; /* The seconds after which a call ends as if cancelled. */
  /* If set, there is no Winograd convolution, no sum is reordered across operators, and denormal
   * numbers aren't flushed to zero. */
  int64_t no_fast_math;
  /* If set, the outputs that `state` names aren't among the session's, so that a run doesn't copy
   * its caches to the caller. */
  int64_t omit_tied_outputs;
} falconet_session_options;

/* A kernel's call on the CPU, or a dispatch on a GPU, which may do the work of several layers. The
 * figures are for all its calls in one run. Later releases may add fields at the end. */
typedef struct falconet_profile_step {
  const char* const* layers; /* Their names in the model's file. */
  size_t layer_count;
  const char* backend;
  const char* kernel; /* For people to read. It may change from release to release. */
  int64_t calls;
  double seconds; /* The least time over the runs. On a GPU it comes from timestamps. */
  double flops;   /* Twice the multiply-adds of its convolutions and matrix multiplications. */
  double bytes;   /* The bytes that it has to read and write, weights included. */
  double peak_flops_per_second; /* The backend's measured peak for its type, or 0 if unknown. */
} falconet_profile_step;

/* The library's version, such as "0.1.0". */
FALCONET_API const char* falconet_version(void);

/* The cause of this thread's latest failure. It lasts until the thread's next one. */
FALCONET_API const char* falconet_last_error(void);

/* The bytes that one element takes, or 0 for a number that is no falconet_dtype. */
FALCONET_API size_t falconet_dtype_size(falconet_dtype dtype);

/* Lists every backend, with an entry for each device of a GPU driver. This loads those drivers. */
FALCONET_API falconet_status falconet_devices_list(falconet_devices** devices);

/* A description lasts as long as the list, and is null for an index that is out of range. */
FALCONET_API size_t falconet_devices_count(const falconet_devices* devices);
FALCONET_API const falconet_device_info* falconet_devices_at(const falconet_devices* devices,
                                                             size_t index);

/* Null is ignored. */
FALCONET_API void falconet_devices_free(falconet_devices* devices);

/* Read a .tflite, .onnx or .armnn file, which isn't needed afterwards. `options` may be null. */
FALCONET_API falconet_status falconet_model_open(const char* path,
                                                 const falconet_model_options* options,
                                                 falconet_model** model);
FALCONET_API falconet_status falconet_model_from_bytes(const void* bytes, size_t size,
                                                       const falconet_model_options* options,
                                                       falconet_model** model);

/* Gives an entry of the model's metadata, such as "labels" or "mean", in the order of the keys.
 * Both strings last as long as the model, and are null for an index past the last entry. */
FALCONET_API falconet_status falconet_model_metadata(const falconet_model* model, size_t index,
                                                     const char** key, const char** value);

/* Writes the model, atomically, in the format that the path's extension names: ".tflite" for a
 * model that came from such a file, or ".onnx". It never replaces a file that the model was read
 * from. The `count` keys and values, which may be none, set entries of its metadata, such as
 * "labels". */
FALCONET_API falconet_status falconet_model_save(const falconet_model* model, const char* path,
                                                 const char* const* keys, const char* const* values,
                                                 size_t count);

/* The names of a TFLite file's signatures, for `falconet_session_signature` or a model's
 * `signature` option. An ONNX model has none. A name lasts as long as the model, and is null for an
 * index that is out of range. */
FALCONET_API size_t falconet_model_signature_count(const falconet_model* model);
FALCONET_API const char* falconet_model_signature(const falconet_model* model, size_t index);

/* Makes a model of the same network, with intermediate tensors added after its outputs. Each name
 * is that of a tensor in the file's main graph, or of a layer, for its first result. */
FALCONET_API falconet_status falconet_model_with_outputs(const falconet_model* model,
                                                         const char* const* names, size_t count,
                                                         falconet_model** result);

/* Frees a model. Its sessions go on working. Null is ignored. */
FALCONET_API void falconet_model_free(falconet_model* model);

/* Sessions of one model share its weights. `options` may be null. */
FALCONET_API falconet_status falconet_session_create(const falconet_model* model,
                                                     const falconet_session_options* options,
                                                     falconet_session** session);

/* Makes a session that runs one of the model's signatures, and is otherwise the same as `session`.
 * The two share their variables, weights, working memory and options, their runs are serialised,
 * and resetting or cancelling either acts on both. Each has its own results. Free both, in any
 * order. Only the default signature has the tied inputs of the option `state`. */
FALCONET_API falconet_status falconet_session_signature(falconet_session* session, const char* name,
                                                        falconet_session** result);

/* Null is ignored. */
FALCONET_API void falconet_session_free(falconet_session* session);

/* The inputs and outputs of a run, in order. A description lasts as long as the session, and is
 * null for an index that is out of range. */
FALCONET_API size_t falconet_session_input_count(const falconet_session* session);
FALCONET_API size_t falconet_session_output_count(const falconet_session* session);
FALCONET_API const falconet_tensor_info* falconet_session_input(const falconet_session* session,
                                                                size_t index);
FALCONET_API const falconet_tensor_info* falconet_session_output(const falconet_session* session,
                                                                 size_t index);

/* Does all set-up for inputs of these shapes without advancing the state. After it, a run on one
 * thread makes no allocation or system call, whichever buffers it is given. An input's `data` may
 * be null, which stands for zeros: it matters only where a value chooses a branch or a shape. */
FALCONET_API falconet_status falconet_session_prepare(falconet_session* session,
                                                      const falconet_tensor* inputs,
                                                      size_t input_count);

/* Runs the model. An output is written to the caller's tensor, which must have the result's type
 * and shape. Where its `data` is null, or `output_count` is 0, it goes to the session's own memory.
 */
FALCONET_API falconet_status falconet_session_run(falconet_session* session,
                                                  const falconet_tensor* inputs, size_t input_count,
                                                  const falconet_tensor* outputs,
                                                  size_t output_count);

/* Describes an output of the latest run, or after `prepare` the one that a run will give. Its
 * pointers last until the session's next `run` or `prepare`. */
FALCONET_API falconet_status falconet_session_result(falconet_session* session, size_t index,
                                                     falconet_tensor* result);

/* A run plans only if its shapes are new to the session. This waits for a call that is under way.
 */
FALCONET_API falconet_status falconet_session_planning(const falconet_session* session,
                                                       falconet_planning* planning);

/* Puts the state (recurrent cells, variables, tied inputs) back to how it started. */
FALCONET_API falconet_status falconet_session_reset(falconet_session* session);

/* The names of the model's own variables, and then of the tied inputs. A name lasts as long as the
 * session, and is null for an index that is out of range. */
FALCONET_API size_t falconet_session_state_count(const falconet_session* session);
FALCONET_API const char* falconet_session_state_name(const falconet_session* session, size_t index);

/* Describes a copy of one state. Its pointers last until this is next called for the session. */
FALCONET_API falconet_status falconet_session_get_state(falconet_session* session, const char* name,
                                                        falconet_tensor* value);

/* Replaces one state with a copy of `value`. A tied input takes whatever the model's input does. A
 * variable keeps its type and shape. */
FALCONET_API falconet_status falconet_session_set_state(falconet_session* session, const char* name,
                                                        const falconet_tensor* value);

/* Keeps the first `length` rows of every cache, which is a state that grows from run to run. */
FALCONET_API falconet_status falconet_session_truncate_state(falconet_session* session,
                                                             int64_t length);

/* Replaces the whole state with a copy of another session's. The two must be sessions of one model,
 * with the same tied inputs. */
FALCONET_API falconet_status falconet_session_copy_state_from(falconet_session* session,
                                                              const falconet_session* source);

/* Makes the call that is under way fail with FALCONET_CANCELLED, and leave the state as it was. Any
 * thread may call this, and so may a signal handler. Null is ignored. */
FALCONET_API void falconet_session_cancel(falconet_session* session);

/* Times each step over `runs` runs, or for about a second if `runs` is 0. The session's state and
 * results are left as they were. Profiling adds no cost to ordinary runs. */
FALCONET_API falconet_status falconet_session_profile(falconet_session* session,
                                                      const falconet_tensor* inputs,
                                                      size_t input_count, int32_t runs,
                                                      falconet_profile** profile);

/* The steps, in the order in which they ran. A description lasts as long as the profile, and is
 * null for an index that is out of range. */
FALCONET_API size_t falconet_profile_step_count(const falconet_profile* profile);
FALCONET_API const falconet_profile_step* falconet_profile_step_at(const falconet_profile* profile,
                                                                   size_t index);

/* The median time of a run that isn't profiled. */
FALCONET_API double falconet_profile_unprofiled_seconds(const falconet_profile* profile);

/* 1 if the steps usually took much longer than their least times, as on a busy machine, or 0. */
FALCONET_API int falconet_profile_was_busy(const falconet_profile* profile);

/* Null is ignored. */
FALCONET_API void falconet_profile_free(falconet_profile* profile);

/* Converts real numbers to the tensor that `info` describes: round(value / scale) + zero point.
 * Ties round to even, results saturate, and NaN counts as 0. If `info` has no scales, the values
 * are only converted to its type. `result` must have that type and the shape of `values`. Unlike a
 * prepared run, this and `falconet_dequantise` allocate memory. */
FALCONET_API falconet_status falconet_quantise(const falconet_tensor* values,
                                               const falconet_tensor_info* info,
                                               const falconet_tensor* result);

/* The reverse: (integer - zero point) * scale. `stored` must have the type of `info`, and `result`
 * must be float32 or float64, with the same shape. */
FALCONET_API falconet_status falconet_dequantise(const falconet_tensor* stored,
                                                 const falconet_tensor_info* info,
                                                 const falconet_tensor* result);

#ifdef __cplusplus
}
#endif

#endif
