#pragma once

#include <functional>
#include <string>

namespace falconet::testing {

/// The message of the Error that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);

}  // namespace falconet::testing
