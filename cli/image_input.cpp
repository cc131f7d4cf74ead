#include "image_input.hpp"

#include "inputs.hpp"
#include "message.hpp"
#include "vision_options.hpp"

namespace falconet::cli {
namespace {

vision::Preprocessor preprocessor_for(const std::string& path, const TensorInfo& input,
                                      const Options& options, const Model* model) {
  const vision::Options chosen = vision_options(options);
  try {
    return {input, chosen, model};
  } catch (const Error&) {
    if (vision::Preprocessor::accepts(input)) throw;
    fail(path == standard_input ? "a frame" : path, " is an image, but input '", input.name,
         "' is ", describe(input),
         ": an image needs a height, a width and 1, 3 or 4 channels, first or last. "
         "Fix open dimensions with --shape, or give a .npy file");
  }
}

}  // namespace

ImagePreprocessor::ImagePreprocessor(const std::string& path, const TensorInfo& input,
                                     const Options& options, const Model* model)
    : Preprocessor(preprocessor_for(path, input, options, model)) {}

PreparedImage ImagePreprocessor::read(std::string_view bytes, const std::string& path) const {
  return prepare(decode_image(bytes, path, channels()));
}

PreparedImage ImagePreprocessor::prepare(const Image& image) const {
  using enum vision::PixelFormat;
  const vision::PixelFormat format = image.channels == 1 ? grey : image.channels == 3 ? rgb : rgba;
  const vision::FrameLayout layout{format, image.width, image.height};
  return {run(image.pixels, layout), layout};
}

}  // namespace falconet::cli
