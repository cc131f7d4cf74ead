#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace falconet::cli {

/// Whether published label files use this name for the class that stands for nothing.
bool is_background(std::string_view name);

/// A UTF-8 text file with a class's name on each line, perhaps after its number.
class Labels {
 public:
  explicit Labels(const std::string& path);
  /// From a file's contents. `path` says in messages where they came from.
  Labels(std::string path, std::string_view text);

  /// The same, but a number that starts a line is part of its name.
  static Labels literal(std::string path, std::string_view text);

  const std::string& path() const { return path_; }
  size_t size() const { return filled_.size(); }

  /// A name for each of a model's classes, or nothing if the file isn't for that many. It may have
  /// a leading "background" that the model lacks, and ImageNet's 1000 names serve 1001 classes.
  std::optional<std::vector<std::string>> for_classes(size_t count) const;

  /// The names by class number, for a model that doesn't show how many classes it has. Throws if
  /// that leaves the numbers in doubt.
  std::vector<std::string> by_number() const;

 private:
  std::string path_;
  /// The lines up to the last that isn't blank, and those of them that aren't blank.
  std::vector<std::string> lines_;
  std::vector<std::string> filled_;
  bool may_be_numbered_ = true;
};

}  // namespace falconet::cli
