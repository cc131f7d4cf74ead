// Binds the vision library's Pipeline and Preprocessor.

#include "falconet/vision.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "buffers.hpp"
#include "interrupt.hpp"

namespace falconet::python {
namespace {

template <class Enum>
void read_choice(nb::handle given, const char* name, std::optional<Enum>& field) {
  std::optional<std::string> chosen;
  read_option(given, name, chosen);
  if (chosen) field = vision::from_name<Enum>(*chosen);
}

/// `given` is the package's FrameLayout.
vision::FrameLayout frame_layout_of(nb::handle given) {
  std::string format;
  read_option(given, "format", format);
  vision::FrameLayout layout{vision::from_name<vision::PixelFormat>(format)};
  read_option(given, "width", layout.width);
  read_option(given, "height", layout.height);
  read_option(given, "stride", layout.stride);
  read_choice(given, "matrix", layout.matrix);
  read_choice(given, "range", layout.range);
  read_option(given, "rotation", layout.rotation);
  read_option(given, "chroma_offset", layout.chroma_offset);
  read_option(given, "chroma_stride", layout.chroma_stride);
  return layout;
}

/// They are None, a list of names, or a file's name and its bytes.
std::optional<vision::Labels> labels_of(nb::handle given) {
  const nb::object labels = given.attr("labels");
  if (labels.is_none()) return std::nullopt;
  if (nb::isinstance<nb::tuple>(labels)) {
    const auto contents = nb::cast<nb::bytes>(labels[1]);
    return vision::Labels(to_utf8(path_of(labels[0])), {contents.c_str(), contents.size()});
  }
  std::vector<std::string> names;
  read_option(given, "labels", names);
  return vision::Labels(std::move(names));
}

/// `given` is the package's PipelineOptions.
vision::Options vision_options_of(nb::handle given) {
  vision::Options options{.folder = path_of(given.attr("folder")), .labels = labels_of(given)};
  read_option(given, "session", options.session);
  read_option(given, "input", options.input);
  read_option(given, "width", options.width);
  read_option(given, "height", options.height);
  read_choice(given, "fit", options.fit);
  read_choice(given, "filter", options.filter);
  read_option(given, "fill", options.fill);
  read_option(given, "bgr", options.bgr);
  read_option(given, "mean", options.mean);
  read_option(given, "std", options.deviation);
  read_choice(given, "task", options.task);
  read_choice(given, "head", options.head);
  read_option(given, "threshold", options.threshold);
  read_option(given, "iou", options.iou);
  read_option(given, "max_objects", options.max_objects);
  read_option(given, "top", options.top);
  return options;
}

/// The package serialises the calls on one.
struct BoundPipeline {
  std::atomic<bool> is_cancelled = false;
  std::vector<std::string> notices;
  std::optional<vision::Pipeline> pipeline;
};

void create_pipeline(BoundPipeline* self, const Model& model, nb::handle given) {
  vision::Options options = vision_options_of(given);
  options.session.cancel_flag = &self->is_cancelled;
  options.session.log = [self](std::string_view message) {
    self->notices.emplace_back(message);
    log(message);
  };
  new (self) BoundPipeline;
  try {
    without_gil([&] { self->pipeline.emplace(model, std::move(options)); });
  } catch (...) {
    self->~BoundPipeline();
    throw;
  }
}

nb::tuple box_fields(const vision::Box& box) {
  return nb::make_tuple(box.left, box.top, box.right, box.bottom);
}

template <class Element>
nb::object raster_fields(const vision::Raster<Element>& it) {
  if (it.elements.empty()) return nb::none();
  const Shape shape{static_cast<int64_t>(it.height), static_cast<int64_t>(it.width),
                    static_cast<int64_t>(it.channels)};
  return nb::make_tuple(to_array(Tensor::view(it.elements.data(), shape).clone()),
                        box_fields(it.area));
}

/// A mask is rendered now, since what it is made from lasts only until the next run.
nb::object mask_fields(const std::optional<vision::Mask>& mask) {
  if (!mask) return nb::none();
  Tensor coverage(DType::uint8,
                  {static_cast<int64_t>(mask->height), static_cast<int64_t>(mask->width)});
  without_gil([&] { mask->render(coverage.values<std::uint8_t>()); });
  return nb::make_tuple(mask->left, mask->top, to_array(coverage));
}

nb::tuple object_fields(const vision::Object& it) {
  nb::object keypoints = nb::none();
  if (!it.keypoints.empty()) {
    static_assert(sizeof(vision::Keypoint) == 3 * sizeof(double));
    keypoints = to_array(
        Tensor::view(it.keypoints.data(), DType::float64, {std::ssize(it.keypoints), 3}).clone());
  }
  return nb::make_tuple(it.class_id, to_str(it.label), it.score, box_fields(it.box), keypoints,
                        mask_fields(it.mask));
}

/// `frame` is a BufferView, or a dense array of uint8.
nb::tuple run_pipeline(BoundPipeline& self, nb::handle frame, nb::handle given) {
  const vision::FrameLayout layout = frame_layout_of(given);
  const auto run_on = [&](const auto& bytes) {
    self.is_cancelled = false;
    return interruptibly(self.is_cancelled, [&] { return self.pipeline->run(bytes, layout); });
  };
  const vision::Results results = nb::isinstance<BoundBufferView>(frame)
                                      ? run_on(nb::cast<const BoundBufferView&>(frame).view)
                                      : run_on(view_of(frame, DType::uint8).values<std::uint8_t>());
  const auto class_fields = [](const vision::Class& it) {
    return nb::make_tuple(it.id, to_str(it.label), it.score, it.item);
  };
  return nb::make_tuple(to_str(vision::to_name(results.task.value())),
                        tuple_of(results.classes, class_fields),
                        tuple_of(results.objects, object_fields), raster_fields(results.segments),
                        raster_fields(results.picture));
}

nb::list pipeline_outputs(const BoundPipeline& self) {
  nb::list arrays;
  for (const Tensor& output : self.pipeline->outputs()) arrays.append(to_array(output.clone()));
  return arrays;
}

void create_preprocessor(vision::Preprocessor* self, const Model& model, nb::handle given) {
  const vision::Options options = vision_options_of(given);
  new (self)
      vision::Preprocessor(without_gil([&] { return vision::Preprocessor(model, options); }));
}

/// `out` is None, or a dense and writable array.
nb::object run_preprocessor(const vision::Preprocessor& self, nb::handle frame, nb::handle given,
                            nb::handle out) {
  const vision::FrameLayout layout = frame_layout_of(given);
  const Tensor bytes = view_of(frame, DType::uint8);
  Tensor result = tensor_of(out);
  without_gil([&] { self.run(bytes.values<std::uint8_t>(), layout, result); });
  return out.is_none() ? to_array(result) : nb::borrow(out);
}

}  // namespace

void bind_vision(nb::module_& module) {
  nb::class_<BoundPipeline>(module, "VisionPipeline")
      .def("__init__", create_pipeline)
      .def("run", run_pipeline)
      .def("outputs", pipeline_outputs)
      .def("notices", [](const BoundPipeline& self) { return to_strs(self.notices); });
  nb::class_<vision::Preprocessor>(module, "VisionPreprocessor")
      .def("__init__", create_preprocessor)
      .def("run", run_preprocessor, nb::arg(), nb::arg(), nb::arg().none())
      .def("model", [](const vision::Preprocessor& self, nb::handle given) {
        const vision::FrameLayout layout = frame_layout_of(given);
        return without_gil([&] { return self.model(layout); });
      });
}

}  // namespace falconet::python
