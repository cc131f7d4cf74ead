#include <gtest/gtest.h>

#include <array>

#include "falconet/falconet.h"
#include "runtime/allocations.hpp"

namespace falconet {
namespace {

TEST(CRealTime, APreparedRunAllocatesNothingWhicheverBuffersItGets) {
  if (!testing::can_count_allocations()) GTEST_SKIP() << "a sanitizer has replaced the allocator";
  falconet_model* model = nullptr;
  falconet_session* session = nullptr;
  const falconet_session_options options{.struct_size = sizeof options, .threads = 1};
  ASSERT_EQ(falconet_model_open("examples/fashion/model.onnx", nullptr, &model), FALCONET_OK);
  ASSERT_EQ(falconet_session_create(model, &options, &session), FALCONET_OK);

  const std::array<int64_t, 4> image_shape{1, 1, 28, 28};
  const std::array<int64_t, 2> scores_shape{1, 10};
  falconet_tensor input{FALCONET_FLOAT32, 4, image_shape.data(), nullptr, sizeof(float) * 28 * 28};
  falconet_tensor output{FALCONET_FLOAT32, 2, scores_shape.data(), nullptr, sizeof(float) * 10};
  ASSERT_EQ(falconet_session_prepare(session, &input, 1), FALCONET_OK);

  alignas(float) std::array<char, 4000> in{};
  alignas(float) std::array<char, 100> out{};
  int failures = 0;
  const auto runs = [&] {
    for (int offset = 0; offset < 9; ++offset) {
      input.data = &in[offset];
      output.data = offset % 3 == 2 ? nullptr : &out[offset];
      failures += falconet_session_run(session, &input, 1, &output, 1) != FALCONET_OK ? 1 : 0;
    }
  };
  EXPECT_EQ(testing::allocations_in(runs), 0);
  EXPECT_EQ(failures, 0);
  falconet_session_free(session);
  falconet_model_free(model);
}

}  // namespace
}  // namespace falconet
