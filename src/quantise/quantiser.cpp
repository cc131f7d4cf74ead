// `quantise_model`: calibrates, chooses the ranges and the layers, and measures the result.

#include "falconet/quantiser.hpp"

#include "base/cores.hpp"
#include "quantise/comparison.hpp"
#include "quantise/drift.hpp"
#include "quantise/file_editor.hpp"
#include "quantise/options.hpp"
#include "quantise/samples.hpp"
#include "runtime/api_call.hpp"
#include "runtime/model.hpp"
#include "runtime/ports.hpp"

namespace falconet {
namespace quantiser {
namespace {

/// The samples on which two ways of quantising the same layers are compared.
constexpr size_t samples_for_choices = 32;
/// Measuring a layer's loss writes and opens the whole model. So unless a goal needs them all, only
/// the likeliest layers are measured: as many as this many bytes allow, within these bounds.
constexpr size_t bytes_for_trials = size_t{1} << 30, least_ranked = 5, most_ranked = 32;
/// The same bytes bound how many tensors' drifts are measured, up to this.
constexpr size_t most_drifts = 12;
constexpr size_t reported_losses = 10;

size_t file_bytes_of(const Model& model) {
  size_t total = 0;
  for (const auto& [name, bytes] : model.impl()->source.files) total += bytes.size();
  return total;
}

std::unique_ptr<FileEditor> editor_for(const Model& model, const Target& target) {
  const ImportedModel& source = model.impl()->source;
  if (source.files.contains("") && source.format == "onnx") return make_onnx_editor(model, target);
  if (source.files.contains("") && source.format == "tflite")
    return make_tflite_editor(model, target);
  unsupported(
      "only a model from a .tflite or .onnx file can be quantised: export this one as ONNX, and "
      "open that");
}

/// Inputs of ones in the declared shapes, which are valid as indices, masks and lengths.
std::vector<Tensor> stand_in_inputs(const Model& model) {
  std::vector<Tensor> inputs;
  for (const TensorInfo& info : model.inputs()) {
    Tensor ones(DType::float32, info.shape ? default_shape(info) : Shape());
    std::ranges::fill(ones.values<float>(), 1.F);
    inputs.push_back(quantise(ones, info.dtype, info.quantisation));
  }
  return inputs;
}

struct LayerLoss {
  size_t layer = 0;
  double error = 0;
};

/// A quantised model, and what is known of it.
struct Candidate {
  Flags allowed;
  Parameters parameters;
  Model model;
  std::optional<Comparison> comparison;
};

class Quantiser {
 public:
  Quantiser(const Model& model, const ExampleData& data, const QuantiserOptions& options)
      : original_(model),
        data_(data),
        validation_(options.validation.size > 0 ? options.validation : data),
        options_(options),
        target_(target_of(options, data)),
        methods_(range_methods_of(options)),
        editor_(editor_for(model, target_)),
        network_(editor_->network()),
        connections_(network_),
        exempt_(layers_matching(network_, options.keep_float)),
        chooser_(network_, connections_, calibration_,
                 {options.percentile, options.bias_correction,
                  options.session.threads > 0 ? options.session.threads
                                              : Cores::of_this_process().default_threads()}),
        quiet_session_(options.session) {
    // The trial models would repeat each other's notices. Timing the final one gives them once.
    quiet_session_.log = nullptr;
  }

  QuantiserResult run() {
    refuse_quantised_model();
    Flags allowed = exempt_;
    allowed.flip();
    if (validation_.size > 0) {
      comparer_.emplace(original_, validation_,
                        &validation_ == &data_ ? "calibration" : "validation", quiet_session_);
    }
    if (target_.quantises_activations()) calibrate(allowed);
    Candidate best = without_drift(with_best_ranges(allowed));
    measure(best);
    const bool is_short = !meets_goals(best);
    const std::vector<LayerLoss> losses = rank_layers(best, is_short);
    if (is_short) best = keep_worst_in_float(allowed, losses);
    QuantiserReport report = report_on(best, losses);
    return {std::move(best.model), std::move(report)};
  }

