// Binds `quantise_model`. The report goes to the package as tuples of fields, in the order of the
// dataclasses that it makes from them.

#include "falconet/quantiser.hpp"

#include <nanobind/stl/string.h>

#include "arrays.hpp"
#include "bindings.hpp"
#include "interrupt.hpp"

namespace falconet::python {
namespace {

/// `samples` has a `size`, and its `load` gives a list of dense arrays and a list of labels. It
/// must outlive the result.
ExampleData example_data_of(nb::handle samples) {
  const auto load = [samples](size_t index) {
    const GilHeld held;
    const nb::object loaded = call_method(samples, "load", index);
    ExampleData::Sample sample;
    for (const Tensor& view : tensors_of(nb::cast<nb::list>(loaded[0])))
      sample.inputs.push_back(view.clone());
    for (const nb::handle label : nb::cast<nb::list>(loaded[1]))
      sample.labels.push_back(nb::cast<int64_t>(label));
    return sample;
  };
  return {nb::cast<size_t>(attribute_of(samples, "size")), load};
}

/// `given` is a dict with an entry for each keyword of the package's function.
QuantiserOptions quantiser_options_of(const nb::dict& given) {
  const auto number = [&](const char* name) -> std::optional<double> {
    if (given[name].is_none()) return {};
    return nb::cast<double>(given[name]);
  };
  QuantiserOptions options{.weights = nb::cast<std::string>(given["weights"]),
                           .block_size = nb::cast<int>(given["block_size"]),
                           .ranges = nb::cast<std::string>(given["ranges"]),
                           .percentile = nb::cast<double>(given["percentile"]),
                           .bias_correction = nb::cast<bool>(given["bias_correction"]),
                           .max_error = number("max_error"),
                           .max_drop = number("max_drop")};
  if (!given["io"].is_none()) options.io = from_numpy(given["io"]);
  for (const nb::handle name : nb::cast<nb::list>(given["keep_float"]))
    options.keep_float.push_back(nb::cast<std::string>(name));
  const nb::handle progress = given["progress"];
  if (progress.is_none()) return options;
  options.progress = [progress](std::string_view phase, size_t done, size_t total) {
    const GilHeld held;
    call(progress, nb::make_tuple(to_str(phase), done, total));
  };
  return options;
}

nb::object number_or_none(std::optional<double> number) {
  return number ? nb::cast(*number) : nb::none();
}

nb::tuple quantiser_report_fields(const QuantiserReport& report) {
  const auto figures = [](const QuantiserReport::Figures& it) {
    return nb::make_tuple(it.bytes, number_or_none(it.seconds), number_or_none(it.accuracy));
  };
  const auto output = [](const QuantiserReport::OutputDistance& it) {
    return nb::make_tuple(to_str(it.name), it.error);
  };
  const auto loss = [](const QuantiserReport::LayerLoss& it) {
    return nb::make_tuple(to_str(it.name), to_str(it.kind), it.error);
  };
  const auto float_layer = [](const QuantiserReport::FloatLayer& it) {
    return nb::make_tuple(to_str(it.name), to_str(it.kind), to_str(it.reason));
  };
  return nb::make_tuple(figures(report.original), figures(report.quantised),
                        tuple_of(report.outputs, output), tuple_of(report.losses, loss),
                        tuple_of(report.float_layers, float_layer), report.samples,
                        number_or_none(report.error), number_or_none(report.agreement),
                        to_str(report.ranges), report.quantised_layers);
}

nb::tuple quantise_with(const Model& model, nb::handle data, nb::handle validation,
                        const nb::dict& given, SessionOptions session) {
  const ExampleData calibration = example_data_of(data);
  QuantiserOptions options = quantiser_options_of(given);
  options.validation = example_data_of(validation);
  std::atomic<bool> is_cancelled = false;
  options.session = std::move(session);
  options.session.cancel_flag = &is_cancelled;
  QuantiserResult result =
      interruptibly(is_cancelled, [&] { return quantise_model(model, calibration, options); });
  return nb::make_tuple(std::move(result.model), quantiser_report_fields(result.report));
}

}  // namespace

void bind_quantiser(nb::module_& module) { module.def("quantise_model", quantise_with); }

}  // namespace falconet::python
