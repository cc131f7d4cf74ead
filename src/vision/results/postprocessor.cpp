// Decides which kind of result a model's outputs are, and says why if that can't be known.

#include <algorithm>
#include <utility>

#include "runtime/api_call.hpp"
#include "runtime/model.hpp"
#include "vision/frame.hpp"
#include "vision/results/classes.hpp"
#include "vision/results/objects.hpp"
#include "vision/results/rasters.hpp"

namespace falconet::vision {
namespace {

constexpr double usual_threshold = 0.5;

double default_threshold(Head head, const Description& description) {
  if (head == Head::movenet) return 0.2;
  const bool is_yolo = head == Head::yolov5 || head == Head::yolov8 || head == Head::end_to_end;
  return is_yolo || description.is_from_ultralytics ? 0.25 : usual_threshold;
}

void check_options(const Options& options) {
  const auto check_fraction = [&](std::string_view name, double value) {
    if (!(value >= 0 && value <= 1))
      refuse("{} is {}, but must be 0 to 1", option_name(options, name), value);
  };
  check_fraction("threshold", options.threshold.value_or(0));
  check_fraction("iou", options.iou);
  if (options.task) to_name(*options.task);  // These throw for a number that is no enumerator.
  if (options.head) to_name(*options.head);
}

/// "'logits' is [1, 100, 92], 'boxes' is [1, 100, 4]"
std::string shapes_of(const Reading& reading) {
  std::string list;
  for (size_t i = 0; i < reading.tensors.size(); ++i)
    list +=
        text("{}'{}' is {}", i == 0 ? "" : ", ", reading.infos[i].name, reading.tensors[i].shape());
  return list;
}

/// Maps the input's pixels to fractions of its size.
Geometry unit_geometry(const ImageShape& input) {
  const int64_t width = std::max<int64_t>(input.width, 1),
                height = std::max<int64_t>(input.height, 1);
  return {.x = {.scaled = width, .input = width}, .y = {.scaled = height, .input = height}};
}

}  // namespace

struct [[gnu::visibility("hidden")]] Postprocessor::Impl {
  Impl(Model source, Options given)
      : model(std::move(source)),
        options(std::move(given)),
        log(once_each(options.session.log)),
        description(describe(model, options.folder)),
        names(options.labels ? options.labels : description.labels) {
    check_options(options);
    std::ranges::for_each(description.faults, log);
    const TensorInfo* input = find_image_input(model, options);
    declared_input = input != nullptr ? ImageShape::of(*input) : std::nullopt;
  }

  const Results& run(std::span<const Tensor> outputs, const ImageShape& input,
                     const Geometry& geometry, const Preparation* preparation) {
    check_outputs(outputs);
    std::optional<Task> task = options.task ? options.task : description.task;
    if (options.head && !options.task) task = Task::objects;
    const Reading reading{outputs, model.outputs(), options,  names,      log,
                          task,    input,           geometry, preparation};
    if (read(reading)) return results;
    if (names.labels() && doubt.empty() && !is_task_at_fault(reading)) {
      if (options.labels) {
        refuse("{}. The file needs one label a line, with no title line", label_mismatch(reading));
      }
      log(text("{}. They are left unused", label_mismatch(reading)));
      names = ClassNames(std::nullopt);
      recognised_shapes.clear();
      if (read(reading)) return results;
    }
    explain(reading);
    if (options.task || options.head) refuse("{}", doubt);
    results.doubt = doubt;
    return results;
  }

