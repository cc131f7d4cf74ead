#pragma once

// The subcommands, other than `train`. Each prints its result, or throws an exception whose message
// is for the user.

#include "options.hpp"

namespace falconet::cli {

void run(const Options& options);
void bench(const Options& options);
void list_devices();
void tune(const Options& options);
void inspect(const Options& options);
void profile(const Options& options);
/// Returns whether the model passed.
bool verify(const Options& options);
/// Returns whether the plug-in that `options.backend` names passed.
bool check_plugin(const Options& options);

}  // namespace falconet::cli
