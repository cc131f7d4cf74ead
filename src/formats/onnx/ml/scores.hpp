#pragma once

// What the ai.onnx.ml operators share. Samples are [rows, features], and scores [rows, classes].
// The specification says little about a binary classifier with one score a row, so that case
// follows ONNX Runtime, against which the exporters are tested.

#include "formats/onnx/operators.hpp"

namespace falconet::onnx {

/// x as a matrix. A vector is one sample.
Value as_samples(Value x);

/// A list attribute as a constant vector, which is empty if the attribute is missing.
Value floats_of(const LayerContext& layer, std::string_view name);
Value integers_of(const LayerContext& layer, std::string_view name);
/// A tensor attribute as a constant vector.
Value tensor_of(const LayerContext& layer, std::string_view name);

/// In the order of TreeEnsemble's codes.
enum class PostTransform : std::uint8_t { none, softmax, logistic, softmax_zero, probit };

PostTransform post_transform_of(const LayerContext& layer);

/// Applies `post_transform`. Where there is one score a row, only `probit` has an effect.
Value post_transformed(Value scores, PostTransform transform);

/// The transformed scores [rows, 2] of a binary classifier, from the second class's score [rows,
/// 1]. The first class's is 1 - second if `is_probability`, and otherwise -second.
Value binary_scores(Value second, PostTransform transform, bool is_probability);

/// The int64 labels of a classifier, which are not empty.
Value class_labels(const LayerContext& layer, std::string_view name);

/// For each row, the label of the first of its largest scores.
Value best_label(Value labels, Value scores);

/// For each row, the second label where its one score exceeds the threshold, and else the first.
Value binary_label(Value labels, Value score, double threshold);

}  // namespace falconet::onnx
