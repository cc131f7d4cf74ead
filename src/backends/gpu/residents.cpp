#include "backends/gpu/residents.hpp"

#include "backends/variable.hpp"

namespace falconet::gpu {
namespace {

struct Pair final : DeviceCopy {
  void send(std::span<const std::byte> contents) override { device->write(both[turn], contents); }
  void fetch(std::span<std::byte> contents) const override { device->read(both[turn], contents); }
  void swap() override { turn = 1 - turn; }

  Device* device = nullptr;
  std::array<Storage, 2> both;
  int turn = 0;
};

Pair& buffers_of(const Variable& variable) { return static_cast<Pair&>(*variable.device_copy); }

}  // namespace

bool Residents::adopt(const Carried& carried, Device& device) {
  Variable& variable = *carried.variable;
  if (!variable.device_copy) {
    const auto buffers = std::make_shared<Pair>();
    buffers->device = &device;
    for (Storage& it : buffers->both) it = device.upload(variable.read().span());
    variable.device_copy = buffers;
  }
  if (buffers_of(variable).device != &device) return false;
  residents_.push_back({&variable, static_cast<bool>(carried.after)});
  values_.push_back(carried.before);
  if (carried.after) values_.push_back(root_of(carried.after));
  turns_.push_back(false);
  return true;
}

const std::vector<bool>& Residents::start_run() {
  for (size_t i = 0; i < residents_.size(); ++i) {
    residents_[i].variable->use_on_device(residents_[i].is_written);
    turns_[i] = buffers_of(*residents_[i].variable).turn != 0;
  }
  return turns_;
}

std::vector<Storage> Residents::places() const {
  std::vector<Storage> places;
  for (const auto& [variable, is_written] : residents_) {
    const Pair& buffers = buffers_of(*variable);
    places.push_back(buffers.both[buffers.turn]);
    if (is_written) places.push_back(buffers.both[1 - buffers.turn]);
  }
  return places;
}

}  // namespace falconet::gpu
