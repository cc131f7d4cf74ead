#pragma once

#include <condition_variable>
#include <filesystem>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <ranges>

#include "base/cache_folder.hpp"

namespace falconet {

class Budget;

/// The contents of a model's file, or of its external data, in memory that doesn't depend on that
/// file any more. The memory is anonymous, or else a mapping of the weight cache's copy of the
/// file.
///
/// A range whose contents can be rebuilt, such as a weight that has been packed, may be *released*.
/// Its pages then go back to the system whenever nobody *pins* it. So a weight must be read through
/// `pin`, as Constant does. Plain slices of the image serve only for the file's structure, which is
/// never released. Any number of threads may use an image at once.
class FileImage : public std::enable_shared_from_this<FileImage> {
 public:
  /// Writes the exact bytes of a released range, which may be unaligned. It may throw. It must not
  /// use the image, or hold anything that keeps the image alive, such as a Constant.
  using Restore = std::function<void(std::byte* bytes)>;

  /// Each returns the bytes of a new image. `cache` may be null.
  static Bytes read(const std::filesystem::path& path, const SharedCacheFolder& cache);
  static Bytes copy_of(std::span<const std::byte> contents, const SharedCacheFolder& cache);

  /// The image of which these bytes are a slice, pinned or not, or else null.
  static std::shared_ptr<FileImage> of(const Bytes& bytes);

  /// Pins these bytes if they are a slice of an image.
  static Bytes pinned(const Bytes& bytes);

  /// Identifies a slice by its place in this file. With a cache, the file is identified by its
  /// contents. Otherwise its name tells it from the model's other files, which spares hashing it.
  Digest digest_of_place(const Bytes& slice) const;

  const SharedCacheFolder& cache() const { return cache_; }

  /// Whether releasing a range of this size saves enough memory to be worth its system calls.
  bool is_worth_releasing(size_t size) const;
  bool has_releasable_ranges() const { return is_worth_releasing(size_); }

  /// Has no effect if the range isn't worth releasing, or overlaps one that is released already.
  void release(const Bytes& range, Restore restore);

  /// Tells `consume` that the first `size` bytes of the range won't be read again.
  using Drop = std::function<void(size_t size)>;

  /// Runs `work`, which reads `range` from the front while it makes what `restore` needs, and
  /// releases the range as it goes. So a huge weight and its packed form are never both whole. The
  /// caller must have pinned the range once, and others who want it wait for `work`. If anybody
  /// else holds it already, nothing is released.
  ///
  /// Should `work` throw, `restore` must still get right the bytes that were dropped.
  void consume(const Bytes& range, const Restore& restore,
               const std::function<void(const Drop& drop)>& work);

  /// Use `read` or `copy_of`.
  FileImage(size_t size, SharedCacheFolder cache);
  FileImage(const FileImage&) = delete;
  FileImage& operator=(const FileImage&) = delete;
  ~FileImage();

 private:
  using Range = std::span<std::byte>;
  struct Owner;
  using Read = std::function<void(size_t offset, Range target)>;

  struct Released {
    Range range;
    Restore restore;
    bool is_resident = true;
    bool is_being_consumed = false;
  };
  /// By the address of the first byte.
  using ReleasedRanges = std::map<std::byte*, Released>;

  static Bytes load(size_t size, const Read& read, const Digest& name,
                    const SharedCacheFolder& cache);
  void map_cached_copy(const Read& read);
  void fill(const Read& read);

  Bytes pin(Range range);
  void unpin(std::list<Range>::iterator pin);

  // These need the lock.
  std::ranges::subrange<ReleasedRanges::iterator> released_within(Range range);
  Released& add_released(Range range, Restore restore);
  void discard(Released& released);
  void make_resident(Released& released);
  void discard_unless_pinned(Released& released);

  const size_t size_;
  const SharedCacheFolder cache_;
  const std::shared_ptr<Budget> budget_;
  Digest identity_;
  Bytes memory_;
  /// Whether `memory_` maps a file, from which the system itself restores discarded pages.
  bool is_mapped_ = false;

  std::mutex mutex_;
  std::condition_variable consumed_;
  ReleasedRanges released_;
  std::list<Range> pins_;
  /// The bytes that count against the budget.
  size_t resident_size_;
};

}  // namespace falconet
