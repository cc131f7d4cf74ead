#include "backends/gpu/execution/state_memory.hpp"

#include <algorithm>

#include "backends/gpu/lowering/in_place.hpp"

namespace falconet::gpu {
namespace {

std::uint64_t next_serial() {
  static std::atomic<std::uint64_t> count = 0;
  return ++count;
}

}  // namespace

StateMemory::StateMemory(Device& device, size_t size)
    : StateMemory(device, device.allocate_state(size)) {}

StateMemory::StateMemory(Device& device, BufferSlice memory)
    : device(device), slice(std::move(memory)), serial(next_serial()) {}

void StateMemory::send(std::span<const Piece> pieces) {
  if (pieces.empty()) return;
  driver::CommandList list;
  std::vector<const std::byte*> sources;
  for (const auto& [offset, bytes] : pieces) {
    list.inputs.push_back({slice.buffer.get(), slice.offset + offset, bytes.size()});
    sources.push_back(bytes.data());
  }
  device.run_once(list, sources.data());
}

void StateMemory::fetch(std::span<std::byte> target) const {
  std::byte* const address = target.data();
  device.run_once({.outputs = {{slice.buffer.get(), slice.offset, target.size()}}}, nullptr,
                  &address);
}

void StateMemory::copy_from(const DeviceMemory& source, Layout from, Layout to, size_t size) {
  const bool is_in_words = (from.length | from.pitch | to.length | to.pitch | size) % 4 == 0;
  const DType unit = is_in_words ? DType::int32 : DType::uint8;
  Dispatch dispatch = lane_copy({.size = size, .from = from, .to = to}, unit, {}, {});
  dispatch.write_result({}, unit);
  const driver::Limits& limits = device.description.limits;
  const int threads = std::min(limits.threads, 128);
  dispatch.launch(ceil_div(static_cast<int64_t>(size / size_of(unit)), threads), threads);
  const driver::Command command{
      &dispatch.program(device),
      {slice.range(), static_cast<const StateMemory&>(source).slice.range()},
      dispatch.parameters,
      dispatch.groups,
      dispatch.threads};
  device.run_once({.commands = {command}, .grid_width = limits.groups});
}

}  // namespace falconet::gpu
