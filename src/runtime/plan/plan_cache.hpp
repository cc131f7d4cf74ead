#pragma once

#include <list>
#include <unordered_map>

#include "passes/specialise.hpp"
#include "runtime/plan/executable.hpp"

namespace falconet {

/// A stage, compiled.
struct Plan {
  /// A number that is unique within the session. The cache keys of the next stage's plans start
  /// with it.
  std::uint64_t number = 0;
  Executable executable;
  /// The bytes of each of the executable's outputs.
  std::vector<size_t> output_sizes;
  StageTerminator terminator;
  /// The executable's last inputs, which the template's shape graph computed for this plan.
  std::vector<Bytes> shape_inputs;
  /// What the executable was compiled from. Null unless StagePlanner::keeps_graphs.
  std::unique_ptr<Graph> graph;
  /// What the passes made that graph from. Null in the same case.
  std::unique_ptr<Graph> unoptimised;
};

using SharedPlan = std::shared_ptr<Plan>;

/// A plan's key in the cache. It holds everything that the plan depends on rather than a hash, so
/// two plans can't be confused. Building a key allocates only if it is the longest so far.
class PlanKey {
 public:
  void start(const Region& region) { words_.assign({0, reinterpret_cast<uintptr_t>(&region)}); }
  void start(const Plan& before) { words_.assign({1, before.number}); }
  void add(const ValueType& value_type);
  void add(std::span<const std::byte> bytes);
  void add_flag(bool flag) { words_.push_back(flag ? 1 : 0); }

  std::string_view view() const {
    return {reinterpret_cast<const char*>(words_.data()), words_.size() * sizeof(words_[0])};
  }

 private:
  std::vector<std::uint64_t> words_;
};

/// A session's plans, of which the least recently used go first.
///
/// Plans own the packed weights, so old ones stay until the run that replaces them is over and has
/// taken the weights over. Looser limits hold within a run, for loops that keep finding shapes.
///
/// The limits hold separately for the plans that `prepare` has used and for the others, so that no
/// stream of new shapes can push a prepared one out.
class PlanCache {
 public:
  /// At least this many plans stay in the cache, whatever their size.
  static constexpr size_t min_plans = 16;
  static constexpr size_t max_plans = 4096;
  /// The bytes that plans may take between runs, and during one. The plans of the latest run stay
  /// even if they exceed the first limit.
  static constexpr size_t max_footprint = size_t{32} << 20;
  static constexpr size_t max_footprint_in_run = size_t{256} << 20;

  /// Null if there is none.
  SharedPlan find(const PlanKey& key);
  /// `constant_bytes` is the size of the folded constants that only this plan holds.
  void insert(const PlanKey& key, SharedPlan plan, size_t constant_bytes);
  /// Drops the oldest plans that exceed the limits between runs, from each queue that has grown.
  /// Returns whether the run used only prepared plans.
  bool end_run();
  void clear();

  size_t size() const { return index_.size(); }
  size_t footprint() const { return prepared_.footprint + others_.footprint; }

  /// While it is set, the plans that are found or inserted become prepared ones.
  bool is_preparing = false;

 private:
  struct Entry {
    std::string key;
    SharedPlan plan;
    size_t footprint = 0;
    std::uint64_t last_run = 0;
    bool is_prepared = false;
  };

  struct Queue {
    /// The most recently used is first.
    std::list<Entry> entries;
    size_t footprint = 0;
    /// Whether it has gained an entry since the last `end_run`.
    bool has_grown = false;
  };

  Queue& queue_of(const Entry& entry) { return entry.is_prepared ? prepared_ : others_; }
  /// Moves an entry to the front of the queue that it now belongs in.
  void touch(std::list<Entry>::iterator entry);
  void drop_oldest(Queue& queue);

  Queue prepared_;
  Queue others_;
  std::unordered_map<std::string_view, std::list<Entry>::iterator> index_;
  std::uint64_t run_ = 0;
  bool used_only_prepared_ = true;
};

}  // namespace falconet
