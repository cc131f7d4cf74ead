#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "ir/constant.hpp"

namespace falconet {

class CacheFolder;

/// How to pack some constants into one block of bytes, and how to get them back from it.
struct Packing {
  struct Source {
    /// It may be null, for an operand that is absent.
    SharedConstant constant;
    /// Writes the constant's exact bytes, which may be unaligned, from the packed form. With it,
    /// the model drops its own copy of the constant. It outlives the graph, so it must capture by
    /// value, and capture no Constant, Node or Value. It is null if packing loses information.
    std::function<void(const std::byte* packed, std::byte* bytes)> unpack;
    /// Optional. If the units read the constant from front to back, this gives the offset of the
    /// first byte that `unit` or any later one reads. A huge weight is then dropped while it is
    /// packed, rather than afterwards. The bytes of one unit must not depend on any other's.
    std::function<size_t(int64_t unit)> first_byte_of;
  };

  /// The bytes of the packed form. They must hold no pointer, since they may be saved.
  size_t size = 0;
  /// The number of independent pieces of work, such as panels.
  int64_t units = 1;
  std::vector<Source> sources;
  /// Packs the units [begin, end) into their places in `packed`, which starts uninitialised. It is
  /// given the bytes of each source, which may be unaligned. Several threads call it at once. It
  /// may allocate and throw, and may return early if the call is cancelled.
  std::function<void(std::span<const Bytes> sources, int64_t begin, int64_t end, std::byte* packed)>
      pack;
};

/// Lets all the plans and sessions of one model share packed weights and folded constants.
///
/// The plans own the entries, and the cache holds only weak pointers. So a constant that was folded
/// for one shape is freed with its plan, while weights stay as long as any plan uses them. A packed
/// form that has replaced the file's bytes lasts as long as the model. Any number of threads may
/// use the cache at once.
class WeightCache {
 public:
  /// With a folder, what `pack` makes is also kept on disk.
  explicit WeightCache(std::shared_ptr<const CacheFolder> folder = nullptr)
      : folder_(std::move(folder)) {}

  /// Returns the entry for this key, and calls `make` to create it if there is none. The key must
  /// cover everything that the result depends on, its C++ type included.
  template <class T, class Make>
  std::shared_ptr<const T> get(const Digest& key, const Make& make) {
    return std::static_pointer_cast<const T>(
        find_or_make(key, [&] { return std::make_shared<const T>(make()); }));
  }

  /// Returns the packed weights for this key, which are read-only and aligned to a cache line. If
  /// they aren't in memory it calls `describe`, and then maps them from disk or packs them on up to
  /// `threads` threads. Other processes use the same key, so it must cover the sources' digests,
  /// the instruction set and the layout, and nothing that is particular to this process.
  std::shared_ptr<const Bytes> pack(const Digest& key, int threads,
                                    const std::function<Packing()>& describe);

  /// The bytes of a constant. A lazy constant is computed only once, however many plans ask.
  std::shared_ptr<const Bytes> bytes_of(const Constant& constant);

  /// Returns `test(constant.stored_bytes())`. The answer for a weight is remembered under
  /// `question`, so that asking again after it has been packed doesn't unpack it.
  bool test_stored_bytes(const Constant& constant, const Digest& question,
                         const std::function<bool(const Bytes&)>& test);

  /// How many entries have ever been made.
  size_t entries_made() const;

 private:
  using Entry = std::shared_ptr<const void>;
  Entry find_or_make(const Digest& key, const std::function<Entry()>& make);

  std::shared_ptr<const CacheFolder> folder_;
  mutable std::recursive_mutex mutex_;
  std::map<Digest, std::weak_ptr<const void>> entries_;
  /// What `test_stored_bytes` has found.
  std::map<Digest, bool> answers_;
  size_t entries_made_ = 0;
  /// Expired entries are erased when the map reaches this size.
  size_t sweep_at_ = 0;
};

}  // namespace falconet
