#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "backends/gpu/disk_cache.hpp"
#include "backends/gpu/driver.hpp"
#include "base/error.hpp"

namespace falconet::gpu {

enum class Language : std::uint8_t { glsl, opencl_c };

/// Some of a device's memory, which it keeps alive, and the device with it.
struct Storage {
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

  Storage allocate(size_t size);
  /// Nothing if the device can't work on the host's memory.
  std::optional<Storage> import(std::span<std::byte> memory);

  /// Memory that holds these bytes. Small ones share buffers, of which a driver may allow few.
  Storage upload(std::span<const std::byte> bytes);
  void write(const Storage& storage, std::span<const std::byte> bytes);
  void read(const Storage& storage, std::span<std::byte> bytes);

  /// From memory, from the disk, or compiled. It lasts as long as the device. `key` stands for
  /// the source.
  const driver::Program& program(const Digest& key, int bindings,
                                 const std::function<std::string()>& source);

  std::shared_ptr<driver::Recording> record(const driver::Script& script);

  /// Does something with the driver or one of its objects.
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
  /// Differs from that of every other Device.
  const Digest identity = Digest::unique();

 private:
  void check_process() const;
  [[noreturn]] void report_failure();
  /// Makes the object keep the device alive.
  template <class T>
  std::shared_ptr<T> adopt(std::unique_ptr<T> object);

  const int process_;
  std::atomic<bool> has_failed_ = false;
  std::atomic<int> programs_compiled_ = 0;
  std::unique_ptr<driver::Device> driver_;

  std::mutex mutex_;
  std::map<Digest, std::unique_ptr<driver::Program>> programs_;
  std::weak_ptr<const driver::Buffer> block_;
  size_t block_used_ = 0;
};

}  // namespace falconet::gpu
