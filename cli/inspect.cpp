#include <algorithm>
#include <iomanip>

#include "commands.hpp"
#include "message.hpp"
#include "ports.hpp"

namespace falconet::cli {
namespace {

/// "3,504,872"
std::string grouped(int64_t number) {
  std::string digits = std::to_string(number);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

void print_tensors(std::string_view title, const std::vector<TensorInfo>& infos) {
  print(title);
  for (const TensorInfo& info : infos) print(concat("  ", info.name, ": ", describe(info)));
}

void print_operators(const std::map<std::string, int64_t>& counts) {
  std::vector<std::pair<std::string, int64_t>> operators(counts.begin(), counts.end());
  std::ranges::stable_sort(operators, {}, [](const auto& entry) { return -entry.second; });
  int64_t total = 0;
  for (const auto& [name, count] : operators) total += count;
  print(concat("operators: ", total));
  for (const auto& [name, count] : operators) print(concat(std::setw(6), count, "  ", name));
}

}  // namespace

void inspect(const Options& options) {
  const Model model = open_model(options);
  // A session packs the weights, so one is opened only for options that it must judge.
  const bool is_plain = options.backend == "cpu" && options.precision == "fp32";
  const bool uses_halves = !is_plain && open_session(model, options).precision() == "fp16";
  const Ports ports(model, options);
  std::vector<Shape> shapes;
  bool is_open = false;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!options.shapes.empty()) shapes.push_back(smallest_shape(ports[i]));
    is_open |= has_open_dimensions(ports[i]);
  }
  const ModelSummary summary = model.summary(shapes);

  print(concat("format: ", summary.format));
  for (const std::string& name : model.signatures()) print(concat("signature: ", name));
  print_tensors("inputs:", model.inputs());
  print_tensors("outputs:", model.outputs());
  print_operators(summary.operators);
  print(concat("parameters: ", grouped(summary.parameters)));
  if (summary.multiply_adds) {
    print(concat("multiply-adds: ", grouped(*summary.multiply_adds),
                 is_open ? " (with 1 for each open dimension; --shape sets them)" : ""));
  } else {
    print(concat("multiply-adds: unknown (",
                 is_open ? "--shape sets the open dimensions" : "they depend on the data", ")"));
  }
  if (options.precision == "fp16") {
    print(uses_halves
              ? "precision: fp16"
              : "precision: fp16 has no effect, as this backend has no half-precision arithmetic "
                "here");
  }
}

}  // namespace falconet::cli
