#pragma once

// Translates the command's flags into the vision library's options.

#include <optional>

#include "falconet/vision.hpp"
#include "options.hpp"

namespace falconet::cli {

/// How pictures are prepared, and how results are read. The labels are left to the caller.
vision::Options vision_options(const Options& options);

/// The layout that --format, --size and --stride give to raw frames, if they are given.
std::optional<vision::FrameLayout> raw_frame_layout(const Options& options);

/// Applies --matrix, --range and --rotate, which override what a stream says of itself.
vision::FrameLayout with_stated_details(vision::FrameLayout layout, const Options& options);

}  // namespace falconet::cli
