#pragma once

// The backend's handle on one GPU. It adds shared ownership, the caches of compiled programs and
// error reporting to the bare interface in driver.hpp.

#include <atomic>
#include <functional>
#include <map>
#include <mutex>

#include "backends/gpu/disk_cache.hpp"
#include "backends/gpu/driver.hpp"
#include "base/error.hpp"

namespace falconet::gpu {

/// The language in which a driver takes its kernels.
enum class Language : std::uint8_t { glsl, opencl_c };

/// A byte range of a device buffer. It keeps the buffer alive, and through that the Device.
struct BufferSlice {
  std::shared_ptr<const driver::Buffer> buffer;
  size_t offset = 0;
  size_t size = 0;

  driver::Range range() const { return {buffer.get(), offset, size}; }
};

/// An open GPU, which all sessions on it share. It reports every failure of its driver as an Error.
class Device : public std::enable_shared_from_this<Device> {
 public:
  /// `name` is what a user would choose it by, such as "vulkan:0".
  Device(std::string name, Language language, driver::Description description,
         std::unique_ptr<driver::Device> driver);
  ~Device();

  BufferSlice allocate(size_t size);
  /// Wraps host memory as a buffer without copying it. Returns nothing if the device can't do that.
  std::optional<BufferSlice> import(std::span<std::byte> memory);

  /// These allocate memory for a constant, which they fill, and for a state. Small requests share a
  /// buffer, because a driver may limit the number of allocations. The two kinds are kept apart, so
  /// that a constant doesn't keep alive the memory of states that are long gone.
  BufferSlice upload(std::span<const std::byte> bytes);
  BufferSlice allocate_state(size_t size) { return allocate_from(states_, size); }

  /// Submits a list that is needed only once.
  void run_once(const driver::CommandList& list, const std::byte* const* inputs = nullptr,
                std::byte* const* outputs = nullptr);

  /// Finds the compiled program in memory or in the disk cache, or else compiles `source()`. `key`
  /// must identify that source. The program lasts as long as the device.
  const driver::Program& program(const Digest& key, int bindings,
                                 const std::function<std::string()>& source);

  std::shared_ptr<driver::Recording> record(const driver::CommandList& list);

  /// Runs an action that calls the driver, and turns whatever the driver throws into an Error.
  template <class Action>
  auto call(const Action& action) {
    try {
      check_process();
      return action();
    } catch (...) {
      report_failure();
    }
  }

  /// False once its driver has failed, and in a forked child, where a driver doesn't work.
  bool is_usable() const;

  /// How many programs were compiled from source.
  int programs_compiled() const { return programs_compiled_; }

  const std::string name;
  const Language language;
  const driver::Description description;
  const DiskCache cache;
  /// A key that no other Device has. It keeps different devices' uploads apart in a weight cache.
  const Digest identity = Digest::unique();

 private:
  /// The buffer that small requests are filling, and the number of its bytes that are taken.
  struct SharedBlock {
    std::weak_ptr<const driver::Buffer> buffer;
    size_t used = 0;
  };

  BufferSlice allocate_from(SharedBlock& block, size_t size);
  void check_process() const;
  [[noreturn]] void report_failure();
  /// Takes ownership of a driver's object, which then keeps this device alive.
  template <class T>
  std::shared_ptr<T> adopt(std::unique_ptr<T> object);

  const int process_;
  std::atomic<bool> has_failed_ = false;
  std::atomic<int> programs_compiled_ = 0;
  std::unique_ptr<driver::Device> driver_;

  std::mutex mutex_;
  std::map<Digest, std::unique_ptr<driver::Program>> programs_;
  SharedBlock constants_;
  SharedBlock states_;
};

}  // namespace falconet::gpu
