// Runs a model that is joined to the preparation of its frames, in a session for each layout.

#include <algorithm>
#include <list>

#include "falconet/join.hpp"
#include "runtime/api_call.hpp"
#include "runtime/buffers/registered_buffer.hpp"
#include "runtime/model.hpp"
#include "vision/frame.hpp"
#include "vision/preprocessor.hpp"

namespace falconet::vision {
namespace {

/// Each layout costs a compilation of the model and an arena. This is enough for a few cameras.
constexpr size_t max_joined_layouts = 4;

Options with_folder_of(const std::filesystem::path& path, Options options) {
  if (options.folder.empty()) options.folder = path.has_parent_path() ? path.parent_path() : ".";
  return options;
}

Options with_distinct_notices(Options options) {
  options.session.log = once_each(std::move(options.session.log));
  return options;
}

/// A session and its arguments, which are kept so that a run allocates nothing.
struct Runner {
  Session session;
  /// Set if the session's model is joined to the preparation of this layout.
  std::optional<FrameLayout> layout;
  /// The position of the frame, or of the prepared image, among the inputs.
  size_t image = 0;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<TensorOrView> buffer_inputs;
  std::vector<TensorOrView> buffer_outputs;

  void make_inputs(const Preprocessor& preprocessor, const FrameLayout& frame) {
    inputs.resize(session.inputs().size());
    outputs.resize(session.outputs().size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (i != image) inputs[i] = preprocessor.companion(session.inputs()[i], frame);
    }
  }

  void run_on_buffer(const BufferView& frame) {
    buffer_inputs.resize(inputs.size());
    buffer_outputs.resize(outputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (i != image) buffer_inputs[i] = inputs[i];
    }
    buffer_inputs[image] = frame;
    // A view that stayed here would prolong its buffer's registration.
    const std::unique_ptr<TensorOrView, void (*)(TensorOrView*)> forget(
        &buffer_inputs[image], [](TensorOrView* view) { *view = Tensor(); });
    for (size_t i = 0; i < outputs.size(); ++i) buffer_outputs[i] = outputs[i];
    run_on_buffers(session, buffer_inputs, buffer_outputs);
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = std::get<Tensor>(buffer_outputs[i]);
  }
};

}  // namespace

struct [[gnu::visibility("hidden")]] Pipeline::Impl {
  Impl(Model source, Options given)
      : model(runnable(std::move(source))),
        options(with_distinct_notices(std::move(given))),
        preprocessor(model, options),
        postprocessor(model, options) {
    // The Postprocessor takes all of the model's outputs.
    options.session.omit_tied_outputs = false;
  }

  const Preparation& preparation() const { return preprocessor.impl().preparation; }

  Runner* find_joined(const FrameLayout& layout) {
    const auto found = std::ranges::find(joined, std::optional(layout), &Runner::layout);
    if (found == joined.end()) return nullptr;
    joined.splice(joined.begin(), joined, found);
    return &joined.front();
  }

  Runner& add_joined(const FrameLayout& layout) {
    const std::string& name = preparation().input.name;
    Runner runner{Session(join(preprocessor.model(layout), model, {{name, name}}), options.session),
                  layout};
    runner.make_inputs(preprocessor, layout);
    if (joined.size() == max_joined_layouts) joined.pop_back();
    return joined.emplace_front(std::move(runner));
  }

  /// Photos may all differ in size. Preparing those apart is far quicker than compiling the model
  /// for each.
  Runner& prepared_apart(std::span<const uint8_t> frame, const FrameLayout& layout) {
    if (!plain) {
      options.session.log(
          "the frames have many layouts, so new ones are prepared on the CPU, apart from the "
          "model");
      plain.emplace(Runner{Session(model, options.session)});
      const std::vector<TensorInfo>& inputs = plain->session.inputs();
      plain->image =
          std::ranges::find(inputs, preparation().input.name, &TensorInfo::name) - inputs.begin();
    }
    plain->make_inputs(preprocessor, layout);
    preprocessor.run(frame, layout, plain->inputs[plain->image]);
    return *plain;
  }

  Runner& bound_to(std::span<const uint8_t> frame, const FrameLayout& layout) {
    const bool is_repeated = std::exchange(last_layout, layout) == layout;
    Runner* runner = find_joined(layout);
    if (runner == nullptr) {
      if (joined.size() == max_joined_layouts && !is_repeated) return prepared_apart(frame, layout);
      runner = &add_joined(layout);
    }
    bind_frame(runner->inputs[runner->image], frame);
    return *runner;
  }

  /// `run` runs the runner's session.
  template <class Run>
  const Results& results_of(const Runner& runner, const FrameLayout& layout, const Run& run) {
    try {
      run();
    } catch (const Error& error) {
      // Many models leave their size open, but take only multiples of their stride.
      const bool is_open = preparation().image.width < 0 || preparation().image.height < 0;
      if (!is_open || error.kind() != Error::Kind::invalid_argument) throw;
      const Geometry geometry = preparation().geometry_of(layout);
      refuse("{}. Input '{}' was given {} x {} pixels, and {} and {} choose another size",
             error.what(), preparation().input.name, geometry.x.input, geometry.y.input,
             option_name(options, "width"), option_name(options, "height"));
    }
    outputs = runner.outputs;
    const Results& results = postprocessor.run(outputs, preprocessor, layout);
    if (!results.task) refuse("{}", results.doubt);
    return results;
  }

  Model model;
  Options options;
  Preprocessor preprocessor;
  Postprocessor postprocessor;
  /// The one that was used last comes first.
  std::list<Runner> joined;
  std::optional<Runner> plain;
  FrameLayout last_layout;
  std::span<const Tensor> outputs;
};

Pipeline::Pipeline(const std::filesystem::path& path, Options options)
    : Pipeline(Model(path), with_folder_of(path, std::move(options))) {}

Pipeline::Pipeline(Model model, Options options)
    : impl_(std::make_unique<Impl>(std::move(model), std::move(options))) {}

Pipeline::Pipeline(Pipeline&&) noexcept = default;
Pipeline& Pipeline::operator=(Pipeline&&) noexcept = default;
Pipeline::~Pipeline() = default;

const Model& Pipeline::model() const { return impl_->model; }
std::span<const Tensor> Pipeline::outputs() const { return impl_->outputs; }

const Results& Pipeline::run(std::span<const uint8_t> frame, const FrameLayout& layout) {
  impl_->outputs = {};
  check_frame_size(frame.size(), layout);
  Runner& runner = impl_->bound_to(frame, layout);
  return impl_->results_of(runner, layout,
                           [&] { runner.session.run(runner.inputs, runner.outputs); });
}

const Results& Pipeline::run(const BufferView& frame, const FrameLayout& layout) {
  impl_->outputs = {};
  const Tensor& bytes = frame.impl().tensor;
  if (bytes.dtype() != DType::uint8 || bytes.shape().size() != 1) {
    refuse("a frame's view must be uint8 [bytes], but this is {} {}", bytes.dtype(), bytes.shape());
  }
  check_frame_size(bytes.size(), layout);
  Runner* known = impl_->find_joined(layout);
  Runner& runner = known != nullptr ? *known : impl_->add_joined(layout);
  return impl_->results_of(runner, layout, [&] { runner.run_on_buffer(frame); });
}

}  // namespace falconet::vision
