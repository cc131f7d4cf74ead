// Implements the C API, falconet.h, over the C++ one.

#include <algorithm>
#include <mutex>

#include "api/c_session.hpp"
#include "api/c_support.hpp"
#include "base/error.hpp"
#include "falconet/falconet.h"
#include "falconet/falconet.hpp"
#include "ir/type.hpp"
#include "platform/paths.hpp"

struct falconet_devices {
  std::vector<falconet::DeviceInfo> devices;
  std::vector<falconet_device_info> infos;
};

struct falconet_profile {
  falconet::Profile profile;
  CStringLists layers;
  std::vector<falconet_profile_step> steps;
};

namespace falconet {
namespace {

static_assert(FALCONET_COMPLEX64 == static_cast<int>(DType::complex64));
static_assert(FALCONET_CANCELLED == 1 + static_cast<int>(Error::Kind::cancelled));

std::vector<falconet_tensor_info> describe(const std::vector<TensorInfo>& infos,
                                           CStringLists& dimension_names) {
  std::vector<falconet_tensor_info> result;
  for (const TensorInfo& info : infos) {
    falconet_tensor_info& described = result.emplace_back();
    described = {.name = info.name.c_str(), .dtype = static_cast<int>(info.dtype), .rank = -1};
    if (info.shape) {
      described.rank = static_cast<int>(info.shape->size());
      described.shape = info.shape->data();
      described.dimension_names = dimension_names.add(info.dimension_names);
    }
    if (info.quantisation) {
      described.scale_count = static_cast<int>(info.quantisation->scales.size());
      described.quantised_axis = info.quantisation->axis;
      described.scales = info.quantisation->scales.data();
      described.zero_points = info.quantisation->zero_points.data();
    }
  }
  return result;
}

std::unique_ptr<falconet_session> wrap_session(Session session) {
  auto made = std::make_unique<falconet_session>(std::move(session));
  made->input_infos = describe(made->session.inputs(), made->dimension_names);
  made->output_infos = describe(made->session.outputs(), made->dimension_names);
  made->inputs.resize(made->input_infos.size());
  made->outputs.resize(made->output_infos.size());
  made->spares.resize(made->output_infos.size());
  return made;
}

void prepare(falconet_session& self, const falconet_tensor* inputs, size_t count) {
  check_count(inputs, count, self.inputs.size(), "inputs");
  std::vector<Tensor> zeros;
  for (size_t i = 0; i < count; ++i) {
    const std::string& name = self.session.inputs()[i].name;
    falconet_tensor input = inputs[i];
    if (input.data == nullptr) {
      const std::span<const int64_t> shape = checked_shape(input, name);
      zeros.emplace_back(static_cast<DType>(input.dtype), Shape(shape.begin(), shape.end()));
      input.data = zeros.back().data();
      input.byte_size = zeros.back().byte_size();
    }
    bind_view(self.inputs[i], input, name);
  }
  self.outputs = self.session.prepare_for(self.inputs);
  for (size_t i = 0; i < self.outputs.size(); ++i) {
    self.spares[i] = self.outputs[i];
    if (self.spares[i]) self.spares[i].rebind(self.outputs[i].data());
  }
}

void run(falconet_session& self, const falconet_tensor* inputs, size_t input_count,
         const falconet_tensor* outputs, size_t output_count) {
  check_count(inputs, input_count, self.inputs.size(), "inputs");
  if (output_count != 0) check_count(outputs, output_count, self.outputs.size(), "outputs");
  for (size_t i = 0; i < input_count; ++i) {
    bind_view(self.inputs[i], inputs[i], self.session.inputs()[i].name);
  }
  for (size_t i = 0; i < self.outputs.size(); ++i) {
    bind_output(self, i, output_count != 0 ? outputs[i] : falconet_tensor{});
  }
  self.session.run(self.inputs, self.outputs);
}

std::unique_ptr<falconet_profile> profile_of(Session& session, const falconet_tensor* inputs,
                                             size_t count, int runs) {
  check_count(inputs, count, session.inputs().size(), "inputs");
  std::vector<Tensor> views(count);
  for (size_t i = 0; i < count; ++i) bind_view(views[i], inputs[i], session.inputs()[i].name);
  auto made = std::make_unique<falconet_profile>();
  made->profile = profile(session, views, runs);
  for (const ProfileStep& step : made->profile.steps) {
    made->steps.push_back({made->layers.add(step.layers), step.layers.size(), step.backend.c_str(),
                           step.kernel.c_str(), step.calls, step.seconds, step.flops, step.bytes,
                           step.peak_flops_per_second});
  }
  return made;
}

}  // namespace

ModelOptions model_options(const falconet_model_options* given) {
  const falconet_model_options options = read_options(given);
  Limits limits{.memory = options.max_memory};
  if (options.max_rank != 0) limits.rank = options.max_rank;
  if (options.max_operators != 0) limits.operators = options.max_operators;
  if (options.max_nesting != 0) limits.nesting = options.max_nesting;
  if (options.max_iterations != 0) limits.iterations = options.max_iterations;
  return {
      .signature = options.signature != nullptr ? options.signature : "",
      .limits = limits,
      .resizable = options.resizable != 0,
      .fed_inputs = read_names(options.fed_inputs, options.fed_input_count, "fed_inputs"),
      .allow_unsupported = options.allow_unsupported != 0,
      .weight_cache = path_from_utf8(options.weight_cache != nullptr ? options.weight_cache : "")};
}

SessionOptions session_options(const falconet_session_options* given) {
  const falconet_session_options options = read_options(given);
  SessionOptions result{.fallback = options.no_fallback == 0,
                        .threads = options.threads,
                        .timeout = options.timeout,
                        .fast_math = options.no_fast_math == 0,
                        .omit_tied_outputs = options.omit_tied_outputs != 0};
  if (options.backend != nullptr) result.backend = options.backend;
  if (options.precision != nullptr) result.precision = options.precision;
  result.keep_fp32 = read_names(options.keep_fp32, options.keep_fp32_count, "keep_fp32");
  for (size_t i = 0; i < options.state_count; ++i) {
    const falconet_state& tie = not_null(options.state, "state")[i];
    result.state[not_null(tie.input, "state.input")] = not_null(tie.output, "state.output");
  }
  if (options.log != nullptr) {
    result.log = [log = options.log, context = options.log_context](std::string_view message) {
      log(context, std::string(message).c_str());
    };
  }
  return result;
}

}  // namespace falconet