 private:
  void show_progress(std::string_view phase, size_t done, size_t total) const {
    throw_if_stopped();
    if (options_.progress) options_.progress(phase, done, total);
  }

  void refuse_quantised_model() const {
    const auto is_quantisable = [](const Layer& layer) {
      return layer.weights && layer.role != Role::none;
    };
    if (network_.has_quantised_tensors && std::ranges::none_of(network_.layers, is_quantisable)) {
      fail(Error::Kind::invalid_argument,
           "the model is quantised already: start from its float original");
    }
  }

  void calibrate(const Flags& allowed) {
    const bool ports = target_.has_8_bit_ports();
    calibration_ =
        start_calibration(network_, select_layers(network_, connections_, allowed, ports), ports);
    std::vector<int> tensors;
    for (const auto& [tensor, statistics] : calibration_) tensors.push_back(tensor);
    std::optional<Session> session;
    if (!tensors.empty()) session.emplace(editor_->exposing(tensors), quiet_session_);
    std::vector<Tensor> values(tensors.size());
    VariationCheck variation;
    for (size_t index = 0; index < data_.size; ++index) {
      const ExampleData::Sample sample = load_checked(data_, index, original_, "calibration");
      variation.add(sample.inputs);
      if (session) {
        session->reset();
        session->run(converted_inputs(sample.inputs, original_, session->model()), values);
      }
      for (size_t i = 0; i < tensors.size(); ++i) {
        if (calibration_[tensors[i]].add(values[i])) continue;
        fail(Error::Kind::invalid_argument,
             "on calibration sample {}, the float model's tensor '{}' isn't finite: check how the "
             "data is normalised, or keep the layers that use that tensor in float",
             index, network_.tensors[tensors[i]]);
      }
      show_progress("calibrating", index + 1, data_.size);
    }
    variation.finish(options_.session);
  }

  Candidate build(const Flags& allowed, RangeMethod method, bool has_8_bit_ports,
                  const Drifts& drifts = {}) {
    Parameters parameters = chooser_.choose(allowed, method, has_8_bit_ports, drifts);
    Model model = editor_->quantised(parameters);
    return {allowed, std::move(parameters), std::move(model)};
  }

  /// Also leaves only the best method in `methods_`.
  Candidate with_best_ranges(const Flags& allowed) {
    if (calibration_.empty()) methods_.resize(1);
    if (methods_.size() == 1) return build(allowed, methods_[0], target_.has_8_bit_ports());
    std::optional<Candidate> best;
    double least_error = 0;
    const std::vector<RangeMethod> methods = methods_;
    for (size_t i = 0; i < methods.size(); ++i) {
      Candidate candidate = build(allowed, methods[i], target_.has_8_bit_ports());
      const double error = comparer_->compare(candidate.model, samples_for_choices).error;
      if (!best || error < least_error) {
        best = std::move(candidate);
        least_error = error;
        methods_ = {methods[i]};
      }
      show_progress("choosing ranges", i + 1, methods.size());
    }
    return std::move(*best);
  }

  /// Corrects one layer's bias after another, since each changes what the next one is given.
  /// Returns the candidate as it was if that doesn't help.
  Candidate without_drift(Candidate candidate) {
    if (!options_.bias_correction || calibration_.empty()) return candidate;
    if (!drift_meter_) {
      drift_meter_.emplace(
          original_, *editor_, calibration_, data_, quiet_session_,
          std::clamp<size_t>(bytes_for_trials / file_bytes_of(original_), 1, most_drifts));
    }
    const std::vector<int>& tensors = drift_meter_->tensors();
    Candidate corrected = candidate;
    Drifts drifts;
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (std::optional<Drift> drift = drift_meter_->measure(corrected.model, tensors[i])) {
        drifts[tensors[i]] = std::move(*drift);
        corrected = build(candidate.allowed, methods_[0], target_.has_8_bit_ports(), drifts);
      }
      show_progress("correcting biases", i + 1, tensors.size());
    }
    const auto error_of = [&](const Candidate& each) {
      return comparer_->compare(each.model, samples_for_choices).error;
    };
    return !drifts.empty() && error_of(corrected) < error_of(candidate) ? corrected : candidate;
  }

