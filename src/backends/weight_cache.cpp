#include "backends/weight_cache.hpp"

#include <algorithm>
#include <cstring>

#include "base/file_image.hpp"
#include "base/parallel.hpp"

namespace falconet {
namespace {

// Packing fewer bytes than this is quicker than opening, mapping and checking a file.
constexpr size_t least_cached_on_disk = 32 << 10;
// Packing fewer bytes than this is quicker than waking another thread.
constexpr size_t least_packed_by_a_thread = 128 << 10;
// A huge weight is packed in batches, of at least this size for each thread, and dropped in
// between.
constexpr size_t least_packing_batch = 1 << 20;
constexpr int64_t most_packing_batches = 32;

FileImage::Restore restorer_of(const Packing::Source& source,
                               const std::shared_ptr<const Bytes>& packed) {
  return [packed, unpack = source.unpack](std::byte* bytes) { unpack(packed->data(), bytes); };
}

bool is_consumable(const Packing::Source& source) {
  return source.constant && source.unpack && source.first_byte_of && source.constant->is_stored() &&
         source.constant->is_releasable();
}

std::shared_ptr<const Bytes> run_packing(const Packing& packing, int threads, Bytes memory) {
  auto packed = std::make_shared<const Bytes>(std::move(memory));
  std::vector<Bytes> sources;
  for (const Packing::Source& source : packing.sources)
    sources.push_back(source.constant ? source.constant->unaligned_bytes() : Bytes());
  const auto pack_units = [&](int64_t first, int64_t last) {
    for_each_share(threads, last - first, [&](int64_t begin, int64_t end) {
      packing.pack(sources, first + begin, first + end, packed->data());
    });
  };
  const int64_t batches =
      std::min({static_cast<int64_t>(packing.size / least_packing_batch / std::max(threads, 1)),
                packing.units / std::max(threads, 1), most_packing_batches});
  const auto source = std::ranges::find_if(packing.sources, is_consumable);
  if (batches <= 2 || source == packing.sources.end()) {
    pack_units(0, packing.units);
    return packed;
  }
  const Bytes& in_file = sources[source - packing.sources.begin()];
  FileImage::of(in_file)->consume(in_file, restorer_of(*source, packed), [&](const auto& drop) {
    for (int64_t batch = 0; batch < batches; ++batch) {
      const int64_t first = packing.units * batch / batches;
      drop(source->first_byte_of(first));
      pack_units(first, packing.units * (batch + 1) / batches);
    }
  });
  return packed;
}

std::shared_ptr<const Bytes> load_or_pack(const CacheFolder& folder, const Digest& key,
                                          const Packing& packing, int threads) {
  const Bytes mapped = folder.load(key, packing.size, EntryUse::whole, threads);
  if (mapped.data() != nullptr) return std::make_shared<const Bytes>(mapped.counted());
  // Padding would otherwise carry old contents of the heap to the disk.
  auto packed = run_packing(packing, threads, Bytes::zeros(packing.size));
  folder.store(key, packed->span(), checksum(packed->span(), threads));
  return packed;
}

}  // namespace

WeightCache::Entry WeightCache::find_or_make(const Digest& key,
                                             const std::function<Entry()>& make) {
  // The lock is held during `make`, since a second thread would only pack the same weights again.
  const std::scoped_lock lock(mutex_);
  if (const auto found = entries_.find(key); found != entries_.end()) {
    if (Entry entry = found->second.lock()) return entry;
  }
  Entry entry = make();
  if (entries_.size() >= sweep_at_) {
    std::erase_if(entries_, [](const auto& item) { return item.second.expired(); });
    sweep_at_ = 2 * entries_.size() + 64;
  }
  entries_[key] = entry;
  ++entries_made_;
  return entry;
}

std::shared_ptr<const Bytes> WeightCache::pack(const Digest& key, int threads,
                                               const std::function<Packing()>& describe) {
  return std::static_pointer_cast<const Bytes>(find_or_make(key, [&] {
    const Packing packing = describe();
    threads = static_cast<int>(std::min<size_t>(threads, packing.size / least_packed_by_a_thread));
    auto packed = folder_ && packing.size >= least_cached_on_disk
                      ? load_or_pack(*folder_, key, packing, threads)
                      : run_packing(packing, threads, Bytes::allocate(packing.size));
    for (const Packing::Source& source : packing.sources) {
      if (source.constant && source.unpack && source.constant->is_releasable())
        source.constant->release(restorer_of(source, packed));
    }
    return packed;
  }));
}

std::shared_ptr<const Bytes> WeightCache::bytes_of(const Constant& constant) {
  if (constant.depth() == 0) return std::make_shared<const Bytes>(constant.bytes());
  const Digest key = Digest().mix("bytes").mix(constant.digest()).mix(constant.size());
  return std::static_pointer_cast<const Bytes>(find_or_make(key, [&] {
    const auto copy = std::make_shared<const Bytes>(constant.bytes());
    // An aligned or rearranged copy of a weight takes the place of the original.
    constant.release([copy](std::byte* bytes) { std::memcpy(bytes, copy->data(), copy->size()); });
    return copy;
  }));
}

bool WeightCache::test_stored_bytes(const Constant& constant, const Digest& question,
                                    const std::function<bool(const Bytes&)>& test) {
  if (!constant.is_releasable()) return test(constant.stored_bytes());
  const Digest key = Digest(question).mix(constant.digest());
  const std::scoped_lock lock(mutex_);
  const auto known = answers_.find(key);
  if (known != answers_.end()) return known->second;
  return answers_[key] = test(constant.stored_bytes());
}

size_t WeightCache::entries_made() const {
  const std::scoped_lock lock(mutex_);
  return entries_made_;
}

}  // namespace falconet
