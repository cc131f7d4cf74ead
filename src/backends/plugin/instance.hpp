#pragma once

// Every call into a plug-in. Statuses become Errors here, and what a plug-in reports is checked.

#include "backends/backend.hpp"
#include "backends/plugin/description.hpp"

namespace falconet::plugin {

/// What a plug-in's `create` made. Its programs share it, so that it outlives them.
class Instance : falconet_plugin_host {
 public:
  /// Throws an Error of kind `unsupported` if the plug-in's device is absent.
  Instance(const falconet_plugin& plugin, std::string options,
           std::function<void(std::string)> notify);
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance() { plugin_.destroy(backend_); }

  /// The plug-in's name, with the options if there are any.
  const std::string& name() const { return name_; }
  bool times_layers() const { return plugin_.times_layers != 0; }

  /// Why the plug-in doesn't claim the layer, or nothing if it does.
  std::optional<std::string> refusal(const falconet_plugin_layer& layer) const;

 private:
  friend class Program;

  /// Throws the Error for a status. `action` completes "failed to".
  [[noreturn]] void fail_to(std::string_view action, falconet_status status,
                            const falconet_plugin_message& message) const;

  const falconet_plugin& plugin_;
  std::string options_;
  std::string name_;
  std::function<void(std::string)> notify_;
  void* backend_ = nullptr;
};

/// What a plug-in's `compile` made, as the kernel of a step.
class Program final : public Kernel {
 public:
  /// The plug-in has handed the partition back.
  struct Declined {
    std::string reason;
  };

  /// Compiles the described layers, which compute `step.outputs` from `step.inputs`. Throws
  /// Declined or an Error.
  Program(std::shared_ptr<const Instance> instance, std::unique_ptr<Description> description,
          const Step& step);

  void run(const Buffers& buffers, int64_t /*task*/) const override { call(buffers, nullptr); }
  void run_timed(const Buffers& buffers, std::span<PartTime> times) const override;

 private:
  void check_output(int32_t index, Value expected) const;
  void call(const Buffers& buffers, double* layer_seconds) const;

  std::shared_ptr<const Instance> instance_;
  std::unique_ptr<Description> description_;
  /// It is last, so that the plug-in destroys it while the other two exist.
  std::shared_ptr<void> program_;
};

}  // namespace falconet::plugin
