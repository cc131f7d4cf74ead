#include "vision_options.hpp"

#include "files/frames.hpp"
#include "message.hpp"

namespace falconet::cli {
namespace {

/// The enumerator that a flag names, or nothing if the flag isn't given.
template <class Enum>
std::optional<Enum> choice_of(std::string_view flag, const std::string& name) {
  if (name.empty()) return std::nullopt;
  try {
    return vision::from_name<Enum>(name);
  } catch (const Error& error) {
    fail(flag, ": ", error.what());
  }
}

}  // namespace

vision::Options vision_options(const Options& options) {
  const std::filesystem::path folder = std::filesystem::path(options.model).parent_path();
  vision::Options chosen;
  const bool is_new_network = options.model.empty();
  chosen.session.threads = options.threads;
  // A new network learns whatever the default scaling gives it, so nothing is assumed of it.
  if (!is_new_network || !options.deviation.empty()) chosen.session.log = notice_once;
  if (!is_new_network) chosen.folder = folder.empty() ? "." : folder;
  chosen.fit = choice_of<vision::Fit>("--fit", options.fit);
  chosen.filter = choice_of<vision::Filter>("--filter", options.filter);
  chosen.fill = options.fill;
  chosen.bgr = options.bgr;
  chosen.mean = options.mean;
  chosen.deviation = options.deviation;
  chosen.task = choice_of<vision::Task>("--task", options.task);
  chosen.head = choice_of<vision::Head>("--head", options.head);
  chosen.threshold = options.threshold;
  chosen.iou = options.iou.value_or(chosen.iou);
  chosen.max_objects = options.max_objects.value_or(chosen.max_objects);
  chosen.top = options.top.value_or(chosen.top);
  // Outputs that nothing describes are shown as numbers, unless a drawing is asked for.
  chosen.infer_task = !options.draw.empty();
  chosen.option_prefix = "--";
  return chosen;
}

std::optional<vision::FrameLayout> raw_frame_layout(const Options& options) {
  const FrameOptions& frames = options.frames;
  const auto format = choice_of<vision::PixelFormat>("--format", frames.format);
  if (!format) return std::nullopt;
  const auto [width, height] = parse_frame_size(frames.size, "--size");
  return vision::FrameLayout{*format, width, height, frames.stride};
}

vision::FrameLayout with_stated_details(vision::FrameLayout layout, const Options& options) {
  const FrameOptions& frames = options.frames;
  if (const auto matrix = choice_of<vision::ColourMatrix>("--matrix", frames.matrix)) {
    layout.matrix = matrix;
  }
  if (const auto range = choice_of<vision::ColourRange>("--range", frames.range)) {
    layout.range = range;
  }
  layout.rotation = frames.rotation;
  return layout;
}

}  // namespace falconet::cli
