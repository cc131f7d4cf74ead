#pragma once

// The C API's session, and what the functions that run one share.

#include <mutex>

#include "api/c_support.hpp"

/// Owns arrays of C strings, which the structs that a caller is given point to.
class CStringLists {
 public:
  /// The array lasts as long as this object does. It points into `strings`, which must last too.
  const char* const* add(const std::vector<std::string>& strings) {
    std::vector<const char*>& list = lists_.emplace_back();
    for (const std::string& string : strings) list.push_back(string.c_str());
    return list.data();
  }

 private:
  std::vector<std::vector<const char*>> lists_;
};

struct falconet_buffer_view {
  falconet::BufferView view;
};

struct falconet_session {
  falconet::Session session;
  std::vector<falconet_tensor_info> input_infos;
  std::vector<falconet_tensor_info> output_infos;
  CStringLists dimension_names;

  std::mutex mutex;
  /// Kept from run to run, because making a Tensor allocates and rebinding one doesn't.
  std::vector<falconet::Tensor> inputs;
  /// Each output has two tensors: a view of the caller's memory, and one that the session owns. The
  /// one in use is in `outputs` and the other in `spares`, so that switching allocates nothing.
  std::vector<falconet::Tensor> outputs;
  std::vector<falconet::Tensor> spares;
  /// The arguments of `run_on_buffers`, which are kept for the same reason.
  std::vector<falconet::TensorOrView> mixed_inputs;
  std::vector<falconet::TensorOrView> mixed_outputs;
  bool has_results = false;
  /// What `falconet_session_get_state` last returned.
  falconet::Tensor state_copy;
};

namespace falconet {

inline void check_count(const void* tensors, size_t given, size_t needed, const char* role) {
  expect(given == needed, "{} {} were given, but the model has {}", given, role, needed);
  if (given > 0) not_null(tensors, role);
}

/// Makes an output a view of the caller's tensor, or the session's own if that has no `data`.
inline void bind_output(falconet_session& self, size_t index, const falconet_tensor& given) {
  Tensor& output = self.outputs[index];
  const bool is_callers = given.data != nullptr;
  if (is_callers != output.is_view()) std::swap(output, self.spares[index]);
  if (is_callers) bind_view(output, given, self.session.outputs()[index].name);
  if (!is_callers && output.is_view()) output = {};
}

/// Calls `work`, which replaces the session's results, under its mutex. After a failure there are
/// no results.
template <class Work>
falconet_status replace_results(falconet_session* session, const Work& work) {
  return status_of([&] {
    const std::lock_guard lock(not_null(session, "session")->mutex);
    session->has_results = false;
    work();
    session->has_results = true;
  });
}

}  // namespace falconet
