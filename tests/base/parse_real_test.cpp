#include "platform/parse_real.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <string_view>

namespace falconet {
namespace {

#if defined(__cpp_lib_to_chars)

template <class Real>
void expect_as_from_chars(std::string_view word) {
  SCOPED_TRACE(word);
  const char* last = word.data() + word.size();
  Real expected = 7;
  Real actual = 7;
  const auto standard = std::from_chars(word.data(), last, expected);
  const auto own = platform::parse_real_with_strtod(word.data(), last, actual);
  EXPECT_EQ(own.ec, standard.ec);
  EXPECT_EQ(own.ptr - word.data(), standard.ptr - word.data());
  if (std::isnan(expected)) {
    EXPECT_TRUE(std::isnan(actual));
  } else {
    EXPECT_EQ(actual, expected);
    EXPECT_EQ(std::signbit(actual), std::signbit(expected));
  }
}

TEST(ParseReal, AgreesWithFromChars) {
  for (const char* word : {"0",
                           "-0.0",
                           "0.3",
                           "12.",
                           ".5",
                           "-1.25e-3",
                           "1E+5",
                           "1e",
                           "1e+",
                           "1.5,2",
                           "1.2.3",
                           "0x10",
                           "",
                           "-",
                           ".",
                           "+1",
                           " 1",
                           "e5",
                           "inf",
                           "-Infinity",
                           "infinite",
                           "NaN",
                           "nan(ind)",
                           "nan(",
                           "1e39",
                           "1e400",
                           "1e-400",
                           "0e999999999999999999999",
                           "1e99999999999999999999",
                           "16777217.0000000001",
                           "0.000000000000000000000000000000000000001e39"}) {
    expect_as_from_chars<float>(word);
    expect_as_from_chars<double>(word);
  }
}

#endif

TEST(ParseReal, StopsAtTheEndOfItsRange) {
  const std::string_view digits = "2.5678";
  double number = 0;
  EXPECT_EQ(platform::parse_real_with_strtod(&digits[0], &digits[3], number).ptr, &digits[3]);
  EXPECT_EQ(number, 2.5);
}

}  // namespace
}  // namespace falconet
