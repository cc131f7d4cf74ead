// `falconet evaluate`: runs one or two models on each sample, and counts their answers.

#include "evaluate/command.hpp"

#include <algorithm>
#include <cmath>

#include "debug/formatting.hpp"
#include "evaluate/report.hpp"
#include "files/file.hpp"
#include "message.hpp"
#include "ports.hpp"
#include "progress.hpp"
#include "train/batches.hpp"
#include "train/classes.hpp"

namespace falconet::cli {
namespace {

/// Runs a model on one sample at a time, each from the initial state.
class SampleRunner {
 public:
  SampleRunner(const Model& model, const Samples& samples, const Options& options)
      : session_(open_session(model, options)), loader_(samples, {}, model, options) {
    const std::optional<Shape> shape = InputPorts(model, options)[0].info.shape;
    if (shape && !shape->empty()) batch_ = std::max<int64_t>(shape->front(), 1);
  }

  /// The sample's outputs, as real numbers. Indices must ascend from 0.
  std::vector<Tensor> outputs_of(size_t sample) {
    const size_t row = sample % batch_;
    if (row == 0) run_from(sample);
    if (batch_ == 1) return outputs_;
    std::vector<Tensor> rows;
    for (const Tensor& output : outputs_) {
      const bool has_batch =
          !output.shape().empty() && output.shape()[0] == static_cast<int64_t>(batch_);
      rows.push_back(has_batch ? rows_of(output, std::span(&row, 1), sample_shape(output.shape()))
                               : output);
    }
    return rows;
  }

 private:
  /// The last sample fills what is left of a fixed batch.
  void run_from(size_t first) {
    Indices indices;
    for (size_t i = 0; i < batch_; ++i) indices.push_back(std::min(first + i, loader_.size() - 1));
    session_.reset();
    outputs_ = session_.run(loader_.load(indices).inputs);
    for (size_t i = 0; i < outputs_.size(); ++i)
      outputs_[i] = dequantise(outputs_[i], session_.outputs()[i].quantisation);
  }

  Session session_;
  BatchLoader loader_;
  size_t batch_ = 1;
  std::vector<Tensor> outputs_;
};

/// The first output that scores several classes, or else the first of one number.
std::optional<size_t> scores_among(const std::vector<Tensor>& outputs, const Model& model) {
  std::optional<size_t> single;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorInfo& info = model.outputs()[i];
    const bool holds_indices =
        !info.quantisation && (info.dtype == DType::int32 || info.dtype == DType::int64);
    const int64_t count = scores_per_item(outputs[i].shape());
    if (holds_indices || count == 0 || count != std::ssize(outputs[i])) continue;
    if (count > 1) return i;
    if (!single) single = i;
  }
  return single;
}

/// Where each of the `wanted` classes is among `names`. Empty unless all are there.
Indices places_among(std::vector<std::string> names, const std::vector<std::string>& wanted) {
  Indices places;
  for (const std::string& name : wanted) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) return {};
    places.push_back(found - names.begin());
    *found = "\n";  // Two classes may share a name, and none has this one.
  }
  return places;
}

/// Sums up how one output differs from its counterpart in the second model.
struct DifferenceSums {
  void add(const Tensor& ours, const Tensor& theirs) {
    Shape a = ours.shape(), b = theirs.shape();
    std::erase(a, 1);
    std::erase(b, 1);
    is_comparable = is_comparable && a == b;
    for (size_t i = 0; is_comparable && i < ours.size(); ++i) {
      const double x = ours.values<float>()[i], y = theirs.values<float>()[i];
      const double difference = x == y ? 0 : std::isnan(x - y) ? INFINITY : std::abs(x - y);
      noise += difference * difference;
      if (std::isfinite(y)) signal += y * y;
      largest = std::max(largest, difference);
    }
  }

  size_t counterpart = 0;
  bool is_comparable = true;
  double noise = 0, signal = 0, largest = 0;
};

class Evaluation {
 public:
  Evaluation(const std::vector<Model>& models, const Samples& samples, const Options& options,
             EvaluationReport& report)
      : models_(models), samples_(samples), options_(options), report_(report) {}

  /// `outputs` has each model's, for the next sample.
  void add(size_t sample, std::vector<std::vector<Tensor>> outputs) {
    if (sample == 0) start(outputs);
    for (size_t m = 0; m < scores_.size(); ++m) {
      Tensor& scores = outputs[m][scores_[m]];
      if (m == 1 && !places_.empty()) scores = in_first_order(scores);
      if (std::ranges::any_of(scores.values<float>(),
                              [](float score) { return std::isnan(score); })) {
        fail(report_.models[m].path, " gives NaN for ",
             samples_.files.empty() ? concat("sample ", sample) : samples_.files[sample],
             ": look for NaN in the data, or find the layer with `falconet verify`");
      }
      report_.models[m].answers.add(
          scores.values<float>(), labels_.empty() ? std::nullopt : std::optional(labels_[sample]));
    }
    for (size_t i = 0; i < sums_.size(); ++i) {
      if (sums_[i].is_comparable) sums_[i].add(outputs[0][i], outputs[1][sums_[i].counterpart]);
    }
  }

  void finish() {
    for (size_t i = 0; i < sums_.size(); ++i) {
      const DifferenceSums& sums = sums_[i];
      const std::string& name = models_[0].outputs()[i].name;
      if (sums.is_comparable) {
        report_.differences.push_back(
            {name, sums.noise == 0 ? 0 : std::sqrt(sums.noise / sums.signal), sums.largest});
      } else {
        notice(concat("output '", name, "' isn't compared, since ", report_.models[1].path,
                      " has none of its shape"));
      }
    }
    if (report_.differences.empty() && scores_.empty())
      fail("the two models have no output in common");
  }

