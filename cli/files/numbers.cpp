#include "files/numbers.hpp"

#include <algorithm>
#include <optional>

#include "files/text.hpp"
#include "message.hpp"
#include "platform/parse_real.hpp"

namespace falconet::cli {
namespace {

constexpr std::string_view separators = " \t\v\f,;:|\"'[]";
constexpr size_t max_quoted_word_length = 30;

std::optional<double> to_number(std::string_view word) {
  if (word.starts_with('+') && !word.starts_with("+-")) word.remove_prefix(1);
  double number = 0;
  const auto parsed = platform::parse_real(word.data(), word.data() + word.size(), number);
  if (parsed.ec != std::errc() || parsed.ptr != word.data() + word.size()) return std::nullopt;
  return number;
}

/// A comment starts with '#' and a space. The space tells it from a spreadsheet's "#N/A".
std::string_view without_comment(std::string_view line) {
  const size_t start = line.find('#');
  const bool is_comment =
      start != line.npos && line.find_first_not_of(" \t", start + 1) != start + 1;
  return is_comment ? line.substr(0, start) : line;
}

size_t leading_empty_cells(std::string_view line) {
  line = line.substr(0, line.find_first_not_of(separators));
  return std::ranges::count(line, ',') + std::ranges::count(line, ';');
}

/// Reads one line's numbers, and checks that the separators between them are unambiguous.
class LineReader {
 public:
  LineReader(const std::string& source, size_t number) : source_(source), number_(number) {}

  void read(std::string_view line, std::vector<double>& numbers) {
    std::string_view previous;
    for (size_t start = 0, end = 0;
         (start = line.find_first_not_of(separators, end)) != line.npos;) {
      const std::string_view gap = line.substr(end, start - end);
      end = std::min(line.find_first_of(separators, start), line.size());
      const std::string_view word = line.substr(start, end - start);
      const std::optional<double> number = to_number(word);
      if (!number) {
        refuse("'", word.substr(0, max_quoted_word_length),
               "' isn't a number. A title or a header needs '# ' before it");
      }
      if (!previous.empty()) check_gap(previous, gap, word);
      numbers.push_back(*number);
      previous = word;
    }
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(source_, ", line ", number_, ": ", parts...);
  }

  void check_gap(std::string_view before, std::string_view gap, std::string_view after) {
    if (std::ranges::count(gap, ',') > 1 || std::ranges::count(gap, ';') > 1) {
      refuse("a cell is empty between ", before, " and ", after);
    }
    // In "1,5" the comma may be a decimal comma, if other numbers on the line have other
    // separators.
    if (gap == "," && before.find('.') == before.npos) {
      ambiguous_pair_ = {before.data(), after.data() + after.size()};
    }
    has_other_gap_ |= gap.find(',') == gap.npos || gap.find('"') != gap.npos;
    if (has_other_gap_ && !ambiguous_pair_.empty()) {
      refuse("'", ambiguous_pair_,
             "' may be one number or two. Write decimals with a point and no thousands "
             "separator, and part all numbers alike");
    }
  }

  const std::string& source_;
  size_t number_;
  std::string_view ambiguous_pair_;
  bool has_other_gap_ = false;
};

}  // namespace

bool is_text(std::string_view bytes) {
  const auto is_control = [](unsigned char byte) {
    return byte < ' ' && (byte < '\t' || byte > '\r');
  };
  return !bytes.empty() && std::ranges::none_of(bytes, is_control);
}

std::vector<double> parse_numbers(std::string_view text, const std::string& source) {
  std::vector<double> numbers;
  size_t line_number = 0, indent = 0;
  for (const std::string_view line : lines_of(text)) {
    const size_t before = numbers.size();
    LineReader(source, ++line_number).read(without_comment(line), numbers);
    if (numbers.size() == before) continue;
    if (before == 0) indent = leading_empty_cells(line);
    if (leading_empty_cells(line) != indent) {
      fail(source, ", line ", line_number, ": this row or the first starts with an empty cell");
    }
  }
  return numbers;
}

}  // namespace falconet::cli
