#include "run/interpreter.hpp"

#include "drawing/drawing.hpp"
#include "files/file.hpp"
#include "files/labels.hpp"
#include "message.hpp"
#include "vision_options.hpp"

namespace falconet::cli {
namespace {

vision::Options options_with_labels(const Options& options) {
  vision::Options chosen = vision_options(options);
  if (!options.labels.empty()) chosen.labels = read_labels(options.labels);
  return chosen;
}

}  // namespace

Interpreter::Interpreter(const Model& model, const Options& options,
                         const vision::Preprocessor* preprocessor)
    : options_(options),
      preprocessor_(preprocessor),
      postprocessor_(model, options_with_labels(options)) {}

void Interpreter::interpret(RunResult& result) {
  // Results would hide the tensors that were asked for, or mistake one for a segmentation.
  if (!options_.tensors.empty()) return;
  const vision::Results& found =
      result.layout ? postprocessor_.run(result.outputs, *preprocessor_, *result.layout)
                    : postprocessor_.run(result.outputs);
  result.found = found.task ? &found : nullptr;
  const bool selects = options_.top || options_.threshold || options_.iou || options_.max_objects;
  if (selects && !found.task && options_.draw.empty()) {
    notice_once("--top, --threshold, --iou and --max-objects have no effect, since " +
                std::string(found.doubt));
  }
  if (options_.draw.empty()) return;
  if (!found.task) fail("--draw has nothing to draw, since ", found.doubt);
  if (found.task == vision::Task::classes) {
    fail("--draw draws objects, segments and pictures, but this model gives classes: leave it out");
  }
}

void Interpreter::draw(const RunResult& result, Image picture, const std::string& path) {
  if (!font_) font_.emplace();
  write_file(path, encode_image(drawing_of(*result.found, std::move(picture), *font_), path));
}

}  // namespace falconet::cli
