#pragma once

#include <map>
#include <set>
#include <utility>

#include "backends/backend.hpp"
#include "falconet/session.hpp"
#include "passes/optimise.hpp"
#include "platform/float_mode.hpp"
#include "runtime/plan/denormals.hpp"

namespace falconet {

struct CompileFailure;

/// Where a node runs.
struct NodePlacement {
  const Node* node = nullptr;
  const Backend* backend = nullptr;
  /// Why each earlier backend doesn't run it, as in "cpu: it has no kernel for FFT".
  std::vector<std::string> reasons;
};

/// Placement::compile throws this when a plug-in fails to compile layers that it had claimed. The
/// graph must be optimised again, so that the next backend gets those layers decomposed and fused.
struct LayersHandedBack {};

/// Gives each node to the first backend that accepts it, in the user's order.
class Placement {
 public:
  /// A backend that is unavailable is passed over, with a notice, if another that is named isn't.
  /// A software GPU counts as unavailable, unless it is named by its number or nothing else is
  /// left.
  explicit Placement(const SessionOptions& options) : Placement(options, false) {}
  explicit Placement(std::vector<std::unique_ptr<Backend>> backends,
                     Precision precision = Precision::fp32)
      : precision_(precision) {
    for (std::unique_ptr<Backend>& backend : backends) append(std::move(backend));
  }

  /// A Placement whose first backend, which must be a GPU, tunes what it compiles. `options.log` is
  /// given a line about each choice, and about nodes that the GPU fails to take.
  static Placement for_tuning(const SessionOptions& options);

  /// How to optimise a graph for these backends. The result refers to this Placement.
  OptimiseOptions optimise_options() const;

  /// Text that differs between two Placements whose `optimise_options` may decide differently.
  std::string options_key() const;

  /// Adds a notice, unless one of the same topic has been given.
  void notify_once(const std::string& topic, std::string notice) {
    notices_->add_once(topic, std::move(notice));
  }

  bool has_plugin() const { return plugins_end_ > 0; }

  /// Whether `first()` has memory of its own in which it can keep residents.
  bool prefers_device() const { return keeps_residents_; }

  /// The first backend that is no plug-in, unless all are. The nodes that no plug-in claims are
  /// optimised for it, and only it keeps residents.
  const Backend& first() const { return *backends_[first_]; }

  /// The precision that was asked for if `first()` supports it, or if it is fp16 and there is a
  /// plug-in. Otherwise it is fp32.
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
  /// computes. Nodes that a device fails to compile go to the next backend, with a notice.
  Compiled compile(CompileContext context, const DenormalUsers& users);

  /// The fallbacks since the last call. Each is reported once, however many plans have it.
  std::vector<std::string> take_notices() { return std::exchange(notices_->waiting, {}); }

  /// Layers that half precision leaves in float32. The Model owns the names.
  std::set<std::string_view> float32_layers;
  /// The model's list. The passes' notices go there, since sessions share what the passes make.
  Notices* model_notices = nullptr;

 private:
  struct DeviceNotices {
    void add_once(const std::string& topic, std::string notice) {
      if (topics.insert(topic).second) waiting.push_back(std::move(notice));
    }

    std::set<std::string> topics;
    std::vector<std::string> waiting;
  };

  Placement(const SessionOptions& options, bool takes_software);
  /// Adds the backends that are available, and returns why each of the others isn't.
  std::vector<std::string> add_named(const std::vector<std::string>& names, bool takes_software);
  /// Returns nothing if a device failed to take some nodes, which `choose` then places elsewhere.
  std::optional<std::vector<Step>> compile_partitions(const std::vector<NodePlacement>& places,
                                                      CompileContext context);
  /// Makes `backend` refuse those nodes from now on. Throws the failure if no other accepts them.
  void record_failure(const Backend& backend, const CompileFailure& failure);
  /// Appends the backend, unless there is one of its name.
  void add(std::unique_ptr<Backend> backend);
  void append(std::unique_ptr<Backend> backend);
  /// Whether a plug-in accepts the PluginLayer, and no earlier backend can run all its pieces.
  bool is_claimed(const Node& layer) const;
  const Backend* named(std::string_view name) const;
  /// Its backend is null if none accepts the node.
  NodePlacement choose(const Node& node, bool needs_denormals) const;
  std::vector<NodePlacement> place(const CompileContext& context, const DenormalUsers& users) const;
  void report_fallbacks(const std::vector<NodePlacement>& places);
  /// Gives one notice for all the large quantised weights that their backends will expand.
  void report_expanded_weights(const std::vector<NodePlacement>& places);
  /// Whether the node may be computed in `precision()`. A contraction must gain from that.
  bool may_reduce(const Node& node) const;

  std::vector<std::unique_ptr<Backend>> backends_;
  /// Positions in `backends_`: of `first()`, and after the last plug-in.
  size_t first_ = 0;
  size_t plugins_end_ = 0;
  bool keeps_residents_ = false;
  Precision precision_ = Precision::fp32;
  bool fast_math_ = true;
  /// The backends add to these too, and a Placement may be moved.
  std::shared_ptr<DeviceNotices> notices_ = std::make_shared<DeviceNotices>();
  std::function<void(std::string_view)> tuning_report_;
  /// Why a backend failed to compile a node, by the node's layers and types.
  std::map<std::pair<const Backend*, std::string>, std::string> failures_;
};

/// "'conv1', 'relu1'"
std::string names_of(const Origins& origins);

}  // namespace falconet
