#pragma once

#include <map>
#include <set>

#include "ir/imported_model.hpp"

namespace falconet::tflite {

/// Numbers the states of a file, in the same way for all its signatures. Each of the functions that
/// return an index into `states` adds the state if it is new.
class Variables {
 public:
  /// A resource variable, which every subgraph that gives its name shares.
  int resource(const std::string& container, const std::string& name);
  /// A variable tensor, which belongs to one subgraph. It starts as `contents`, or else as zeros.
  int tensor(int64_t subgraph, int64_t index, const std::string& name, const Type& type,
             const SharedConstant& contents);
  /// A state that is absent until CALL_ONCE has run that subgraph.
  int once_flag(int64_t subgraph);

  /// Adds a subgraph to `initialiser`, unless it is there.
  void run_at_start(int64_t subgraph, SharedRegion body);
  bool runs_at_start(int64_t subgraph) const { return started_.contains(subgraph); }

  /// Makes any new state an error from now on, since sessions may depend on the count.
  void close() { is_closed_ = true; }
  bool is_closed() const { return is_closed_; }

  /// As in ImportedModel.
  const std::vector<StateInfo>& states() const { return states_; }
  SharedRegion initialiser() const { return started_.empty() ? nullptr : initialiser_; }

 private:
  template <class Key>
  int find_or_add(std::map<Key, int>& indices, const Key& key, StateInfo state);

  std::vector<StateInfo> states_;
  std::set<std::string> names_;
  std::map<std::pair<std::string, std::string>, int> resources_;
  std::map<std::pair<int64_t, int64_t>, int> tensors_;
  std::map<int64_t, int> once_flags_;
  std::set<int64_t> started_;
  std::shared_ptr<Region> initialiser_ = std::make_shared<Region>();
  bool is_closed_ = false;
};

}  // namespace falconet::tflite
