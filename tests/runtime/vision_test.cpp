// That a vision pipeline allocates nothing after its first frame, in C++ and through the C API.
// tests/vision checks the results.

#include "falconet/vision.h"
#include "falconet/join.h"

#include "api/c_support.hpp"
#include "runtime/allocations.hpp"
#include "runtime/model.hpp"
#include "runtime/sources.hpp"

namespace falconet::testing {
namespace {

/// The cells of a YOLO's grids, for an input of 64 x 64.
constexpr int64_t yolo_cells = 84;

/// A model whose outputs are the first of its input's elements, so a black frame finds nothing.
Model showing_its_pixels(const std::vector<Shape>& shapes) {
  RegionMaker maker;
  const Slot image = maker.input();
  Slots outputs;
  for (const Shape& shape : shapes) {
    outputs.push_back(maker.apply("head", {image}, [shape](const Values& x) {
      const Value flat = ops::reshape(x[0], {-1});
      return ops::reshape(ops::slice(flat, 0, {0, element_count(shape)}), shape);
    }));
  }
  return model_of(maker.finish(outputs), {{"image", DType::float32, Shape{1, 3, 64, 64}}});
}

class VisionPipeline : public ::testing::Test {
 protected:
  VisionPipeline() {
    for (size_t i = 0; i < busy.size(); ++i) busy[i] = static_cast<uint8_t>(i * i / 7);
  }

  void SetUp() override {
    if (!can_count_allocations()) GTEST_SKIP() << "a sanitizer has replaced the allocator";
  }

  const vision::FrameLayout layout{vision::PixelFormat::grey, 96, 80};
  const std::vector<uint8_t> black = std::vector<uint8_t>(96 * 80);
  std::vector<uint8_t> busy = black;
  std::vector<uint8_t> coverage = black;
};

TEST_F(VisionPipeline, LaterFramesAllocateNothingWhateverTheyShow) {
  using vision::Head;
  using vision::Task;
  const std::pair<std::vector<Shape>, vision::Options> cases[] = {
      {{{1, 7, yolo_cells}}, {.task = Task::objects}},
      {{{1, 9, yolo_cells}, {1, 4, 16, 16}}, {.task = Task::masks}},
      {{{1, 56, yolo_cells}}, {.task = Task::keypoints}},
      {{{1, 20, 5}, {1, 20, 4}}, {.head = Head::rtdetr}},
      {{{1, 10}}, {.task = Task::classes}},
      {{{1, 5, 16, 16}}, {.task = Task::segments}},
      {{{1, 3, 64, 64}}, {.task = Task::picture}}};
  for (auto [shapes, options] : cases) {
    options.fit = vision::Fit::stretch;
    vision::Pipeline pipeline(showing_its_pixels(shapes), options);
    EXPECT_TRUE(pipeline.run(black, layout).objects.empty());
    size_t found = 0;
    const auto run = [&] {
      const vision::Results& results = pipeline.run(busy, layout);
      found = results.objects.size() + results.classes.size() + results.picture.width;
      for (const vision::Object& object : results.objects) {
        if (const auto& mask = object.mask)
          mask->render({coverage.data(), mask->width * mask->height});
      }
    };
    EXPECT_EQ(allocations_in(run), 0) << to_text(shapes[0]);
    EXPECT_GT(found, 1U) << to_text(shapes[0]);
  }
}

TEST_F(VisionPipeline, ARegisteredFrameAllocatesNothing) {
  vision::Pipeline pipeline(showing_its_pixels({{1, 7, yolo_cells}}));
  const RegisteredBuffer buffer = RegisteredBuffer::from_memory(busy.data(), busy.size());
  const BufferView view(buffer, DType::uint8, {std::ssize(busy)});
  const size_t found = pipeline.run(view, layout).objects.size();
  EXPECT_EQ(allocations_in([&] { pipeline.run(view, layout); }), 0);
  EXPECT_EQ(pipeline.run(busy, layout).objects.size(), found);
}

TEST_F(VisionPipeline, TheCApiGivesTheSameMasks) {
  const falconet_model first{model_of(region_of(1, [](const Values& x) { return x[0]; }),
                                      {{"pixels", DType::float32, Shape{1, 3, 64, 64}}})};
  const falconet_model second{showing_its_pixels({{1, 9, yolo_cells}, {1, 4, 16, 16}})};
  const falconet_link link{"image", "y0"};
  falconet_model* joined = nullptr;
  ASSERT_EQ(falconet_model_join(&first, &second, &link, 1, &joined), FALCONET_OK);
  const char* const label = "speck";
  const falconet_pipeline_options options{
      .struct_size = sizeof options, .fit = "stretch", .labels = &label, .label_count = 1};
  falconet_pipeline* pipeline = nullptr;
  ASSERT_EQ(falconet_pipeline_create(joined, &options, &pipeline), FALCONET_OK);
  falconet_model_free(joined);

  const falconet_frame_layout grey{sizeof grey, "grey", 96, 80};
  const falconet_results* results = nullptr;
  const auto run = [&](const std::vector<uint8_t>& frame, size_t size) {
    return falconet_pipeline_run(pipeline, frame.data(), size, &grey, &results);
  };
  EXPECT_EQ(run(black, 7), FALCONET_INVALID_ARGUMENT);
  EXPECT_THAT(falconet_last_error(), HasSubstr("7 bytes"));
  ASSERT_EQ(run(black, black.size()), FALCONET_OK);
  EXPECT_EQ(allocations_in([&] { run(busy, busy.size()); }), 0);

  vision::Pipeline same(second.model, {.fit = vision::Fit::stretch});
  const std::span<const vision::Object> expected = same.run(busy, layout).objects;
  ASSERT_EQ(results->object_count, expected.size());
  const falconet_object& object = results->objects[0];
  EXPECT_STREQ(results->task, "masks");
  EXPECT_STREQ(object.label, "speck");
  EXPECT_EQ(object.box.right, expected[0].box.right);
  coverage.resize(object.mask_width * object.mask_height);
  std::vector<uint8_t> rendered = coverage;
  expected[0].mask.value().render(coverage);
  EXPECT_EQ(falconet_pipeline_render_mask(pipeline, 0, rendered.data(), rendered.size()),
            FALCONET_OK);
  EXPECT_EQ(rendered, coverage);
  EXPECT_EQ(falconet_pipeline_render_mask(pipeline, expected.size(), nullptr, 0),
            FALCONET_INVALID_ARGUMENT);
  falconet_pipeline_free(pipeline);
}

}  // namespace
}  // namespace falconet::testing
