// The reports of `profile`, `verify` and `inspect` as JSON, and the profile as a trace.

#include "debug/reports.hpp"
#include "json/json.hpp"

namespace falconet::cli {
namespace {

/// Raise this when a key is removed or changes its meaning. Adding a key doesn't need a new
/// version.
constexpr int format_version = 1;

/// a / b, or null where either figure is unknown.
Json quotient(double a, double b) { return a > 0 && b > 0 ? Json(a / b) : Json(); }

Json step_json(const ProfileStep& step) {
  return object_of(
      {{"layers", step.layers},
       {"backend", step.backend},
       {"kernel", step.kernel},
       {"dtype", falconet::name_of(step.dtype)},
       {"shape", step.shape},
       {"calls", step.calls},
       {"ms", step.seconds * 1e3},
       {"flops", step.flops},
       {"bytes", step.bytes},
       {"gflops", quotient(step.flops / 1e9, step.seconds)},
       {"peak_gflops", quotient(step.peak_flops_per_second, 1e9)},
       {"share_of_peak", quotient(step.flops, step.seconds * step.peak_flops_per_second)}});
}

Json port_json(const TensorInfo& info) {
  Json json = object_of({{"name", info.name},
                         {"dtype", falconet::name_of(info.dtype)},
                         {"shape", info.shape ? Json(*info.shape) : Json()},
                         {"quantisation", nullptr},
                         {"dimension_names", info.dimension_names}});
  if (const auto& quantisation = info.quantisation) {
    json["quantisation"] = object_of({{"scales", quantisation->scales},
                                      {"zero_points", quantisation->zero_points},
                                      {"axis", quantisation->axis}});
  }
  return json;
}

Json stage_json(const StagePlan& stage) {
  const auto value_json = [](const StagePlan::Value& value) -> Json {
    return object_of({{"dtype", falconet::name_of(value.dtype)},
                      {"shape", value.shape},
                      {"constant", value.is_constant}});
  };
  const auto node_json = [](const StagePlan::Node& node) -> Json {
    return object_of({{"operation", node.operation},
                      {"attributes", node.attributes},
                      {"layers", node.layers},
                      {"inputs", node.inputs},
                      {"outputs", node.outputs},
                      {"backend", node.backend.empty() ? Json() : Json(node.backend)},
                      {"refusals", node.refusals}});
  };
  const auto planned_json = [](const StagePlan::Step& step) -> Json {
    return object_of({{"layers", step.layers},
                      {"backend", step.backend},
                      {"kernel", step.kernel},
                      {"weight_format", step.weight_format},
                      {"weight_bytes", step.weight_bytes}});
  };
  return object_of({{"values", array_of(stage.values, value_json)},
                    {"inputs", stage.inputs},
                    {"outputs", stage.outputs},
                    {"nodes", array_of(stage.nodes, node_json)},
                    {"steps", array_of(stage.steps, planned_json)}});
}

}  // namespace

std::string to_json(const ProfileReport& report) {
  const Profile& profile = report.profile;
  const auto event_json = [](const ProfileEvent& event) -> Json {
    return object_of(
        {{"step", event.step}, {"start_ms", event.start * 1e3}, {"ms", event.seconds * 1e3}});
  };
  return indented(object_of({{"format_version", format_version},
                             {"model", report.model},
                             {"backend", report.backend},
                             {"precision", report.precision},
                             {"threads", report.threads},
                             {"runs", profile.runs},
                             {"steps_ms", report.steps_seconds() * 1e3},
                             {"unprofiled_ms", profile.unprofiled_seconds * 1e3},
                             {"was_busy", profile.was_busy},
                             {"planning_ms", report.planning.seconds * 1e3},
                             {"compiled_plans", report.planning.compiled},
                             {"derived_plans", report.planning.derived},
                             {"peak_gbytes_per_second", profile.peak_bytes_per_second / 1e9},
                             {"steps", array_of(profile.steps, step_json)},
                             {"timeline", array_of(profile.timeline, event_json)}}));
}

std::string to_trace(const ProfileReport& report) {
  Json events = Json::array();
  const auto add_name = [&](const char* kind, size_t track, const std::string& name) {
    events.push_back(object_of({{"name", kind},
                                {"ph", "M"},
                                {"pid", 1},
                                {"tid", track},
                                {"args", object_of({{"name", name}})}}));
  };
  add_name("process_name", 1, report.model);
  // A GPU works while the host waits, so each backend gets a track of its own, shown as a thread.
  std::map<std::string, size_t> tracks;
  for (const ProfileEvent& event : report.profile.timeline) {
    const ProfileStep& step = report.profile.steps[event.step];
    const auto [track, is_new] = tracks.try_emplace(step.backend, tracks.size() + 1);
    if (is_new) add_name("thread_name", track->second, step.backend);
    events.push_back(
        object_of({{"name", step.layers.empty() ? step.kernel : step.layers.front()},
                   {"cat", step.backend},
                   {"ph", "X"},
                   {"ts", event.start * 1e6},
                   {"dur", event.seconds * 1e6},
                   {"pid", 1},
                   {"tid", track->second},
                   {"args", object_of({{"layers", step.layers}, {"kernel", step.kernel}})}}));
  }
  return one_line(object_of({{"traceEvents", std::move(events)}, {"displayTimeUnit", "ns"}}));
}

std::string to_json(const Verification& verification) {
  const auto finding_json = [](const Finding& finding) -> Json {
    return object_of({{"kind", name_of(finding.kind)},
                      {"layers", finding.layers},
                      {"backend", finding.backend},
                      {"kernel", finding.kernel},
                      {"detail", finding.detail}});
  };
  const auto output_json = [](const OutputError& output) -> Json {
    return object_of({{"name", output.name},
                      {"largest_error", output.largest_error},
                      {"largest_magnitude", output.largest_magnitude}});
  };
  return indented(object_of({{"format_version", format_version},
                             {"passed", verification.passed},
                             {"precision", verification.precision},
                             {"steps", verification.steps},
                             {"findings", array_of(verification.findings, finding_json)},
                             {"outputs", array_of(verification.outputs, output_json)}}));
}

std::string to_json(const InspectReport& report) {
  const ModelSummary& summary = report.summary;
  const Json memory = object_of({{"weight_bytes", report.total(&StagePlan::weight_bytes)},
                                 {"arena_bytes", report.largest(&StagePlan::arena_bytes)},
                                 {"scratch_bytes", report.largest(&StagePlan::scratch_bytes)},
                                 {"device_bytes", report.total(&StagePlan::device_bytes)}});
  return indented(
      object_of({{"format_version", format_version},
                 {"format", summary.format},
                 {"signatures", report.model.signatures()},
                 {"inputs", array_of(report.model.inputs(), port_json)},
                 {"optional_inputs", array_of(report.model.optional_inputs(), port_json)},
                 {"outputs", array_of(report.model.outputs(), port_json)},
                 {"operators", summary.operators},
                 {"unsupported", summary.unsupported},
                 {"parameters", summary.parameters},
                 {"multiply_adds", summary.multiply_adds ? Json(*summary.multiply_adds) : Json()},
                 {"precision", report.precision},
                 {"memory", report.planning_error.empty() ? memory : Json()},
                 {"stages", array_of(report.stages, stage_json)}}));
}

}  // namespace falconet::cli
