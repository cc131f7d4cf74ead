#pragma once

#include "falconet/file_details.hpp"
#include "tensor_abi.hpp"

namespace falconet::interop {

/// A TfLiteTensor, and the memory that it points to. Applications read its members directly, and
/// keep its address, so it has LiteRT's layout and never moves.
class TensorRecord {
 public:
  explicit TensorRecord(const TfliteDetails::Tensor& stored);
  TensorRecord(const TensorRecord&) = delete;
  TensorRecord& operator=(const TensorRecord&) = delete;

  TfLiteTensor* handle() { return &tensor_; }
  Shape shape() const { return shape_of(tensor_); }
  /// It has no storage unless the tensor is an input or an output that has been allocated.
  const Tensor& contents() const { return contents_; }

  /// Shares the elements of `contents`, and takes its shape.
  void hold(const Tensor& contents);
  /// Leaves the tensor without storage.
  void resize(const Shape& shape, DType dtype);

 private:
  void set_shape(const Shape& shape);

  TfLiteTensor tensor_{};
  std::string name_;
  OwnedArray<int> dims_;
  OwnedArray<int> dims_signature_;
  OwnedArray<float> scales_;
  OwnedArray<int> zero_points_;
  TfLiteAffineQuantization affine_{};
  Tensor contents_;
};

}  // namespace falconet::interop
