#pragma once

// What the readers of each kind of result share.

#include <map>

#include "vision/preprocessor.hpp"

namespace falconet::vision {

/// One output as the real numbers that it stands for.
class Reals {
 public:
  Reals(const Tensor& tensor, const TensorInfo& info) : tensor_(tensor), info_(info) {}

  const Shape& shape() const { return tensor_.shape(); }
  int64_t size() const { return std::ssize(tensor_); }
  DType dtype() const { return tensor_.dtype(); }
  bool holds_plain_integers() const;

  double operator[](int64_t index) const;

  /// All elements as float32. They are converted into `storage` unless they are that already.
  std::span<const float> floats(std::vector<float>& storage) const;

 private:
  const Tensor& tensor_;
  const TensorInfo& info_;
};

/// Fits labels to numbers of classes, and keeps the results, which the labels of Results view.
class ClassNames {
 public:
  using Names = std::vector<std::string>;

  explicit ClassNames(std::optional<Labels> labels) : labels_(std::move(labels)) {}

  const std::optional<Labels>& labels() const { return labels_; }

  /// Null if the labels don't suit that many classes. Without labels, the list is empty.
  const Names* for_classes(size_t count);
  const Names& by_number();

  static std::string_view name(const Names& names, size_t id) {
    return id < names.size() ? std::string_view(names[id]) : std::string_view();
  }

 private:
  std::optional<Labels> labels_;
  std::map<size_t, std::optional<Names>> fitted_;
  std::optional<Names> by_number_;
};

/// One run's outputs, and all that is known about them.
struct Reading {
  std::span<const Tensor> tensors;
  const std::vector<TensorInfo>& infos;
  const Options& options;
  ClassNames& names;
  const Log& log;
  /// What the options or the metadata state.
  std::optional<Task> task;
  /// The input's extents are those of this run, or -1 if they aren't known.
  ImageShape input;
  Geometry geometry;
  /// Null if the input didn't come from a frame.
  const Preparation* preparation = nullptr;

  Reals output(size_t index) const { return {tensors[index], infos[index]}; }

  /// Gives a notice that the outputs are assumed to be `what`, unless `is_given` says that it was.
  void note_assumed(std::string_view what, bool& is_given) const;
};

}  // namespace falconet::vision
