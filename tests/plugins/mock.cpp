// A plug-in that has every kind of layer, and misbehaves on request. Its options are words joined
// by '+':
//
//   only=KIND, no=KIND   restrict what it claims
//   fault=NAME           see `has_fault`'s callers
//   on=KIND              limits the fault to partitions that have a layer of that kind
//   wrong=KIND           computes that kind wrongly
//   describe             logs the layers of each partition
//
// The variable MOCK_TABLE damages the table that it exports.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>

#include "arithmetic.hpp"

namespace mock {
namespace {

using Host = falconet_plugin_host;
using Layer = falconet_plugin_layer;
using Message = falconet_plugin_message;
using Tensor = falconet_plugin_tensor;

bool has_option(const Host& host, const std::string& word) {
  return ("+" + std::string(host.options) + "+").find("+" + word + "+") != std::string::npos;
}

falconet_status say(Message* message, falconet_status status, const char* text) {
  std::snprintf(message->text, sizeof message->text, "%s", text);
  return status;
}

struct Program {
  const Host& host;
  const falconet_plugin_partition& partition;
  /// By a tensor's index.
  std::vector<Reals> values;
  std::vector<int64_t> reported_shape = {};
  int runs = 0;

  bool has_fault(const std::string& name) const {
    const auto is_chosen = [&](const Layer& layer) {
      return has_option(host, std::string("on=") + layer.kind_name);
    };
    return has_option(host, "fault=" + name) &&
           (std::strstr(host.options, "on=") == nullptr ||
            std::any_of(partition.layers, partition.layers + partition.layer_count, is_chosen));
  }
};

falconet_status create(const Host* host, void** backend, Message* message) {
  if (has_option(*host, "fault=absent")) return say(message, FALCONET_UNSUPPORTED, "no NPU here");
  if (has_option(*host, "fault=create")) return say(message, FALCONET_DEVICE, "bad firmware");
  *backend = const_cast<Host*>(host);
  return FALCONET_OK;
}

falconet_status supports(void* backend, const Layer* layer, Message* message) {
  const Host& host = *static_cast<Host*>(backend);
  if (has_option(host, "fault=supports")) return say(message, 99, "the driver is confused");
  const std::string kind = layer->kind_name;
  if (has_option(host, "no=" + kind) ||
      (std::strstr(host.options, "only=") != nullptr && !has_option(host, "only=" + kind))) {
    return say(message, FALCONET_UNSUPPORTED, "it was told not to");
  }
  const auto is_known = [](const Tensor* tensor) {
    const falconet_dtype known[] = {FALCONET_FLOAT32, FALCONET_INT8,  FALCONET_UINT8,
                                    FALCONET_INT16,   FALCONET_INT32, FALCONET_INT64};
    return std::ranges::count(known, tensor->dtype) > 0;
  };
  if (is_known(layer->output) &&
      std::all_of(layer->inputs, layer->inputs + layer->input_count, is_known)) {
    return FALCONET_OK;
  }
  return say(message, FALCONET_UNSUPPORTED, "it lacks this type");
}

/// "conv(v1,c8,c8)v1": each tensor is a variable or a constant, with that many scales.
std::string description_of(const Layer& layer) {
  const auto describe = [](const Tensor* tensor) {
    return (tensor->is_constant ? "c" : "v") + std::to_string(tensor->scale_count);
  };
  std::string line = std::string(layer.kind_name) + (layer.allows_fp16 ? "16(" : "(");
  for (int i = 0; i < layer.input_count; ++i)
    line += (i > 0 ? "," : "") + describe(layer.inputs[i]);
  return line + ")" + describe(layer.output);
}

falconet_status compile(void* backend, const falconet_plugin_partition* partition, void** compiled,
                        Message* message) {
  Program program{*static_cast<Host*>(backend), *partition,
                  std::vector<Reals>(partition->tensor_count)};
  if (program.has_fault("decline")) return say(message, FALCONET_LIMIT, "its SRAM is full");
  if (program.has_fault("compile")) return say(message, FALCONET_INTERNAL, "its compiler broke");
  for (int i = 0; i < partition->tensor_count; ++i) {
    const Tensor& tensor = *partition->tensors[i];
    if (tensor.is_constant) program.values[i] = load(tensor, tensor.data);
  }
  if (has_option(program.host, "describe")) {
    std::string line = "partition";
    for (int i = 0; i < partition->layer_count; ++i)
      line += " " + description_of(partition->layers[i]);
    program.host.notify(&program.host, line.c_str());
  }
  *compiled = new Program(std::move(program));
  return FALCONET_OK;
}

void describe_output(void* compiled, int32_t index, falconet_tensor* output) {
  Program& program = *static_cast<Program*>(compiled);
  if (program.has_fault("silent")) return;
  const Tensor& tensor = *program.partition.outputs[index];
  program.reported_shape.assign(tensor.shape, tensor.shape + tensor.rank);
  *output = {tensor.dtype, tensor.rank, program.reported_shape.data(), nullptr, tensor.byte_size};
  if (program.has_fault("shape")) ++program.reported_shape.back();
  if (program.has_fault("no_shape")) output->shape = nullptr;
  if (program.has_fault("type")) output->dtype = 77;
  if (program.has_fault("size")) output->byte_size *= 2;
}

/// Rounds a layer's result to its type, or to float16's 11 bits where that is allowed.
void round_result(const Layer& layer, Reals& reals) {
  for (double& real : reals) {
    int exponent = 0;
    const double fraction = std::frexp(real, &exponent);
    if (layer.allows_fp16) real = std::ldexp(std::rint(std::ldexp(fraction, 11)), exponent - 11);
  }
  std::vector<int64_t> stored(reals.size());
  store(*layer.output, reals, stored.data());
  reals = load(*layer.output, stored.data());
}

falconet_status run(void* compiled, const void* const* inputs, void* const* outputs,
                    double* layer_seconds, Message* message) {
  Program& program = *static_cast<Program*>(compiled);
  const falconet_plugin_partition& partition = program.partition;
  const int runs = ++program.runs;
  if (program.has_fault("run") || (program.has_fault("second_run") && runs == 2))
    return say(message, FALCONET_DEVICE, "the NPU was reset");
  if (program.has_fault("endless_message")) {
    std::memset(message->text, 'x', sizeof message->text);
    return FALCONET_DEVICE;
  }
  while (program.has_fault("hang")) {
    if (program.host.should_stop()) return FALCONET_CANCELLED;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  for (int i = 0; i < partition.input_count && !(program.has_fault("stale") && runs > 1); ++i)
    program.values[partition.inputs[i]->index] = load(*partition.inputs[i], inputs[i]);
  for (int i = 0; i < partition.layer_count; ++i) {
    const Layer& layer = partition.layers[i];
    Reals& result = program.values[layer.output->index] = compute(layer, program.values);
    if (has_option(program.host, std::string("wrong=") + layer.kind_name))
      std::ranges::rotate(result, result.begin() + 1);
    round_result(layer, result);
    // These aren't measured, so that a test can tell that they reach the profile.
    if (layer_seconds != nullptr)
      layer_seconds[i] = program.has_fault("time") ? -1 : (i + 1) * 1e-6;
  }
  for (int i = 0; i < partition.output_count; ++i)
    store(*partition.outputs[i], program.values[partition.outputs[i]->index], outputs[i]);
  return FALCONET_OK;
}

}  // namespace
}  // namespace mock

const falconet_plugin* falconet_plugin_entry(uint32_t version) {
  static const falconet_plugin* const table = [&]() -> const falconet_plugin* {
    static falconet_plugin plugin{
        .version = version,
        .name = "mock",
        .description = "every layer, for tests",
        .times_layers = 1,
        .create = mock::create,
        .destroy = [](void*) {},
        .supports = mock::supports,
        .compile = mock::compile,
        .describe_output = mock::describe_output,
        .run = mock::run,
        .destroy_program = [](void* program) { delete static_cast<mock::Program*>(program); }};
    const char* variable = std::getenv("MOCK_TABLE");
    const std::string damage = variable != nullptr ? variable : "";
    if (damage == "version") ++plugin.version;
    if (damage == "no_run") plugin.run = nullptr;
    if (damage == "no_name") plugin.name = nullptr;
    if (damage == "cpu") plugin.name = "cpu";
    return damage == "null" ? nullptr : &plugin;
  }();
  return table;
}
