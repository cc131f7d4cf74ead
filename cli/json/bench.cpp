// The report of `bench` as JSON.

#include "bench_report.hpp"
#include "json/json.hpp"

namespace falconet::cli {
namespace {

Json bench_input_json(const BenchInput& input) {
  Json json = object_of({{"name", input.name}, {"shape", input.shape}});
  if (!input.ranges.empty()) {
    json["ranges"] = array_of(input.ranges, [](const ExtentRange& range) {
      return object_of({{"first", range.first}, {"last", range.last}, {"step", range.step}});
    });
  }
  return json;
}

Json run_times_json(const RunTimes& times) {
  if (times.runs == 0) return nullptr;
  return object_of({{"runs", times.runs},
                    {"median_ms", times.median_ms},
                    {"mean_ms", times.mean_ms},
                    {"p99_ms", times.p99_ms},
                    {"max_ms", times.max_ms}});
}

}  // namespace

std::string to_json(const BenchReport& report) {
  return indented(object_of({{"format_version", 1},
                             {"model", report.model},
                             {"backend", report.backend},
                             {"threads", report.threads},
                             {"inputs", array_of(report.inputs, bench_input_json)},
                             {"shapes", report.shapes},
                             {"load_ms", report.load_ms},
                             {"first_run_ms", report.first_run_ms},
                             {"runs", report.all.runs},
                             {"median_ms", report.all.median_ms},
                             {"mean_ms", report.all.mean_ms},
                             {"p99_ms", report.all.p99_ms},
                             {"max_ms", report.all.max_ms},
                             {"new_shapes", run_times_json(report.new_shapes)},
                             {"repeated_shapes", run_times_json(report.repeated_shapes)},
                             {"planning_ms", report.planning.seconds * 1e3},
                             {"first_run_planning_ms", report.first_run_planning_ms},
                             {"compiled_plans", report.planning.compiled},
                             {"derived_plans", report.planning.derived},
                             {"peak_memory_bytes", report.peak_memory_bytes}}));
}

}  // namespace falconet::cli
