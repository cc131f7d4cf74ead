#include "c_api/tensor_record.hpp"

namespace falconet::interop {

TensorRecord::TensorRecord(const TfliteDetails::Tensor& stored)
    : name_(stored.name),
      dims_signature_(make_array<int>(stored.shape_signature)),
      scales_(make_array<float>(stored.scales)) {
  const auto type = std::ranges::find(tensor_types, stored.type, &TensorType::schema_code);
  tensor_.type = type == tensor_types.end() ? 0 : static_cast<int>(type - tensor_types.begin());
  tensor_.allocation_type = TfLiteAllocationType::arena_rw;
  tensor_.name = name_.c_str();
  tensor_.buffer_handle = -1;
  tensor_.is_variable = stored.is_variable;
  tensor_.dims_signature = dims_signature_.get();
  set_shape(stored.shape);
  if (stored.scales.empty()) return;

  // A file may give one zero point for all the scales, or none.
  std::vector<int64_t> zero_points = stored.zero_points;
  zero_points.resize(stored.scales.size(), zero_points.empty() ? 0 : int64_t{zero_points[0]});
  zero_points_ = make_array<int>(zero_points);
  affine_ = {scales_.get(), zero_points_.get(), stored.quantised_dimension};
  tensor_.quantization = {TfLiteQuantizationType::affine, &affine_};
  if (stored.scales.size() == 1) tensor_.params = {stored.scales[0], *zero_points_->begin()};
}

void TensorRecord::set_shape(const Shape& shape) {
  if (dims_ && has_shape(tensor_, shape)) return;
  dims_ = make_dims(shape);
  tensor_.dims = dims_.get();
}

void TensorRecord::hold(const Tensor& contents) {
  set_shape(contents.shape());
  contents_ = contents;
  tensor_.data = contents_.data();
  tensor_.bytes = contents_.byte_size();
}

void TensorRecord::resize(const Shape& shape, DType dtype) {
  set_shape(shape);
  contents_ = {};
  tensor_.data = nullptr;
  tensor_.bytes = size_of(dtype);
  // A size that wrapped round could pass for that of a small tensor. Allocating this one fails.
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(tensor_.bytes, extent, &tensor_.bytes)) tensor_.bytes = SIZE_MAX;
  }
}

}  // namespace falconet::interop
