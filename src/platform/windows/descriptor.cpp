#include "platform/descriptor.hpp"

#include <io.h>

#include <cstdlib>

#include "platform/internal/errno_code.hpp"

#if defined(_UCRT)
// MinGW's headers leave this out.
extern "C" _CRTIMP _invalid_parameter_handler
    _set_thread_local_invalid_parameter_handler(_invalid_parameter_handler);
#endif

namespace falconet::platform {
namespace {

int duplicate_of(int original) {
#if defined(_UCRT)
  // This C runtime would otherwise end the process if the descriptor isn't open.
  const auto usual_handler = _set_thread_local_invalid_parameter_handler(
      [](const wchar_t*, const wchar_t*, const wchar_t*, unsigned, uintptr_t) {});
  const int duplicate = _dup(original);
  _set_thread_local_invalid_parameter_handler(usual_handler);
  return duplicate;
#else
  return _dup(original);
#endif
}

}  // namespace

DuplicateDescriptor::DuplicateDescriptor(int original) : descriptor_(duplicate_of(original)) {
  if (descriptor_ < 0) throw std::system_error(errno_code());
}

DuplicateDescriptor::~DuplicateDescriptor() {
  if (descriptor_ >= 0) _close(descriptor_);
}

}  // namespace falconet::platform