 private:
  /// Decides from the first results what can be measured, since a file needn't declare their
  /// shapes.
  void start(const std::vector<std::vector<Tensor>>& outputs) {
    std::vector<size_t> widths;
    for (size_t m = 0; m < models_.size(); ++m) {
      const std::optional<size_t> scores = scores_among(outputs[m], models_[m]);
      if (!scores) break;
      scores_.push_back(*scores);
      widths.push_back(outputs[m][*scores].size());
    }
    if (scores_.size() < models_.size()) {
      if (models_.size() == 1) {
        fail(
            "the model has no output with a score for each class, so it has no accuracy. To "
            "compare its ",
            "results with another model's, give --against");
      }
      scores_.clear();
    }
    if (!scores_.empty()) find_classes(widths);
    if (labels_.empty() && models_.size() == 1) {
      fail(samples_.source,
           " has no labels of classes: give a subfolder for each class or an array 'y', or ",
           "another model to compare with --against");
    }
    if (models_.size() > 1) pair_outputs();
  }

  /// `widths` has each model's number of scores. One score stands for two classes.
  void find_classes(const std::vector<size_t>& widths) {
    const size_t counts[] = {std::max<size_t>(widths.front(), 2),
                             std::max<size_t>(widths.back(), 2)};
    report_.class_names = class_names(options_, models_[0], counts[0]);
    labels_ = class_labels(samples_, report_.class_names, counts[0]);
    if (models_.size() == 1) return;
    std::vector<std::string> others = class_names({}, models_[1], counts[1]);
    if (counts[0] != counts[1] && others.empty())
      others = class_names(options_, models_[1], counts[1]);
    if (widths[1] > 1) places_ = places_among(others, report_.class_names);
    if (places_.empty() && counts[0] != counts[1]) {
      fail(report_.models[0].path, " has ", counts[0], " classes and ", report_.models[1].path,
           " has ", counts[1],
           ", whose names don't include the first's. Put the model with fewer classes first, and "
           "name them with --labels");
    }
  }

  /// An output goes with the one of its name, or else of its position. Scores go with scores.
  void pair_outputs() {
    const std::vector<TensorInfo>& others = models_[1].outputs();
    for (const TensorInfo& output : models_[0].outputs()) {
      const auto named = std::ranges::find(others, output.name, &TensorInfo::name);
      const size_t counterpart = named != others.end() ? named - others.begin() : sums_.size();
      sums_.push_back({counterpart, counterpart < others.size()});
    }
    if (!scores_.empty()) sums_[scores_[0]] = {scores_[1]};
  }

  Tensor in_first_order(const Tensor& scores) const {
    Tensor ordered(DType::float32, {std::ssize(places_)});
    for (size_t i = 0; i < places_.size(); ++i) {
      if (places_[i] >= scores.size())
        fail(report_.models[1].path, " gives a varying number of scores");
      ordered.values<float>()[i] = scores.values<float>()[places_[i]];
    }
    return ordered;
  }

  const std::vector<Model>& models_;
  const Samples& samples_;
  const Options& options_;
  EvaluationReport& report_;
  /// Each model's output of scores. It is empty unless all have one.
  std::vector<size_t> scores_;
  std::vector<int64_t> labels_;
  /// Where the first model's classes are among the second's, if both name them.
  Indices places_;
  std::vector<DifferenceSums> sums_;
};

void check_page_path(const Options& options, const EvaluateOptions& settings) {
  Options read = options;
  read.inputs = {settings.against, settings.data, options.labels};
  check_report_path(options.html, read);
  if (options.html.empty()) return;
  if (!std::filesystem::is_directory(std::filesystem::absolute(options.html).parent_path()))
    fail("can't write ", options.html, ": its folder doesn't exist");
}

}  // namespace

void evaluate(const Options& options, const EvaluateOptions& settings) {
  check_page_path(options, settings);
  EvaluationReport report;
  std::vector<Model> models;
  std::vector<std::string> input_names;
  for (const std::string& path : {options.model, settings.against}) {
    if (path.empty() && !models.empty()) continue;
    Options own = options;
    own.model = path;
    models.push_back(open_model(own));
    report.models.push_back({path});
    if (models.back().inputs().empty()) fail(path, " has no input to give the data to");
    for (const TensorInfo& input : models.back().inputs()) input_names.push_back(input.name);
  }
  const DataSet data = read_data(settings.data, input_names, Targets::optional);
  const Samples& samples = data.validation ? *data.validation : data.training;
  if (data.validation)
    notice(concat(settings.data, " is split, so its part for validation or testing is used"));
  report.data = samples.source;
  report.samples = samples.size();
  report.files = samples.files;

  std::vector<SampleRunner> runners;
  runners.reserve(models.size());
  for (const Model& model : models) runners.emplace_back(model, samples, options);
  Evaluation evaluation(models, samples, options, report);
  Progress progress(samples.size(), "sample");
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    std::vector<std::vector<Tensor>> outputs;
    for (SampleRunner& runner : runners) outputs.push_back(runner.outputs_of(sample));
    evaluation.add(sample, std::move(outputs));
    progress.advance();
  }
  evaluation.finish();

  if (!options.html.empty()) write_file(options.html, to_html(report));
  if (options.json) return print_json(to_json(report));
  print_report(report);
}

}  // namespace falconet::cli
