#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "falconet/falconet.h"
#include "falconet/falconet.hpp"

namespace falconet {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::HasSubstr;

constexpr const char* demo = "examples/fashion/model.onnx";
constexpr size_t pixels = size_t{28} * 28;

class CApi : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(falconet_model_open(demo, nullptr, &model), FALCONET_OK) << falconet_last_error();
    ASSERT_EQ(falconet_session_create(model, nullptr, &session), FALCONET_OK);
    for (size_t i = 0; i < images.size(); ++i) images[i] = static_cast<float>(i % 37) / 37;
  }

  void TearDown() override {
    falconet_model_free(model);
    falconet_session_free(session);
  }

  std::vector<float> expected() {
    Session reference{Model(demo)};
    const Tensor y = reference.run({Tensor::view(images.data(), {shape[0], 1, 28, 28})})[0];
    return {y.values<float>().begin(), y.values<float>().end()};
  }

  /// The message, if a call failed because of its arguments.
  static std::string refusal(falconet_status status) {
    return status == FALCONET_INVALID_ARGUMENT ? falconet_last_error() : "another status";
  }

  falconet_model* model = nullptr;
  falconet_session* session = nullptr;
  std::array<float, 2 * pixels> images{};
  std::array<int64_t, 4> shape{2, 1, 28, 28};
  falconet_tensor input{FALCONET_FLOAT32, 4, shape.data(), images.data(), sizeof images};
  std::array<float, 20> scores{};
  std::array<int64_t, 2> scores_shape{2, 10};
  falconet_tensor output{FALCONET_FLOAT32, 2, scores_shape.data(), scores.data(), sizeof scores};
};

TEST_F(CApi, DescribesASessionThatOutlivesItsModel) {
  falconet_model_free(std::exchange(model, nullptr));
  EXPECT_EQ(falconet_version(), version());
  EXPECT_EQ(falconet_session_input_count(session), 1);
  EXPECT_EQ(falconet_session_output_count(session), 1);
  const falconet_tensor_info* info = falconet_session_input(session, 0);
  EXPECT_STREQ(info->name, "image");
  EXPECT_EQ(falconet_dtype_size(info->dtype), sizeof(float));
  EXPECT_THAT(Shape(info->shape, info->shape + info->rank), ElementsAre(-1, 1, 28, 28));
  EXPECT_THAT(std::vector<std::string>(info->dimension_names, info->dimension_names + info->rank),
              ElementsAre("batch", "", "", ""));
  EXPECT_EQ(info->scale_count, 0);
  EXPECT_STREQ(falconet_session_output(session, 0)->name, "scores");
  EXPECT_EQ(falconet_session_output(session, 1), nullptr);
}

TEST_F(CApi, CountsAPlanForANewShapeOnly) {
  falconet_planning planning{};
  for (int run = 0; run < 2; ++run) {
    ASSERT_EQ(falconet_session_run(session, &input, 1, &output, 1), FALCONET_OK);
    ASSERT_EQ(falconet_session_planning(session, &planning), FALCONET_OK);
    EXPECT_EQ(planning.compiled, 1);
    EXPECT_EQ(planning.derived, 0);
    EXPECT_GT(planning.seconds, 0);
  }
  EXPECT_THAT(refusal(falconet_session_planning(nullptr, &planning)), HasSubstr("`session`"));
  EXPECT_THAT(refusal(falconet_session_planning(session, nullptr)), HasSubstr("`planning`"));
}

TEST_F(CApi, ListsTheDevicesThatCppDoes) {
  EXPECT_THAT(refusal(falconet_devices_list(nullptr)), HasSubstr("`devices` is null"));
  falconet_devices* list = nullptr;
  ASSERT_EQ(falconet_devices_list(&list), FALCONET_OK);
  const std::vector<DeviceInfo> wanted = devices();
  ASSERT_FALSE(wanted.empty());
  ASSERT_EQ(falconet_devices_count(list), wanted.size());
  for (size_t i = 0; i < wanted.size(); ++i) {
    const falconet_device_info& found = *falconet_devices_at(list, i);
    EXPECT_EQ(found.backend, wanted[i].backend);
    EXPECT_EQ(found.kind, wanted[i].kind);
    EXPECT_EQ(found.description, wanted[i].description);
    EXPECT_EQ(found.unavailable, wanted[i].unavailable);
  }
  EXPECT_EQ(falconet_devices_at(list, wanted.size()), nullptr);
  EXPECT_EQ(falconet_devices_at(nullptr, 0), nullptr);
  falconet_devices_free(list);
}

TEST_F(CApi, AnOnnxModelHasNoSignatures) {
  EXPECT_EQ(falconet_model_signature_count(model), 0);
  EXPECT_EQ(falconet_model_signature(model, 0), nullptr);
  EXPECT_EQ(falconet_model_signature(nullptr, 0), nullptr);
}

