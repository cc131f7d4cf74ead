// Reads label files, and fits their names to a model's classes.

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.hpp"
#include "falconet/vision.hpp"

namespace falconet::vision {
namespace {

using Names = std::vector<std::string>;

constexpr std::string_view empty_cells = " \t,;\"";
constexpr size_t imagenet_classes = 1000;
constexpr size_t max_classes = 10'000'000;

constexpr std::array<std::string_view, 4> background_names = {"background", "dummy", "???",
                                                              "unlabeled"};

std::string_view trimmed(std::string_view text, std::string_view padding = " \t") {
  text.remove_prefix(std::min(text.find_first_not_of(padding), text.size()));
  return text.substr(0, text.find_last_not_of(padding) + 1);
}

/// Lines may end in LF, CR or CRLF. A byte-order mark and trailing blank lines are dropped.
Names split_lines(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  Names lines;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    lines.emplace_back(trimmed(text.substr(0, end)));
    text.remove_prefix(std::min(end + (text.substr(end, 2) == "\r\n" ? 2 : 1), text.size()));
  }
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  return lines;
}

struct NumberedLabel {
  size_t number = 0;
  std::string_view name;
};

/// Reads "7 shirt", "7: shirt", "7. shirt", "7,shirt" and the like. A spreadsheet may have quoted
/// either cell, added empty ones, or written "7.0".
std::optional<NumberedLabel> split_number(std::string_view line) {
  line = trimmed(line, empty_cells);
  NumberedLabel entry;
  const auto parsed = std::from_chars(line.data(), line.data() + line.size(), entry.number);
  std::string_view rest = line.substr(parsed.ptr - line.data());
  if (rest.starts_with(".0") && rest.find_first_of(" \t,;\"") == 2) rest.remove_prefix(2);
  const size_t start = rest.find_first_not_of(" \t:.,;)=|\"");
  if (parsed.ec != std::errc() || start == 0 || start == std::string_view::npos)
    return std::nullopt;
  entry.name = rest.substr(start);
  return entry;
}

/// Returns the lines' entries, sorted by number. The result is empty unless every line has a
/// distinct number and the lowest is 0 or 1, so that "30 km/h" and "50 km/h" are read as plain
/// names.
std::vector<NumberedLabel> numbered_entries(const Names& lines) {
  std::vector<NumberedLabel> entries;
  for (const std::string& line : lines) {
    if (trimmed(line, empty_cells).empty()) continue;
    const std::optional<NumberedLabel> entry = split_number(line);
    if (!entry) return {};
    entries.push_back(*entry);
  }
  std::ranges::sort(entries, {}, &NumberedLabel::number);
  if (entries.empty() || entries.front().number > 1 || entries.back().number > max_classes ||
      std::ranges::adjacent_find(entries, {}, &NumberedLabel::number) != entries.end()) {
    return {};
  }
  return entries;
}

/// A name for each number from `first` to the last entry's.
Names names_by_number(const std::vector<NumberedLabel>& entries, size_t first) {
  Names names(entries.back().number + 1 - first);
  for (const auto& [number, name] : entries) names[number - first] = name;
  return names;
}

/// Returns the names in the order of their numbers. The numbers must be consecutive, or may have
/// gaps if the last is that of the last of `count` classes. Otherwise this returns nothing.
std::optional<Names> numbered_names(const Names& lines, size_t count) {
  const std::vector<NumberedLabel> entries = numbered_entries(lines);
  if (entries.empty()) return std::nullopt;
  const size_t first = entries.front().number, last = entries.back().number;
  const bool has_gaps = last - first >= entries.size();
  if (has_gaps && last + 1 == count) return names_by_number(entries, 0);
  if (has_gaps && last != count) return std::nullopt;
  return names_by_number(entries, first);
}

/// Adds or drops a leading background class, if that makes the names as many as the classes.
std::optional<Names> fit_to_class_count(Names names, size_t count) {
  if (names.size() == count + 1 && Labels::is_background(names[0])) {
    names.erase(names.begin());
  } else if (names.size() == imagenet_classes && count == imagenet_classes + 1 &&
             !Labels::is_background(names[0])) {
    names.insert(names.begin(), "background");
  }
  if (names.size() != count) return std::nullopt;
  return names;
}

}  // namespace

bool Labels::is_background(std::string_view name) {
  const auto same_letter = [](unsigned char a, unsigned char b) { return std::tolower(a) == b; };
  return std::ranges::any_of(background_names, [&](std::string_view known) {
    return std::ranges::equal(trimmed(name, "_"), known, same_letter);
  });
}

Labels::Labels(std::vector<std::string> names, std::string origin)
    : origin_(std::move(origin)),
      lines_(std::move(names)),
      non_blank_lines_(lines_),
      may_be_numbered_(false) {
  if (lines_.empty()) fail(Error::Kind::invalid_argument, "{} is empty", origin_);
}

Labels::Labels(std::string origin, std::string_view text) : origin_(std::move(origin)) {
  if (text.find('\0') != std::string::npos) {
    fail(Error::Kind::invalid_argument,
         "{} is UTF-16 or isn't text: save the labels as UTF-8, one a line", origin_);
  }
  non_blank_lines_ = lines_ = split_lines(text);
  std::erase(non_blank_lines_, "");
  if (non_blank_lines_.empty()) {
    fail(Error::Kind::invalid_argument, "{} is empty: it needs one label a line", origin_);
  }
}

Labels Labels::literal(std::string origin, std::string_view text) {
  Labels labels(std::move(origin), text);
  labels.may_be_numbered_ = false;
  return labels;
}

std::optional<Names> Labels::for_classes(size_t count) const {
  const auto numbered = may_be_numbered_ ? numbered_names(non_blank_lines_, count) : std::nullopt;
  if (auto names = fit_to_class_count(numbered.value_or(non_blank_lines_), count)) return names;
  // The names alone don't fit, but blank lines may stand for classes that have no name.
  return lines_.size() == count ? std::optional(lines_) : std::nullopt;
}

Names Labels::by_number() const {
  if (const auto entries = numbered_entries(non_blank_lines_);
      may_be_numbered_ && !entries.empty()) {
    return names_by_number(entries, 0);
  }
  if (lines_.size() != non_blank_lines_.size()) {
    fail(Error::Kind::invalid_argument,
         "{} has a blank line {}, which may or may not stand for a class: remove it, or number the "
         "lines",
         origin_, std::ranges::find(lines_, "") - lines_.begin() + 1);
  }
  return lines_;
}

}  // namespace falconet::vision
