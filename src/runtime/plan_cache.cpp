#include "runtime/plan_cache.hpp"

#include <cstring>

namespace falconet {

void PlanKey::add(const Form& form) {
  const Type& type = form.type;
  words_.push_back(static_cast<uint64_t>(form.kind) | static_cast<uint64_t>(type.dtype) << 8 |
                   type.shape.size() << 16 | uint64_t{type.is_quantised()} << 24 |
                   static_cast<uint64_t>(form.length) << 32);
  for (const int64_t extent : type.shape) words_.push_back(extent);
  if (type.is_quantised()) {
    words_.push_back(type.quantisation->axis);
    add(std::as_bytes(std::span(type.quantisation->scales)));
    add(std::as_bytes(std::span(type.quantisation->zero_points)));
  }
  if (form.constant) add(std::as_bytes(std::span(&form.constant->digest(), 1)));
}

void PlanKey::add(std::span<const std::byte> bytes) {
  words_.push_back(bytes.size());
  const size_t start = words_.size();
  words_.resize(start + (bytes.size() + sizeof(uint64_t) - 1) / sizeof(uint64_t));
  if (!bytes.empty()) std::memcpy(&words_[start], bytes.data(), bytes.size());
}

SharedPlan PlanCache::find(const PlanKey& key) {
  const auto found = index_.find(key.view());
  if (found == index_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  entries_.front().last_run = run_;
  return entries_.front().plan;
}

void PlanCache::insert(const PlanKey& key, SharedPlan plan) {
  // A plan holds its answers as well as its key, and a form for each result.
  const size_t footprint = plan->program.footprint() + 2 * key.view().size() +
                           plan->ending.results.size() * 2 * sizeof(Form);
  entries_.push_front({std::string(key.view()), std::move(plan), footprint, run_});
  footprint_ += footprint;
  grown_ = true;
  index_.emplace(entries_.front().key, entries_.begin());
  while (size() > max_plans || (size() > min_plans && footprint_ > max_footprint_in_run)) {
    drop_oldest();
  }
}

void PlanCache::end_run() {
  // Freeing memory may call the system, which a run that found all its plans must not.
  while (grown_ && size() > min_plans && footprint_ > max_footprint &&
         entries_.back().last_run != run_) {
    drop_oldest();
  }
  grown_ = false;
  ++run_;
}

void PlanCache::drop_oldest() {
  index_.erase(entries_.back().key);
  footprint_ -= entries_.back().footprint;
  entries_.pop_back();
}

}  // namespace falconet
