#pragma once

// The backend's handle on one GPU. It adds shared ownership, the caches of compiled programs and
// error reporting to the bare interface in driver.hpp.

#include <atomic>
#include <functional>
#include <map>
#include <mutex>

#include "backends/gpu/disk_cache.hpp"
#include "backends/gpu/driver.hpp"
#include "base/bytes.hpp"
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

/// What identifies a program, and how to compile it.
struct ProgramSource {
  /// It must identify the text.
  Digest key;
  int bindings = 0;
  std::function<std::string()> text;
};

/// The outcome of compiling a program, which lasts as long as the device.
struct CompiledProgram {
  /// Null if the driver refused it.
  std::unique_ptr<driver::Program> program;
  std::string refusal;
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
  /// The same for a registered buffer. See MemoryImporter::import for its errors.
  BufferSlice import_registered(const driver::Import& memory);

  /// These allocate memory for a constant and for a state. Small requests share a
  /// buffer, because a driver may limit the number of allocations. The two kinds are kept apart, so
  /// that a constant doesn't keep alive the memory of states that are long gone.
  BufferSlice upload(Bytes bytes);
  BufferSlice allocate_state(size_t size) { return allocate_from(states_, size); }

  /// Sends the constants that `upload` has queued, so that many share one submission. Recording
  /// does this too.
  void finish_uploads();

  /// Runs a list of one submission that is needed only once.
  void run_once(const driver::CommandList& list, const std::byte* const* inputs = nullptr,
                std::byte* const* outputs = nullptr);

  /// Finds the program in memory or in the disk cache, or else compiles it. Several threads may
  /// compile at once.
  const CompiledProgram& compile(const ProgramSource& source);
  /// Null unless `compile` has finished with that key.
  const CompiledProgram* find_compiled(const Digest& key);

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

  /// A constant that has yet to be sent. It is dropped if its buffer is freed first.
  struct Upload {
    std::weak_ptr<const driver::Buffer> buffer;
    size_t offset = 0;
    Bytes bytes;
  };

  struct ProgramEntry {
    /// It is held while compiling, so that a second thread waits for the first.
    std::mutex mutex;
    std::atomic<bool> is_done = false;
    CompiledProgram compiled;
  };

  CompiledProgram load_or_compile(const ProgramSource& source);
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
  std::map<Digest, ProgramEntry> programs_;
  SharedBlock constants_;
  SharedBlock states_;

  std::mutex uploads_mutex_;
  std::vector<Upload> uploads_;
  size_t queued_bytes_ = 0;
};

}  // namespace falconet::gpu
