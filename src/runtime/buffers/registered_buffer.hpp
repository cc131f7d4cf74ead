#pragma once

#include <list>
#include <map>
#include <mutex>

#include "backends/external_memory.hpp"
#include "falconet/buffers.hpp"
#include "runtime/buffers/strided_layout.hpp"
#include "runtime/device_pool.hpp"

namespace falconet {

struct [[gnu::visibility("hidden")]] BufferView::Impl {
  RegisteredBuffer buffer;
  size_t offset = 0;
  StridedLayout layout;
  /// The type, the shape and the first element's address, as if the tensor were dense.
  Tensor tensor;

  const ExternalMemory& memory() const;
  std::span<std::byte> bytes() const { return memory().bytes.subspan(offset, layout.extent()); }
};

struct [[gnu::visibility("hidden")]] RegisteredBuffer::Impl {
  /// A view as a device sees it.
  struct OnDevice {
    /// Null if the device can't import the buffer.
    DeviceBuffer part;
    /// Why its kernels can't work on the view in place. Null if they can.
    std::shared_ptr<const std::string> refusal;
  };

  explicit Impl(ExternalMemory external) : memory(std::move(external)) {}

  /// Imports the buffer unless that device has been asked before. Views that are alike get the same
  /// part, for which the device may then keep its recorded commands. Any thread may call this.
  OnDevice on_device(const Backend& device, const BufferView::Impl& view, bool is_written);

  /// Throws Error if it is a file that has been truncated.
  void check_size() const;

  const ExternalMemory memory;

 private:
  struct Import {
    std::string device_name;
    /// One of these two is set.
    std::unique_ptr<ImportedMemory> imported;
    std::shared_ptr<const std::string> refusal;
    /// By their offset, their size, their elements' size and whether they are written.
    std::map<std::tuple<size_t, size_t, size_t, bool>, OnDevice> parts;
  };

  Import& import_by(const Backend& device);

  std::mutex mutex_;
  /// These are declared last, so that they end before the memory is unmapped.
  std::list<Import> imports_;
};

}  // namespace falconet
