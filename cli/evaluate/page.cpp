// The report as an HTML page, which has no script and loads nothing.

#include <algorithm>
#include <iomanip>

#include "evaluate/report.hpp"
#include "message.hpp"
#include "visible_text.hpp"

namespace falconet::cli {
namespace {

constexpr size_t most_drawn_classes = 60;
constexpr size_t most_listed_rows = 100;

constexpr std::string_view page_start = R"(<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Falconet evaluation</title>
<style>
  :root { color-scheme: light dark; }
  body { font: 14px/1.4 system-ui, sans-serif; max-width: 1240px; margin: 0 auto; padding: 16px 24px; }
  h1 { font-size: 20px; margin: 0; overflow-wrap: anywhere; }
  h2 { font-size: 15px; margin: 24px 0 4px; overflow-wrap: anywhere; }
  p { margin: 4px 0; opacity: 0.75; overflow-wrap: anywhere; }
  div { overflow-x: auto; }
  table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
  th, td { padding: 3px 10px; text-align: right; border-bottom: 1px solid #8884; }
  .name { text-align: left; max-width: 480px; overflow-wrap: anywhere; }
  .matrix th { font-weight: normal; white-space: nowrap; }
  .matrix td { text-align: center; min-width: 24px; padding: 5px 6px; border: 1px solid #8884; }
  .matrix .answer { vertical-align: bottom; text-align: center; padding: 4px 0; }
  .answer span { writing-mode: vertical-rl; transform: rotate(180deg); }
  .matrix td.total { text-align: right; border: none; padding-left: 16px; }
</style>
</head>
<body>
)";

/// Names come from files that anyone may have written.
std::string as_html(std::string_view name) {
  std::string html;
  for (const char letter : visible(name)) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    html += is_markup ? concat("&#", int{letter}, ";") : std::string{letter};
  }
  return html;
}

/// The first row is the heading. The first `names` columns are text, and the others numbers.
std::string html_table(const std::vector<std::vector<std::string>>& rows, size_t names) {
  std::string html = "<table>\n";
  for (const std::vector<std::string>& row : rows) {
    const char* tag = &row == rows.data() ? "th" : "td";
    html += "<tr>";
    for (size_t i = 0; i < row.size(); ++i)
      html += concat("<", tag, i < names ? " class=name>" : ">", as_html(row[i]), "</", tag, ">");
    html += "</tr>\n";
  }
  return html + "</table>\n";
}

std::string share_of(size_t part, size_t whole) {
  return whole == 0 ? "-" : percentage(static_cast<double>(part) / static_cast<double>(whole));
}

std::string html_matrix(const EvaluationReport& report, const Confusion& confusion) {
  std::string html =
      "<p>A row for each label, and a column for each answer.</p>\n<div><table "
      "class=matrix>\n<tr><th></th>";
  for (const int64_t given : confusion.classes())
    html += concat("<th class=answer><span>", as_html(report.class_name(given)), "</span></th>");
  html += "<th>Recall</th><th>Precision</th></tr>\n";
  for (const int64_t label : confusion.classes()) {
    html += concat("<tr><th>", as_html(report.class_name(label)), "</th>");
    const size_t total = confusion.labelled(label), right = confusion.count(label, label);
    for (const int64_t given : confusion.classes()) {
      const size_t count = confusion.count(label, given);
      if (count == 0) {
        html += "<td></td>";
        continue;
      }
      html += concat("<td style='background:rgb(", label == given ? "47 163 128" : "222 80 70", "/",
                     12 + 68 * count / total, "%)'>", count, "</td>");
    }
    html += concat("<td class=total>", share_of(right, total), "</td><td class=total>",
                   share_of(right, confusion.given(label)), "</td></tr>\n");
  }
  return html + "</table></div>\n";
}

std::string html_confusion(const EvaluationReport& report, const EvaluatedModel& model) {
  const Confusion confusion(model.answers);
  if (confusion.classes().size() <= most_drawn_classes) {
    return concat("<h2>Confusion matrix of ", as_html(model.path), "</h2>\n",
                  html_matrix(report, confusion));
  }
  std::vector<std::vector<std::string>> rows{{"Label", "Answer", "Count"}};
  for (const auto& [label, given, count] : confusion.mistakes(most_listed_rows))
    rows.push_back({report.class_name(label), report.class_name(given), concat(count)});
  return concat("<h2>Commonest mistakes of ", as_html(model.path), "</h2>\n", html_table(rows, 2));
}

/// The samples for which a label and the models' answers aren't all the same.
std::string html_samples(const EvaluationReport& report) {
  std::vector<std::vector<std::string>> rows{{"Sample"}};
  if (report.has_labels()) rows[0].emplace_back("Label");
  for (const EvaluatedModel& model : report.models) rows[0].push_back(model.path);
  size_t total = 0;
  for (size_t i = 0; i < report.samples; ++i) {
    std::vector<int64_t> classes;
    if (const auto label = report.models[0].answers.label(i)) classes.push_back(*label);
    for (const EvaluatedModel& model : report.models) classes.push_back(model.answers.top_class(i));
    if (std::ranges::count(classes, classes[0]) == std::ssize(classes) ||
        ++total > most_listed_rows)
      continue;
    rows.push_back({report.files.empty() ? concat(i) : report.files[i]});
    for (const int64_t index : classes) rows.back().push_back(report.class_name(index));
  }
  if (total == 0) return {};
  return concat("<h2>Samples that ",
                report.has_labels() ? "are misclassified" : "the models disagree on", "</h2>\n",
                total > most_listed_rows
                    ? concat("<p>The first ", most_listed_rows, " of ", total, ".</p>\n")
                    : "",
                html_table(rows, rows[0].size()));
}

std::string html_comparison(const EvaluationReport& report) {
  std::string html = concat("<h2>Against ", as_html(report.models[1].path), "</h2>\n");
  if (const std::optional<double> agreement = report.agreement())
    html +=
        concat("<p>The two models give the same top class for ", percentage(*agreement), ".</p>\n");
  std::vector<std::vector<std::string>> rows{
      {"Output", "Relative RMS difference", "Largest difference"}};
  for (const auto& [name, relative_rms, largest] : report.differences)
    rows.push_back(
        {name, concat(std::setprecision(3), relative_rms), concat(std::setprecision(3), largest)});
  return rows.size() > 1 ? html + html_table(rows, 1) : html;
}

}  // namespace

std::string to_html(const EvaluationReport& report) {
  std::string html =
      concat(page_start, "<h1>", as_html(report.models[0].path), "</h1>\n<p>",
             counted(report.samples, "sample"), " of ", as_html(report.data), "</p>\n");
  if (report.has_labels()) {
    std::vector<std::vector<std::string>> rows{{"Model", "Top-1", "Top-5"}};
    for (const auto& [path, answers] : report.models)
      rows.push_back({path, percentage(*answers.accuracy(1)), percentage(*answers.accuracy(5))});
    html += "<h2>Accuracy</h2>\n" + html_table(rows, 1);
  }
  if (report.models.size() > 1) html += html_comparison(report);
  for (const EvaluatedModel& model : report.models) {
    if (report.has_labels()) html += html_confusion(report, model);
  }
  if (report.has_labels() || report.agreement()) html += html_samples(report);
  return html + "</body>\n</html>\n";
}

}  // namespace falconet::cli
