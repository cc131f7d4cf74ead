/* Memory of the application's that is registered once, and then used by many runs. */

#ifndef FALCONET_BUFFERS_H
#define FALCONET_BUFFERS_H

#include "falconet/falconet.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A block of memory, and where a tensor lies in one. Any session and thread may use them. */
typedef struct falconet_buffer falconet_buffer;
typedef struct falconet_buffer_view falconet_buffer_view;

/* An input or output of a run: `view` unless that is null, and otherwise `tensor`. */
typedef struct falconet_tensor_or_view {
  const falconet_buffer_view* view;
  falconet_tensor tensor;
} falconet_tensor_or_view;

/* Registers host memory, which must last until the buffer and its views are freed. Outputs need it
 * to be `writable`. A GPU can use it in place only if it starts on a page boundary. */
FALCONET_API falconet_status falconet_buffer_from_memory(const void* data, size_t size,
                                                         int writable, falconet_buffer** buffer);

/* Registers the first `size` bytes of a dma-buf, memfd, shared memory object or file, or with 0,
 * all of them. The descriptor is duplicated, so the caller may close its own. Outputs need one that
 * was opened for reading and writing. */
FALCONET_API falconet_status falconet_buffer_from_descriptor(int descriptor, size_t size,
                                                             falconet_buffer** buffer);

/* Registers memory that vkGetMemoryFdKHR exported as an opaque descriptor, with the
 * `allocationSize` and `memoryTypeIndex` that it was allocated with. Only a session whose first
 * backend is that Vulkan device can use it. The descriptor is duplicated. */
FALCONET_API falconet_status falconet_buffer_from_vulkan(int descriptor, size_t size,
                                                         uint32_t memory_type,
                                                         falconet_buffer** buffer);

/* Its views go on working. Null is ignored. */
FALCONET_API void falconet_buffer_free(falconet_buffer* buffer);

/* Describes a tensor that starts `offset` bytes into the buffer. `strides` gives the bytes from one
 * index to the next along each axis, and is null for a dense tensor. The axes must be in row-major
 * order, with any padding after a pixel, row or plane, and a run never writes to that padding. */
FALCONET_API falconet_status falconet_buffer_view_create(const falconet_buffer* buffer,
                                                         falconet_dtype dtype, int32_t rank,
                                                         const int64_t* shape, size_t offset,
                                                         const int64_t* strides,
                                                         falconet_buffer_view** view);

/* Null is ignored. */
FALCONET_API void falconet_buffer_view_free(falconet_buffer_view* view);

/* As `falconet_session_run`, but any input or output may be a view, which the kernels then use in
 * place. Where they can't, it is copied, and the session's log says why. `falconet_session_result`
 * describes the outputs that aren't views. */
FALCONET_API falconet_status falconet_session_run_on_buffers(falconet_session* session,
                                                             const falconet_tensor_or_view* inputs,
                                                             size_t input_count,
                                                             const falconet_tensor_or_view* outputs,
                                                             size_t output_count);

#ifdef __cplusplus
}
#endif

#endif
