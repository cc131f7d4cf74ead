#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "ir/constant.hpp"

namespace falconet {

/// Lets all the plans and sessions of one model share packed weights and folded constants.
///
/// The plans own the entries, and the cache holds only weak pointers. So a constant that was folded
/// for one shape is freed with its plan, while weights stay as long as any plan uses them. Any
/// number of threads may use the cache at once.
class WeightCache {
 public:
  /// Returns the entry for this key, and calls `make` to create it if there is none. The key must
  /// cover everything that the result depends on, its C++ type included.
  template <class T, class Make>
  std::shared_ptr<const T> get(const Digest& key, const Make& make) {
    return std::static_pointer_cast<const T>(
        find_or_make(key, [&] { return std::make_shared<const T>(make()); }));
  }

  /// The bytes of a constant. A lazy constant is computed only once, however many plans ask.
  std::shared_ptr<const Bytes> bytes_of(const Constant& constant);

  /// How many entries have ever been made.
  size_t entries_made() const;

 private:
  using Entry = std::shared_ptr<const void>;
  Entry find_or_make(const Digest& key, const std::function<Entry()>& make);

  mutable std::recursive_mutex mutex_;
  std::map<Digest, std::weak_ptr<const void>> entries_;
  size_t entries_made_ = 0;
  /// Expired entries are erased when the map reaches this size.
  size_t sweep_at_ = 0;
};

}  // namespace falconet
