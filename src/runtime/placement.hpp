#pragma once

#include <set>
#include <utility>

#include "backends/backend.hpp"
#include "falconet/session.hpp"

namespace falconet {

/// Gives each node to the first backend that accepts it, in the user's order.
class Placement {
 public:
  explicit Placement(const SessionOptions& options);
  explicit Placement(std::vector<std::unique_ptr<Backend>> backends)
      : backends_(std::move(backends)) {}

  /// Whether the first backend runs this composite whole.
  bool keeps_whole(const Node& node) const { return !backends_.front()->refusal(node); }

  /// Whether half precision is asked for, and the first backend has it.
  bool uses_halves() const { return uses_halves_; }
  bool runs_in_halves(const Node& contraction) const {
    return backends_.front()->gains_from_halves(contraction);
  }

  /// Steps for the graph's live nodes. Throws one Error for all nodes that no backend accepts.
  std::vector<Step> compile(const CompileContext& context);

  /// The fallbacks since the last call. Each is reported once, however many plans have it.
  std::vector<std::string> take_notices() { return std::exchange(notices_, {}); }

 private:
  /// Null if none accepts it, and then a line is added to `refused`.
  const Backend* choose(const Node& node, std::vector<std::string>& refused);

  std::vector<std::unique_ptr<Backend>> backends_;
  bool uses_halves_ = false;
  std::set<std::string> reported_;
  std::vector<std::string> notices_;
};

/// "'conv1', 'relu1'"
std::string names_of(const Origins& origins);

}  // namespace falconet
