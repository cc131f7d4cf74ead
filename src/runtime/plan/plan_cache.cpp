#include "runtime/plan/plan_cache.hpp"

#include <cstring>

#include "base/footprint.hpp"

namespace falconet {
namespace {

/// All that a plan holds other than its constants.
size_t footprint_of_entry(const Plan& plan) {
  const StageTerminator& terminator = plan.terminator;
  size_t bytes = sizeof(Plan) + plan.executable.footprint() +
                 heap_bytes(plan.output_sizes, terminator.results, terminator.next.slots,
                            terminator.next.answers);
  for (const StageResult& result : terminator.results) {
    bytes +=
        sizeof(ValueType) + 2 * allocation_overhead + heap_bytes(result.value_type->type.shape);
  }
  for (const ValueType& answer : terminator.next.answers) bytes += answer.constant->size();
  // About what a value takes, with its share of the nodes and their attributes.
  constexpr size_t value_footprint = 512;
  return bytes + (plan.graph ? plan.graph->value_count() * value_footprint : 0);
}

}  // namespace

void PlanKey::add(const ValueType& value_type) {
  const Type& type = value_type.type;
  words_.push_back(static_cast<uint64_t>(value_type.kind) | static_cast<uint64_t>(type.dtype) << 8 |
                   type.shape.size() << 16 | uint64_t{type.is_quantised()} << 24 |
                   static_cast<uint64_t>(value_type.length) << 32);
  for (const int64_t extent : type.shape) words_.push_back(extent);
  if (type.is_quantised()) {
    words_.push_back(type.quantisation->axis);
    add(std::as_bytes(std::span(type.quantisation->scales)));
    add(std::as_bytes(std::span(type.quantisation->zero_points)));
  }
  if (value_type.constant) add(std::as_bytes(std::span(&value_type.constant->digest(), 1)));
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
  touch(found->second);
  return found->second->plan;
}

void PlanCache::touch(std::list<Entry>::iterator entry) {
  Queue& from = queue_of(*entry);
  entry->is_prepared |= is_preparing;
  entry->last_run = run_;
  used_only_prepared_ &= entry->is_prepared;
  Queue& to = queue_of(*entry);
  to.entries.splice(to.entries.begin(), from.entries, entry);
  from.footprint -= entry->footprint;
  to.footprint += entry->footprint;
  to.has_grown |= &to != &from;
}

void PlanCache::insert(const PlanKey& key, SharedPlan plan, size_t constant_bytes) {
  // The entry, and about as much again for its nodes in the list and the index.
  const size_t footprint =
      footprint_of_entry(*plan) + constant_bytes + key.view().size() + 2 * sizeof(Entry);
  Queue& queue = is_preparing ? prepared_ : others_;
  queue.entries.push_front(
      {std::string(key.view()), std::move(plan), footprint, run_, is_preparing});
  queue.footprint += footprint;
  queue.has_grown = true;
  used_only_prepared_ &= is_preparing;
  index_.emplace(queue.entries.front().key, queue.entries.begin());
  while (queue.entries.size() > max_plans ||
         (queue.entries.size() > min_plans && queue.footprint > max_footprint_in_run)) {
    drop_oldest(queue);
  }
}

bool PlanCache::end_run() {
  for (Queue* queue : {&prepared_, &others_}) {
    // Freeing memory may call the system, which a run that found all its plans must not.
    if (!std::exchange(queue->has_grown, false)) continue;
    while (queue->entries.size() > min_plans && queue->entries.back().last_run != run_ &&
           (queue->footprint > max_footprint || queue->entries.size() > max_plans)) {
      drop_oldest(*queue);
    }
  }
  ++run_;
  return std::exchange(used_only_prepared_, true);
}

void PlanCache::clear() {
  index_.clear();
  prepared_ = {};
  others_ = {};
}

void PlanCache::drop_oldest(Queue& queue) {
  index_.erase(queue.entries.back().key);
  queue.footprint -= queue.entries.back().footprint;
  queue.entries.pop_back();
}

}  // namespace falconet
