#pragma once

// What `falconet evaluate` has measured, and the three forms in which it says so.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "falconet/accuracy.hpp"

namespace falconet::cli {

/// How often a model gave each class for each label.
class Confusion {
 public:
  struct Cell {
    int64_t label = 0;
    int64_t given = 0;
    size_t count = 0;
  };

  explicit Confusion(const Classifications& answers);

  /// The classes that occur, as a label or as an answer, in order.
  const std::vector<int64_t>& classes() const { return classes_; }
  size_t count(int64_t label, int64_t given) const;
  size_t labelled(int64_t label) const { return totals_.at(label).first; }
  size_t given(int64_t answer) const { return totals_.at(answer).second; }

  /// The commonest mistakes first, and at most `most` of them.
  std::vector<Cell> mistakes(size_t most) const;

 private:
  std::vector<int64_t> classes_;
  std::map<std::pair<int64_t, int64_t>, size_t> counts_;
  /// How often each class is the label, and the answer.
  std::map<int64_t, std::pair<size_t, size_t>> totals_;
};

struct EvaluatedModel {
  std::string path;
  /// Empty unless it has an output of scores.
  Classifications answers;
};

/// How far one of the first model's outputs is from the second's, in real numbers.
struct OutputDifference {
  std::string name;
  /// The RMS of the difference, divided by the RMS of the second model's result.
  double relative_rms = 0;
  double largest = 0;
};

struct EvaluationReport {
  std::string data;
  size_t samples = 0;
  /// The path of each sample. It is empty if they are rows of an array.
  std::vector<std::string> files;
  /// The first model's. It is empty if they are unknown.
  std::vector<std::string> class_names;
  /// One, or two with --against.
  std::vector<EvaluatedModel> models;
  std::vector<OutputDifference> differences;

  bool has_labels() const { return models[0].answers.accuracy().has_value(); }
  std::optional<double> agreement() const {
    return models.size() > 1 ? models[0].answers.agreement(models[1].answers) : std::nullopt;
  }
  /// A class without a name has its number.
  std::string class_name(int64_t index) const;
};

/// "85.80%"
std::string percentage(double share);

void print_report(const EvaluationReport& report);
std::string to_json(const EvaluationReport& report);
std::string to_html(const EvaluationReport& report);

}  // namespace falconet::cli
