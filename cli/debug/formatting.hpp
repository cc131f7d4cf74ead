#pragma once

// Formats names, sizes and tables for the reports of `profile`, `verify` and `inspect`.

#include <string>
#include <vector>

#include "options.hpp"

namespace falconet::cli {

/// Joins the names with commas, and escapes their control characters.
std::string join_names(const std::vector<std::string>& names);

/// The same, for a table. TFLite's converter names a fused operator by joining the original names
/// with ';', which can run to hundreds of characters, so a long name is cut at its first ';'. The
/// library accepts that first part as the layer's name.
std::string join_shortened_names(std::vector<std::string> names);

/// "812 B", "1.5 MiB"
std::string size_text(double bytes);

/// The number with `digits` digits after the decimal point.
std::string fixed(double number, int digits);

/// Prints rows in aligned columns. The first `numeric` columns are right-aligned.
void print_table(const std::vector<std::vector<std::string>>& rows, size_t numeric);

/// Throws if writing a report to `path`, which may be empty, would replace the model or an input.
void check_report_path(const std::string& path, const Options& options);

}  // namespace falconet::cli
