#pragma once

// All that the GPU backend knows of Vulkan and OpenCL. Each driver is a module that is loaded at
// run time, so the core links neither. A module uses nothing of the core but this header.
//
// A driver throws std::bad_alloc when memory runs out, and std::runtime_error for all else. Any
// thread may call it, but only one at a time uses a Recording. A Device outlives all that it makes.

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace falconet::gpu::driver {

/// Raised with any change to this header.
constexpr std::uint32_t version = 2;

/// Bindings start at a multiple of this, which suits every device, and are padded to one.
constexpr size_t alignment = 256;
/// The most parameters of a command. OpenCL promises 1,024 bytes of arguments in all.
constexpr size_t max_parameters = 160;

struct Limits {
  /// The bytes of a buffer, and of a group's shared memory.
  size_t buffer_size = 0;
  size_t shared_size = 0;
  /// Buffers in a command, threads in a group, and groups along one axis of a grid.
  int bindings = 0;
  int threads = 0;
  std::int64_t groups = 0;
  /// False where shared memory is ordinary memory, as on Mali.
  bool has_fast_shared_memory = false;
  bool has_half_arithmetic = false;
};

struct Description {
  /// From the most preferred.
  enum class Kind : std::uint8_t { discrete, integrated, software };

  std::string name;
  /// Changes with the driver's version.
  std::string build;
  Kind kind = Kind::software;
  Limits limits;
  /// Why it can't be used, if it can't.
  std::string defect;
};

class Buffer {
 public:
  virtual ~Buffer() = default;
};

class Program {
 public:
  virtual ~Program() = default;

  /// What `Device::load` needs to make it again.
  virtual std::string save() const = 0;

  /// A program that needs many registers may be allowed fewer threads in a group than `Limits` has.
  virtual bool allows(int /*threads*/) const { return true; }
};

struct Range {
  const Buffer* buffer = nullptr;
  size_t offset = 0;
  size_t size = 0;
};

/// Runs a program, which writes its first binding.
struct Command {
  const Program* program = nullptr;
  std::vector<Range> bindings;
  std::vector<std::int32_t> parameters;
  std::int64_t groups = 0;
  int threads = 0;
  /// Whether it must wait for the commands before it.
  bool waits = true;
};

struct Script {
  std::vector<Range> inputs;
  std::vector<Command> commands;
  std::vector<Range> outputs;
  /// Whether to note the device's clock around each command.
  bool is_timed = false;
  /// The most groups along one axis.
  std::int64_t grid_width = 0;
};

struct Interval {
  std::chrono::nanoseconds start{};
  std::chrono::nanoseconds end{};
};

class Recording {
 public:
  virtual ~Recording() = default;

  /// Sends the inputs, runs the commands and fetches the outputs, with one submission and one wait.
  virtual void run(const std::byte* const* inputs, std::byte* const* outputs) = 0;

  /// When each command of a timed script last ran.
  virtual std::vector<Interval> times() = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  virtual std::unique_ptr<Buffer> allocate(size_t size) = 0;

  /// A buffer that is the host's own memory, or null if the device can't work on that. `memory`
  /// starts on a page, and the buffer must be gone before it is.
  virtual std::unique_ptr<Buffer> import(std::span<std::byte> memory) = 0;

  /// Each of `bindings` is a buffer, and the parameters come besides.
  virtual std::unique_ptr<Program> compile(const std::string& source, int bindings) = 0;
  virtual std::unique_ptr<Program> load(const std::string& saved, int bindings) = 0;

  /// The script's buffers and programs must outlive the result.
  virtual std::unique_ptr<Recording> record(const Script& script) = 0;
};

struct Table {
  std::uint32_t version;
  std::vector<Description> (*describe_devices)();
  /// Takes a position in that list.
  std::unique_ptr<Device> (*open)(size_t index);
};

}  // namespace falconet::gpu::driver

/// The one symbol of a module.
extern "C" [[gnu::visibility("default")]] const falconet::gpu::driver::Table falconet_driver;
