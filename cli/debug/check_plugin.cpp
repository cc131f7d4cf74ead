// `falconet check-plugin`: holds a plug-in against the reference backend, on small models.

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <iostream>

#include "commands.hpp"
#include "debug/plugin_cases.hpp"
#include "elements.hpp"
#include "message.hpp"

namespace falconet::cli {
namespace {

constexpr DType checked_dtypes[] = {DType::float32, DType::float16, DType::int8, DType::uint8,
                                    DType::int16};

bool has_claimed_layer(const std::vector<StagePlan>& stages) {
  return std::ranges::any_of(stages.front().nodes, [](const StagePlan::Node& node) {
    return !node.backend.empty() && node.backend != "cpu" && node.backend != "reference";
  });
}

/// `verify` runs each program once. This runs the model a second time, with other inputs in other
/// buffers. Layers may each round their own way, so it looks only for gross errors.
std::string fault_in_second_run(const Model& model, CaseBuilder& builder,
                                const SessionOptions& settings) {
  constexpr double allowed_share = 0.05;
  Session session(model, settings);
  const std::vector<Tensor> first_inputs = builder.random_inputs();
  const std::vector<Tensor> first_outputs = session.run(first_inputs);
  const std::vector<Tensor> inputs = builder.random_inputs();
  const std::vector<Tensor> found = session.run(inputs);
  const std::vector<Tensor> wanted = Session(model, {.backend = "reference"}).run(inputs);
  for (size_t i = 0; i < found.size(); ++i) {
    const TensorInfo& info = model.outputs()[i];
    const std::vector<double> ours = real_values(found[i], info.quantisation);
    const std::vector<double> theirs = real_values(wanted[i], info.quantisation);
    const auto [least, most] = std::ranges::minmax(theirs);
    const double allowance =
        allowed_share * (most - least) + (info.quantisation ? info.quantisation->scales[0] : 0);
    for (size_t at = 0; at < ours.size(); ++at) {
      if (std::abs(ours[at] - theirs[at]) <= allowance) continue;
      return concat("in a second run, element ", at, " of '", info.name, "' is ", ours[at],
                    ", but the reference gives ", theirs[at]);
    }
  }
  return "";
}

/// What went wrong, which is "" for a pass. There is no result if the plug-in claims no layer.
std::optional<std::string> fault_in_case(const PluginCase& sample, DType dtype,
                                         const SessionOptions& settings) {
  CaseBuilder builder(dtype);
  builder.output("y", sample.build(builder));
  const Model model = builder.build();
  const std::vector<Tensor> inputs = builder.random_inputs();
  try {
    if (!has_claimed_layer(falconet::inspect(model, inputs, settings))) return std::nullopt;
    for (const Finding& finding : falconet::verify(model, inputs, settings).findings) {
      if (finding.kind != Finding::Kind::saturated)
        return concat(finding.backend, ": ", finding.kernel, ": ", finding.detail);
    }
    return fault_in_second_run(model, builder, settings);
  } catch (const Error& error) {
    return error.what();
  }
}

std::string case_row(std::string_view name, const std::vector<std::string_view>& cells) {
  std::string line = concat(std::left, std::setw(24), name);
  for (const std::string_view cell : cells) line += concat(std::setw(9), cell);
  return line;
}

}  // namespace

bool check_plugin(const Options& options) {
  const SessionOptions settings{
      .backend = options.backend, .threads = 1, .precision = options.precision};
  // A plug-in that can't start is one error, and not a failure of each case.
  Builder empty;
  empty.output("x", empty.input("x", DType::float32, {1}));
  const Session trial(empty.build(), settings);

  std::vector<std::string_view> cells;
  for (const DType dtype : checked_dtypes) cells.push_back(name_of(dtype));
  print(case_row("", cells));
  std::vector<std::string> faults;
  size_t passed = 0;
  size_t unclaimed = 0;
  for (const PluginCase& sample : plugin_cases()) {
    cells.clear();
    for (const DType dtype : checked_dtypes) {
      const std::optional<std::string> fault = fault_in_case(sample, dtype, settings);
      cells.emplace_back(!fault ? "-" : fault->empty() ? "ok" : "FAILED");
      if (!fault) {
        ++unclaimed;
      } else if (fault->empty()) {
        ++passed;
      } else {
        faults.push_back(concat(sample.name, " in ", name_of(dtype), ": ", *fault));
      }
    }
    print(case_row(sample.name, cells));
    // If the plug-in crashes, the last row shows how far it got.
    std::cout.flush();
  }
  for (const std::string& fault : faults) print(fault);
  print(concat(passed, " passed, ", faults.size(), " failed, ", unclaimed, " not claimed"));
  return faults.empty() && passed > 0;
}

}  // namespace falconet::cli
