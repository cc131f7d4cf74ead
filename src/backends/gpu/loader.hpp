#pragma once

// A driver's module opens its API's loader, such as libvulkan.so.1, rather than linking to it. So
// building the module takes only headers, and a wheel depends on no library that it doesn't hold.

#include <span>
#include <stdexcept>
#include <string>

#include "platform/shared_library.hpp"

namespace falconet::gpu::driver {

class Loader {
 public:
  /// Opens the first of `file_names` that is there, or throws. `package` is Debian's name for it.
  Loader(std::span<const char* const> file_names, const char* package)
      : library_(platform::SharedLibrary::of_system(file_names.front())) {
    for (const char* name : file_names.subspan(1)) {
      if (!library_.is_loaded()) library_ = platform::SharedLibrary::of_system(name);
    }
    if (library_.is_loaded()) return;
    throw std::runtime_error(library_.error() +
                             "; install your GPU's driver, and on Linux its loader (Debian's " +
                             package + ")");
  }

  /// Sets `pointer` to the function of that name, or throws.
  template <class Function>
  void find(Function*& pointer, const char* name) const {
    pointer = reinterpret_cast<Function*>(library_.symbol(name));
    if (pointer != nullptr) return;
    throw std::runtime_error(library_.file_name() + " lacks " + name + "; install a newer one");
  }

 private:
  platform::SharedLibrary library_;
};

}  // namespace falconet::gpu::driver
