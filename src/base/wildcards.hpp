#pragma once

#include <string_view>

namespace falconet {

/// Matches a whole name against a pattern with the wildcards * and ?.
inline bool matches_wildcards(std::string_view name, std::string_view pattern) {
  size_t at = 0;
  // Where the last star's match ends, and what follows that star.
  size_t star_end = 0;
  size_t after_star = std::string_view::npos;
  for (size_t i = 0; i < name.size();) {
    if (at < pattern.size() && pattern[at] == '*') {
      after_star = ++at;
      star_end = i;
    } else if (at < pattern.size() && (pattern[at] == '?' || pattern[at] == name[i])) {
      ++at;
      ++i;
    } else if (after_star != std::string_view::npos) {
      at = after_star;
      i = ++star_end;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', at) == std::string_view::npos;
}

}  // namespace falconet
