// The confusion matrix, and the report as text.

#include "evaluate/report.hpp"

#include <algorithm>
#include <iomanip>

#include "debug/formatting.hpp"
#include "message.hpp"
#include "visible_text.hpp"

namespace falconet::cli {
namespace {

using TextRows = std::vector<std::vector<std::string>>;

/// A matrix of more classes wouldn't fit a terminal.
constexpr size_t most_printed_classes = 20;
constexpr size_t most_printed_mistakes = 10;

void print_matrix(const EvaluationReport& report, const Confusion& confusion) {
  TextRows rows(1);
  for (const int64_t given : confusion.classes()) rows[0].push_back(concat(given));
  rows[0].insert(rows[0].end(), {"right", "label"});
  for (const int64_t label : confusion.classes()) {
    std::vector<std::string>& row = rows.emplace_back();
    for (const int64_t given : confusion.classes())
      row.push_back(concat(confusion.count(label, given)));
    const auto total = static_cast<double>(confusion.labelled(label));
    row.push_back(total > 0 ? percentage(static_cast<double>(confusion.count(label, label)) / total)
                            : "-");
    const std::string name = report.class_name(label);
    row.push_back(name == concat(label) ? name : concat(label, " ", visible(name)));
  }
  print_table(rows, confusion.classes().size() + 1);
}

void print_confusion(const EvaluationReport& report, const EvaluatedModel& model) {
  const Confusion confusion(model.answers);
  print("");
  if (confusion.classes().size() <= most_printed_classes) {
    print(concat("confusion matrix of ", model.path,
                 ": a row for each label, a column for each answer"));
    return print_matrix(report, confusion);
  }
  print(concat("commonest mistakes of ", model.path, " (--json and --html have more)"));
  TextRows rows{{"count", "label", "answer"}};
  for (const auto& [label, given, count] : confusion.mistakes(most_printed_mistakes))
    rows.push_back(
        {concat(count), visible(report.class_name(label)), visible(report.class_name(given))});
  print_table(rows, 1);
}

void print_comparison(const EvaluationReport& report) {
  if (const std::optional<double> agreement = report.agreement())
    print(concat("agreement: the two models give the same top class for ", percentage(*agreement)));
  if (report.differences.empty()) return;
  TextRows rows{{"relative RMS difference", "largest", "output"}};
  for (const auto& [name, relative_rms, largest] : report.differences) {
    rows.push_back({concat(std::setprecision(3), relative_rms),
                    concat(std::setprecision(3), largest), visible(name)});
  }
  print_table(rows, 2);
}

}  // namespace

Confusion::Confusion(const Classifications& answers) {
  for (size_t i = 0; i < answers.size(); ++i) {
    const std::optional<int64_t> label = answers.label(i);
    if (!label) continue;
    ++counts_[{*label, answers.top_class(i)}];
    ++totals_[*label].first;
    ++totals_[answers.top_class(i)].second;
  }
  for (const auto& [index, totals] : totals_) classes_.push_back(index);
}

size_t Confusion::count(int64_t label, int64_t given) const {
  const auto found = counts_.find({label, given});
  return found == counts_.end() ? 0 : found->second;
}

std::vector<Confusion::Cell> Confusion::mistakes(size_t most) const {
  std::vector<Cell> cells;
  for (const auto& [place, count] : counts_) {
    if (place.first != place.second) cells.push_back({place.first, place.second, count});
  }
  std::ranges::stable_sort(cells, std::greater(), &Cell::count);
  cells.resize(std::min(cells.size(), most));
  return cells;
}

std::string EvaluationReport::class_name(int64_t index) const {
  return index < std::ssize(class_names) && !class_names[index].empty() ? class_names[index]
                                                                        : concat(index);
}

std::string percentage(double share) { return fixed(100 * share, 2) + "%"; }

void print_report(const EvaluationReport& report) {
  print(concat(counted(report.samples, "sample"), " of ", report.data));
  if (report.has_labels()) {
    TextRows rows{{"top-1", "top-5", "model"}};
    for (const auto& [path, answers] : report.models)
      rows.push_back(
          {percentage(*answers.accuracy(1)), percentage(*answers.accuracy(5)), visible(path)});
    print_table(rows, 2);
  }
  print_comparison(report);
  if (report.has_labels()) print_confusion(report, report.models[0]);
}

}  // namespace falconet::cli
