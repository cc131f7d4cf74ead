// Implements vision.h over the C++ Pipeline.

#include "api/c_session.hpp"
#include "falconet/vision.h"
#include "platform/paths.hpp"

struct falconet_pipeline {
  falconet::vision::Pipeline pipeline;
  size_t max_objects = 0;

  std::mutex mutex;
  /// The last run's objects, and its results as C sees them.
  std::span<const falconet::vision::Object> found;
  std::vector<falconet_class> classes;
  std::vector<falconet_object> objects;
  falconet_results results{};
};

namespace falconet {
namespace {

template <class Enum>
std::optional<Enum> choice_named(const char* name) {
  return name != nullptr ? std::optional(vision::from_name<Enum>(name)) : std::nullopt;
}

std::vector<double> number_list(const double* numbers, size_t count, const char* name) {
  if (count == 0) return {};
  return {not_null(numbers, name), numbers + count};
}

vision::FrameLayout frame_layout(const falconet_frame_layout* given) {
  const falconet_frame_layout layout = read_options(not_null(given, "layout"));
  expect(std::in_range<int>(layout.rotation), "the rotation is {}", layout.rotation);
  return {.format = vision::from_name<vision::PixelFormat>(not_null(layout.format, "format")),
          .width = layout.width,
          .height = layout.height,
          .stride = layout.stride,
          .matrix = choice_named<vision::ColourMatrix>(layout.matrix),
          .range = choice_named<vision::ColourRange>(layout.range),
          .rotation = static_cast<int>(layout.rotation),
          .chroma_offset = layout.chroma_offset,
          .chroma_stride = layout.chroma_stride};
}

vision::Options pipeline_options(const falconet_pipeline_options* given) {
  const falconet_pipeline_options options = read_options(given);
  vision::Options result{.session = session_options(options.session),
                         .width = options.width,
                         .height = options.height,
                         .fit = choice_named<vision::Fit>(options.fit),
                         .filter = choice_named<vision::Filter>(options.filter),
                         .bgr = options.bgr != 0,
                         .mean = number_list(options.mean, options.mean_count, "mean"),
                         .deviation = number_list(options.std, options.std_count, "std"),
                         .task = choice_named<vision::Task>(options.task),
                         .head = choice_named<vision::Head>(options.head)};
  if (options.folder != nullptr) result.folder = path_from_utf8(options.folder);
  if (options.input != nullptr) result.input = options.input;
  if (options.fill != nullptr) result.fill = *options.fill;
  if (options.threshold != nullptr) result.threshold = *options.threshold;
  if (options.iou != nullptr) result.iou = *options.iou;
  if (options.max_objects != 0) result.max_objects = options.max_objects;
  if (options.top != 0) result.top = options.top;
  std::vector<std::string> names;
  for (size_t i = 0; i < options.label_count; ++i)
    names.emplace_back(not_null(not_null(options.labels, "labels")[i], "a label"));
  if (!names.empty()) result.labels = vision::Labels(std::move(names));
  return result;
}

template <class Source>
falconet_pipeline* new_pipeline(const Source& source, const falconet_pipeline_options* given) {
  const vision::Options options = pipeline_options(given);
  return new falconet_pipeline{vision::Pipeline(source, options), options.max_objects};
}

/// Each name and label in the library views the whole of a string, which a null ends.
const char* c_text(std::string_view name) { return name.empty() ? "" : name.data(); }

falconet_box c_box(const vision::Box& box) { return {box.left, box.top, box.right, box.bottom}; }

template <class Element>
falconet_raster c_raster(const vision::Raster<Element>& it) {
  return {it.width, it.height, it.channels, it.elements.data(), c_box(it.area)};
}

falconet_object c_object(const vision::Object& it) {
  static_assert(sizeof(falconet_keypoint) == sizeof(vision::Keypoint));
  const vision::Mask mask = it.mask.value_or(vision::Mask());
  return {.class_id = it.class_id,
          .label = c_text(it.label),
          .score = it.score,
          .box = c_box(it.box),
          .keypoints = reinterpret_cast<const falconet_keypoint*>(it.keypoints.data()),
          .keypoint_count = it.keypoints.size(),
          .mask_left = mask.left,
          .mask_top = mask.top,
          .mask_width = mask.width,
          .mask_height = mask.height};
}

void keep_results(falconet_pipeline& self, const vision::Results& results) {
  // This is room for what any ordinary later frame finds, so that it allocates nothing.
  constexpr size_t most_reserved = 1024;
  self.classes.reserve(most_reserved);
  self.objects.reserve(std::min(self.max_objects, most_reserved));
  self.classes.clear();
  self.objects.clear();
  for (const vision::Class& it : results.classes)
    self.classes.push_back({it.id, c_text(it.label), it.score, it.item});
  for (const vision::Object& it : results.objects) self.objects.push_back(c_object(it));
  self.found = results.objects;
  self.results = {.task = c_text(vision::to_name(results.task.value())),
                  .threshold = results.threshold,
                  .classes = self.classes.data(),
                  .class_count = self.classes.size(),
                  .objects = self.objects.data(),
                  .object_count = self.objects.size(),
                  .segments = c_raster(results.segments),
                  .picture = c_raster(results.picture)};
}

/// `frame_of` gives what `Pipeline::run` takes.
template <class FrameOf>
falconet_status run_pipeline(falconet_pipeline* pipeline, const falconet_frame_layout* layout,
                             const falconet_results** results, const FrameOf& frame_of) {
  return status_of([&] {
    *not_null(results, "results") = nullptr;
    const std::lock_guard lock(not_null(pipeline, "pipeline")->mutex);
    pipeline->found = {};
    keep_results(*pipeline, pipeline->pipeline.run(frame_of(), frame_layout(layout)));
    *results = &pipeline->results;
  });
}

}  // namespace
}  // namespace falconet

