#pragma once

#include <cstdarg>
#include <string_view>

#include "tensor_abi.hpp"

namespace falconet::interop {

/// Sends messages to the application's error reporter, or to standard error if it has set none.
struct Reporter {
  using Callback = void (*)(void* user_data, const char* format, std::va_list arguments);

  void error(std::string_view message) const;
  /// A notice always goes to standard error, since applications treat what is reported as failure.
  static void notice(std::string_view message);

  /// Calls `action`, and turns an exception into a report and a status.
  template <class Action>
  TfLiteStatus guard(const Action& action) const noexcept {
    try {
      action();
      return TfLiteStatus::ok;
    } catch (const Error& failure) {
      error(failure.what());
      return failure.kind() == Error::Kind::cancelled ? TfLiteStatus::cancelled
                                                      : TfLiteStatus::error;
    } catch (const std::exception& failure) {
      error(failure.what());
      return TfLiteStatus::error;
    }
  }

  /// The same for an action that gives a pointer. The result is null after an exception.
  template <class Action>
  auto pointer_from(const Action& action) const noexcept {
    decltype(action()) pointer = nullptr;
    guard([&] { pointer = action(); });
    return pointer;
  }

  Callback callback = nullptr;
  void* user_data = nullptr;
};

[[noreturn]] inline void refuse(const std::string& message) {
  throw Error(Error::Kind::invalid_argument, message);
}

}  // namespace falconet::interop
