#pragma once

// The delegate's options, which are those of Arm NN's delegate.

#include <utility>

#include "falconet/session.hpp"

namespace falconet::interop {

enum class Severity { trace, debug, info, warning, error, fatal };

/// Prints a message on standard error if it is at least as severe as `least`. The host offers a
/// delegate no log but its errors.
void print_log(Severity least, Severity severity, std::string_view message);

struct DelegateOptions {
  /// Reads pairs of a name and a value. Throws Error for an unknown name or an unsuitable value.
  explicit DelegateOptions(std::span<const std::pair<std::string, std::string>> given);

  /// Its `log` prints each notice once, however many partitions give it.
  SessionOptions session;
  Severity least_severity = Severity::warning;
  /// Whether the host may run the nodes that Falconet can't.
  bool host_fallback = true;
};

}  // namespace falconet::interop
