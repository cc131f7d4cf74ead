#include "train/targets.hpp"

#include <algorithm>
#include <cmath>

#include "elements.hpp"
#include "message.hpp"
#include "train/input_loader.hpp"

namespace falconet::cli {
namespace {

/// More than any classifier has, and few enough that a stray label can't exhaust memory.
constexpr int64_t max_classes = 1'000'000;

/// The largest of the targets, which all have to be numbers of classes.
int64_t largest_label(const Samples& samples, const std::vector<double>& labels) {
  for (const double label : labels) {
    if (label >= 0 && label < max_classes && label == std::floor(label)) continue;
    fail(samples.source, " has the label ", label, ", but labels are whole numbers from 0 to ",
         max_classes - 1, ". To fit other numbers, give --loss mse");
  }
  return labels.empty() ? 0 : static_cast<int64_t>(std::ranges::max(labels));
}

void check_labels(const Samples& samples, const std::vector<double>& labels, int64_t classes) {
  const int64_t largest = largest_label(samples, labels);
  if (classes < 0 || largest < classes) return;
  fail(samples.source, " has the label ", largest, ", but the model's ", classes,
       " classes are numbered from 0: give --new-classifier, or an --mlp with more outputs");
}

Tensor tensor_of(const std::vector<double>& values, DType dtype, size_t samples, Shape sample) {
  sample.insert(sample.begin(), static_cast<int64_t>(samples));
  Tensor tensor(dtype, std::move(sample));
  assign(tensor, values, {});
  return tensor;
}

std::vector<double> one_hot(const std::vector<double>& labels, size_t classes) {
  std::vector<double> rows(labels.size() * classes);
  for (size_t i = 0; i < labels.size(); ++i) rows[i * classes + static_cast<size_t>(labels[i])] = 1;
  return rows;
}

}  // namespace

int64_t outputs_needed(const Samples& samples, const std::string& loss) {
  if (!samples.classes.empty()) return std::ssize(samples.classes);
  const int64_t width = element_count(sample_shape(samples.targets.shape()));
  if (width > 1 && (is_floating(samples.targets.dtype()) || samples.targets.shape().size() == 2)) {
    return samples.targets.shape().back();
  }
  if (loss == "mse") return 1;
  const std::vector<double> values = real_values(samples.targets, {});
  const bool are_probabilities =
      std::ranges::all_of(values, [](double value) { return value <= 1; });
  if (loss == "binary_cross_entropy" && are_probabilities) return 1;
  return largest_label(samples, values) + 1;
}

Tensor targets_for(const Samples& samples, const TensorInfo& output, const std::string& loss) {
  const std::vector<double> values = real_values(samples.targets, {});
  if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); })) {
    fail(samples.source, " has a target that is NaN or infinite");
  }
  const Shape given = sample_shape(samples.targets.shape());
  const Shape wanted = output.shape ? sample_shape(*output.shape) : given;
  const bool is_known = element_count(wanted) >= 0;
  if (is_known ? element_count(given) == element_count(wanted) : given.size() == wanted.size()) {
    if (loss == "cross_entropy" && element_count(given) == 1) {
      fail("the model gives one number a sample, so it needs --loss binary_cross_entropy or mse");
    }
    return tensor_of(values, DType::float32, samples.size(), is_known ? wanted : given);
  }
  const bool has_one_label =
      element_count(given) == 1 && std::ranges::count(wanted, 1) + 1 == std::ssize(wanted);
  if (has_one_label && is_known) {
    check_labels(samples, values, element_count(wanted));
    if (loss == "cross_entropy" && wanted.size() == 1) {
      return tensor_of(values, DType::int64, samples.size(), {});
    }
    return tensor_of(one_hot(values, element_count(wanted)), DType::float32, samples.size(),
                     wanted);
  }
  // A label for each pixel or position. The trainer knows which axis has the classes.
  if (loss == "cross_entropy" && given.size() + 1 == wanted.size()) {
    check_labels(samples, values, -1);
    return tensor_of(values, DType::int64, samples.size(), given);
  }
  fail(samples.source, " has targets of ", describe(samples.targets), ", but output '", output.name,
       "' is ", describe(output));
}

}  // namespace falconet::cli
