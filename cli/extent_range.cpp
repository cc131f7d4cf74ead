#include "extent_range.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

#include "message.hpp"

namespace falconet::cli {
namespace {

std::optional<int64_t> parse_extent(std::string_view digits) {
  int64_t extent = -1;
  const char* end = digits.data() + digits.size();
  if (std::from_chars(digits.data(), end, extent).ptr != end || extent < 0) return std::nullopt;
  return extent;
}

ExtentRange parse_range(std::string_view range) {
  const size_t dots = range.find("..");
  const size_t colon = range.find(':', dots);
  const auto first = parse_extent(range.substr(0, dots));
  const auto last = parse_extent(range.substr(0, colon).substr(dots + 2));
  const auto step = parse_extent(colon == std::string_view::npos ? "1" : range.substr(colon + 1));
  if (!first || !last || !step) {
    fail("a range in --shape needs whole numbers at both ends, as in 5..70 or 160..640:32, but ",
         "got '", range, "'");
  }
  if (*first > *last) {
    fail("the range ", range, " in --shape is reversed: write ", *last, "..", *first);
  }
  if (*step == 0) fail("the range ", range, " in --shape needs a step of at least 1");
  return {*first, *last - (*last - *first) % *step, *step};
}

}  // namespace

std::vector<ExtentRange> parse_extents(std::string_view extents) {
  std::vector<ExtentRange> ranges;
  for (size_t start = 0; !extents.empty() && start <= extents.size();) {
    const size_t end = std::min(extents.find_first_of("xX,", start), extents.size());
    const std::string_view part = extents.substr(start, end - start);
    if (part.find("..") != std::string_view::npos) {
      ranges.push_back(parse_range(part));
    } else if (const std::optional<int64_t> extent = parse_extent(part)) {
      ranges.push_back({*extent, *extent});
    } else {
      fail("--shape takes whole numbers, as in NAME=1x3x224x224, but got '", extents, "'");
    }
    start = end + 1;
  }
  return ranges;
}

std::string describe(const std::vector<ExtentRange>& extents) {
  std::string list;
  for (const ExtentRange& range : extents) {
    list += concat(list.empty() ? "" : ", ", range.first);
    if (range.varies()) list += concat("..", range.last);
    if (range.varies() && range.step > 1) list += concat(":", range.step);
  }
  return concat("[", list, "]");
}

}  // namespace falconet::cli
