#pragma once

// The interface that hides Vulkan and OpenCL from the GPU backend. Each driver is a module that is
// loaded at run time, so the library links neither API. A module uses nothing of the library but
// this header and src/platform.
//
// A driver throws OutOfMemory when memory runs out, and std::runtime_error for any other
// failure. Any thread may call it, but only one thread at a time may use a given Recording. A
// Device must outlive every object that it makes.

#include <chrono>
#include <cstdint>
#include <memory>
#include <new>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "falconet/export.h"

namespace falconet::gpu::driver {

/// Raise this with any change to the layout or the meaning of what this header declares.
constexpr std::uint32_t version = 6;

/// A binding's offset is a multiple of this, which satisfies every device, and its memory is padded
/// to a multiple too.
constexpr size_t alignment = 256;
/// The most 32-bit parameters that a command may have. OpenCL guarantees only 1,024 bytes for all
/// of a kernel's arguments.
constexpr size_t max_parameters = 160;

/// `what` gives the API's own name for the error.
struct OutOfMemory final : std::bad_alloc {
  explicit OutOfMemory(const char* name) : name(name) {}
  const char* what() const noexcept override { return name; }

  const char* name;
};

/// Vendors' PCI numbers, by which both APIs identify them.
namespace vendors {
constexpr std::uint32_t amd = 0x1002;
constexpr std::uint32_t arm = 0x13B5;
constexpr std::uint32_t broadcom = 0x14E4;
constexpr std::uint32_t intel = 0x8086;
constexpr std::uint32_t nvidia = 0x10DE;
}  // namespace vendors

/// Arm's Mali and the Raspberry Pi's VideoCore keep a work-group's shared memory in main memory.
constexpr bool emulates_shared_memory(std::uint32_t vendor) {
  return vendor == vendors::arm || vendor == vendors::broadcom;
}

/// A multiplication of [rows, depth] by [depth, columns].
struct MatrixShape {
  int rows = 0;
  int columns = 0;
  int depth = 0;
};

struct Limits {
  /// The most bytes in one buffer, and in one work-group's shared memory.
  size_t buffer_size = 0;
  size_t shared_size = 0;
  /// The most buffers in a command, threads in a work-group, and work-groups along one grid axis.
  int bindings = 0;
  int threads = 0;
  std::int64_t groups = 0;
  /// False if shared memory is only ordinary memory, as it is on Mali.
  bool has_fast_shared_memory = false;
  bool has_fp16_arithmetic = false;
  bool has_integer_dot_products = false;
  /// Whether a kernel can store 8 or 16 bits without touching the rest of their word. OpenCL C
  /// always can, whatever this says.
  bool has_narrow_stores = false;
  /// The threads in a subgroup, or 0 if subgroups can't vote and reduce.
  int subgroup_size = 0;
  /// The fp16 matrices that a subgroup multiplies together, with float32 sums. Each side divides
  /// 32, or is 0 if the device has no cooperative matrices.
  MatrixShape cooperative_matrix;
};

/// What is known of a device before it is opened.
struct Description {
  /// In order of preference. An accelerator is an OpenCL device such as a DSP or an FPGA.
  enum class Kind : std::uint8_t { discrete, integrated, software, accelerator };

  bool is_gpu() const { return kind == Kind::discrete || kind == Kind::integrated; }

  std::string name;
  /// The versions of the API and the driver. The disk cache is keyed on it.
  std::string build;
  Kind kind = Kind::software;
  Limits limits;
  /// Why the device can't be used, or empty if it can.
  std::string defect;
  /// Whether it is a driver's stand-in for absent hardware, which compiles but runs nothing.
  bool only_compiles = false;
  std::uint32_t vendor = 0;
};

/// Memory of the application's, which a device is asked to use in place for many runs.
struct Import {
  /// An `opaque` descriptor is one that Vulkan exported.
  enum class Kind : std::uint8_t { host, dma_buf, opaque };