using namespace falconet;

const char* falconet_version() { return version().data(); }

const char* falconet_last_error() { return last_error.c_str(); }

size_t falconet_dtype_size(falconet_dtype dtype) {
  return dtype >= 0 && dtype <= FALCONET_COMPLEX64 ? size_of(static_cast<DType>(dtype)) : 0;
}

falconet_status falconet_devices_list(falconet_devices** devices) {
  return status_of([&] {
    *not_null(devices, "devices") = nullptr;
    auto made = std::make_unique<falconet_devices>();
    made->devices = falconet::devices();
    for (const DeviceInfo& device : made->devices) {
      made->infos.push_back({device.backend.c_str(), device.kind.c_str(),
                             device.description.c_str(), device.unavailable.c_str()});
    }
    *devices = made.release();
  });
}

size_t falconet_devices_count(const falconet_devices* devices) {
  return devices != nullptr ? devices->infos.size() : 0;
}

const falconet_device_info* falconet_devices_at(const falconet_devices* devices, size_t index) {
  return index < falconet_devices_count(devices) ? &devices->infos[index] : nullptr;
}

void falconet_devices_free(falconet_devices* devices) { delete devices; }

falconet_status falconet_model_open(const char* path, const falconet_model_options* options,
                                    falconet_model** model) {
  return status_of([&] {
    *not_null(model, "model") = nullptr;
    *model =
        new falconet_model{Model(path_from_utf8(not_null(path, "path")), model_options(options))};
  });
}

falconet_status falconet_model_from_bytes(const void* bytes, size_t size,
                                          const falconet_model_options* options,
                                          falconet_model** model) {
  return status_of([&] {
    *not_null(model, "model") = nullptr;
    const std::span contents(static_cast<const std::byte*>(not_null(bytes, "bytes")), size);
    *model = new falconet_model{Model::from_bytes(contents, model_options(options))};
  });
}

falconet_status falconet_model_metadata(const falconet_model* model, size_t index, const char** key,
                                        const char** value) {
  return status_of([&] {
    *not_null(key, "key") = *not_null(value, "value") = nullptr;
    const auto& metadata = not_null(model, "model")->model.metadata();
    if (index >= metadata.size()) return;
    const auto entry = std::next(metadata.begin(), static_cast<ptrdiff_t>(index));
    *key = entry->first.c_str();
    *value = entry->second.c_str();
  });
}

size_t falconet_model_signature_count(const falconet_model* model) {
  return model != nullptr ? model->model.signatures().size() : 0;
}

const char* falconet_model_signature(const falconet_model* model, size_t index) {
  if (index >= falconet_model_signature_count(model)) return nullptr;
  return model->model.signatures()[index].c_str();
}

falconet_status falconet_model_with_outputs(const falconet_model* model, const char* const* names,
                                            size_t count, falconet_model** result) {
  return status_of([&] {
    *not_null(result, "result") = nullptr;
    const Model& plain = not_null(model, "model")->model;
    *result = new falconet_model{plain.with_outputs(read_names(names, count, "names"))};
  });
}

void falconet_model_free(falconet_model* model) { delete model; }

falconet_status falconet_session_create(const falconet_model* model,
                                        const falconet_session_options* options,
                                        falconet_session** session) {
  return status_of([&] {
    *not_null(session, "session") = nullptr;
    Session made(not_null(model, "model")->model, session_options(options));
    *session = wrap_session(std::move(made)).release();
  });
}

