#include "debug/formatting.hpp"

#include <algorithm>
#include <filesystem>
#include <iomanip>

#include "message.hpp"
#include "visible_text.hpp"

namespace falconet::cli {

std::string join_names(const std::vector<std::string>& names) {
  std::string line;
  for (const std::string& name : names) {
    line += concat(&name == &names.front() ? "" : ", ", visible(name));
  }
  return line;
}

std::string join_shortened_names(std::vector<std::string> names) {
  constexpr size_t longest = 80;
  for (std::string& name : names) {
    const size_t end = name.find(';');
    if (name.size() > longest && end != std::string::npos) name.replace(end, name.size(), ";...");
  }
  return join_names(names);
}

std::string size_text(double bytes) {
  if (bytes < 1024) return concat(bytes, " B");
  for (const char* unit : {" KiB", " MiB"}) {
    bytes /= 1024;
    if (bytes < 1024) return fixed(bytes, 1) + unit;
  }
  return fixed(bytes / 1024, 1) + " GiB";
}

std::string fixed(double number, int digits) {
  return concat(std::fixed, std::setprecision(digits), number);
}

void print_table(const std::vector<std::vector<std::string>>& rows, size_t numeric) {
  // One long cell overflows its column, rather than widen it for every row.
  constexpr size_t widest = 64;
  std::vector<size_t> widths(rows.empty() ? 0 : rows.front().size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::clamp(row[i].size(), widths[i], widest);
    }
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - std::min(widths[i], row[i].size()), ' ');
      line += "  " + (i < numeric ? padding + row[i] : row[i] + padding);
    }
    print(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

void check_report_path(const std::string& path, const Options& options) {
  std::vector<std::string> sources{options.model};
  for (const std::string& input : options.inputs) {
    sources.insert(sources.end(), {input, input.substr(input.find('=') + 1)});
  }
  for (const std::string& source : sources) {
    std::error_code absent;
    if (std::filesystem::equivalent(path, source, absent)) {
      fail("can't write ", path, ": the command reads that file; choose another name");
    }
  }
}

}  // namespace falconet::cli
