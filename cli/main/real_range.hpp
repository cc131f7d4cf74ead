#pragma once

#include <CLI/CLI.hpp>

#include "message.hpp"

namespace falconet::cli {

/// Checks that a real-valued option lies from `low` to `high`. CLI::Range would let NaN through.
inline CLI::Validator real_range(double low, double high) {
  const auto check = [=](const std::string& text) {
    const double number = std::strtod(text.c_str(), nullptr);
    return number >= low && number <= high ? "" : concat(text, " isn't from ", low, " to ", high);
  };
  return {check, ""};
}

}  // namespace falconet::cli
