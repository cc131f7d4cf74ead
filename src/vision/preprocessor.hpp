#pragma once

#include <list>
#include <mutex>

#include "vision/geometry.hpp"
#include "vision/messages.hpp"

namespace falconet::vision {

/// How frames become one input's elements. The options, the metadata and the defaults are merged.
struct Preparation {
  TensorInfo input;
  ImageShape image;
  Sizing sizing;
  Fit fit = Fit::stretch;
  Filter filter = Filter::bicubic;
  std::uint8_t fill = 0;
  bool bgr = false;
  /// For each channel, what maps a pixel to the input's real value.
  std::vector<double> mean, deviation;
  /// The input's element for each channel and level, as [channels, 256].
  Tensor levels;
  /// The notice to give if a frame is stretched out of shape. It is empty if the fit was stated.
  std::string stretch_notice;

  Geometry geometry_of(const FrameLayout& layout) const {
    return place_frame(layout, image, fit, sizing);
  }

  /// The input's shape with no extent left open.
  ImageShape image_for(const Geometry& geometry) const {
    return {image.axes, image.batch < 0 ? 1 : image.batch, geometry.y.input, geometry.x.input,
            image.channels};
  }
};

/// `model` may be null. What is assumed goes to `log`.
Preparation choose_preparation(const TensorInfo& input, const Options& options, const Model* model,
                               const Log& log);

/// The input that takes the frame, or null if that isn't clear.
const TensorInfo* find_image_input(const Model& model, const Options& options);

struct [[gnu::visibility("hidden")]] Preprocessor::Impl {
  struct LayoutSession {
    FrameLayout layout;
    Session session;
    Tensor frame;
  };

  Log log;
  Options options;
  Preparation preparation;

  /// The sessions of `run` that no thread is using, with the latest first.
  mutable std::list<LayoutSession> idle_sessions;
  mutable std::mutex mutex;
};

}  // namespace falconet::vision