TEST_F(CApi, ProfilesAndGivesTheTensorOfAProfiledLayer) {
  falconet_profile* profile = nullptr;
  EXPECT_THAT(refusal(falconet_session_profile(session, &input, 1, -1, &profile)),
              HasSubstr("-1 runs"));
  ASSERT_EQ(falconet_session_profile(session, &input, 1, 1, &profile), FALCONET_OK);
  double flops = 0;
  const char* layer = nullptr;
  for (size_t i = 0; i < falconet_profile_step_count(profile); ++i) {
    const falconet_profile_step& step = *falconet_profile_step_at(profile, i);
    EXPECT_STREQ(step.backend, "cpu");
    EXPECT_GT(step.seconds, 0);
    flops += step.flops;
    if (layer == nullptr && step.layer_count > 0) layer = step.layers[0];
  }
  EXPECT_EQ(flops, 2 * shape[0] * Model(demo).summary().multiply_adds.value());
  EXPECT_GT(falconet_profile_unprofiled_seconds(profile), 0);
  EXPECT_EQ(falconet_profile_was_busy(nullptr), 0);
  EXPECT_EQ(falconet_profile_step_at(profile, falconet_profile_step_count(profile)), nullptr);

  falconet_model* opened = nullptr;
  ASSERT_EQ(falconet_model_with_outputs(model, &layer, 1, &opened), FALCONET_OK);
  falconet_session* other = nullptr;
  const falconet_session_options options{
      .struct_size = sizeof options, .keep_fp32 = &layer, .keep_fp32_count = 1};
  ASSERT_EQ(falconet_session_create(opened, &options, &other), FALCONET_OK);
  EXPECT_STREQ(falconet_session_output(other, 1)->name, layer);
  falconet_session_free(other);
  falconet_model_free(opened);
  falconet_profile_free(profile);
  layer = "absent";
  EXPECT_THAT(refusal(falconet_session_create(model, &options, &other)), HasSubstr("'absent'"));
}

TEST_F(CApi, AlternatesBetweenTheCallersMemoryAndItsOwn) {
  for (const int64_t batch : {2, 1, 1, 2}) {
    shape[0] = scores_shape[0] = batch;
    scores.fill(-1);
    ASSERT_EQ(falconet_session_run(session, &input, 1, nullptr, 0), FALCONET_OK);
    falconet_tensor result;
    ASSERT_EQ(falconet_session_result(session, 0, &result), FALCONET_OK);
    EXPECT_THAT(Shape(result.shape, result.shape + result.rank), ElementsAre(batch, 10));
    EXPECT_THAT(expected(), ElementsAreArray(static_cast<float*>(result.data), batch * 10));
    EXPECT_EQ(std::ranges::count(scores, -1), 20);

    ASSERT_EQ(falconet_session_run(session, &input, 1, &output, 1), FALCONET_OK);
    EXPECT_THAT(expected(), ElementsAreArray(scores.data(), batch * 10));
    EXPECT_EQ(std::ranges::count(scores, -1), 20 - batch * 10);
  }
}

TEST_F(CApi, PrepareNeedsNoDataAndTellsTheResultsSize) {
  falconet_tensor result;
  EXPECT_THAT(refusal(falconet_session_result(session, 0, &result)), HasSubstr("prepare"));
  input.data = nullptr;
  ASSERT_EQ(falconet_session_prepare(session, &input, 1), FALCONET_OK);
  ASSERT_EQ(falconet_session_result(session, 0, &result), FALCONET_OK);
  EXPECT_EQ(result.byte_size, sizeof scores);
  EXPECT_THAT(refusal(falconet_session_result(session, 1, &result)), HasSubstr("no output 1"));
}

TEST_F(CApi, RefusesWrongTensorsAndStaysUsable) {
  const auto with_input = [&](const auto& spoil) {
    falconet_tensor wrong = input;
    spoil(wrong);
    return refusal(falconet_session_run(session, &wrong, 1, &output, 1));
  };
  EXPECT_THAT(with_input([](auto& t) { --t.byte_size; }), HasSubstr("needs 6272 bytes"));
  EXPECT_THAT(with_input([](auto& t) { t.data = nullptr; }), HasSubstr("null"));
  EXPECT_THAT(with_input([](auto& t) { t.shape = nullptr; }), HasSubstr("shape of 'image'"));
  EXPECT_THAT(with_input([](auto& t) { t.rank = -1; }), HasSubstr("rank of 'image'"));
  EXPECT_THAT(with_input([](auto& t) { t.dtype = 99; }), HasSubstr("names no type"));
  EXPECT_THAT(with_input([](auto& t) { t.dtype = FALCONET_INT32; }), HasSubstr("float32"));
  EXPECT_THAT(refusal(falconet_session_run(session, &input, 0, nullptr, 0)), HasSubstr("0 inputs"));
  EXPECT_THAT(refusal(falconet_session_run(session, nullptr, 1, nullptr, 0)), HasSubstr("null"));
  EXPECT_THAT(refusal(falconet_session_reset(nullptr)), HasSubstr("`session` is null"));
  scores_shape[0] = 1;
  EXPECT_THAT(with_input([](auto&) {}), HasSubstr("[2, 10]"));
  scores_shape[0] = 2;
  EXPECT_EQ(falconet_session_run(session, &input, 1, &output, 1), FALCONET_OK);
  EXPECT_THAT(scores, ElementsAreArray(expected()));
}