using namespace falconet;

falconet_status falconet_pipeline_open(const char* path, const falconet_pipeline_options* options,
                                       falconet_pipeline** pipeline) {
  return status_of([&] {
    *not_null(pipeline, "pipeline") = nullptr;
    *pipeline = new_pipeline(path_from_utf8(not_null(path, "path")), options);
  });
}

falconet_status falconet_pipeline_create(const falconet_model* model,
                                         const falconet_pipeline_options* options,
                                         falconet_pipeline** pipeline) {
  return status_of([&] {
    *not_null(pipeline, "pipeline") = nullptr;
    *pipeline = new_pipeline(not_null(model, "model")->model, options);
  });
}

void falconet_pipeline_free(falconet_pipeline* pipeline) { delete pipeline; }

falconet_status falconet_frame_size(const falconet_frame_layout* layout, size_t* size) {
  return status_of([&] { *not_null(size, "size") = vision::frame_size(frame_layout(layout)); });
}

falconet_status falconet_pipeline_run(falconet_pipeline* pipeline, const void* frame, size_t size,
                                      const falconet_frame_layout* layout,
                                      const falconet_results** results) {
  return run_pipeline(pipeline, layout, results, [&] {
    return std::span(static_cast<const uint8_t*>(not_null(frame, "frame")), size);
  });
}

falconet_status falconet_pipeline_run_on_buffer(falconet_pipeline* pipeline,
                                                const falconet_buffer_view* frame,
                                                const falconet_frame_layout* layout,
                                                const falconet_results** results) {
  return run_pipeline(pipeline, layout, results, [&] { return not_null(frame, "frame")->view; });
}

falconet_status falconet_pipeline_render_mask(falconet_pipeline* pipeline, size_t object,
                                              uint8_t* coverage, size_t size) {
  return status_of([&] {
    const std::lock_guard lock(not_null(pipeline, "pipeline")->mutex);
    const std::span<const vision::Object> found = pipeline->found;
    expect(object < found.size(), "there is no object {}: the last run found {}", object,
           found.size());
    const std::optional<vision::Mask>& mask = found[object].mask;
    expect(mask.has_value(), "the objects have no masks");
    if (mask) mask->render({size > 0 ? not_null(coverage, "coverage") : coverage, size});
  });
}
