// States a preparation, for one layout of frame, as a model whose work is a ReadFrame.

#include "vision/preprocessor.hpp"

#include <algorithm>
#include <cstring>

#include "ops/movement/movement.hpp"
#include "runtime/api_call.hpp"
#include "runtime/model.hpp"
#include "runtime/ports.hpp"
#include "vision/filters.hpp"
#include "vision/frame.hpp"

namespace falconet::vision {
namespace {

constexpr size_t max_idle_sessions = 8;

/// A frame whose aspect ratio changes by less than this factor isn't stretched out of shape.
constexpr double unnoticed_stretch = 1.05;

/// Whether every position of a table with two taps lies on its first.
bool needs_one_tap(const ops::ResizeAxis& table) {
  for (size_t i = 0; i < table.weights.size(); ++i) {
    if (table.weights[i] != (i % 2 == 0 ? 1 : 0)) return false;
  }
  return true;
}

ops::ResizeAxis first_taps(const ops::ResizeAxis& table) {
  ops::ResizeAxis picks;
  for (size_t i = 0; i < table.sources.size(); i += 2) picks.sources.push_back(table.sources[i]);
  return picks;
}

/// Sets the op's tables and padding. A turn is a transposition and mirrorings, and mirroring an
/// axis only renumbers its table's sources.
void choose_sampling(const Geometry& geometry, Filter filter, ops::ReadFrame& op) {
  const AxisPlacement &x = geometry.x, &y = geometry.y;
  op.is_fixed_point = filter == Filter::linear;
  const auto antialiased_table = filter == Filter::bicubic ? bicubic_table : bilinear_table;
  op.columns = op.is_fixed_point ? linear_table(x, true) : antialiased_table(x);
  op.rows = op.is_fixed_point ? linear_table(y, false) : antialiased_table(y);
  if (op.is_fixed_point && needs_one_tap(op.columns) && needs_one_tap(op.rows)) {
    op.is_fixed_point = false;
    op.columns = first_taps(op.columns);
    op.rows = first_taps(op.rows);
  }
  const auto mirror = [](ops::ResizeAxis& table, const AxisPlacement& axis) {
    for (int32_t& source : table.sources) source = static_cast<int32_t>(axis.frame - 1 - source);
  };
  if (geometry.rotation == 90 || geometry.rotation == 180) mirror(op.columns, x);
  if (geometry.rotation == 180 || geometry.rotation == 270) mirror(op.rows, y);
  op.padding_before = {y.first_shown(), x.first_shown()};
  op.padding_after = {y.input - y.end_of_shown(), x.input - x.end_of_shown()};
  op.is_transposed = geometry.is_sideways();
  if (!op.is_transposed) return;
  std::swap(op.rows, op.columns);
  std::ranges::reverse(op.padding_before);
  std::ranges::reverse(op.padding_after);
}

/// If the frame has no alpha, every level of that channel becomes the opaque one.
SharedConstant levels_for(const Preparation& preparation, PixelFormat format) {
  const Tensor& levels = preparation.levels;
  const Bytes bytes = Bytes::copy_of(levels.data(), levels.byte_size());
  if (preparation.image.channels == 4 && format != PixelFormat::rgba &&
      format != PixelFormat::bgra) {
    const size_t size = size_of(levels.dtype());
    const std::byte* opaque = bytes.data() + bytes.size() - size;
    for (size_t level = 0; level < 255; ++level)
      std::memcpy(bytes.data() + (3 * 256 + level) * size, opaque, size);
  }
  return Constant::stored(bytes);
}

/// A model that is to be joined writes its pixels with their channels last, as convolutions read
/// them, and leaves a Transpose for the passes to cancel.
enum class Use : uint8_t { joined, alone };

Model preparing_model(const Preparation& preparation, const FrameLayout& layout, Use use) {
  const auto op = std::make_shared<ops::ReadFrame>();
  choose_colours(layout, preparation.image.channels, *op);
  if (preparation.bgr) std::swap(op->selection[0], op->selection[2]);
  const Geometry geometry = preparation.geometry_of(layout);
  choose_sampling(geometry, preparation.filter, *op);
  op->fill = preparation.fill;
  op->channels_first = use == Use::alone && preparation.image.is_channels_first();

  const ImageShape image = preparation.image_for(geometry);
  TensorInfo result = preparation.input;
  result.shape = image.shape();
  const auto translate = [op, layout, image](const Operands& it) {
    check_frame_size(it.inputs[0].size(), layout);
    Value x = it.graph.add(op, it.inputs).front();
    if (image.is_channels_first() && !op->channels_first)
      x = ops::channels_first(ops::unsqueeze(x, {0}));
    ImageShape one = image;
    one.batch = 1;
    return Values{ops::broadcast(ops::reshape(x, one.shape()), image.shape())};
  };
  const Region region{
      .slots = {{"frame"},
                {"levels", levels_for(preparation, layout.format),
                 type_of(result, {image.channels, 256})},
                {"prepared frame"}},
      .inputs = {0},
      .outputs = {2},
      .operators = {{"prepare frame", "ReadFrame", {0, 1}, {2}, Translation(translate)}}};
  return make_model({.format = "builder",
                     .main = std::make_shared<const Region>(region),
                     .inputs = {{{"frame", DType::uint8, Shape{-1}}}},
                     .outputs = {{result}},
                     .operator_counts = {{"ReadFrame", 1}}});
}

void note_assumptions(const Preprocessor::Impl& self, const FrameLayout& layout) {
  const bool needs_matrix = !layout.matrix && self.preparation.image.channels > 1;
  if (is_yuv(layout.format) && (needs_matrix || !layout.range)) {
    self.log(text("assuming that the frames are {} in the {} range; {} and {} state that",
                  to_name(layout.matrix.value_or(ColourMatrix::bt601)),
                  to_name(layout.range.value_or(ColourRange::limited)),
                  option_name(self.options, "matrix"), option_name(self.options, "range")));
  }
  const auto [x, y, rotation] = self.preparation.geometry_of(layout);
  const double stretch =
      static_cast<double>(x.scaled * y.frame) / static_cast<double>(y.scaled * x.frame);
  if (!self.preparation.stretch_notice.empty() &&
      std::max(stretch, 1 / stretch) > unnoticed_stretch)
    self.log(self.preparation.stretch_notice);
}

Model checked_model(const Preprocessor::Impl& self, const FrameLayout& layout, Use use) {
  return within(std::make_shared<Budget>(), [&] {
    Model model = preparing_model(self.preparation, layout, use);
    note_assumptions(self, layout);
    return model;
  });
}

const TensorInfo& image_input_of(const Model& model, const Options& options) {
  if (const TensorInfo* input = find_image_input(model, options)) return *input;
  std::string list;
  for (const TensorInfo& input : model.inputs())
    list += text("{}'{}' is {}", list.empty() ? "" : ", ", input.name, declared_type(input));
  refuse("it isn't clear which input takes the frame, so name it with {}: {}",
         option_name(options, "input"), list.empty() ? "the model has none" : list);
}

}  // namespace

Preprocessor::Preprocessor(const Model& model, const Options& options)
    : Preprocessor(image_input_of(model, options), options, &model) {}

Preprocessor::Preprocessor(const TensorInfo& input, const Options& options, const Model* model) {
  const auto impl = std::make_shared<Impl>();
  impl->log = once_each(options.session.log);
  impl->options = options;
  impl->preparation = choose_preparation(input, options, model, impl->log);
  impl_ = impl;
}

bool Preprocessor::accepts(const TensorInfo& input) { return ImageShape::of(input).has_value(); }

std::string_view Preprocessor::axes_of(const TensorInfo& input) {
  const std::optional<ImageShape> image = ImageShape::of(input);
  return image ? image->axes : "";
}

size_t Preprocessor::channels() const { return impl_->preparation.image.channels; }
std::vector<double> Preprocessor::mean() const { return impl_->preparation.mean; }
std::vector<double> Preprocessor::deviation() const { return impl_->preparation.deviation; }

Model Preprocessor::model(const FrameLayout& layout) const {
  return checked_model(*impl_, layout, Use::joined);
}

Tensor Preprocessor::run(std::span<const uint8_t> frame, const FrameLayout& layout) const {
  Tensor result;
  run(frame, layout, result);
  return result;
}

void Preprocessor::run(std::span<const uint8_t> frame, const FrameLayout& layout,
                       Tensor& result) const {
  check_frame_size(frame.size(), layout);
  auto& idle = impl_->idle_sessions;
  std::list<Impl::LayoutSession> taken;
  {
    const std::scoped_lock lock(impl_->mutex);
    const auto found = std::ranges::find(idle, layout, &Impl::LayoutSession::layout);
    if (found != idle.end()) taken.splice(taken.end(), idle, found);
  }
  if (taken.empty()) {
    const SessionOptions& given = impl_->options.session;
    taken.push_back(
        {layout, Session(checked_model(*impl_, layout, Use::alone),
                         {.threads = given.threads, .cancel_flag = given.cancel_flag})});
  }
  Impl::LayoutSession& it = taken.front();
  bind_frame(it.frame, frame);
  it.session.run({&it.frame, 1}, {&result, 1});
  const std::scoped_lock lock(impl_->mutex);
  idle.splice(idle.begin(), taken);
  if (idle.size() > max_idle_sessions) idle.pop_back();
}

std::vector<uint8_t> to_rgb(std::span<const uint8_t> frame, const FrameLayout& layout) {
  check_frame_size(frame.size(), layout);
  FrameLayout stored = layout;
  stored.rotation = 0;
  const Shape shape{static_cast<int64_t>(layout.height), static_cast<int64_t>(layout.width), 3};
  std::vector<uint8_t> pixels =
      with_memory_errors([&] { return std::vector<uint8_t>(element_count(shape)); });
  Tensor result = Tensor::view(pixels.data(), shape);
  Preprocessor({"pixels", DType::uint8, Shape{-1, -1, 3}}, {.session = {.threads = 1}})
      .run(frame, stored, result);
  return pixels;
}

}  // namespace falconet::vision
