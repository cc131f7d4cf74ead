#include "platform/parse_real.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>
#include <type_traits>

namespace falconet::platform {
namespace {

/// Removes the leading digits from `rest`, and returns them.
std::string_view take_digits(std::string_view& rest) {
  const std::string_view digits = rest.substr(0, rest.find_first_not_of("0123456789"));
  rest.remove_prefix(digits.size());
  return digits;
}

/// Removes `word`, which is in lower case, if `rest` starts with it in any case.
bool take_word(std::string_view& rest, std::string_view word) {
  const auto lowered = [](char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter + 32 : letter;
  };
  if (!std::ranges::equal(rest.substr(0, word.size()), word, {}, lowered)) return false;
  rest.remove_prefix(word.size());
  return true;
}

/// Removes an exponent such as "e-5" and returns it, or returns 0 if there is none.
int64_t take_exponent(std::string_view& rest) {
  std::string_view after = rest;
  if (!take_word(after, "e")) return 0;
  const bool is_negative = take_word(after, "-");
  if (!is_negative) take_word(after, "+");
  const std::string_view digits = take_digits(after);
  if (digits.empty()) return 0;
  rest = after;
  int64_t exponent = 0;
  for (const char digit : digits)
    exponent = std::min<int64_t>(exponent * 10 + (digit - '0'), 1'000'000'000);
  return is_negative ? -exponent : exponent;
}

/// Removes what may follow "nan", such as "(ind)".
void take_nan_payload(std::string_view& rest) {
  const size_t end =
      rest.find_first_not_of("0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ", 1);
  if (rest.starts_with('(') && end != rest.npos && rest[end] == ')') rest.remove_prefix(end + 1);
}

}  // namespace

template <class Real>
std::from_chars_result parse_real_with_strtod(const char* first, const char* last, Real& value) {
  std::string_view rest(first, last - first);
  const bool is_negative = take_word(rest, "-");
  Real magnitude = 0;
  if (take_word(rest, "infinity") || take_word(rest, "inf")) {
    magnitude = INFINITY;
  } else if (take_word(rest, "nan")) {
    take_nan_payload(rest);
    magnitude = NAN;
  } else {
    std::string digits(take_digits(rest));
    const std::string_view fraction = take_word(rest, ".") ? take_digits(rest) : "";
    if (digits.append(fraction).empty()) return {first, std::errc::invalid_argument};
    // Written without a decimal point, the number is the same in every locale.
    const std::string plain =
        digits + "e" + std::to_string(take_exponent(rest) - std::ssize(fraction));
    if constexpr (std::is_same_v<Real, float>) {
      magnitude = std::strtof(plain.c_str(), nullptr);
    } else {
      magnitude = std::strtod(plain.c_str(), nullptr);
    }
    if (std::isinf(magnitude) || (magnitude == 0 && digits.find_first_not_of('0') != digits.npos))
      return {rest.data(), std::errc::result_out_of_range};
  }
  value = is_negative ? -magnitude : magnitude;
  return {rest.data(), std::errc()};
}

template std::from_chars_result parse_real_with_strtod(const char*, const char*, float&);
template std::from_chars_result parse_real_with_strtod(const char*, const char*, double&);

}  // namespace falconet::platform
