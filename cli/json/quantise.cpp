// The report of `falconet quantise`, as JSON.

#include "json/json.hpp"
#include "quantise/command.hpp"

namespace falconet::cli {

std::string quantiser_json(const QuantiserResult& result, const std::string& path) {
  const QuantiserReport& report = result.report;
  const auto or_null = [](std::optional<double> number) { return number ? Json(*number) : Json(); };
  const auto figures = [&](const QuantiserReport::Figures& it) {
    return object_of({{"bytes", it.bytes},
                      {"seconds", or_null(it.seconds)},
                      {"accuracy", or_null(it.accuracy)}});
  };
  const auto output = [](const QuantiserReport::OutputDistance& it) {
    return object_of({{"name", it.name}, {"error", it.error}});
  };
  const auto loss = [](const QuantiserReport::LayerLoss& it) {
    return object_of({{"name", it.name}, {"kind", it.kind}, {"error", it.error}});
  };
  const auto float_layer = [](const QuantiserReport::FloatLayer& it) {
    return object_of({{"name", it.name}, {"kind", it.kind}, {"reason", it.reason}});
  };
  return one_line(object_of({{"format_version", 1},
                             {"file", path},
                             {"original", figures(report.original)},
                             {"quantised", figures(report.quantised)},
                             {"samples", report.samples},
                             {"error", or_null(report.error)},
                             {"outputs", array_of(report.outputs, output)},
                             {"agreement", or_null(report.agreement)},
                             {"ranges", report.ranges},
                             {"quantised_layers", report.quantised_layers},
                             {"losses", array_of(report.losses, loss)},
                             {"float_layers", array_of(report.float_layers, float_layer)}}));
}

}  // namespace falconet::cli
