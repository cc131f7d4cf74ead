// `falconet profile`: times each step, and reports that as a table, JSON, a trace or a web page.

#include <algorithm>
#include <map>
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

/// Without `--all-steps`, each table has at most this many rows.
constexpr size_t most_listed_rows = 20;

std::string milliseconds(double seconds, double total) {
  return fixed(seconds * 1e3, total < 1e-3 ? 4 : 3);
}

/// Sorts the slowest first, and takes away those that aren't listed. Returns a line about them, or
/// nothing if there are none.
std::string keep_slowest(std::vector<ProfileStep>& rows, std::string_view noun, double total,
                         bool keeps_all) {
  std::ranges::stable_sort(rows, std::greater(), &ProfileStep::seconds);
  if (keeps_all || rows.size() <= most_listed_rows) return {};
  const size_t others = rows.size() - most_listed_rows;
  double seconds = 0;
  for (; rows.size() > most_listed_rows; rows.pop_back()) seconds += rows.back().seconds;
  return concat("and ", counted(others, concat("more ", noun)), " in ",
                milliseconds(seconds, total), " ms (", percent(seconds, total, 1),
                "); --all-steps lists all");
}

void print_steps(const ProfileReport& report, bool lists_all) {
  std::vector<ProfileStep> steps = report.profile.steps;
  const double total = report.steps_seconds();
  const std::string rest = keep_slowest(steps, "step", total, lists_all);
  std::vector<std::vector<std::string>> rows{
      {"ms", "share", "calls", "GFLOP/s", "of peak", "moved", "backend", "kernel", "layers"}};
  for (const ProfileStep& step : steps) {
    const double rate = step.seconds > 0 ? step.flops / step.seconds : 0;
    rows.push_back({milliseconds(step.seconds, total), percent(step.seconds, total, 1),
                    concat(step.calls), rate > 0 ? fixed(rate / 1e9, 1) : "-",
                    percent(rate, step.peak_flops_per_second, 0), size_text(step.bytes),
                    step.backend, step.kernel, join_shortened_names(step.layers)});
  }
  print_table(rows, 6);
  if (!rest.empty()) print(rest);
}

void print_kernels(const ProfileReport& report, bool lists_all) {
  std::map<std::pair<std::string, std::string>, ProfileStep> by_name;
  for (const ProfileStep& step : report.profile.steps) {
    ProfileStep& sum = by_name[{step.backend, step.kernel}];
    sum.backend = step.backend;
    sum.kernel = step.kernel;
    sum.calls += step.calls;
    sum.seconds += step.seconds;
    sum.flops += step.flops;
    sum.bytes += step.bytes;
  }
  std::vector<ProfileStep> kernels;
  for (const auto& [name, sum] : by_name) kernels.push_back(sum);
  const double total = report.steps_seconds();
  const std::string rest = keep_slowest(kernels, "kernel", total, lists_all);
  std::vector<std::vector<std::string>> rows{
      {"ms", "share", "calls", "GFLOP/s", "moved", "backend", "total for kernel"}};
  for (const ProfileStep& sum : kernels) {
    rows.push_back(
        {milliseconds(sum.seconds, total), percent(sum.seconds, total, 1), concat(sum.calls),
         sum.flops > 0 && sum.seconds > 0 ? fixed(sum.flops / sum.seconds / 1e9, 1) : "-",
         size_text(sum.bytes), sum.backend, sum.kernel});
  }
  print("");
  print_table(rows, 5);
  if (!rest.empty()) print(rest);
}

void print_totals(const ProfileReport& report) {
  const Profile& profile = report.profile;
  print("");
  print(concat(counted(profile.steps.size(), "step"), " in ",
               fixed(report.steps_seconds() * 1e3, 3),
               " ms at their quickest; unprofiled, the median run takes ",
               fixed(profile.unprofiled_seconds * 1e3, 3), " ms (", counted(profile.runs, "run"),
               ", ", counted(report.threads, "thread"),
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
  if (profile.was_busy) {
    print(
        "the machine was busy, so long steps may be quicker than shown; stop other work, or add "
        "--runs");
  }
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
  print_steps(report, options.all_steps);
  print_kernels(report, options.all_steps);
  print_totals(report);
}

}  // namespace falconet::cli
