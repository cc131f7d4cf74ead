#pragma once

// What the notices and errors of this folder share.

#include "base/error.hpp"
#include "falconet/vision.hpp"

namespace falconet::vision {

using Log = std::function<void(std::string_view)>;

/// A log that passes each distinct message to `log` once. It may be called from any thread, and
/// does nothing if `log` is empty.
Log once_each(Log log);

/// How a message names an option: "--task" for a command, and otherwise "`task`".
std::string option_name(const Options& options, std::string_view name);

/// "1 label", "2 labels"
std::string counted(size_t count, std::string_view noun);

/// "float32 [?, 3, 224, 224]"
std::string declared_type(const TensorInfo& info);

template <class... Args>
[[noreturn]] void refuse(fmt::string_view pattern, const Args&... arguments) {
  fail(Error::Kind::invalid_argument, pattern, arguments...);
}

}  // namespace falconet::vision
