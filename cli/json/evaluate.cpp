// The report of `evaluate` as JSON.

#include "evaluate/report.hpp"
#include "json/json.hpp"

namespace falconet::cli {
namespace {

/// A dense matrix of more classes would take hundreds of megabytes.
constexpr size_t most_classes_in_json = 2000;

Json share_json(std::optional<double> share) { return share ? Json(*share) : Json(); }

Json confusion_json(const EvaluationReport& report, const Confusion& confusion) {
  const std::vector<int64_t>& classes = confusion.classes();
  const auto row = [&](int64_t label) {
    return array_of(classes, [&](int64_t given) { return confusion.count(label, given); });
  };
  const auto described = [&](int64_t index) {
    return object_of({{"index", index},
                      {"name", report.class_name(index)},
                      {"samples", confusion.labelled(index)},
                      {"answers", confusion.given(index)},
                      {"right", confusion.count(index, index)}});
  };
  return object_of(
      {{"classes", array_of(classes, described)},
       {"matrix", classes.size() <= most_classes_in_json ? array_of(classes, row) : Json()}});
}

Json evaluated_json(const EvaluationReport& report, const EvaluatedModel& model) {
  return object_of(
      {{"model", model.path},
       {"top1", share_json(model.answers.accuracy(1))},
       {"top5", share_json(model.answers.accuracy(5))},
       {"confusion",
        report.has_labels() ? confusion_json(report, Confusion(model.answers)) : Json()}});
}

}  // namespace

std::string to_json(const EvaluationReport& report) {
  Json json =
      object_of({{"format_version", 1}, {"data", report.data}, {"samples", report.samples}});
  json.update(evaluated_json(report, report.models[0]));
  if (report.models.size() == 1) return one_line(json);
  json["against"] = evaluated_json(report, report.models[1]);
  json["agreement"] = share_json(report.agreement());
  json["outputs"] = array_of(report.differences, [](const OutputDifference& output) {
    return object_of({{"name", output.name},
                      {"relative_rms", output.relative_rms},
                      {"largest", output.largest}});
  });
  return one_line(json);
}

}  // namespace falconet::cli
