// `falconet inspect`: describes a model, and the plan that a session would make for it.

#include <algorithm>
#include <iomanip>

#include "commands.hpp"
#include "debug/formatting.hpp"
#include "debug/reports.hpp"
#include "files/file.hpp"
#include "message.hpp"
#include "random_inputs.hpp"

namespace falconet::cli {
namespace {

/// "3,504,872"
std::string grouped(int64_t number) {
  std::string digits = std::to_string(number);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

/// "axis 0 is 'batch', axis 2 is 'height'", or an empty string if no dimension has a name.
std::string dimension_names_text(const TensorInfo& info) {
  std::string text;
  for (size_t axis = 0; axis < info.dimension_names.size(); ++axis) {
    const std::string& name = info.dimension_names[axis];
    if (!name.empty()) text += concat(text.empty() ? "" : ", ", "axis ", axis, " is '", name, "'");
  }
  return text;
}

void print_tensors(std::string_view title, const std::vector<TensorInfo>& infos) {
  print(title);
  for (const TensorInfo& info : infos) {
    print(concat("  ", info.name, ": ", describe(info)));
    const std::string names = dimension_names_text(info);
    if (!names.empty()) print(concat("    ", names));
  }
}

void print_operators(const std::map<std::string, int64_t>& counts) {
  std::vector<std::pair<std::string, int64_t>> operators(counts.begin(), counts.end());
  std::ranges::stable_sort(operators, {}, [](const auto& entry) { return -entry.second; });
  int64_t total = 0;
  for (const auto& [name, count] : operators) total += count;
  print(concat("operators: ", total));
  for (const auto& [name, count] : operators) print(concat(std::setw(6), count, "  ", name));
}

void print_summary(const InspectReport& report, bool is_open) {
  const ModelSummary& summary = report.summary;
  print(concat("format: ", summary.format));
  for (const std::string& name : report.model.signatures()) print(concat("signature: ", name));
  print_tensors("inputs:", report.model.inputs());
  if (!report.model.optional_inputs().empty()) {
    print_tensors("optional inputs:", report.model.optional_inputs());
  }
  print_tensors("outputs:", report.model.outputs());
  print_operators(summary.operators);
  print(concat("parameters: ", grouped(summary.parameters)));
  if (!summary.unsupported.empty()) {
    print("unsupported, so the model can't run:");
    for (const std::string& lacking : summary.unsupported) print(concat("  ", lacking));
  } else if (summary.multiply_adds) {
    print(concat("multiply-adds: ", grouped(*summary.multiply_adds),
                 is_open ? " (with 1 for each open dimension; --shape sets them)" : ""));
  } else {
    print(concat("multiply-adds: unknown (",
                 is_open ? "--shape sets the open dimensions" : "they depend on the data", ")"));
  }
}

void print_memory(const InspectReport& report) {
  if (!report.planning_error.empty()) {
    return print(concat("planned memory: unknown (", join_names({report.planning_error}), ")"));
  }
  const auto size = [](size_t bytes) { return size_text(static_cast<double>(bytes)); };
  const size_t on_device = report.total(&StagePlan::device_bytes);
  print(concat("planned memory: ", size(report.total(&StagePlan::weight_bytes)), " of weights, ",
               size(report.largest(&StagePlan::arena_bytes)), " of intermediate tensors, ",
               size(report.largest(&StagePlan::scratch_bytes)), " of scratch",
               on_device > 0 ? concat(", ", size(on_device), " on the device") : ""));
}

void print_weight_formats(const InspectReport& report) {
  std::map<std::string, size_t> sizes;
  for (const StagePlan& stage : report.stages) {
    for (const StagePlan::Step& step : stage.steps) {
      if (!step.weight_format.empty()) sizes[step.weight_format] += step.weight_bytes;
    }
  }
  if (!sizes.empty()) print("weights, as the CPU's kernels hold them:");
  for (const auto& [format, bytes] : sizes)
    print(concat("  ", format, ": ", size_text(static_cast<double>(bytes))));
}

void print_placement(const StagePlan& stage, const std::string& suffix) {
  print(concat("placement", suffix));
  std::vector<std::vector<std::string>> rows;
  for (const StagePlan::Node& node : stage.nodes) {
    if (node.backend.empty()) continue;
    std::string layers = join_shortened_names(node.layers);
    for (const std::string& refusal : node.refusals) layers += concat("  (not on ", refusal, ")");
    rows.push_back({node.backend, node.operation, layers});
  }
  print_table(rows, 0);
}

void print_graph(const StagePlan& stage, const std::string& suffix) {
  print_lines(concat("optimised graph", suffix, "\n", to_listing(stage), "\nsteps", suffix));
  std::vector<std::vector<std::string>> rows;
  for (const StagePlan::Step& step : stage.steps) {
    rows.push_back({step.backend, step.kernel, join_shortened_names(step.layers)});
  }
  print_table(rows, 0);
}

void print_report(const InspectReport& report, const Options& options, bool is_open) {
  print_summary(report, is_open);
  if (!report.summary.unsupported.empty()) return;
  print_memory(report);
  print_weight_formats(report);
  if (options.precision != "fp32") {
    print(concat("precision: ", options.precision,
                 report.precision == options.precision
                     ? ""
                     : " has no effect, as this backend has no such arithmetic here"));
  }
  for (size_t i = 0; i < report.stages.size(); ++i) {
    const std::string suffix = report.stages.size() > 1 ? concat(" of stage ", i + 1, ":") : ":";
    if (options.placement) print_placement(report.stages[i], suffix);
    if (options.graph) print_graph(report.stages[i], suffix);
  }
}

/// Plans the model. If that fails, the report notes why and the model is still described, unless
/// the user asked for the graph or gave inputs.
void add_stages(InspectReport& report, const InputPorts& ports, const Options& options,
                bool is_open) {
  try {
    report.stages = falconet::inspect(report.model, given_or_blank_inputs(ports, options),
                                      session_options(report.model, options));
  } catch (const std::runtime_error& error) {
    if (!options.inputs.empty()) throw;
    if (options.graph || !options.dot.empty()) {
      fail(error.what(), is_open ? "; --shape sets the open dimensions" : "");
    }
    report.planning_error = is_open ? "--shape sets the open dimensions" : error.what();
  }
}

}  // namespace

size_t InspectReport::largest(size_t StagePlan::* bytes) const {
  size_t most = 0;
  for (const StagePlan& stage : stages) most = std::max(most, stage.*bytes);
  return most;
}

size_t InspectReport::total(size_t StagePlan::* bytes) const {
  size_t sum = 0;
  for (const StagePlan& stage : stages) sum += stage.*bytes;
  return sum;
}

void inspect(const Options& options) {
  check_report_path(options.dot, options);
  const bool needs_plan = options.graph || !options.dot.empty() || !options.inputs.empty();
  InspectReport report{.model = open_model(options, !needs_plan), .precision = "fp32"};
  const InputPorts ports(report.model, options);
  std::vector<Shape> shapes;
  bool is_open = false;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!options.shapes.empty()) shapes.push_back(smallest_shape(ports[i]));
    is_open |= has_open_dimensions(ports[i]);
  }
  report.summary = report.model.summary(shapes);
  if (report.summary.unsupported.empty()) {
    // A session is made here so that a bad option is an error, whereas `add_stages` would only note
    // it. The session is kept alive so that the weights are packed once.
    std::optional<Session> session;
    if (options.backend != "cpu" || options.precision != "fp32" || !options.keep_fp32.empty()) {
      SessionOptions settings = session_options(report.model, options);
      settings.log = nullptr;  // The placement says the same.
      report.precision = session.emplace(report.model, settings).precision();
    }
    add_stages(report, ports, options, is_open);
  } else {
    report.planning_error = "the model can't run";
  }

  if (!options.dot.empty()) write_file(options.dot, to_dot(report.stages));
  if (options.json) return print_json(to_json(report));
  print_report(report, options, is_open);
}

}  // namespace falconet::cli
