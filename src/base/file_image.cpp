#include "base/file_image.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <thread>
#include <vector>

#include "base/call_context.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"
#include "platform/errors.hpp"
#include "platform/files.hpp"
#include "platform/memory.hpp"
#include "platform/paths.hpp"

namespace falconet {
namespace {

// A file of this size is worth a copy in the cache, and the release of even its smaller weights.
constexpr size_t large_file_size = 4 << 20;
constexpr size_t least_released_from_large_file = 16 << 10;
// A small model would start noticeably later if it released its weights. But external data may have
// a small file for each weight of a large model.
constexpr size_t least_released_from_any_file = 1 << 20;

/// Threads pay for starting them only on a long read, and a few of them saturate the memory.
int threads_to_read(size_t size) {
  constexpr size_t bytes_per_thread = 16 << 20;
  constexpr size_t most = 8;
  if (size < 2 * bytes_per_thread) return 1;
  return static_cast<int>(
      std::min({size / bytes_per_thread, most, size_t{std::thread::hardware_concurrency()}}));
}

Digest key_of_copy(const Digest& checksum) { return Digest().mix("model file").mix(checksum); }

bool ranges_overlap(std::span<std::byte> a, std::span<std::byte> b) {
  return a.data() < b.data() + b.size() && b.data() < a.data() + a.size();
}

}  // namespace

/// The deleter of an image's slices, by which `FileImage::of` recognises them.
struct FileImage::Owner {
  std::shared_ptr<FileImage> image;
  std::optional<std::list<Range>::iterator> pin;

