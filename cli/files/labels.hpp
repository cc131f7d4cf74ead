#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace falconet::cli {

/// Whether this is one of the names that published label files give to the background class.
bool is_background(std::string_view name);

/// A UTF-8 text file with a class's name on each line, perhaps after its number.
class Labels {
 public:
  explicit Labels(const std::string& path);
  /// Parses a file's contents. `path` names their origin in messages.
  Labels(std::string path, std::string_view text);

  /// The same, but a number that starts a line is part of its name.
  static Labels literal(std::string path, std::string_view text);

  const std::string& path() const { return path_; }
  size_t size() const { return non_blank_lines_.size(); }

  /// Returns a name for each of a model's `count` classes, or nothing if the file doesn't suit that
  /// many. A leading "background" that the model lacks is dropped, and ImageNet's 1000 names gain
  /// one for a model of 1001 classes.
  std::optional<std::vector<std::string>> for_classes(size_t count) const;

  /// Returns the names by class index, for a model whose outputs don't reveal how many classes it
  /// has. Throws if blank lines make the indices ambiguous.
  std::vector<std::string> by_number() const;

 private:
  std::string path_;
  /// All lines but trailing blank ones, and the same without any blank lines.
  std::vector<std::string> lines_;
  std::vector<std::string> non_blank_lines_;
  bool may_be_numbered_ = true;
};

}  // namespace falconet::cli