  Kind kind = Kind::host;
  /// For `host`. It is whole pages, which must outlive the buffer.
  std::byte* address = nullptr;
  /// For the others. It stays the caller's, and open while the buffer lasts.
  int descriptor = -1;
  size_t size = 0;
  bool is_writable = true;
  /// For `opaque`: the memory type that it was allocated with.
  std::uint32_t memory_type = 0;
};

class Buffer {
 public:
  virtual ~Buffer() = default;
};

/// A compiled kernel.
class Program {
 public:
  virtual ~Program() = default;

  /// Serialises the program for `Device::load`.
  virtual std::string save() const = 0;

  /// Whether a work-group may have this many threads. A program that needs many registers may be
  /// allowed fewer than `Limits::threads`.
  virtual bool allows(int /*threads*/) const { return true; }
};

/// A byte range of a buffer.
struct Range {
  const Buffer* buffer = nullptr;
  size_t offset = 0;
  size_t size = 0;
};

/// One launch of a program, with `groups` work-groups of `threads` threads. The first binding is
/// the program's result.
struct Command {
  const Program* program = nullptr;
  std::vector<Range> bindings;
  std::vector<std::int32_t> parameters;
  std::int64_t groups = 0;
  int threads = 0;
  /// Whether it needs a barrier, so that it sees what earlier commands wrote.
  bool waits = true;
  /// Whether a new submission starts with it. That is false of a list's first command.
  bool starts_submission = false;
};

/// The work of one run: the ranges to fill from the host, the commands to run, and the
/// ranges to copy back to the host.
struct CommandList {
  std::vector<Range> inputs;
  std::vector<Command> commands;
  std::vector<Range> outputs;
  /// Whether to take a timestamp on the device before and after each command.
  bool is_timed = false;
  /// The most work-groups along one grid axis. A command with more is folded into two axes.
  std::int64_t grid_width = 0;
};

struct Interval {
  std::chrono::nanoseconds start{};
  std::chrono::nanoseconds end{};
};

/// A CommandList in the driver's own form, which can be submitted any number of times.
class Recording {
 public:
  virtual ~Recording() = default;

  /// Queues one of the list's submissions, and returns without waiting. The first also sends the
  /// inputs, and the last fetches the outputs, which are complete once it has been waited for.
  /// Submissions are made and waited for in order, and at most two may be unfinished. A run may end
  /// before its last submission.
  virtual void submit(size_t index, const std::byte* const* inputs, std::byte* const* outputs) = 0;
  virtual void wait(size_t index, std::byte* const* outputs) = 0;

  /// When each command last started and ended. The CommandList must have been timed.
  virtual std::vector<Interval> times() = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  virtual std::unique_ptr<Buffer> allocate(size_t size) = 0;

  /// Wraps host memory as a buffer without copying it, or returns null if the device can't.
  /// `memory` must start on a page boundary and outlive the buffer.
  virtual std::unique_ptr<Buffer> import(std::span<std::byte> memory) = 0;

  /// Wraps a registered buffer. Only commands use the result, unless the CPU can't map that memory.
  /// If the device can't do this, it throws the reason, and stays usable.
  virtual std::unique_ptr<Buffer> import_registered(const Import& /*memory*/) {
    throw std::runtime_error("its driver imports no memory");
  }

  /// `bindings` is the number of buffers that the program takes, not counting its parameters. The
  /// device stays usable if these throw.
  virtual std::unique_ptr<Program> compile(const std::string& source, int bindings) = 0;
  virtual std::unique_ptr<Program> load(const std::string& saved, int bindings) = 0;

  /// The buffers and programs that the list refers to must outlive each run of the result.
  virtual std::unique_ptr<Recording> record(const CommandList& list) = 0;
};

/// The functions through which the library enters a driver's module.
struct EntryPoints {
  std::uint32_t version;
  std::vector<Description> (*describe_devices)();
  /// `index` is a position in the list that `describe_devices` returns.
  std::unique_ptr<Device> (*open)(size_t index);
};

}  // namespace falconet::gpu::driver

/// The only symbol that a module exports.
extern "C" FALCONET_EXPORT const falconet::gpu::driver::EntryPoints falconet_driver;