TEST_F(CApi, GivesAStatusForEachKindOfBadModel) {
  falconet_model* other = model;
  EXPECT_EQ(falconet_model_open("absent.onnx", nullptr, &other), FALCONET_IO);
  EXPECT_THAT(falconet_last_error(), HasSubstr("absent.onnx"));
  EXPECT_EQ(other, nullptr);
  const Bytes file = Bytes::read_file(demo);
  EXPECT_EQ(falconet_model_from_bytes(file.data(), 999, nullptr, &other), FALCONET_INVALID_MODEL);
  EXPECT_EQ(falconet_model_from_bytes(file.data(), file.size(), nullptr, &other), FALCONET_OK);
  falconet_model_free(other);
}

/// Gives `next` = `total` + `x`, and after it `y` = 2 * `next`. The C API opens only files, so the
/// model is exported as one.
falconet_model* open_running_sum() {
  Builder builder;
  const Symbol total = builder.input("total", DType::float32, {-1, 2});
  const Symbol x = builder.input("x", DType::float32, {-1, 2});
  const Symbol next = builder.binary(BinaryKind::add, total, x);
  std::array<float, 4> doubling{2, 0, 0, 2};
  builder.output("next", next);
  builder.output("y", builder.matmul(next, builder.weights(Tensor::view(doubling.data(), {2, 2}))));
  const auto path = std::filesystem::temp_directory_path() / text("falconet-sum-{}.onnx", getpid());
  Trainer(builder.build(), {.loss = "mse", .output = "y"}).export_onnx(path);
  falconet_model* model = nullptr;
  EXPECT_EQ(falconet_model_open(path.c_str(), nullptr, &model), FALCONET_OK);
  std::filesystem::remove(path);
  return model;
}

TEST_F(CApi, LeavesTiedOutputsOutIfAsked) {
  falconet_model_free(std::exchange(model, open_running_sum()));
  const falconet_state tie{"total", "next"};
  std::array<int64_t, 2> row{1, 2};
  std::array<float, 2> x{1, 10};
  std::array<float, 2> y{};
  const falconet_tensor given{FALCONET_FLOAT32, 2, row.data(), x.data(), sizeof x};
  const falconet_tensor wanted{FALCONET_FLOAT32, 2, row.data(), y.data(), sizeof y};
  falconet_session_options options{.struct_size = sizeof options, .state = &tie, .state_count = 1};
  const auto create = [&] {
    falconet_session_free(session);
    return falconet_session_create(model, &options, &session);
  };
  ASSERT_EQ(create(), FALCONET_OK) << falconet_last_error();
  ASSERT_EQ(falconet_session_output_count(session), 2);
  EXPECT_STREQ(falconet_session_output(session, 0)->name, "next");

  options.omit_tied_outputs = 1;
  ASSERT_EQ(create(), FALCONET_OK);
  ASSERT_EQ(falconet_session_output_count(session), 1);
  EXPECT_STREQ(falconet_session_output(session, 0)->name, "y");
  EXPECT_EQ(falconet_session_output(session, 1), nullptr);
  for (int run = 0; run < 2; ++run) {
    ASSERT_EQ(falconet_session_run(session, &given, 1, &wanted, 1), FALCONET_OK);
  }
  EXPECT_THAT(y, ElementsAre(4, 40));

  ASSERT_EQ(falconet_session_run(session, &given, 1, nullptr, 0), FALCONET_OK);
  falconet_tensor result;
  ASSERT_EQ(falconet_session_result(session, 0, &result), FALCONET_OK);
  EXPECT_THAT(std::span(static_cast<float*>(result.data), 2), ElementsAre(6, 60));
  EXPECT_EQ(falconet_session_result(session, 1, &result), FALCONET_INVALID_ARGUMENT);
  ASSERT_EQ(falconet_session_get_state(session, "total", &result), FALCONET_OK);
  EXPECT_THAT(std::span(static_cast<float*>(result.data), 2), ElementsAre(3, 30));
}

TEST_F(CApi, ReadsOptionsFromEarlierAndLaterReleases) {
  struct {
    falconet_session_options known{.backend = "reference", .threads = -1};
    int64_t future = 0;
  } options;
  const auto create = [&](size_t size) {
    options.known.struct_size = size;
    falconet_session_free(session);
    return falconet_session_create(model, &options.known, &session);
  };
  EXPECT_THAT(refusal(create(0)), HasSubstr("sizeof"));
  EXPECT_THAT(refusal(create(sizeof options.known)), HasSubstr("threads"));
  EXPECT_EQ(create(offsetof(falconet_session_options, threads)), FALCONET_OK);
  options.known.threads = 1;
  EXPECT_EQ(create(sizeof options), FALCONET_OK);
  options.future = 1;
  EXPECT_EQ(create(sizeof options), FALCONET_UNSUPPORTED);
}

}  // namespace
}  // namespace falconet