  void measure(Candidate& candidate) {
    if (!comparer_) return;
    candidate.comparison = comparer_->compare(candidate.model, validation_.size, [&](size_t done) {
      show_progress("measuring", done, validation_.size);
    });
  }

  bool meets_goals(const Candidate& candidate) const {
    if (!candidate.comparison) return true;
    const Comparison& found = *candidate.comparison;
    if (options_.max_drop && !found.agreement) {
      fail(Error::Kind::invalid_argument,
           "a drop in accuracy needs a model whose first output is a score for each class: bound "
           "its error instead");
    }
    if (options_.max_error && found.error > *options_.max_error) return false;
    if (!options_.max_drop) return true;
    const double drop =
        found.accuracy ? *found.original_accuracy - *found.accuracy : 1 - *found.agreement;
    constexpr double rounding = 1e-9;
    return 100 * drop <= *options_.max_drop + rounding;
  }

  /// The candidate's layers that have quantised weights, worst first.
  std::vector<LayerLoss> rank_layers(const Candidate& candidate, bool needs_all) {
    std::vector<LayerLoss> losses;
    for (size_t i = 0; i < network_.layers.size(); ++i) {
      const QuantisedLayer& layer = candidate.parameters.layers[i];
      if (layer.weights) losses.push_back({i, layer.estimated_error});
    }
    std::ranges::stable_sort(losses, std::greater(), &LayerLoss::error);
    if (!comparer_) return losses;

    const size_t affordable =
        std::clamp(bytes_for_trials / file_bytes_of(original_), least_ranked, most_ranked);
    if (!needs_all) losses.resize(std::min(losses.size(), affordable));
    for (size_t i = 0; i < losses.size(); ++i) {
      Flags alone(network_.layers.size());
      alone[losses[i].layer] = true;
      losses[i].error =
          comparer_->compare(build(alone, methods_[0], false).model, Comparer::few_samples).error;
      show_progress("ranking layers", i + 1, losses.size());
    }
    std::ranges::stable_sort(losses, std::greater(), &LayerLoss::error);
    return losses;
  }

  /// Finds how many of the worst layers must stay in float, by doubling and then by bisection.
  Candidate keep_worst_in_float(const Flags& allowed, const std::vector<LayerLoss>& losses) {
    std::optional<Candidate> best;
    size_t too_few = 0, enough = losses.size();
    const auto try_keeping = [&](size_t count) {
      Flags rest = allowed;
      for (size_t i = 0; i < count; ++i) rest[losses[i].layer] = false;
      Candidate candidate = without_drift(build(rest, methods_[0], target_.has_8_bit_ports()));
      measure(candidate);
      if (!meets_goals(candidate)) {
        too_few = count;
      } else {
        enough = count;
        best = std::move(candidate);
      }
    };
    while (!best && too_few < enough) try_keeping(std::clamp<size_t>(2 * too_few, 1, enough));
    if (!best) {
      fail(Error::Kind::invalid_argument,
           "the goal is missed even with all weights in float: allow a larger error or drop{}",
           target_.has_8_bit_ports() ? ", or leave the inputs and outputs in float" : "");
    }
    while (too_few + 1 < enough) try_keeping((too_few + enough) / 2);
    return std::move(*best);
  }

