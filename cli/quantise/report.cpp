// The report of `falconet quantise`, as text.

#include <algorithm>
#include <map>

#include "debug/formatting.hpp"
#include "evaluate/report.hpp"
#include "message.hpp"
#include "quantise/command.hpp"

namespace falconet::cli {
namespace {

constexpr size_t losses_shown = 5;

void print_figures(const QuantiserReport& report) {
  const QuantiserReport::Figures &before = report.original, &after = report.quantised;
  const auto original_bytes = static_cast<double>(before.bytes);
  const auto bytes = static_cast<double>(after.bytes);
  std::vector<std::vector<std::string>> rows{
      {"", "original", "quantised", ""},
      {"size", size_text(original_bytes), size_text(bytes),
       concat(fixed(100 * bytes / original_bytes, 0), "% of the size")}};
  if (before.seconds) {
    rows.push_back({"time", fixed(1000 * *before.seconds, 3) + " ms",
                    fixed(1000 * *after.seconds, 3) + " ms",
                    concat(fixed(*before.seconds / *after.seconds, 2), " times the speed")});
  }
  if (before.accuracy) {
    const double change = 100 * (*after.accuracy - *before.accuracy);
    rows.push_back({"accuracy", percentage(*before.accuracy), percentage(*after.accuracy),
                    concat(change > 0 ? "+" : "", fixed(change, 2), " points")});
  }
  print_table(rows, 3);
}

void print_distance(const QuantiserReport& report) {
  if (!report.error) {
    return print(concat("give --data to measure ", report.original.seconds ? "" : "its speed and ",
                        "its distance from the float model"));
  }
  print(concat("distance from the float model, on ", counted(report.samples, "sample"), ":"));
  std::vector<QuantiserReport::OutputDistance> outputs = report.outputs;
  std::ranges::stable_sort(outputs, std::greater(), &QuantiserReport::OutputDistance::error);
  outputs.resize(std::min(outputs.size(), short_list_size));
  for (const auto& [name, error] : outputs)
    print(concat("  ", name, ": relative RMS error ", fixed(error, 4)));
  if (report.agreement) print(concat("  the same top class: ", percentage(*report.agreement)));
}

void print_losses(const QuantiserReport& report) {
  if (report.losses.empty()) return;
  print("");
  print(report.error ? "layers that lose most, by the model's error when each alone is quantised:"
                     : "layers that lose most, by the error of their weights:");
  std::vector<std::vector<std::string>> rows;
  for (const QuantiserReport::LayerLoss& loss : report.losses) {
    if (rows.size() < losses_shown)
      rows.push_back(
          {fixed(loss.error, 4), join_names({loss.kind}), join_shortened_names({loss.name})});
  }
  print_table(rows, 1);
}

void print_float_layers(const QuantiserReport& report) {
  std::map<std::string, std::vector<std::string>> by_reason;
  for (const QuantiserReport::FloatLayer& layer : report.float_layers)
    by_reason[layer.reason].push_back(
        concat(join_shortened_names({layer.name}), " (", layer.kind, ")"));
  print("");
  print(concat(counted(report.quantised_layers, "layer"), " quantised",
               report.ranges.empty() ? "" : ", with ranges by " + report.ranges, "; ",
               report.float_layers.size(), " kept in float"));
  for (const auto& [reason, layers] : by_reason)
    print(concat("  because ", reason, ": ", list_of(layers)));
}

void print_quantised_ports(const Model& model) {
  for (const bool is_input : {true, false}) {
    for (const TensorInfo& port : is_input ? model.inputs() : model.outputs()) {
      if (port.quantisation)
        print(concat(is_input ? "input " : "output ", port.name, ": ", describe(port)));
    }
  }
}

}  // namespace

void print_quantiser_report(const QuantiserResult& result, const std::string& path) {
  print_figures(result.report);
  print("");
  print_distance(result.report);
  print_losses(result.report);
  print_float_layers(result.report);
  print_quantised_ports(result.model);
  print(concat("wrote ", path));
}

}  // namespace falconet::cli
