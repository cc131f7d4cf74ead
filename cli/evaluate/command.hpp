#pragma once

#include "options.hpp"

namespace falconet::cli {

/// The options that only `evaluate` has. docs/reference/cli.md says what each means.
struct EvaluateOptions {
  std::string data;
  std::string against;
};

void evaluate(const Options& options, const EvaluateOptions& settings);

}  // namespace falconet::cli
