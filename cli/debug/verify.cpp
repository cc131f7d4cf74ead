// `falconet verify`: reports the layers whose results differ from the reference backend's.

#include <algorithm>
#include <array>

#include "commands.hpp"
#include "debug/formatting.hpp"
#include "debug/reports.hpp"
#include "message.hpp"
#include "random_inputs.hpp"

namespace falconet::cli {
namespace {

bool is_fault(const Finding& finding) { return finding.kind != Finding::Kind::saturated; }

void print_findings(const Verification& verification) {
  for (const Finding& finding : verification.findings) {
    const std::string where =
        finding.backend.empty() ? "" : concat(" (", finding.backend, ": ", finding.kernel, ")");
    print(concat(is_fault(finding) ? "" : "warning: ", name_of(finding.kind), " in ",
                 join_names(finding.layers), where));
    print(concat("  ", finding.detail));
    if (finding.kind == Finding::Kind::overflow && verification.precision == "fp16") {
      print("  --keep-fp32 LAYER keeps a layer in float32");
    }
  }
}

void print_verdict(const Verification& verification) {
  for (const OutputError& output : verification.outputs) {
    print(concat("output ", join_names({output.name}), ": within ", output.largest_error,
                 " of the reference, whose largest magnitude is ", output.largest_magnitude));
  }
  std::string steps;
  for (const auto& [backend, count] : verification.steps) {
    steps += concat(steps.empty() ? "" : ", ", counted(count, "step"), " on ", backend);
  }
  print(concat("checked ", steps.empty() ? "no steps" : steps,
               verification.precision == "fp32" ? "" : ", in " + verification.precision));
  const auto first = std::ranges::find_if(verification.findings, is_fault);
  if (first == verification.findings.end()) return print("passed");
  print(concat("failed, first with ", name_of(first->kind), " in ",
               join_shortened_names(first->layers)));
}

}  // namespace

std::string_view name_of(Finding::Kind kind) {
  constexpr std::array names{"mismatch", "nan", "overflow", "saturated"};
  return names.at(static_cast<size_t>(kind));
}

bool verify(const Options& options) {
  const Model model = open_model(options);
  const std::vector<Tensor> inputs = given_or_random_inputs(InputPorts(model, options), options);
  const Verification verification =
      falconet::verify(model, inputs, session_options(model, options));
  if (options.inputs.empty() && !verification.findings.empty()) {
    notice("the inputs were random; give real ones with -i to judge NaN, overflow and saturation");
  }
  if (options.precision != verification.precision) {
    notice(options.precision + " wasn't checked, as this backend has no such arithmetic here");
  }
  if (options.json) {
    print_json(to_json(verification));
  } else {
    print_findings(verification);
    print_verdict(verification);
  }
  return verification.passed;
}

}  // namespace falconet::cli