  void check_outputs(std::span<const Tensor> outputs) const {
    if (outputs.size() != model.outputs().size()) {
      refuse("the model has {}, but {} are given", counted(model.outputs().size(), "output"),
             outputs.size());
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i])
        refuse("output '{}' is missing: its Tensor has no storage", model.outputs()[i].name);
    }
  }

  /// Returns false if no reader takes the outputs. `doubt` is then set if that isn't for want of
  /// suitable labels.
  bool read(const Reading& reading) {
    results = {.threshold = options.threshold.value_or(usual_threshold)};
    doubt.clear();
    if (!description.other_task.empty() && !options.task && !options.head && !options.labels) {
      doubt = text("the model's task is '{}', for which Falconet has no kind of result",
                   description.other_task);
      return false;
    }
    recognise(reading);
    if (recognition.layout) return read_objects(reading, *recognition.layout);
    const std::optional<Task> task = reading.task;
    const bool has_classes = task == Task::classes || (!task && names.labels());
    // A detector's list of class indices has the shape of a classifier's scores.
    if (has_classes && description.detection_classes == 0 && classes.read(reading, results))
      return true;
    doubt = recognition.doubt;
    if (!doubt.empty()) return false;
    const bool may_be_raster = !task || task == Task::segments || task == Task::picture;
    if (may_be_raster && reading.preparation != nullptr && rasters.read(reading, results))
      return true;
    return !task && !has_classes && options.infer_task && classes.read(reading, results);
  }

  bool read_objects(const Reading& reading, const HeadLayout& layout) {
    const ClassNames::Names* fitted =
        layout.classes > 0 ? names.for_classes(layout.classes) : &names.by_number();
    if (fitted == nullptr) return false;
    results.threshold = options.threshold.value_or(default_threshold(layout.head, description));
    const bool is_in_pixels =
        description.is_from_ultralytics && model.impl()->source.format == "onnx";
    if (!objects.read(reading, layout, *fitted, is_in_pixels, results)) {
      doubt = text(
          "their values aren't corners in pixels, a score and a class. If they are RT-DETR's, "
          "or a YOLO's in fractions, set {} to rtdetr or end_to_end",
          option_name(options, "head"));
      return false;
    }
    if (layout.is_inferred && !std::exchange(has_named_head, true)) {
      log(
          text("assuming from their shapes that the outputs are {}{} in the layout {}; {} and {} "
               "state that",
               to_name(layout.task),
               layout.classes > 0 ? text(" of {}", counted(layout.classes, "class")) : "",
               to_name(layout.head), option_name(options, "task"), option_name(options, "head")));
    }
    return true;
  }

  /// Updates `recognition`, unless the shapes are those of the last run.
  void recognise(const Reading& reading) {
    const std::array input_size{reading.input.height, reading.input.width};
    if (!recognised_shapes.empty() && input_size == recognised_input &&
        std::ranges::equal(reading.tensors, recognised_shapes, {}, &Tensor::shape)) {
      return;
    }
    HeadEvidence evidence{options, description, names.labels(), reading.input, model.outputs()};
    recognised_input = input_size;
    recognised_shapes.clear();
    bool has_empty_batch = false;
    for (size_t i = 0; i < reading.tensors.size(); ++i) {
      const Shape& shape = recognised_shapes.emplace_back(reading.tensors[i].shape());
      evidence.outputs[i].shape = shape;
      evidence.outputs[i].dtype = reading.tensors[i].dtype();
      has_empty_batch |= shape.size() > 2 && shape[0] == 0;
    }
    // Pixels can't be made fractions of an input whose size isn't known, but SSD gives fractions.
    const bool has_size = reading.input.height > 0 && reading.input.width > 0;
    recognition =
        has_size || description.detection_classes > 0 ? recognise_head(evidence) : Recognition();
    // Only lists without a batch may be empty along their first axis.
    const std::optional<HeadLayout>& layout = recognition.layout;
    if (layout && has_empty_batch && recognised_shapes[layout->boxes].size() > 2) recognition = {};
  }

  /// Whether outputs that can't be read fail the stated task or head, rather than the labels.
  bool is_task_at_fault(const Reading& reading) const {
    if ((!options.task && !options.head) || recognition.layout) return false;
    if (!options.labels && description.detection_classes > 0) return true;
    if (reading.task == Task::classes || reading.task == Task::segments) return false;
    return !options.labels || std::ranges::any_of(reading.tensors, [&](const Tensor& output) {
      return std::ranges::count(output.shape(), static_cast<int64_t>(options.labels->size())) > 0;
    });
  }

  std::string label_mismatch(const Reading& reading) const {
    const Labels& labels = *names.labels();
    const std::string has = text("{} has {}", labels.origin(), counted(labels.size(), "label"));
    if (recognition.layout)
      return text("{}, but the model detects {} classes", has, recognition.layout->classes);
    return text("{}, but no output has that many classes: {}", has, shapes_of(reading));
  }

  /// Completes `doubt`.
  void explain(const Reading& reading) {
    if (doubt.empty() && options.head) {
      doubt = text("{} is {}, which they don't suit", option_name(options, "head"),
                   to_name(*options.head));
    } else if (doubt.empty() && reading.task) {
      const bool is_detection = reading.task >= Task::objects && reading.task <= Task::keypoints;
      doubt = text("the task is {}, but they have no layout that is known for that{}",
                   to_name(*reading.task),
                   is_detection
                       ? text(". If they have one, name it with {}", option_name(options, "head"))
                       : "");
    } else if (doubt.empty()) {
      doubt = text(
          "nothing says what they mean. Name the classes with {}, or set {} to classes, objects, "
          "masks, keypoints, segments or picture",
          option_name(options, "labels"), option_name(options, "task"));
    }
    doubt = text("the outputs can't be read ({}): {}", shapes_of(reading), doubt);
  }

  Model model;
  Options options;
  Log log;
  Description description;
  ClassNames names;
  std::optional<ImageShape> declared_input;

  Recognition recognition;
  std::vector<Shape> recognised_shapes;
  std::array<int64_t, 2> recognised_input{};
  bool has_named_head = false;

  ClassReader classes;
  ObjectReader objects;
  RasterReader rasters;
  Results results;
  std::string doubt;
};

Postprocessor::Postprocessor(const Model& model, const Options& options)
    : impl_(std::make_unique<Impl>(model, options)) {}

Postprocessor::Postprocessor(Postprocessor&&) noexcept = default;
Postprocessor& Postprocessor::operator=(Postprocessor&&) noexcept = default;
Postprocessor::~Postprocessor() = default;

const Results& Postprocessor::run(std::span<const Tensor> outputs, const Preprocessor& preprocessor,
                                  const FrameLayout& layout) {
  planes_of(layout);  // It checks the layout.
  const Preparation& preparation = preprocessor.impl().preparation;
  const Geometry geometry = preparation.geometry_of(layout);
  with_memory_errors(
      [&] { impl_->run(outputs, preparation.image_for(geometry), geometry, &preparation); });
  return impl_->results;
}

const Results& Postprocessor::run(std::span<const Tensor> outputs) {
  const ImageShape input = impl_->declared_input.value_or(ImageShape{.height = -1, .width = -1});
  with_memory_errors([&] { impl_->run(outputs, input, unit_geometry(input), nullptr); });
  return impl_->results;
}

}  // namespace falconet::vision
