#include "runtime/buffers/bound_views.hpp"
#include "runtime/session.hpp"

namespace falconet {

void Session::Impl::run_on_buffers(std::span<const TensorOrView> tensors,
                                   std::span<TensorOrView> outputs) {
  check_counts(tensors.size(), outputs.size());
  if (!views_) views_ = std::make_shared<BoundViews>(inputs, returned, executor);
  try {
    views_->bind(tensors, outputs);
    run(views_->inputs, views_->outputs, nullptr, {}, views_.get());
    views_->finish();
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (auto* tensor = std::get_if<Tensor>(&outputs[i])) *tensor = views_->outputs[i];
    }
  } catch (...) {
    // The caller may free the memory next, so nothing may hold a device's import of it.
    std::ranges::fill(given_, RuntimeValue());
    views_->release();
    throw;
  }
  views_->release();
}

void run_on_buffers(Session& session, std::span<const TensorOrView> inputs,
                    std::span<TensorOrView> outputs) {
  with_session_locked(session.impl(), [&] { session.impl().run_on_buffers(inputs, outputs); });
}

}  // namespace falconet
