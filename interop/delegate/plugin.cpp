// The entry points of libfalconet_delegate.so, and the callbacks that it gives the host. No
// exception may pass through any of them.

#include <mutex>

#include "delegate/claim.hpp"
#include "delegate/model_writer.hpp"
#include "delegate/options.hpp"
#include "delegate/partition.hpp"

namespace falconet::interop {
namespace {

std::string message_of(const std::exception& error) {
  return std::string("Falconet delegate: ") + error.what();
}

/// Calls `action`, and reports an exception to the host.
template <class Action>
TfLiteStatus reporting_to(TfLiteContext* context, const Action& action) noexcept {
  try {
    action();
    return TfLiteStatus::ok;
  } catch (const std::exception& error) {
    context->ReportError(context, "%s\n", message_of(error).c_str());
    return TfLiteStatus::error;
  }
}

/// One delegate may serve any number of interpreters, since all that a run needs is in a Partition.
class Delegate {
 public:
  explicit Delegate(DelegateOptions options) : options_(std::move(options)) {
    // A session of an empty model checks the backends now, when an application expects that error.
    const TfLiteContext no_graph{};
    SessionOptions without_workers = options_.session;
    without_workers.threads = 1;
    const Session trial(model_of(no_graph, Fragment(no_graph, {}, {}), {}), without_workers);
    if (trial.precision() != options_.session.precision) {
      options_.session.log("the backend has no " + options_.session.precision +
                           " arithmetic on this machine, so it computes in fp32");
    }
  }

  TfLiteDelegate* handle() { return &handle_; }
  static Delegate& of(const TfLiteDelegate* handle) {
    return *static_cast<Delegate*>(handle->data);
  }

 private:
  /// The host calls this once for each subgraph.
  static TfLiteStatus prepare(TfLiteContext* context, TfLiteDelegate* handle) {
    return reporting_to(context, [&] { of(handle).replace_nodes(*context); });
  }

  void replace_nodes(TfLiteContext& context) {
    const Claim claim(context);
    const std::string refusals = claim.refusals();
    if (refusals.empty()) {
      print_log(options_.least_severity, Severity::info, claim.summary());
    } else if (options_.host_fallback) {
      print_log(options_.least_severity, Severity::warning,
                claim.summary() + ". LiteRT runs:" + refusals);
    } else {
      throw Error(Error::Kind::unsupported,
                  "disable-tflite-runtime-fallback is set, but Falconet can't run:" + refusals);
    }

    const TfLiteRegistration kernel{.init = init_kernel,
                                    .free = free_kernel,
                                    .prepare = call_kernel<&Partition::prepare>,
                                    .invoke = call_kernel<&Partition::invoke>,
                                    .custom_name = "FalconetDelegate",
                                    .version = 1};
    const std::scoped_lock lock(mutex_);
    claim_ = &claim;
    has_failed_ = false;
    check(context.ReplaceNodeSubsetsWithDelegateKernels(
              &context, kernel, make_array<int>(claim.nodes()).get(), &handle_),
          "replace its nodes");
    if (has_failed_) throw Error(Error::Kind::unsupported, "a partition can't be opened");
  }

  /// The host calls this for each partition, from within `replace_nodes`.
  static void* init_kernel(TfLiteContext* context, const char* buffer, size_t /*length*/) {
    const auto& params = *reinterpret_cast<const TfLiteDelegateParams*>(buffer);
    Delegate& delegate = of(params.delegate);
    Partition* partition = nullptr;
    reporting_to(context, [&] {
      SessionOptions options = delegate.options_.session;
      // The host's count is 1 unless it is set, whereas Arm NN used every core by default.
      if (options.threads == 0 && context->recommended_num_threads > 1) {
        options.threads = context->recommended_num_threads;
      }
      partition = new Partition(*context, delegate.claim_->fragment_of(params), std::move(options));
    });
    if (partition == nullptr) delegate.has_failed_ = true;
    return partition;
  }

  static void free_kernel(TfLiteContext* /*context*/, void* partition) {
    delete static_cast<Partition*>(partition);
  }

  template <void (Partition::*method)(TfLiteContext&)>
  static TfLiteStatus call_kernel(TfLiteContext* context, TfLiteNode* node) {
    auto& partition = *static_cast<Partition*>(node->user_data);
    return reporting_to(context, [&] { (partition.*method)(*context); });
  }

  const DelegateOptions options_;
  TfLiteDelegate handle_{
      .data = this, .Prepare = prepare, .flags = TfLiteDelegate::allow_dynamic_tensors};
  /// Guards the two below, through which `replace_nodes` and `init_kernel` talk. Older hosts give a
  /// kernel no way to fail in `init`.
  std::mutex mutex_;
  const Claim* claim_ = nullptr;
  bool has_failed_ = false;
};

}  // namespace

extern "C" {

/// LiteRT declares `count` as a size_t, but its Python package passes an int, which leaves the
/// upper half of the register undefined.
FALCONET_EXPORT TfLiteDelegate* tflite_plugin_create_delegate(const char* const* names,
                                                              const char* const* values, int count,
                                                              void (*report_error)(const char*)) {
  try {
    std::vector<std::pair<std::string, std::string>> given;
    for (int i = 0; i < count; ++i) given.emplace_back(names[i], values[i]);
    return (new Delegate(DelegateOptions(given)))->handle();
  } catch (const std::exception& error) {
    // The host's C++ loader passes no callback.
    if (report_error == nullptr) {
      print_log(Severity::error, Severity::error, error.what());
    } else {
      report_error(message_of(error).c_str());
    }
    return nullptr;
  }
}

FALCONET_EXPORT void tflite_plugin_destroy_delegate(TfLiteDelegate* handle) {
  if (handle != nullptr) delete &Delegate::of(handle);
}

}  // extern "C"

}  // namespace falconet::interop
