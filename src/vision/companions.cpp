// The inputs that exporters add beside the image. Their values say that the frame fills the input.

#include "base/dtype.hpp"
#include "vision/frame.hpp"
#include "vision/preprocessor.hpp"

namespace falconet::vision {
namespace {

bool is_pixel_mask(const TensorInfo& input) {
  return input.name == "pixel_mask" && input.shape && input.shape->size() == 3;
}

bool is_target_size(const TensorInfo& input) {
  return input.name == "orig_target_sizes" && input.shape && input.shape->size() == 2 &&
         input.shape->back() == 2;
}

}  // namespace

bool Preprocessor::is_companion(const TensorInfo& input) {
  return (is_pixel_mask(input) || is_target_size(input)) && input.dtype != DType::complex64;
}

Tensor Preprocessor::companion(const TensorInfo& input, const FrameLayout& layout) const {
  if (!is_companion(input)) {
    refuse(
        "the model needs input '{}' ({}) besides the frame: run a Session yourself, with a "
        "Preprocessor and a Postprocessor",
        input.name, declared_type(input));
  }
  planes_of(layout);  // It checks the layout.
  const ImageShape image = impl_->preparation.image_for(impl_->preparation.geometry_of(layout));
  const Shape usual{image.batch, image.height, image.width};
  Shape shape = *input.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0) shape[axis] = usual[axis];
  }
  Tensor tensor(input.dtype, shape);
  const bool is_mask = is_pixel_mask(input);
  for (int64_t i = 0; i < std::ssize(tensor); ++i) {
    const int64_t side = i % 2 == 0 ? image.width : image.height;
    store_integer(tensor.data(), input.dtype, i, is_mask ? 1 : side);
  }
  return tensor;
}

}  // namespace falconet::vision
