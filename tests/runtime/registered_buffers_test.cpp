// That registered buffers are used without copies or allocations, which results alone can't show.
// The GPU's driver is a mock. tests/buffers and tests/gpu check the results.

#include <sys/mman.h>

#include "falconet/buffers.h"
#include "runtime/allocations.hpp"
#include "runtime/sources.hpp"
#include "support/mock_gpu.hpp"

namespace falconet::testing {
namespace {

class RegisteredBuffers : public ::testing::Test {
 protected:
  static constexpr size_t size = 64 << 10;
  static constexpr int64_t length = 1024;

  ~RegisteredBuffers() override { munmap(memory, size); }

  static Model squaring() {
    return model_of(region_of(1, [](const Values& x) { return x[0] * x[0]; }), {vector_named("x")});
  }

  std::vector<TensorOrView> slot(size_t index, const Shape& strides = {}) const {
    return {BufferView(buffer, DType::float32, {length}, index * length * sizeof(float), strides)};
  }

  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  MockState mock;
  RegisteredBuffer buffer = RegisteredBuffer::from_memory(memory, size);
};

TEST_F(RegisteredBuffers, TheCpusKernelsGetTheCallersAddresses) {
  Session session(squaring(), {.threads = 1});
  std::vector<const void*> seen;
  Executor& executor = session.impl().executor;
  executor.observer = [&](const Plan&, auto inputs) { seen.push_back(inputs[0]); };
  executor.workspace.observer = [&](const StepRun& step) { seen.push_back(step.outputs[0]); };
  std::vector<TensorOrView> outputs = slot(1);
  run_on_buffers(session, slot(0), outputs);
  EXPECT_THAT(seen, ElementsAre(memory, static_cast<float*>(memory) + length));
}

TEST_F(RegisteredBuffers, ARunAfterTheFirstAllocatesNothing) {
  if (!can_count_allocations()) GTEST_SKIP() << "a sanitizer has replaced the allocator";
  for (const Shape& strides : {Shape(), Shape{8}}) {
    Session session(squaring(), {.threads = 1});
    const std::vector<TensorOrView> inputs = slot(0, strides);
    std::vector<TensorOrView> outputs = slot(4, strides);
    run_on_buffers(session, inputs, outputs);
    EXPECT_EQ(allocations_in([&] { run_on_buffers(session, inputs, outputs); }), 0);
  }
}

TEST_F(RegisteredBuffers, AGpuImportsOnceRecordsOnceForEachSlotAndTransfersNothing) {
  std::vector<std::unique_ptr<Backend>> backends;
  backends.push_back(make_gpu_backend(open_mock_gpu(mock)));
  Session::Impl session(squaring(), {}, Placement(std::move(backends)));
  session.start();
  const auto go_round = [&] {
    for (size_t i = 0; i < 12; ++i) {
      std::vector<TensorOrView> outputs = slot(15);
      with_session_locked(session, [&] { session.run_on_buffers(slot(i), outputs); });
    }
  };
  go_round();
  mock.take_traffic();
  const int recordings = mock.recordings;
  go_round();
  EXPECT_EQ(mock.submissions.size(), 12);
  EXPECT_EQ(mock.take_traffic(), 0);
  EXPECT_EQ(mock.recordings, recordings);
  EXPECT_EQ(mock.registered_imports, 1);
}

TEST_F(RegisteredBuffers, CMixesViewsWithItsOwnTensors) {
  falconet_model* model = nullptr;
  falconet_session* session = nullptr;
  ASSERT_EQ(falconet_model_open("examples/fashion/model.onnx", nullptr, &model), FALCONET_OK);
  ASSERT_EQ(falconet_session_create(model, nullptr, &session), FALCONET_OK);
  falconet_buffer* registered = nullptr;
  ASSERT_EQ(falconet_buffer_from_memory(memory, size, 1, &registered), FALCONET_OK);
  const int64_t image_shape[] = {1, 1, 28, 28};
  const int64_t strides[] = {0, 0, 128, 4};
  const int64_t scores_shape[] = {1, 10};
  falconet_buffer_view* image = nullptr;
  falconet_buffer_view* scores = nullptr;
  EXPECT_EQ(falconet_buffer_view_create(registered, FALCONET_FLOAT32, 2, scores_shape, size - 1,
                                        nullptr, &scores),
            FALCONET_INVALID_ARGUMENT);
  EXPECT_THAT(falconet_last_error(), HasSubstr("its buffer has only"));
  falconet_buffer_view_create(registered, FALCONET_FLOAT32, 4, image_shape, 0, strides, &image);
  falconet_buffer_view_create(registered, FALCONET_FLOAT32, 2, scores_shape, 4096, nullptr,
                              &scores);
  falconet_buffer_free(registered);

  auto* const numbers = static_cast<float*>(memory);
  std::vector<float> dense(size_t{28} * 28);
  for (size_t i = 0; i < dense.size(); ++i) {
    dense[i] = numbers[i / 28 * 32 + i % 28] = static_cast<float>(i % 11) / 11;
  }
  const falconet_tensor_or_view plain{
      .tensor = {FALCONET_FLOAT32, 4, image_shape, dense.data(), dense.size() * sizeof(float)}};
  const falconet_tensor_or_view input{image};
  const falconet_tensor_or_view output{scores};
  falconet_tensor result{};
  ASSERT_EQ(falconet_session_run_on_buffers(session, &plain, 1, &output, 1), FALCONET_OK);
  EXPECT_EQ(falconet_session_result(session, 0, &result), FALCONET_INVALID_ARGUMENT);
  ASSERT_EQ(falconet_session_run_on_buffers(session, &input, 1, nullptr, 0), FALCONET_OK);
  ASSERT_EQ(falconet_session_result(session, 0, &result), FALCONET_OK);
  const std::vector<float> written(numbers + 1024, numbers + 1034);
  EXPECT_THAT(written, ::testing::ElementsAreArray(static_cast<const float*>(result.data), 10));
  EXPECT_THAT(written, ::testing::Each(::testing::Gt(0)));

  falconet_buffer_view_free(image);
  falconet_buffer_view_free(scores);
  falconet_session_free(session);
  falconet_model_free(model);
}

}  // namespace
}  // namespace falconet::testing
