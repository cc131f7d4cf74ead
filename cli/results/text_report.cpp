// The result of `run` as text.

#include <iomanip>

#include "message.hpp"
#include "results/report.hpp"

namespace falconet::cli {
namespace {

constexpr size_t max_listed_values = 10;

std::string summary_of(const std::vector<double>& values) {
  if (values.empty()) return "empty";
  if (values.size() <= max_listed_values) {
    std::string list;
    for (const double value : values) list += concat(list.empty() ? "" : " ", value);
    return list;
  }
  const auto [count, min, mean, max, place] = statistics_of(values);
  if (count == 0) return "all NaN";
  return concat("min ", min, ", mean ", mean, ", max ", max, " at ", place,
                count < values.size() ? concat(", ", values.size() - count, " NaN") : "");
}

void print_summary(const RunResult& result, size_t output) {
  const TensorInfo& info = result.infos[output];
  const Tensor& tensor = result.outputs[output];
  const char* reading = info.quantisation                    ? "dequantised: "
                        : tensor.dtype() == DType::complex64 ? "magnitudes: "
                                                             : "";
  print(concat(info.name, ": ", describe(tensor)));
  print(concat("  ", reading, summary_of(result.values(output))));
}

std::string class_name(size_t id, std::string_view label) {
  return label.empty() ? concat("class ", id) : concat(label, " (class ", id, ")");
}

std::string score_column(double score) {
  return concat(std::fixed, std::setprecision(4), std::setw(8), score, "  ");
}

void print_classes(const RunResult& result) {
  std::optional<size_t> item;
  for (const vision::Class& found : result.found->classes) {
    if (result.has_items() && found.item != item) print(concat("item ", found.item, ":"));
    item = found.item;
    print(score_column(found.score) + class_name(found.id, found.label));
  }
}

void print_segments(std::span<const vision::Class> segments) {
  for (const vision::Class& segment : segments) {
    print(concat(std::fixed, std::setprecision(2), std::setw(7), 100 * segment.score, "%  ",
                 class_name(segment.id, segment.label)));
  }
}

void print_objects(const RunResult& result) {
  const double threshold = result.found->threshold;
  for (const vision::Object& object : result.found->objects) {
    const auto [left, top, right, bottom] = result.edges_of(object.box);
    print(concat(
        score_column(object.score), class_name(object.class_id, object.label), " from (", left,
        ", ", top, ") to (", right, ", ", bottom, ")",
        object.mask ? concat(", covering ", counted(runs_of(*object.mask).area, "pixel")) : ""));
    for (size_t i = 0; i < object.keypoints.size(); ++i) {
      const auto [x, y] = result.position_of(object.keypoints[i]);
      print(concat("        ", score_column(object.keypoints[i].score), "keypoint ", i, " at (", x,
                   ", ", y, ")"));
    }
  }
  if (result.found->objects.empty()) {
    print(concat("no object scores ", threshold, " or more; --threshold sets that"));
  }
}

}  // namespace

void print_result(const RunResult& result) {
  if (result.found == nullptr) {
    for (size_t i = 0; i < result.outputs.size(); ++i) print_summary(result, i);
    return;
  }
  const vision::Results& found = *result.found;
  if (found.task == vision::Task::classes) return print_classes(result);
  if (found.task == vision::Task::segments) return print_segments(found.classes);
  if (found.task != vision::Task::picture) return print_objects(result);
  print(concat("a picture of ", found.picture.width, " x ", found.picture.height, " pixels, with ",
               counted(found.picture.channels, "channel")));
}

}  // namespace falconet::cli
