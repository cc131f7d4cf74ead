// A plug-in as a Backend. It accepts the PluginLayers that the plug-in claims, and compiles each
// partition into one step.

#include "backends/plugin/plugin.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "backends/compile_failure.hpp"
#include "backends/partition_outputs.hpp"
#include "backends/plugin/instance.hpp"
#include "backends/plugin/library.hpp"
#include "base/call_context.hpp"

namespace falconet {
namespace plugin {
namespace {

/// As falconet/plugin.h promises. Larger constants are weights, which may be costly to compute.
constexpr int64_t max_shown_constant = 64;

/// The value whose bytes a view shares.
Value viewed_by(Value value) {
  const Node* producer = value.producer();
  return producer != nullptr && producer->op->is_view() ? viewed_by(producer->inputs[0]) : value;
}

class PluginBackend final : public Backend {
 public:
  explicit PluginBackend(std::shared_ptr<const Instance> instance)
      : instance_(std::move(instance)) {}

  std::string_view name() const override { return instance_->name(); }
  bool is_device() const override { return true; }

  std::optional<std::string> refusal(const Node& node) const override {
    if (node.op->is_view()) return std::nullopt;
    const auto* layer = node.as<ops::PluginLayer>();
    if (layer == nullptr) return earlier_refusal(node);
    if (!failures_.empty()) {
      const auto failure = failures_.find(identity_of(node));
      if (failure != failures_.end()) return remember(node, failure->second);
    }
    Description description(max_shown_constant);
    const std::optional<std::string> reason = instance_->refusal(description.add(node));
    return reason ? remember(node, *reason) : reason;
  }

  std::vector<Step> compile(std::span<const Node* const> partition,
                            const CompileContext& context) const override {
    std::vector<Step> steps;
    while (!partition.empty()) {
      throw_if_stopped();
      NodeSet inside;
      for (const Node* node : partition) {
        if (!can_follow(*node, inside)) break;
        inside.insert(node);
      }
      steps.push_back(compile_step(partition.first(inside.size()), inside, context.uses));
      partition = partition.subspan(inside.size());
    }
    return steps;
  }

 private:
  /// Whether the node can be in one program with those `inside`. If it reads one of their results
  /// through a view, the plug-in has to reshape that.
  bool can_follow(const Node& node, const NodeSet& inside) const {
    return std::ranges::all_of(node.inputs, [&](Value input) {
      const Value source = viewed_by(input);
      if (!inside.contains(source.producer()) || source.type() == input.type()) return true;
      Description description(0);
      return source.type().element() == input.type().element() &&
             !instance_->refusal(description.add_reshape(source, input));
    });
  }

  Step compile_step(std::span<const Node* const> nodes, const NodeSet& inside,
                    const Uses& uses) const {
    auto description = std::make_unique<Description>(INT64_MAX);
    Step step{.name = nodes.size() == 1 ? std::string(nodes.front()->op->name())
                                        : text("partition of {} layers", nodes.size())};
    const auto add_part = [&](const falconet_plugin_layer& layer, const Node& node) {
      if (instance_->times_layers())
        step.parts.push_back({layer.kind_name, node.origins, node.inputs, node.outputs});
    };
    std::unordered_set<std::string_view> named;
    for (const Node* node : nodes) {
      for (const Value& input : node->inputs) {
        if (input.is_constant() || description->has(input)) continue;
        const Value source = viewed_by(input);
        if (!inside.contains(source.producer())) {
          if (std::ranges::count(step.inputs, input) == 0) step.inputs.push_back(input);
        } else if (source.type() == input.type()) {
          description->add_alias(source, input);
        } else {
          add_part(description->add_reshape(source, input), *input.producer());
        }
      }
      add_part(description->add(*node), *node);
      if (is_needed_outside(node->outputs[0], inside, uses))
        step.outputs.push_back(node->outputs[0]);
      for (const std::string_view origin : node->origins) {
        if (named.insert(origin).second) step.origins.push_back(origin);
      }
    }
    try {
      step.kernel = std::make_shared<Program>(instance_, std::move(description), step);
    } catch (const Program::Declined& declined) {
      for (const Node* node : nodes) failures_[identity_of(*node)] = declined.reason;
      throw CompileFailure(Error(Error::Kind::device, text("{}: {}", name(), declined.reason)),
                           {nodes.begin(), nodes.end()});
    }
    return step;
  }

  /// Notes why a layer was refused, for when its nodes come back unwrapped, and returns the reason.
  /// A layer is offered before its pieces are, so the first reason is the one to keep.
  const std::string& remember(const Node& node, const std::string& reason) const {
    const std::string_view op = node.as<ops::PluginLayer>()->root().op->name();
    for (const std::string_view origin : node.origins) refusals_.try_emplace({origin, op}, reason);
    return reason;
  }

  std::string earlier_refusal(const Node& node) const {
    for (const std::string_view origin : node.origins) {
      // The node may be a piece of the op that was offered, as a Copy is of a Transpose.
      auto found = refusals_.find({origin, node.op->name()});
      if (found == refusals_.end()) found = refusals_.lower_bound({origin, ""});
      if (found != refusals_.end() && found->first.first == origin) return found->second;
    }
    return "the plug-in interface has no such layer";
  }

  std::shared_ptr<const Instance> instance_;
  /// By a layer's name in the file, and the op that was offered.
  mutable std::map<std::pair<std::string_view, std::string_view>, std::string> refusals_;
  /// Why the plug-in handed a layer back, by `identity_of`.
  mutable std::map<std::string, std::string> failures_;
};

}  // namespace
}  // namespace plugin

std::unique_ptr<Backend> make_plugin_backend(std::string_view name, const DeviceChoice& choice) {
  const std::string_view library = without_options(name);
  const falconet_plugin* loaded = plugin::load(library);
  // Arm NN passes over a backend that isn't installed, and its users' lists count on that. Any
  // other name is more likely a slip.
  constexpr std::array armnn_backends{"ethosnacc", "gpufsa", "tosaref", "vsinpu"};
  if (loaded == nullptr && std::ranges::count(armnn_backends, library) > 0) {
    unsupported("Arm NN's backend '{}' isn't available: Falconet needs a plug-in in its place",
                library);
  }
  if (loaded == nullptr) {
    fail(Error::Kind::invalid_argument,
         "there is no backend named '{}': choose from cpu, vulkan, opencl, gpu, reference, give a "
         "plug-in's path{}",
         name, plugin::search_description(library));
  }
  const std::string options(name.substr(std::min(library.size() + 1, name.size())));
  return std::make_unique<plugin::PluginBackend>(
      std::make_shared<plugin::Instance>(*loaded, options, choice.notify));
}

bool is_plugin(const Backend& backend) {
  return dynamic_cast<const plugin::PluginBackend*>(&backend) != nullptr;
}

std::vector<DeviceInfo> describe_plugins() {
  std::vector<DeviceInfo> list;
  for (const std::string& name : plugin::installed_names()) {
    DeviceInfo& info = list.emplace_back(DeviceInfo{name, "plug-in"});
    try {
      const falconet_plugin* loaded = plugin::load(name);
      if (loaded != nullptr && loaded->description != nullptr)
        info.description = loaded->description;
      make_plugin_backend(name, {});
    } catch (const Error& error) {
      info.unavailable = error.what();
    }
  }
  return list;
}

}  // namespace falconet
