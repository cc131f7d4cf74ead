#pragma once

// The flags that say how pictures and frames are prepared, and how results are read.

#include <CLI/CLI.hpp>

#include "main/real_range.hpp"
#include "options.hpp"

namespace falconet::cli {

inline void add_preparation_options(CLI::App& command, Options& options) {
  command
      .add_option("--fit", options.fit, "How an image fits the input: stretch, letterbox or crop")
      ->option_text("FIT");
  command
      .add_option("--filter", options.filter, "linear (as OpenCV), bilinear or bicubic (as Pillow)")
      ->option_text("FILTER");
  command.add_option("--fill", options.fill, "The level of a letterbox's padding, 0 to 255")
      ->option_text("N");
  command.add_flag("--bgr", options.bgr, "The model takes blue, green and red, in that order");
}

inline void add_frame_options(CLI::App& command, FrameOptions& frames) {
  const auto add = [&](const char* name, auto& value, const char* text, const char* purpose) {
    return command.add_option(name, value, purpose)->group("Frames, from -i -")->option_text(text);
  };
  CLI::Option* format = add("--format", frames.format, "FORMAT",
                            "Of raw frames: rgb, bgr, rgba, bgra, grey, nv12, nv21, i420 or yuyv");
  format->needs(add("--size", frames.size, "WxH", "Of raw frames, in pixels")->needs(format));
  add("--stride", frames.stride, "BYTES", "From one row of a raw frame to the next")
      ->check(CLI::Range(1, INT32_MAX))
      ->needs(format);
  add("--matrix", frames.matrix, "MATRIX", "Of YUV: bt601, bt709 or bt2020");
  add("--range", frames.range, "RANGE", "Of YUV: limited or full");
  add("--rotate", frames.rotation, "DEGREES", "The clockwise turn that makes frames upright");
}

inline void add_result_options(CLI::App& command, Options& options) {
  const auto add = [&](const char* name, auto& value, const char* text, const char* purpose) {
    return command.add_option(name, value, purpose)->group("Results")->option_text(text);
  };
  const CLI::Range positive(1, INT32_MAX);
  add("--task", options.task, "TASK", "classes, objects, masks, keypoints, segments or picture");
  add("--head", options.head, "HEAD",
      "A detector's outputs: yolov5, yolov8, end_to_end, detr, rtdetr, ssd, lists or movenet");
  add("--labels", options.labels, "FILE", "The classes' names, one a line");
  add("--draw", options.draw, "FILE|FOLDER", "Draws the results on the image");
  add("--threshold", options.threshold, "S",
      "The least score of an object (default 0.5, YOLO 0.25, MoveNet 0.2)")
      ->check(real_range(0, 1));
  add("--iou", options.iou, "X", "Drops a box that overlaps a better one by more (default 0.7)")
      ->check(real_range(0, 1));
  add("--max-objects", options.max_objects, "N", "In one image (default 300)")->check(positive);
  add("--top", options.top, "N", "How many classes to list (default 5)")->check(positive);
}

}  // namespace falconet::cli
