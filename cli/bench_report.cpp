#include "bench_report.hpp"

#include <iomanip>

#include "message.hpp"
#include "visible_text.hpp"

namespace falconet::cli {
namespace {

std::string summary_line(const RunTimes& times) {
  return concat(std::fixed, std::setprecision(3), "median ", times.median_ms, " ms, mean ",
                times.mean_ms, ", p99 ", times.p99_ms, ", maximum ", times.max_ms, " (",
                counted(times.runs, "run"), ")");
}

}  // namespace

std::string to_table(const BenchReport& report) {
  std::ostringstream table;
  const auto row = [&](const char* title) -> std::ostream& {
    return table << (table.tellp() > 0 ? "\n" : "") << std::left << std::setw(13) << title;
  };
  row("model") << visible(report.model);
  row("backend") << report.backend << ", " << counted(report.threads, "thread");
  for (const auto& [name, shape, ranges] : report.inputs) {
    row("input") << visible(name) << " " << (ranges.empty() ? describe(shape) : describe(ranges));
  }
  table << std::fixed << std::setprecision(3);
  row("load") << report.load_ms << " ms";
  row("first run") << report.first_run_ms << " ms";
  if (report.shapes == 1) {
    row("median") << report.all.median_ms << " ms (" << counted(report.all.runs, "run") << ")";
    row("p99") << report.all.p99_ms << " ms";
    row("maximum") << report.all.max_ms << " ms";
  } else {
    row("new shapes") << summary_line(report.new_shapes);
    row("repeated") << (report.repeated_shapes.runs > 0
                            ? summary_line(report.repeated_shapes)
                            : concat("none, as there are ", report.shapes,
                                     " shapes: raise --seconds or --runs"));
  }
  row("planning") << report.planning.seconds * 1e3 << " ms, " << report.first_run_planning_ms
                  << " of them in the first run (" << counted(report.planning.compiled, "plan")
                  << " compiled, " << report.planning.derived << " derived)";
  row("peak memory") << std::setprecision(1)
                     << static_cast<double>(report.peak_memory_bytes) / (1 << 20) << " MiB";
  return table.str();
}

}  // namespace falconet::cli
