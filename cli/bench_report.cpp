#include "bench_report.hpp"

#include <iomanip>
#include <nlohmann/json.hpp>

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

std::string to_json(const BenchReport& report) {
  using Json = nlohmann::ordered_json;
  Json inputs = Json::array();
  for (const auto& [name, shape] : report.inputs)
    inputs.push_back({{"name", name}, {"shape", shape}});
  const Json object = {
      {"format_version", 1},
      {"model", report.model},
      {"backend", report.backend},
      {"threads", report.threads},
      {"inputs", inputs},
      {"load_ms", report.load_ms},
      {"first_run_ms", report.first_run_ms},
      {"runs", report.runs},
      {"median_ms", report.median_ms},
      {"p99_ms", report.p99_ms},
      {"max_ms", report.max_ms},
      {"peak_memory_bytes", report.peak_memory_bytes},
  };
  // Paths and tensor names need not be UTF-8, but JSON must.
  return object.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace falconet::cli
