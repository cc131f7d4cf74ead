/* Classifies frames of raw float32 from standard input, as a camera's would be: after `prepare`,
 * no frame is copied and nothing is allocated.
 *
 *     classify MODEL < frames.f32
 */

#include <falconet/falconet.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

enum { max_rank = 8 };

static void stop(const char* message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void check(falconet_status status) {
  if (status != FALCONET_OK) stop(falconet_last_error());
}

static size_t best_class(const falconet_tensor* output) {
  if (output->dtype != FALCONET_FLOAT32) stop("the scores must be float32");
  const float* scores = output->data;
  size_t best = 0;
  for (size_t i = 1; i < output->byte_size / sizeof(float); ++i) {
    if (scores[i] > scores[best]) best = i;
  }
  return best;
}

int main(int argc, char** argv) {
  if (argc != 2) stop("usage: classify MODEL < frames.f32");
#ifdef _WIN32
  _setmode(_fileno(stdin), _O_BINARY);
#endif

  falconet_model* model = NULL;
  falconet_session* session = NULL;
  const falconet_session_options options = {.struct_size = sizeof options, .threads = 1};
  check(falconet_model_open(argv[1], NULL, &model));
  check(falconet_session_create(model, &options, &session));
  falconet_model_free(model);

  const falconet_tensor_info* info = falconet_session_input(session, 0);
  if (info == NULL || info->rank < 0 || info->rank > max_rank) stop("the input is no image");
  int64_t shape[max_rank];
  falconet_tensor frame = {FALCONET_FLOAT32, info->rank, shape, NULL, sizeof(float)};
  for (int axis = 0; axis < info->rank; ++axis) {
    shape[axis] = info->shape[axis] < 0 ? 1 : info->shape[axis];
    frame.byte_size *= shape[axis];
  }
  check(falconet_session_prepare(session, &frame, 1));

  frame.data = malloc(frame.byte_size);
  if (frame.data == NULL) stop("memory ran out");
  while (fread(frame.data, frame.byte_size, 1, stdin) == 1) {
    falconet_tensor scores;
    check(falconet_session_run(session, &frame, 1, NULL, 0));
    check(falconet_session_result(session, 0, &scores));
    printf("%zu\n", best_class(&scores));
  }
  free(frame.data);
  falconet_session_free(session);
  return 0;
}
