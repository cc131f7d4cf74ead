#pragma once

// Names and figures as the reports print them.

#include <string>
#include <vector>

#include "options.hpp"

namespace falconet::cli {

/// The names with commas between them, and with their control characters made visible.
std::string listed(const std::vector<std::string>& names);

/// The same for a table. TFLite's converter joins the names of all that it fused with ';', to many
/// hundred letters, so a long name is cut there. The library takes that first part for the whole.
std::string listed_briefly(std::vector<std::string> names);

/// "812 B", "1.5 MiB"
std::string size_text(double bytes);

/// With that many digits after the point.
std::string fixed(double number, int digits);

/// Prints rows in columns that line up. The first `numeric` are set to the right.
void print_table(const std::vector<std::vector<std::string>>& rows, size_t numeric);

/// Throws if writing a report to `path`, which may be empty, would replace the model or an input.
void check_report_path(const std::string& path, const Options& options);

}  // namespace falconet::cli
