#pragma once

#include <map>

#include "delegate/fragment.hpp"

namespace falconet::interop {

/// Decides which of a subgraph's nodes the delegate runs. Make and use it only during the
/// delegate's Prepare.
class Claim {
 public:
  explicit Claim(TfLiteContext& context);

  /// The indices of the claimed nodes.
  const std::vector<int>& nodes() const { return claimed_; }

  /// "Falconet runs 64 of 65 nodes, in 1 partition"
  std::string summary() const;

  /// The kinds of node that Falconet can't run, each with its count and a reason. It is empty if
  /// there are none.
  std::string refusals() const;

  /// The graph of one of the partitions into which the host has divided the claimed nodes.
  Fragment fragment_of(const TfLiteDelegateParams& partition) const;

 private:
  struct Refusal {
    int count = 0;
    std::string first_reason;
  };

  bool expands_weights(const HostNode& node) const;
  void release_shared_expansions();

  TfLiteContext& context_;
  /// All the nodes, by their indices.
  std::map<int, HostNode> graph_;
  std::vector<int> claimed_;
  /// For each tensor that is only a stored weight in another form, the node that computes it.
  std::map<int, int> expansions_;
  /// By the operator's name.
  std::map<std::string, Refusal> refusals_;
  int partitions_ = 0;
};

}  // namespace falconet::interop
