#include "backends/weight_cache.hpp"

namespace falconet {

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

std::shared_ptr<const Bytes> WeightCache::bytes_of(const Constant& constant) {
  if (constant.depth() == 0) return std::make_shared<const Bytes>(constant.bytes());
  const Digest key = Digest().mix("bytes").mix(constant.digest()).mix(constant.size());
  return get<Bytes>(key, [&] { return constant.bytes(); });
}

size_t WeightCache::entries_made() const {
  const std::scoped_lock lock(mutex_);
  return entries_made_;
}

}  // namespace falconet
