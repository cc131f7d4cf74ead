#pragma once

#include <set>
#include <utility>

#include "backends/backend.hpp"
#include "falconet/session.hpp"
#include "passes/optimise.hpp"
#include "platform/float_mode.hpp"
#include "runtime/plan/denormals.hpp"

namespace falconet {

/// Where a node runs.
struct NodePlacement {
  const Node* node = nullptr;
  const Backend* backend = nullptr;
  /// Why each earlier backend doesn't run it, as in "cpu: it has no kernel for FFT".
  std::vector<std::string> reasons;
};

/// Gives each node to the first backend that accepts it, in the user's order.
class Placement {
 public:
  /// A backend that is unavailable is passed over, with a notice, if another that is named isn't.
  explicit Placement(const SessionOptions& options);
  explicit Placement(std::vector<std::unique_ptr<Backend>> backends,
                     Precision precision = Precision::fp32)
      : backends_(std::move(backends)), precision_(precision) {}

  /// Makes the first backend, which must be a GPU, tune what it compiles.
  void tune_first(std::function<void(std::string_view)> report);

  /// How to optimise a graph for these backends. The result refers to this Placement.
  OptimiseOptions optimise_options() const;

  /// Text that differs between two Placements whose `optimise_options` may decide differently.
  std::string options_key() const;

  /// Adds a notice, unless one of the same topic has been given.
  void notify_once(const std::string& topic, std::string notice) {
    if (reported_.insert(topic).second) notices_.push_back(std::move(notice));
  }

  /// Whether the first backend has memory of its own.
  bool prefers_device() const { return backends_.front()->is_device(); }

  /// Only this backend keeps residents.
  const Backend& first() const { return *backends_.front(); }

  /// The precision that was asked for if the first backend supports it, and otherwise fp32.
  Precision precision() const { return precision_; }

  /// A place for each live node but the views, in an order in which they can run. Throws one Error
  /// for all that no backend accepts.
  std::vector<NodePlacement> place(const CompileContext& context) const;

  struct Compiled {
    std::vector<Step> steps;
    /// How the steps on the CPU must treat denormal numbers.
    Denormals denormals = Denormals::flush;
  };

  /// The steps for those places. Of `context.residents`, it drops those that another backend
  /// computes.
  Compiled compile(CompileContext context, const DenormalUsers& users);

  /// The fallbacks since the last call. Each is reported once, however many plans have it.
  std::vector<std::string> take_notices() { return std::exchange(notices_, {}); }

  /// Layers that half precision leaves in float32. The Model owns the names.
  std::set<std::string_view> float32_layers;
  /// The model's list. The passes' notices go there, since sessions share what the passes make.
  Notices* model_notices = nullptr;

 private:
  void add(std::unique_ptr<Backend> backend);
  const Backend* named(std::string_view name) const;
  /// Its backend is null if none accepts the node.
  NodePlacement choose(const Node& node, bool needs_denormals) const;
  std::vector<NodePlacement> place(const CompileContext& context, const DenormalUsers& users) const;
  /// Gives one notice for all the large quantised weights that their backends will expand.
  void report_expanded_weights(const std::vector<NodePlacement>& places);
  /// Whether the node may be computed in `precision()`. A contraction must gain from that.
  bool may_reduce(const Node& node) const;

  std::vector<std::unique_ptr<Backend>> backends_;
  Precision precision_ = Precision::fp32;
  bool fast_math_ = true;
  std::set<std::string> reported_;
  std::vector<std::string> notices_;
};

/// "'conv1', 'relu1'"
std::string names_of(const Origins& origins);

}  // namespace falconet
