// `falconet profile`: times each step, and reports that as a table, JSON, a trace or a web page.

#include <algorithm>
#include <set>

#include "commands.hpp"
#include "debug/formatting.hpp"
#include "debug/reports.hpp"
#include "files/file.hpp"
#include "message.hpp"
#include "random_inputs.hpp"

namespace falconet::cli {
namespace {

std::string percent(double part, double whole, int digits) {
  return part > 0 && whole > 0 ? fixed(100 * part / whole, digits) + "%" : "-";
}

void print_steps(const ProfileReport& report) {
  std::vector<ProfileStep> steps = report.profile.steps;
  std::ranges::stable_sort(steps, std::greater(), &ProfileStep::seconds);
  const double total = report.steps_seconds();
  std::vector<std::vector<std::string>> rows{
      {"ms", "share", "calls", "GFLOP/s", "of peak", "moved", "backend", "kernel", "layers"}};
  for (const ProfileStep& step : steps) {
    const double rate = step.seconds > 0 ? step.flops / step.seconds : 0;
    rows.push_back({fixed(step.seconds * 1e3, total < 1e-3 ? 4 : 3),
                    percent(step.seconds, total, 1), concat(step.calls),
                    rate > 0 ? fixed(rate / 1e9, 1) : "-",
                    percent(rate, step.peak_flops_per_second, 0), size_text(step.bytes),
                    step.backend, step.kernel, join_shortened_names(step.layers)});
  }
  print_table(rows, 6);
}

void print_totals(const ProfileReport& report) {
  const Profile& profile = report.profile;
  print("");
  print(concat(counted(profile.steps.size(), "step"), " in ",
               fixed(report.steps_seconds() * 1e3, 3), " ms; unprofiled, a run takes ",
               fixed(profile.unprofiled_seconds * 1e3, 3), " ms (medians of ",
               counted(profile.runs, "run"), ", ", counted(report.threads, "thread"),
               report.precision == "fp32" ? "" : ", in " + report.precision, ")"));
  print(concat("planning took ", fixed(report.planning.seconds * 1e3, 3), " ms besides (",
               counted(report.planning.compiled, "plan"), " compiled, ", report.planning.derived,
               " derived)"));
  std::set<std::pair<std::string, double>> peaks;
  for (const ProfileStep& step : profile.steps) {
    if (step.peak_flops_per_second > 0) peaks.emplace(step.backend, step.peak_flops_per_second);
  }
  std::string line = "measured peaks: ";
  for (const auto& [backend, peak] : peaks) {
    line += concat(backend, " ", fixed(peak / 1e9, 1), " GFLOP/s, ");
  }
  print(concat(line, "main memory ", fixed(profile.peak_bytes_per_second / 1e9, 1), " GB/s"));
}

}  // namespace

double ProfileReport::steps_seconds() const {
  double total = 0;
  for (const ProfileStep& step : profile.steps) total += step.seconds;
  return total;
}

std::string to_html(const ProfileReport& report) {
  std::string page =
#include "profile_page.inc"
      ;
  // The JSON goes inside a <script> element. Escaping '<', which can occur only within its strings,
  // keeps a layer's name from closing that element.
  std::string data;
  for (const char letter : to_json(report)) data += letter == '<' ? "\\u003c" : std::string{letter};
  constexpr std::string_view marker = "PROFILE_AS_JSON";
  return page.replace(page.find(marker), marker.size(), data);
}

void profile(const Options& options) {
  check_report_path(options.html, options);
  check_report_path(options.trace, options);
  const Model model = open_model(options);
  Session session = open_session(model, options);
  const std::vector<Tensor> inputs = given_or_random_inputs(InputPorts(model, options), options);
  const ProfileReport report{options.model,
                             options.backend,
                             std::string(session.precision()),
                             session.threads(),
                             falconet::profile(session, inputs, options.runs),
                             session.planning()};
  if (!options.html.empty()) write_file(options.html, to_html(report));
  if (!options.trace.empty()) write_file(options.trace, to_trace(report));
  if (options.json) return print_json(to_json(report));
  print_steps(report);
  print_totals(report);
}

}  // namespace falconet::cli
