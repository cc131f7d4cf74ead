// Classifies frames of raw float32 from standard input, as a camera's would be: after `prepare`,
// no frame is copied and nothing is allocated.
//
//     classify MODEL < frames.f32

#include <algorithm>
#include <cstdio>
#include <falconet/falconet.hpp>
#include <vector>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

namespace {

void classify(const char* path) {
  falconet::Session session(falconet::Model(path), {.threads = 1});

  falconet::Shape shape = session.inputs().at(0).shape.value();
  std::ranges::replace(shape, -1, 1);
  std::vector<falconet::Tensor> outputs = session.prepare({shape});

  size_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  std::vector<float> frame(count);
  const std::vector inputs{falconet::Tensor::view(frame.data(), shape)};

#ifdef _WIN32
  _setmode(_fileno(stdin), _O_BINARY);
#endif
  while (std::fread(frame.data(), sizeof(float), count, stdin) == count) {
    session.run(inputs, outputs);
    const std::span<float> scores = outputs[0].values<float>();
    std::printf("%td\n", std::ranges::max_element(scores) - scores.begin());
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: classify MODEL < frames.f32\n", stderr);
    return 2;
  }
  try {
    classify(argv[1]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
