#pragma once

#include <mutex>

namespace falconet {

/// A mutex that `fork` waits for, so that the child finds it free and what it guards whole. Its
/// holder must not take another, make or destroy one, or wait for a thread that may be forking.
class ForkSafeMutex : public std::mutex {
 public:
  ForkSafeMutex();
  ForkSafeMutex(const ForkSafeMutex&) = delete;
  ForkSafeMutex& operator=(const ForkSafeMutex&) = delete;
  ~ForkSafeMutex();
};

}  // namespace falconet
