#include "backends/gpu/execution/resident_variables.hpp"

#include "backends/variable.hpp"

namespace falconet::gpu {
namespace {

struct DoubleBuffer final : DeviceCopy {
  void send(std::span<const std::byte> contents) override {
    device->write(both[present], contents);
  }
  void fetch(std::span<std::byte> contents) const override {
    device->read(both[present], contents);
  }
  void swap() override { present = 1 - present; }

  Device* device = nullptr;
  std::array<BufferSlice, 2> both;
  int present = 0;
};

DoubleBuffer& double_buffer_of(const Variable& variable) {
  return static_cast<DoubleBuffer&>(*variable.device_copy);
}

}  // namespace

bool ResidentVariables::adopt(const Carried& carried, Device& device) {
  Variable& variable = *carried.variable;
  if (!variable.device_copy) {
    const auto buffers = std::make_shared<DoubleBuffer>();
    buffers->device = &device;
    for (BufferSlice& it : buffers->both) it = device.upload(variable.read().span());
    variable.device_copy = buffers;
  }
  if (double_buffer_of(variable).device != &device) return false;
  residents_.push_back({&variable, static_cast<bool>(carried.after)});
  values_.push_back(carried.before);
  if (carried.after) values_.push_back(root_of(carried.after));
  present_buffers_.push_back(false);
  return true;
}

const std::vector<bool>& ResidentVariables::start_run() {
  for (size_t i = 0; i < residents_.size(); ++i) {
    residents_[i].variable->use_on_device(residents_[i].is_written);
    present_buffers_[i] = double_buffer_of(*residents_[i].variable).present != 0;
  }
  return present_buffers_;
}

std::vector<BufferSlice> ResidentVariables::buffers_for_run() const {
  std::vector<BufferSlice> slices;
  for (const auto& [variable, is_written] : residents_) {
    const DoubleBuffer& buffers = double_buffer_of(*variable);
    slices.push_back(buffers.both[buffers.present]);
    if (is_written) slices.push_back(buffers.both[1 - buffers.present]);
  }
  return slices;
}

}  // namespace falconet::gpu
