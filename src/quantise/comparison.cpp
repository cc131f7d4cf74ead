#include "quantise/comparison.hpp"

#include <algorithm>
#include <chrono>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "falconet/accuracy.hpp"
#include "quantise/samples.hpp"

namespace falconet::quantiser {
namespace {

Tensor reals_of(const Tensor& tensor, const TensorInfo& info) {
  if (tensor.dtype() == DType::float32) return tensor;
  if (tensor.dtype() != DType::complex64) return dequantise(tensor, info.quantisation);
  const Shape pairs{2 * std::ssize(tensor)};
  return Tensor::view(tensor.data(), DType::float32, pairs).clone();
}

/// Sums up one output's differences.
struct OutputSums {
  void add(const Tensor& expected, const Tensor& found) {
    const std::span<const float> wanted = expected.values<float>(), given = found.values<float>();
    // The number of results may depend on the data. One that is missing counts as wholly wrong.
    for (size_t i = 0; i < std::max(wanted.size(), given.size()); ++i) {
      const double x = i < wanted.size() ? wanted[i] : 0, y = i < given.size() ? given[i] : 0;
      if (!std::isfinite(x)) continue;
      signal += is_real ? x * x : 1;
      noise += is_real ? (std::isfinite(y) ? (x - y) * (x - y) : INFINITY) : (x != y ? 1 : 0);
    }
  }

  double error() const {
    if (noise == 0) return 0;
    const double ratio = noise / (signal > 0 ? signal : noise);
    return is_real ? std::sqrt(ratio) : ratio;
  }

  bool is_real = true;
  double signal = 0;
  double noise = 0;
};

/// Adds each item of a batch, if the output has a vector of scores for each.
void classify(const Tensor& output, const std::vector<int64_t>& labels, Classifications& answers) {
  const int64_t width = scores_per_item(output.shape());
  if (width == 0 || (answers.size() > 0 && std::max<int64_t>(width, 2) != answers.classes()))
    return;
  const size_t items = output.size() / width;
  if (!labels.empty() && labels.size() != items) {
    fail(Error::Kind::invalid_argument, "a sample has {} labels, but a batch of {}", labels.size(),
         items);
  }
  for (size_t i = 0; i < items; ++i) {
    answers.add(output.values<float>().subspan(i * width, width),
                labels.empty() ? std::nullopt : std::optional(labels[i]));
  }
}

Comparison comparison_of(const std::vector<OutputSums>& sums,
                         const std::vector<TensorInfo>& outputs) {
  Comparison result;
  const bool has_reals = std::ranges::any_of(sums, &OutputSums::is_real);
  for (size_t i = 0; i < sums.size(); ++i) {
    result.outputs.push_back({outputs[i].name, sums[i].error()});
    if (sums[i].is_real || !has_reals) result.error = std::max(result.error, sums[i].error());
  }
  return result;
}

/// Samples are independent, so each starts from the initial state.
std::vector<Tensor> real_outputs(Session& session, const std::vector<Tensor>& inputs) {
  session.reset();
  std::vector<Tensor> outputs = session.run(inputs);
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = reals_of(outputs[i], session.outputs()[i]);
  return outputs;
}

}  // namespace

Comparer::Comparer(const Model& original, const ExampleData& data, std::string purpose,
                   SessionOptions options)
    : data_(data),
      purpose_(std::move(purpose)),
      options_(std::move(options)),
      original_(original, options_) {}

Comparer::Reference Comparer::reference_for(size_t index, bool keeps) {
  if (const auto found = kept_.find(index); found != kept_.end()) return found->second;
  Reference reference{load_checked(data_, index, original_.model(), purpose_)};
  reference.outputs = real_outputs(original_, reference.sample.inputs);
  if (!keeps) return reference;
  // The caller may reuse the memory behind a view.
  for (Tensor& input : reference.sample.inputs) input = input.clone();
  return kept_[index] = std::move(reference);
}

Comparison Comparer::compare(const Model& candidate, size_t count,
                             const std::function<void(size_t)>& after_sample) {
  const Model& original = original_.model();
  Session session(candidate, options_);
  std::vector<OutputSums> sums;
  for (const TensorInfo& output : original.outputs())
    sums.push_back(
        {output.quantisation || is_float(output.dtype) || output.dtype == DType::complex64});
  Classifications expected, found;
  count = std::min(count, data_.size);
  for (size_t i = 0; i < count; ++i) {
    const Reference reference = reference_for(i * data_.size / count, count <= few_samples);
    const std::vector<Tensor> outputs =
        real_outputs(session, converted_inputs(reference.sample.inputs, original, candidate));
    for (size_t j = 0; j < sums.size(); ++j) sums[j].add(reference.outputs[j], outputs[j]);
    if (sums[0].is_real) {
      classify(reference.outputs[0], reference.sample.labels, expected);
      classify(outputs[0], reference.sample.labels, found);
    }
    if (after_sample) after_sample(i + 1);
  }
  Comparison result = comparison_of(sums, original.outputs());
  result.agreement = expected.agreement(found);
  if (result.agreement) {
    result.original_accuracy = expected.accuracy();
    result.accuracy = found.accuracy();
  }
  return result;
}

std::pair<double, double> time_both(const Model& original, const Model& candidate,
                                    const std::vector<Tensor>& inputs,
                                    const SessionOptions& options) {
  using Clock = std::chrono::steady_clock;
  constexpr size_t least_rounds = 3, most_rounds = 50;
  constexpr std::chrono::milliseconds allowance(400);
  struct Runner {
    void time() {
      // The other model's run has emptied the caches, which the first run here fills again.
      session.run(inputs);
      const Clock::time_point start = Clock::now();
      session.run(inputs);
      times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
      session.reset();
    }
    double median() {
      std::ranges::sort(times);
      return times[times.size() / 2];
    }

    Session session;
    std::vector<Tensor> inputs;
    std::vector<double> times;
  };
  Runner before{Session(original, options), inputs};
  Runner after{Session(candidate, options), converted_inputs(inputs, original, candidate)};
  const Clock::time_point end = Clock::now() + allowance;
  for (size_t round = 0; round < most_rounds && (round < least_rounds || Clock::now() < end);
       ++round) {
    before.time();
    after.time();
  }
  return {before.median(), after.median()};
}

}  // namespace falconet::quantiser