falconet_status falconet_session_signature(falconet_session* session, const char* name,
                                           falconet_session** result) {
  return status_of([&] {
    *not_null(result, "result") = nullptr;
    Session made = not_null(session, "session")->session.signature(not_null(name, "name"));
    *result = wrap_session(std::move(made)).release();
  });
}

void falconet_session_free(falconet_session* session) { delete session; }

size_t falconet_session_input_count(const falconet_session* session) {
  return session != nullptr ? session->input_infos.size() : 0;
}

size_t falconet_session_output_count(const falconet_session* session) {
  return session != nullptr ? session->output_infos.size() : 0;
}

const falconet_tensor_info* falconet_session_input(const falconet_session* session, size_t index) {
  return index < falconet_session_input_count(session) ? &session->input_infos[index] : nullptr;
}

const falconet_tensor_info* falconet_session_output(const falconet_session* session, size_t index) {
  return index < falconet_session_output_count(session) ? &session->output_infos[index] : nullptr;
}

falconet_status falconet_session_prepare(falconet_session* session, const falconet_tensor* inputs,
                                         size_t input_count) {
  return replace_results(session, [&] { prepare(*session, inputs, input_count); });
}

falconet_status falconet_session_run(falconet_session* session, const falconet_tensor* inputs,
                                     size_t input_count, const falconet_tensor* outputs,
                                     size_t output_count) {
  return replace_results(session,
                         [&] { run(*session, inputs, input_count, outputs, output_count); });
}

falconet_status falconet_session_result(falconet_session* session, size_t index,
                                        falconet_tensor* result) {
  return status_of([&] {
    const std::lock_guard lock(not_null(session, "session")->mutex);
    expect(index < session->outputs.size(), "there is no output {}: the model has {}", index,
           session->outputs.size());
    expect(session->has_results, "there is no result: run or prepare the session first");
    expect(static_cast<bool>(session->outputs[index]), "output {} went to a registered buffer",
           index);
    *not_null(result, "result") = c_view_of(session->outputs[index]);
  });
}

falconet_status falconet_session_planning(const falconet_session* session,
                                          falconet_planning* planning) {
  return status_of([&] {
    const Session::Planning totals = not_null(session, "session")->session.planning();
    *not_null(planning, "planning") = {totals.compiled, totals.derived, totals.seconds};
  });
}

falconet_status falconet_session_reset(falconet_session* session) {
  return status_of([&] { not_null(session, "session")->session.reset(); });
}

size_t falconet_session_state_count(const falconet_session* session) {
  return session != nullptr ? session->session.state_names().size() : 0;
}

const char* falconet_session_state_name(const falconet_session* session, size_t index) {
  if (index >= falconet_session_state_count(session)) return nullptr;
  return session->session.state_names()[index].c_str();
}

falconet_status falconet_session_get_state(falconet_session* session, const char* name,
                                           falconet_tensor* value) {
  return status_of([&] {
    const std::lock_guard lock(not_null(session, "session")->mutex);
    not_null(value, "value");
    session->state_copy = session->session.get_state(not_null(name, "name"));
    *value = c_view_of(session->state_copy);
  });
}

falconet_status falconet_session_set_state(falconet_session* session, const char* name,
                                           const falconet_tensor* value) {
  return status_of([&] {
    Tensor view;
    bind_view(view, *not_null(value, "value"), not_null(name, "name"));
    not_null(session, "session")->session.set_state(name, view);
  });
}

falconet_status falconet_session_truncate_state(falconet_session* session, int64_t length) {
  return status_of([&] { not_null(session, "session")->session.truncate_state(length); });
}

falconet_status falconet_session_copy_state_from(falconet_session* session,
                                                 const falconet_session* source) {
  return status_of([&] {
    not_null(session, "session")->session.copy_state_from(not_null(source, "source")->session);
  });
}

void falconet_session_cancel(falconet_session* session) {
  if (session != nullptr) session->session.cancel();
}

falconet_status falconet_session_profile(falconet_session* session, const falconet_tensor* inputs,
                                         size_t input_count, int32_t runs,
                                         falconet_profile** profile) {
  return status_of([&] {
    *not_null(profile, "profile") = nullptr;
    Session& profiled = not_null(session, "session")->session;
    *profile = profile_of(profiled, inputs, input_count, runs).release();
  });
}

size_t falconet_profile_step_count(const falconet_profile* profile) {
  return profile != nullptr ? profile->steps.size() : 0;
}

const falconet_profile_step* falconet_profile_step_at(const falconet_profile* profile,
                                                      size_t index) {
  return index < falconet_profile_step_count(profile) ? &profile->steps[index] : nullptr;
}

double falconet_profile_unprofiled_seconds(const falconet_profile* profile) {
  return profile != nullptr ? profile->profile.unprofiled_seconds : 0;
}

int falconet_profile_was_busy(const falconet_profile* profile) {
  return profile != nullptr && profile->profile.was_busy ? 1 : 0;
}

void falconet_profile_free(falconet_profile* profile) { delete profile; }
