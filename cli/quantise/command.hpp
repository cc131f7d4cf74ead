#pragma once

#include "falconet/quantiser.hpp"
#include "options.hpp"

namespace falconet::cli {

/// The options that only `quantise` has. docs/reference/cli.md says what each means.
struct QuantiseOptions {
  std::string data;
  std::string validation;
  size_t samples = 200;
  size_t validation_samples = 1000;
  std::string io;
  bool no_bias_correction = false;
  QuantiserOptions quantiser;
};

void quantise_file(const Options& options, QuantiseOptions settings);

/// The report, as text or as JSON. `path` is that of the file that was written.
void print_quantiser_report(const QuantiserResult& result, const std::string& path);
std::string quantiser_json(const QuantiserResult& result, const std::string& path);

}  // namespace falconet::cli
