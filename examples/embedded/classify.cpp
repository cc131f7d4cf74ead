// Prints the best class for one frame of raw float32, from C++17, through the C API.
//
//     classify MODEL < frame.f32

#include <falconet/falconet.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <vector>

namespace {

void check(falconet_status status) {
  if (status != FALCONET_OK) throw std::runtime_error(falconet_last_error());
}

template <class Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle*)>;

Owned<falconet_session> open_session(const char* path) {
  falconet_model* opened = nullptr;
  check(falconet_model_open(path, nullptr, &opened));
  const Owned<falconet_model> model(opened, falconet_model_free);
  falconet_session* session = nullptr;
  check(falconet_session_create(model.get(), nullptr, &session));
  return {session, falconet_session_free};
}

std::ptrdiff_t classify(falconet_session* session) {
  const falconet_tensor_info* info = falconet_session_input(session, 0);
  if (info == nullptr || info->rank < 0) throw std::runtime_error("the input is no image");
  std::vector<int64_t> shape(info->shape, info->shape + info->rank);
  size_t size = 1;
  for (int64_t& extent : shape) {
    extent = std::max<int64_t>(extent, 1);
    size *= extent;
  }
  std::vector<float> pixels(size);
  if (std::fread(pixels.data(), sizeof(float), size, stdin) != size) {
    throw std::runtime_error("the frame is too short");
  }

  const falconet_tensor frame{FALCONET_FLOAT32, info->rank, shape.data(), pixels.data(),
                              size * sizeof(float)};
  falconet_tensor scores{};
  check(falconet_session_run(session, &frame, 1, nullptr, 0));
  check(falconet_session_result(session, 0, &scores));
  if (scores.dtype != FALCONET_FLOAT32) throw std::runtime_error("the scores must be float32");
  const auto* first = static_cast<const float*>(scores.data);
  return std::max_element(first, first + scores.byte_size / sizeof(float)) - first;
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 2) throw std::runtime_error("usage: classify MODEL < frame.f32");
  std::printf("%td\n", classify(open_session(arguments[1]).get()));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