  void operator()(std::byte* /*data*/) {
    if (pin) image->unpin(*pin);
    image.reset();
  }
};

FileImage::FileImage(size_t size, SharedCacheFolder cache)
    : size_(size),
      cache_(std::move(cache)),
      budget_(CallContext::current_budget()),
      resident_size_(size) {
  budget_->reserve(size);
}

FileImage::~FileImage() { budget_->release(resident_size_); }

Bytes FileImage::read(const std::filesystem::path& path, const SharedCacheFolder& cache) {
  const auto check = [&](const std::error_code& error) {
    if (error)
      fail(Error::Kind::io, "can't read '{}': {}", to_utf8(path), platform::message_of(error));
  };
  const platform::InputFile file(path);
  check(file.error());
  return load(
      file.size(), [&](size_t offset, Range target) { check(file.read(offset, target)); },
      Digest().mix(to_utf8(path)), cache);
}

Bytes FileImage::copy_of(std::span<const std::byte> contents, const SharedCacheFolder& cache) {
  const auto read = [&](size_t offset, Range target) {
    std::ranges::copy(contents.subspan(offset, target.size()), target.begin());
  };
  return load(contents.size(), read, {}, cache);
}

Bytes FileImage::load(size_t size, const Read& read, const Digest& name,
                      const SharedCacheFolder& cache) {
  const auto image = std::make_shared<FileImage>(size, cache);
  image->identity_ = name;
  if (cache && size >= large_file_size) image->map_cached_copy(read);
  if (!image->is_mapped_) image->fill(read);
  return {{image->memory_.data(), Owner{image}}, size};
}

/// The file is hashed through a small buffer, because fresh memory for all of it would take longer
/// than the rest of a warm start.
void FileImage::map_cached_copy(const Read& read) {
  const int threads = threads_to_read(size_);
  identity_ = checksum(size_, threads, [&](size_t offset, std::span<Digest> digests) {
    std::vector<std::byte> buffer(checksum_chunk_size);
    for (Digest& digest : digests) {
      const Range chunk(buffer.data(), std::min(buffer.size(), size_ - offset));
      read(offset, chunk);
      digest.mix(chunk);
      offset += chunk.size();
    }
  });
  memory_ = cache_->load(key_of_copy(identity_), size_, EntryUse::sparse, threads);
  is_mapped_ = memory_.data() != nullptr;
}

void FileImage::fill(const Read& read) {
  memory_ = Bytes::allocate_uncounted(size_);
  const int threads = threads_to_read(size_);
  // Each thread takes whole huge pages.
  constexpr size_t unit = 2 << 20;
  for_each_share(
      threads, static_cast<int64_t>((size_ + unit - 1) / unit), [&](size_t begin, size_t end) {
        read(begin * unit,
             {memory_.data() + begin * unit, memory_.data() + std::min(end * unit, size_)});
      });
  if (!cache_) return;
  // The file may have changed since `map_cached_copy` hashed it.
  identity_ = checksum(memory_.span(), threads);
  if (size_ >= large_file_size) cache_->store(key_of_copy(identity_), memory_.span(), identity_);
}

std::shared_ptr<FileImage> FileImage::of(const Bytes& bytes) {
  const auto* owner = std::get_deleter<Owner>(bytes.owner());
  return owner != nullptr ? owner->image : nullptr;
}

Bytes FileImage::pinned(const Bytes& bytes) {
  const auto* owner = std::get_deleter<Owner>(bytes.owner());
  if (owner == nullptr || owner->pin || !owner->image->has_releasable_ranges()) return bytes;
  return owner->image->pin({bytes.data(), bytes.size()});
}

Digest FileImage::digest_of_place(const Bytes& slice) const {
  return Digest(identity_).mix(slice.data() - memory_.data()).mix(slice.size());
}

bool FileImage::is_worth_releasing(size_t size) const {
  return size >=
         (size_ >= large_file_size ? least_released_from_large_file : least_released_from_any_file);
}

void FileImage::release(const Bytes& bytes, Restore restore) {
  if (!is_worth_releasing(bytes.size())) return;
  const Range range(bytes.data(), bytes.size());
  const std::scoped_lock lock(mutex_);
  if (released_within(range).empty())
    discard_unless_pinned(add_released(range, std::move(restore)));
}

void FileImage::consume(const Bytes& bytes, const Restore& restore,
                        const std::function<void(const Drop& drop)>& work) {
  const Range range(bytes.data(), bytes.size());
  size_t dropped = 0;
  // It is made in advance, since nothing may fail once bytes have been dropped.
  const auto front_size = std::make_shared<size_t>();
  Restore restore_front = [restore, front_size, size = range.size()](std::byte* front) {
    const Bytes whole = Bytes::allocate(size);
    restore(whole.data());
    std::memcpy(front, whole.data(), *front_size);
  };
  std::unique_lock lock(mutex_);
  const auto holds_it = [&](Range pin) { return ranges_overlap(pin, range); };
  if (std::ranges::count_if(pins_, holds_it) != 1 || !released_within(range).empty()) {
    lock.unlock();
    return work([](size_t /*size*/) {});
  }
  Released& released = add_released(range, restore);
  released.is_being_consumed = true;
  lock.unlock();

  std::exception_ptr failure;
  try {
    work([&](size_t size) { platform::discard_pages(range.first(dropped = size)); });
  } catch (...) {
    failure = std::current_exception();
  }

  lock.lock();
  released.is_being_consumed = false;
  if (failure) {
    released.range = range.first(*front_size = dropped);
    released.restore = std::move(restore_front);
  }
  if (released.range.empty()) {
    released_.erase(range.data());
  } else {
    discard(released);
  }
  consumed_.notify_all();
  if (failure) std::rethrow_exception(failure);
}

Bytes FileImage::pin(Range range) {
  std::unique_lock lock(mutex_);
  const auto pin = pins_.insert(pins_.end(), range);
  lock.unlock();
  // If restoring fails, this result's deleter undoes what has been done.
  Bytes bytes({range.data(), Owner{shared_from_this(), pin}}, range.size());
  std::unique_lock restoring(mutex_);
  consumed_.wait(restoring, [&] {
    return std::ranges::none_of(released_within(range),
                                [](const auto& item) { return item.second.is_being_consumed; });
  });
  for (auto& [start, released] : released_within(range)) make_resident(released);
  return bytes;
}

void FileImage::unpin(std::list<Range>::iterator pin) {
  const std::scoped_lock lock(mutex_);
  const Range range = *pin;
  pins_.erase(pin);
  for (auto& [start, released] : released_within(range)) discard_unless_pinned(released);
}

std::ranges::subrange<FileImage::ReleasedRanges::iterator> FileImage::released_within(Range range) {
  auto first = released_.lower_bound(range.data());
  if (first != released_.begin() && ranges_overlap(std::prev(first)->second.range, range)) --first;
  return {first, released_.lower_bound(range.data() + range.size())};
}

FileImage::Released& FileImage::add_released(Range range, Restore restore) {
  if (!is_mapped_ && released_.empty()) platform::AlignedMemory::keep_pages_apart(memory_.span());
  return released_[range.data()] = {range, is_mapped_ ? nullptr : std::move(restore)};
}

void FileImage::make_resident(Released& released) {
  if (released.is_resident) return;
  budget_->reserve(released.range.size());
  try {
    if (!is_mapped_) released.restore(released.range.data());
  } catch (...) {
    platform::discard_pages(released.range);
    budget_->release(released.range.size());
    throw;
  }
  resident_size_ += released.range.size();
  released.is_resident = true;
}

void FileImage::discard_unless_pinned(Released& released) {
  const auto holds_it = [&](Range pin) { return ranges_overlap(pin, released.range); };
  if (released.is_resident && std::ranges::none_of(pins_, holds_it)) discard(released);
}

void FileImage::discard(Released& released) {
  platform::discard_pages(released.range);
  budget_->release(released.range.size());
  resident_size_ -= released.range.size();
  released.is_resident = false;
}

}  // namespace falconet
