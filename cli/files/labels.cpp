#include "files/labels.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "files/file.hpp"
#include "message.hpp"

namespace falconet::cli {
namespace {

using Names = std::vector<std::string>;

constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
constexpr std::string_view empty_cells = " \t,;\"";
constexpr size_t imagenet_classes = 1000;

/// What published label files call the class that stands for nothing.
constexpr std::array<std::string_view, 4> background_names = {"background", "dummy", "???",
                                                              "unlabeled"};

std::string_view trimmed(std::string_view text, std::string_view padding = " \t") {
  text.remove_prefix(std::min(text.find_first_not_of(padding), text.size()));
  return text.substr(0, text.find_last_not_of(padding) + 1);
}

Names split_lines(std::string_view text) {
  Names lines;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    lines.emplace_back(trimmed(line));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(1, text.size()));
  }
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  return lines;
}

bool is_background(std::string_view name) {
  const auto same_letter = [](unsigned char a, unsigned char b) { return std::tolower(a) == b; };
  return std::ranges::any_of(background_names, [&](std::string_view known) {
    return std::ranges::equal(trimmed(name, "_"), known, same_letter);
  });
}

struct Numbered {
  size_t number = 0;
  std::string_view name;
};

/// Reads "7 shirt", "7: shirt", "7. shirt", "7,shirt" and the like. A spreadsheet may have quoted
/// either cell, and added empty ones.
std::optional<Numbered> split_number(std::string_view line) {
  line = trimmed(line, empty_cells);
  Numbered entry;
  const auto parsed = std::from_chars(line.data(), line.data() + line.size(), entry.number);
  const std::string_view rest = line.substr(parsed.ptr - line.data());
  const size_t start = rest.find_first_not_of(" \t:.,;)=|\"");
  if (parsed.ec != std::errc() || start == 0 || start == std::string_view::npos)
    return std::nullopt;
  entry.name = rest.substr(start);
  return entry;
}

/// The names in the order of their numbers, or nothing unless the lines are numbered: one after
/// another from 0 or 1, or with gaps among `count` classes. "30 km/h" and "50 km/h" are just names.
std::optional<Names> numbered_names(const Names& lines, size_t count) {
  std::vector<Numbered> entries;
  for (const std::string& line : lines) {
    if (trimmed(line, empty_cells).empty()) continue;
    const std::optional<Numbered> entry = split_number(line);
    if (!entry) return std::nullopt;
    entries.push_back(*entry);
  }
  if (entries.empty()) return std::nullopt;
  std::ranges::sort(entries, {}, &Numbered::number);
  const size_t first = entries.front().number, last = entries.back().number;
  const bool has_gaps = last - first >= entries.size();
  if (first > 1 || (has_gaps && last + 1 != count) ||
      std::ranges::adjacent_find(entries, {}, &Numbered::number) != entries.end()) {
    return std::nullopt;
  }
  Names names(has_gaps ? count : entries.size());
  for (const auto& [number, name] : entries) names[has_gaps ? number : number - first] = name;
  return names;
}

std::optional<Names> fitted(Names names, size_t count) {
  if (names.size() == count + 1 && is_background(names[0])) {
    names.erase(names.begin());
  } else if (names.size() == imagenet_classes && count == imagenet_classes + 1 &&
             !is_background(names[0])) {
    names.insert(names.begin(), "background");
  }
  if (names.size() != count) return std::nullopt;
  return names;
}

}  // namespace

Labels::Labels(std::string path) : path_(std::move(path)) {
  std::string text = read_file(path_);
  if (text.find('\0') != std::string::npos) {
    fail(path_, " is UTF-16 or isn't text: save the labels as UTF-8, one a line");
  }
  if (text.starts_with(byte_order_mark)) text.erase(0, byte_order_mark.size());
  filled_ = lines_ = split_lines(text);
  std::erase(filled_, "");
  if (filled_.empty()) fail(path_, " is empty: it needs one label a line");
}

std::optional<Names> Labels::for_classes(size_t count) const {
  if (auto names = fitted(numbered_names(filled_, count).value_or(filled_), count)) return names;
  // Too few names, so the blank lines stand for classes that have none.
  return lines_.size() == count ? std::optional(lines_) : std::nullopt;
}

}  // namespace falconet::cli
