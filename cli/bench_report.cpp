#include "bench_report.hpp"

#include <iomanip>

#include "message.hpp"
#include "visible_text.hpp"

namespace falconet::cli {

std::string to_table(const BenchReport& report) {
  std::ostringstream table;
  const auto row = [&](const char* title) -> std::ostream& {
    return table << (table.tellp() > 0 ? "\n" : "") << std::left << std::setw(13) << title;
  };
  row("model") << visible(report.model);
  row("backend") << report.backend << ", " << counted(report.threads, "thread");
  for (const auto& [name, shape] : report.inputs)
    row("input") << visible(name) << " " << describe(shape);
  table << std::fixed << std::setprecision(3);
  row("load") << report.load_ms << " ms";
  row("first run") << report.first_run_ms << " ms";
  row("median") << report.median_ms << " ms (" << counted(report.runs, "run") << ")";
  row("p99") << report.p99_ms << " ms";
  row("maximum") << report.max_ms << " ms";
  row("peak memory") << std::setprecision(1)
                     << static_cast<double>(report.peak_memory_bytes) / (1 << 20) << " MiB";
  return table.str();
}

}  // namespace falconet::cli
