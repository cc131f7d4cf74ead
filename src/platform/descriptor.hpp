#pragma once

namespace falconet::platform {

/// A duplicate of a file descriptor, which is closed unless it is released.
class DuplicateDescriptor {
 public:
  /// Throws std::system_error if `original` isn't open, or the process has too many.
  explicit DuplicateDescriptor(int original);
  DuplicateDescriptor(const DuplicateDescriptor&) = delete;
  DuplicateDescriptor& operator=(const DuplicateDescriptor&) = delete;
  ~DuplicateDescriptor();

  int get() const { return descriptor_; }
  /// Call it when something else has taken the descriptor over.
  void release() { descriptor_ = -1; }

 private:
  int descriptor_;
};

}  // namespace falconet::platform
