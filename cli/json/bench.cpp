// The report of `bench` as JSON.

#include "bench_report.hpp"
#include "json/json.hpp"

namespace falconet::cli {

std::string to_json(const BenchReport& report) {
  Json inputs = Json::array();
  for (const auto& [name, shape] : report.inputs)
    inputs.push_back(object_of({{"name", name}, {"shape", shape}}));
  return indented(object_of({{"format_version", 1},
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
                             {"peak_memory_bytes", report.peak_memory_bytes}}));
}

}  // namespace falconet::cli
