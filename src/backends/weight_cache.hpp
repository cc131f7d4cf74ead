#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "ir/constant.hpp"

namespace falconet {

/// Packed weights and folded constants, shared by all plans and sessions of one model.
///
/// Plans own the entries, and the cache only finds them. So a constant that was folded for one
/// shape goes when that plan does, and weights stay while any plan uses them. Safe for many
/// threads.
class WeightCache {
 public:
  /// What `make` gave for this key before, or what it gives now. The key must cover everything that
  /// the result depends on, its C++ type included.
  template <class T, class Make>
  std::shared_ptr<const T> get(const Digest& key, const Make& make) {
    return std::static_pointer_cast<const T>(
        find_or_make(key, [&] { return std::make_shared<const T>(make()); }));
  }

  /// The bytes of a constant, computed once.
  std::shared_ptr<const Bytes> bytes_of(const Constant& constant);

  /// How many entries have ever been made.
  size_t entries_made() const;

 private:
  using Entry = std::shared_ptr<const void>;
  Entry find_or_make(const Digest& key, const std::function<Entry()>& make);

  mutable std::recursive_mutex mutex_;
  std::map<Digest, std::weak_ptr<const void>> entries_;
  size_t entries_made_ = 0;
  size_t sweep_at_ = 0;
};

}  // namespace falconet
