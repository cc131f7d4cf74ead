/* The first process of test_buffers_dma_buf.py's virtual machine. It runs /model.onnx on real
 * dma-bufs from two exporters, prints what it finds, and turns the machine off. */

#include <falconet/buffers.h>
#include <fcntl.h>
#include <linux/dma-buf.h>
#include <linux/dma-heap.h>
#include <linux/udmabuf.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <unistd.h>

enum { buffer_size = 8192, side = 28, classes = 10, scores_offset = 4096 };

static int from_heap(int access) {
  struct dma_heap_allocation_data request = {.len = buffer_size, .fd_flags = access};
  const int heap = open("/dev/dma_heap/system", O_RDONLY);
  return ioctl(heap, DMA_HEAP_IOCTL_ALLOC, &request) == 0 ? (int)request.fd : -1;
}

static int from_udmabuf(void) {
  const int file = memfd_create("frames", MFD_ALLOW_SEALING);
  if (ftruncate(file, buffer_size) != 0 || fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK) != 0) return -1;
  struct udmabuf_create request = {.memfd = file, .size = buffer_size};
  return ioctl(open("/dev/udmabuf", O_RDWR), UDMABUF_CREATE, &request);
}

static void synchronise(int descriptor, unsigned phase) {
  struct dma_buf_sync request = {phase | DMA_BUF_SYNC_RW};
  ioctl(descriptor, DMA_BUF_IOCTL_SYNC, &request);
}

/* Runs a frame whose rows are `pitch` floats apart, and then the same frame from ordinary memory.
 * A buffer that can't be mapped for writing is left as zeros. */
static const char* compare(falconet_session* session, int descriptor, int pitch) {
  const int64_t image_shape[] = {1, 1, side, side};
  const int64_t strides[] = {0, 0, pitch * (int64_t)sizeof(float), sizeof(float)};
  const int64_t scores_shape[] = {1, classes};
  float dense[side * side] = {0};
  float* memory = mmap(NULL, buffer_size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  synchronise(descriptor, DMA_BUF_SYNC_START);
  for (int i = 0; memory != MAP_FAILED && i < side * side; ++i) {
    dense[i] = memory[i / side * pitch + i % side] = (float)(i % pitch) / (float)pitch;
  }
  synchronise(descriptor, DMA_BUF_SYNC_END);

  falconet_buffer* buffer = NULL;
  falconet_buffer_view* image = NULL;
  falconet_buffer_view* scores = NULL;
  if (falconet_buffer_from_descriptor(descriptor, 0, &buffer) ||
      falconet_buffer_view_create(buffer, FALCONET_FLOAT32, 4, image_shape, 0, strides, &image) ||
      falconet_buffer_view_create(buffer, FALCONET_FLOAT32, 2, scores_shape, scores_offset, NULL,
                                  &scores)) {
    return falconet_last_error();
  }
  const falconet_tensor_or_view input = {.view = image};
  const falconet_tensor_or_view output = {.view = scores};
  const falconet_tensor plain = {FALCONET_FLOAT32, 4, image_shape, dense, sizeof dense};
  falconet_tensor expected;
  if (falconet_session_run_on_buffers(session, &input, 1, &output, 1) ||
      falconet_session_run(session, &plain, 1, NULL, 0) ||
      falconet_session_result(session, 0, &expected)) {
    return falconet_last_error();
  }
  synchronise(descriptor, DMA_BUF_SYNC_START);
  const int order = memcmp((char*)memory + scores_offset, expected.data, expected.byte_size);
  synchronise(descriptor, DMA_BUF_SYNC_END);
  return order == 0 ? "the same" : "different";
}

int main(void) {
  mount("none", "/dev", "devtmpfs", 0, NULL);
  falconet_model* model = NULL;
  falconet_session* session = NULL;
  falconet_model_open("/model.onnx", NULL, &model);
  falconet_session_create(model, NULL, &session);
  printf("guest: heap: %s\n", compare(session, from_heap(O_RDWR), side));
  printf("guest: padded rows: %s\n", compare(session, from_heap(O_RDWR), 32));
  printf("guest: udmabuf: %s\n", compare(session, from_udmabuf(), side));
  printf("guest: read-only: %s\n", compare(session, from_heap(O_RDONLY), side));
  falconet_buffer* buffer = NULL;
  falconet_buffer_from_descriptor(from_heap(O_RDWR), buffer_size + 1, &buffer);
  printf("guest: too large: %s\n", falconet_last_error());
  fflush(stdout);
  return reboot(RB_POWER_OFF);
}