  /// Why a layer that wasn't quantised stays in float. Empty if it isn't worth a mention.
  std::string reason_for_float(size_t index, const Candidate& candidate) const {
    const Layer& layer = network_.layers[index];
    const auto is_activation = [&](int tensor) { return connections_.is_activation[tensor]; };
    const bool computes = target_.quantises_activations() && layer.role != Role::reads_shape &&
                          layer.role != Role::quantises &&
                          std::ranges::any_of(layer.inputs, is_activation);
    if (!layer.weights && layer.obstacle.empty() && !computes) return {};
    if (!layer.obstacle.empty()) return layer.obstacle;
    if (exempt_[index]) return "it was asked to";
    if (!candidate.allowed[index]) return "it loses too much";
    if (layer.role == Role::none) return "it has no 8-bit form that is accurate enough";
    return "it isn't between 8-bit layers";
  }

  void add_times(const Model& quantised, QuantiserReport& report) const {
    const auto time = [&](const std::vector<Tensor>& inputs) {
      std::tie(report.original.seconds, report.quantised.seconds) =
          time_both(original_, quantised, inputs, options_.session);
    };
    if (validation_.size > 0) return time(validation_.load(0).inputs);
    std::vector<Tensor> inputs;
    try {
      inputs = stand_in_inputs(original_);
      Session(original_, quiet_session_).run(inputs);
    } catch (const Error& error) {
      // Open dimensions often depend on each other, as a decoder's do.
      if (error.kind() == Error::Kind::cancelled) throw;
      return;
    }
    time(inputs);
  }

  QuantiserReport report_on(const Candidate& candidate,
                            const std::vector<LayerLoss>& losses) const {
    QuantiserReport report{{file_bytes_of(original_)}, {file_bytes_of(candidate.model)}};
    add_times(candidate.model, report);
    if (const std::optional<Comparison>& found = candidate.comparison) {
      report.samples = validation_.size;
      report.error = found->error;
      report.outputs = found->outputs;
      report.agreement = found->agreement;
      report.original.accuracy = found->original_accuracy;
      report.quantised.accuracy = found->accuracy;
    }
    if (target_.quantises_activations()) report.ranges = name_of_method(methods_[0]);
    for (const auto& [index, error] : losses) {
      const Layer& layer = network_.layers[index];
      if (candidate.allowed[index] && report.losses.size() < reported_losses)
        report.losses.push_back({layer.name, layer.kind, error});
    }
    const Parameters& parameters = candidate.parameters;
    for (size_t i = 0; i < network_.layers.size(); ++i) {
      const Layer& layer = network_.layers[i];
      if (parameters.layers[i].weights || parameters.selection.computes_in_8_bits[i]) {
        ++report.quantised_layers;
      } else if (std::string reason = reason_for_float(i, candidate); !reason.empty()) {
        report.float_layers.push_back({layer.name, layer.kind, std::move(reason)});
      }
    }
    const auto& log = options_.session.log;
    if (log && report.quantised_layers == 0) {
      log("no layer was quantised, so the result is still a float model");
    } else if (log && report.quantised.bytes > report.original.bytes) {
      log("the result is larger than the original, whose weights are few, shared or compact");
    }
    return report;
  }

  const Model& original_;
  const ExampleData& data_;
  const ExampleData& validation_;
  const QuantiserOptions& options_;
  Target target_;
  std::vector<RangeMethod> methods_;
  std::unique_ptr<FileEditor> editor_;
  const Network& network_;
  Connections connections_;
  /// The layers that `keep_float` names.
  Flags exempt_;
  Calibration calibration_;
  ParameterChooser chooser_;
  SessionOptions quiet_session_;
  /// Empty without data.
  std::optional<Comparer> comparer_;
  std::optional<DriftMeter> drift_meter_;
};

}  // namespace
}  // namespace quantiser

QuantiserResult quantise_model(const Model& model, const ExampleData& data,
                               const QuantiserOptions& options) {
  const CallContext context(model.impl()->budget, {.cancel_flag = options.session.cancel_flag});
  return with_memory_errors([&] {
    const Model checked = runnable(model);
    return quantiser::Quantiser(checked, data, options).run();
  });
}

}  // namespace falconet
