#include "train/classes.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "elements.hpp"
#include "files/labels.hpp"
#include "message.hpp"
#include "vision_options.hpp"

namespace falconet::cli {
namespace {

/// The class of each folder.
std::vector<int64_t> folder_classes(const Samples& samples, const std::vector<std::string>& names,
                                    size_t count) {
  std::vector<int64_t> by_name, by_number, by_order;
  std::vector<std::string> unknown;
  for (const std::string& folder : samples.classes) {
    const auto found = std::ranges::find(names, folder);
    if (found != names.end()) by_name.push_back(found - names.begin());
    if (found == names.end()) unknown.push_back(concat("'", folder, "'"));
    size_t number = 0;
    const auto [end, error] = std::from_chars(folder.data(), folder.data() + folder.size(), number);
    if (error == std::errc() && *end == '\0' && number < count)
      by_number.push_back(static_cast<int64_t>(number));
    by_order.push_back(std::ssize(by_order));
  }
  if (unknown.empty()) return by_name;
  if (by_number.size() == samples.classes.size()) return by_number;
  // If some names are the model's, the others are likelier misspelt than in the model's order.
  if (!by_name.empty() || (!names.empty() && samples.classes.size() != count)) {
    fail(samples.source,
         " has folders that aren't named after any of the model's classes: ", list_of(unknown),
         ". Rename them, or give the classes' names with --labels");
  }
  if (samples.classes.size() != count) {
    fail(samples.source, " has ", counted(samples.classes.size(), "class folder"),
         ", but the model has ", count, " classes without names: give those with --labels");
  }
  if (!names.empty()) {
    notice(
        concat("no folder is named after one of the model's classes, so they are taken in order: '",
               samples.classes[0], "' is '", names[0], "', and so on"));
  }
  return by_order;
}

}  // namespace

std::vector<std::string> class_names(const Options& options, const Model& model, size_t count) {
  if (options.labels.empty()) {
    const std::optional<Labels> own = vision::labels_of(model, vision_options(options));
    if (!own) return {};
    return own->for_classes(count > 0 ? count : own->size()).value_or(std::vector<std::string>());
  }
  const Labels labels = read_labels(options.labels);
  if (auto names = labels.for_classes(count > 0 ? count : labels.size())) return *names;
  fail(options.labels, " has ", counted(labels.size(), "label"), ", but there are ", count,
       " classes");
}

std::vector<int64_t> class_labels(const Samples& samples, const std::vector<std::string>& names,
                                  size_t count) {
  if (!samples.targets) return {};
  const std::vector<double> targets = real_values(samples.targets, {});
  std::vector<int64_t> labels;
  if (!samples.classes.empty()) {
    const std::vector<int64_t> classes = folder_classes(samples, names, count);
    for (const double folder : targets) labels.push_back(classes[static_cast<size_t>(folder)]);
  } else if (targets.size() == samples.size()) {
    if (std::ranges::any_of(targets, [](double target) { return target != std::floor(target); }))
      return {};
    for (const double target : targets) {
      if (target < 0 || target >= static_cast<double>(count)) {
        fail(samples.source, " has the label ", target, ", but the model's ", count,
             " classes are numbered from 0");
      }
      labels.push_back(static_cast<int64_t>(target));
    }
  } else if (targets.size() == samples.size() * count) {
    for (size_t start = 0; start < targets.size(); start += count) {
      const auto row = std::span(targets).subspan(start, count);
      labels.push_back(std::ranges::max_element(row) - row.begin());
    }
  }
  return labels;
}

}  // namespace falconet::cli
