// The kernel that hands a node's tensors to a custom operator's callback.

#include <cstring>

#include "backends/reference/kernels.hpp"
#include "ops/callback.hpp"
#include "platform/float_mode.hpp"

namespace falconet::reference {
namespace {

/// Keeps its views from run to run, because making a Tensor allocates and rebinding one doesn't.
/// A kernel belongs to one session, whose runs are serialised.
class CallOutKernel {
 public:
  explicit CallOutKernel(const Node& node)
      : code_(node.as<ops::CallOut>()->code),
        inputs_(views_for(node.inputs)),
        declared_(views_for(node.outputs)),
        outputs_(declared_) {}

  void operator()(const Buffers& buffers) {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i]) inputs_[i].rebind(buffers.inputs[i]);
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      declared_[i].rebind(buffers.outputs[i]);
      outputs_[i] = declared_[i];
    }
    // The application's code, and any interpreter under it, expects IEEE arithmetic.
    const FloatMode mode(Denormals::keep);
    ops::call_application("the custom operator's callback",
                          [&] { code_->callback->compute(inputs_, outputs_, code_->layer); });
    for (size_t i = 0; i < outputs_.size(); ++i) collect(i);
  }

 private:
  /// Views that each run rebinds.
  static std::vector<Tensor> views_for(const Values& values) {
    static constexpr std::byte unbound{};
    std::vector<Tensor> views;
    for (const Value& x : values) {
      views.push_back(x ? Tensor::view(&unbound, x.dtype(), x.shape()) : Tensor());
    }
    return views;
  }

  /// A callback may have assigned another Tensor to an output, rather than written its elements.
  void collect(size_t index) {
    const Tensor& given = outputs_[index];
    Tensor& target = declared_[index];
    require(given && given.dtype() == target.dtype() && given.shape() == target.shape(),
            "the custom operator's callback gave result {} as {}{}, but its shape function "
            "declares {}{}",
            index, given.dtype(), given.shape(), target.dtype(), target.shape());
    if (given.data() != target.data()) std::memmove(target.data(), given.data(), given.byte_size());
    outputs_[index] = target;
  }

  std::shared_ptr<const ops::BoundCallback> code_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> declared_;
  std::vector<Tensor> outputs_;
};

}  // namespace

PreparedKernel call_out(const Node& node) { return {CallOutKernel(node)}; }

}  // namespace falconet::reference
