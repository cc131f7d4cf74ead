// The driver for OpenCL 1.2 and later.

#include "backends/gpu/driver.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <stdexcept>

#include "backends/gpu/opencl/arm_import.hpp"
#include "backends/gpu/opencl/errors.hpp"

namespace falconet::gpu::opencl {
namespace {

using namespace driver;

template <auto& release>
struct Release {
  void operator()(auto* handle) const { release(handle); }
};

/// An OpenCL handle that is released when it goes out of scope.
template <class Handle, auto& release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release<release>>;

/// Calls a function whose last argument receives its status.
auto create(const char* action, auto function, auto... arguments) {
  cl_int status = CL_SUCCESS;
  const auto handle = function(arguments..., &status);
  check(status, action);
  return handle;
}

template <class T>
T property(cl_device_id device, cl_device_info name) {
  T value{};
  check(clGetDeviceInfo(device, name, sizeof value, &value, nullptr), "asking about a device");
  return value;
}

/// Calls a clGet...Info function twice: once for the length of a string, and once for the string.
std::string text_from(auto function, auto... arguments) {
  size_t size = 0;
  check(function(arguments..., 0, nullptr, &size), "asking for a text");
  std::string text(size, '\0');
  check(function(arguments..., size, text.data(), nullptr), "asking for a text");
  text.resize(std::strlen(text.c_str()));
  return text;
}

std::vector<cl_device_id> all_devices() {
  // These calls report an error if there are no platforms or no devices. A platform that fails is
  // left out, so that it doesn't hide the others.
  std::array<cl_platform_id, 32> platforms{};
  cl_uint platform_count = 0;
  clGetPlatformIDs(platforms.size(), platforms.data(), &platform_count);
  std::vector<cl_device_id> devices;
  for (size_t i = 0; i < std::min<size_t>(platform_count, platforms.size()); ++i) {
    cl_uint count = 0;
    if (clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS)
      continue;
    std::vector<cl_device_id> own(count);
    if (clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, count, own.data(), nullptr) == CL_SUCCESS)
      devices.insert(devices.end(), own.begin(), own.end());
  }
  return devices;
}

Description describe(cl_device_id device) {
  const auto text = [&](cl_device_info name) { return text_from(clGetDeviceInfo, device, name); };
  const auto type = property<cl_device_type>(device, CL_DEVICE_TYPE);
  const bool is_unified = property<cl_bool>(device, CL_DEVICE_HOST_UNIFIED_MEMORY) != 0;
  std::vector<size_t> extents(property<cl_uint>(device, CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS));
  check(clGetDeviceInfo(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, extents.size() * sizeof(size_t),
                        extents.data(), nullptr),
        "asking about a device");

  Description it{text(CL_DEVICE_NAME), text(CL_DEVICE_VERSION) + ", " + text(CL_DRIVER_VERSION)};
  it.vendor = property<cl_uint>(device, CL_DEVICE_VENDOR_ID);
  it.kind = (type & CL_DEVICE_TYPE_CPU) != 0   ? Description::Kind::software
            : (type & CL_DEVICE_TYPE_GPU) == 0 ? Description::Kind::accelerator
            : is_unified                       ? Description::Kind::integrated
                                               : Description::Kind::discrete;
  // Each binding is two kernel arguments, a pointer and an offset, which take 16 bytes at most.
  const auto room =
      std::max(property<size_t>(device, CL_DEVICE_MAX_PARAMETER_SIZE), max_parameters * 4);
  it.limits = {
      .buffer_size = property<cl_ulong>(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
      .shared_size = property<cl_ulong>(device, CL_DEVICE_LOCAL_MEM_SIZE),
      .bindings = static_cast<int>((room - max_parameters * 4) / 16),
      .threads = static_cast<int>(
          std::min(property<size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE), extents.at(0))),
      .groups = INT32_MAX,
      .has_fast_shared_memory =
          property<cl_device_local_mem_type>(device, CL_DEVICE_LOCAL_MEM_TYPE) == CL_LOCAL &&
          !emulates_shared_memory(it.vendor),
      .has_fp16_arithmetic = text(CL_DEVICE_EXTENSIONS).find("cl_khr_fp16") != std::string::npos,
      .has_integer_dot_products =
          text(CL_DEVICE_EXTENSIONS).find("cl_arm_integer_dot_product_int8") != std::string::npos};
  // The version reads "OpenCL <major>.<minor> ...".
  if (it.build < "OpenCL 1.2" || it.limits.bindings < 4) {
    it.defect = "it needs OpenCL 1.2's full profile; update its driver";
  } else if (property<cl_bool>(device, CL_DEVICE_COMPILER_AVAILABLE) == 0) {
    it.defect = "its driver has no compiler";
  } else if (property<cl_bool>(device, CL_DEVICE_ENDIAN_LITTLE) == 0) {
    it.defect = "it is big-endian";
  }
  return it;
}

/// OpenCL lets a driver keep its own copy of a CL_MEM_USE_HOST_PTR buffer, as Mali's does, and has
/// no query for that. Importing then costs more than a plain transfer.
bool uses_host_memory_in_place(const Description& it) {
  return it.kind == Description::Kind::software ||
         (it.kind == Description::Kind::integrated && it.vendor == vendors::intel);
}

struct Memory final : Buffer {
  Memory(cl_mem handle, bool uses_host_pointer)
      : handle(handle), uses_host_pointer(uses_host_pointer) {}

  Owned<cl_mem, clReleaseMemObject> handle;
  /// Whether it was made with CL_MEM_USE_HOST_PTR.
  bool uses_host_pointer;
};

const Memory& memory_of(const Range& range) { return static_cast<const Memory&>(*range.buffer); }

struct BuiltProgram final : Program {
  explicit BuiltProgram(cl_program handle) : handle(handle) {}

  std::string save() const override {
    size_t size = 0;
    check(clGetProgramInfo(handle.get(), CL_PROGRAM_BINARY_SIZES, sizeof size, &size, nullptr),
          "saving a program");
    std::string saved(size, '\0');
    char* start = saved.data();
    check(clGetProgramInfo(handle.get(), CL_PROGRAM_BINARIES, sizeof start, &start, nullptr),
          "saving a program");
    return saved;
  }

  bool allows(int threads) const override { return static_cast<size_t>(threads) <= max_threads; }

  Owned<cl_program, clReleaseProgram> handle;
  size_t max_threads = 0;
};

/// OpenCL 1.2 has no command buffers, so a recording is a list of kernels whose arguments are set
/// once. The queue runs them in order, so no barriers are needed.
class KernelSequence final : public Recording {
 public:
  KernelSequence(cl_command_queue queue, const CommandList& list) : queue_(queue), list_(list) {
    for (const Command& command : list.commands) {
      if (command.starts_submission) starts_.push_back(kernels_.size());
      kernels_.push_back(make_kernel(command));
      for (const Range& range : command.bindings) note_import(range, imports_);
      note_import(command.bindings[0], written_imports_);
    }
    starts_.push_back(kernels_.size());
    events_.resize(list.is_timed ? kernels_.size() : 0);
  }

  void submit(size_t index, const std::byte* const* inputs, std::byte* const* outputs) override {
    try {
      if (index == 0) enqueue_inputs(inputs);
      for (size_t i = starts_[index]; i < starts_[index + 1]; ++i) enqueue_kernel(i);
      if (index + 2 == starts_.size()) enqueue_outputs(outputs);
      cl_event end = nullptr;
      check(clEnqueueMarkerWithWaitList(queue_, 0, nullptr, &end), "submitting work");
      ends_[index % 2].reset(end);
      check(clFlush(queue_), "submitting work");
    } catch (...) {
      clFinish(queue_);  // What is queued already may still touch the caller's memory.
      throw;
    }
  }

  void wait(size_t index, std::byte* const* /*outputs*/) override {
    cl_event end = ends_[index % 2].get();
    check(clWaitForEvents(1, &end), "waiting for the device");
  }

  std::vector<Interval> times() override {
    const auto time = [](const Event& event, cl_profiling_info name) {
      cl_ulong value = 0;
      check(clGetEventProfilingInfo(event.get(), name, sizeof value, &value, nullptr), "timing");
      return std::chrono::nanoseconds(value);
    };
    std::vector<Interval> intervals;
    for (const Event& event : events_) {
      intervals.push_back(
          {time(event, CL_PROFILING_COMMAND_START), time(event, CL_PROFILING_COMMAND_END)});
    }
    return intervals;
  }

 private:
  using Event = Owned<cl_event, clReleaseEvent>;
  using Kernel = Owned<cl_kernel, clReleaseKernel>;

  static void note_import(const Range& range, std::vector<Range>& ranges) {
    const auto is_same = [&](const Range& it) {
      return it.buffer == range.buffer && it.offset == range.offset && it.size == range.size;
    };
    if (memory_of(range).uses_host_pointer && std::ranges::none_of(ranges, is_same)) {
      ranges.push_back(range);
    }
  }

  void map_and_unmap(const Range& range, cl_map_flags flags) {
    const char* action = "sharing memory with the device";
    cl_mem buffer = memory_of(range).handle.get();
    void* view = create(action, clEnqueueMapBuffer, queue_, buffer, CL_FALSE, flags, range.offset,
                        range.size, 0, nullptr, nullptr);
    check(clEnqueueUnmapMemObject(queue_, buffer, view, 0, nullptr, nullptr), action);
  }

  static Kernel make_kernel(const Command& command) {
    cl_program program = static_cast<const BuiltProgram*>(command.program)->handle.get();
    Kernel kernel(create("making a kernel", clCreateKernel, program, "run"));
    cl_uint position = 0;
    const auto set = [&](const void* value, size_t size) {
      check(clSetKernelArg(kernel.get(), position++, size, value), "setting an argument");
    };
    for (const Range& range : command.bindings) {
      cl_mem buffer = memory_of(range).handle.get();
      const auto words = static_cast<cl_uint>(range.offset / 4);
      set(&buffer, sizeof buffer);
      set(&words, sizeof words);
    }
    set(command.parameters.data(), command.parameters.size() * 4);
    return kernel;
  }

  void enqueue_inputs(const std::byte* const* inputs) {
    // A registered buffer outlasts the run, and this tells the driver that the host has changed it.
    for (const Range& range : imports_) map_and_unmap(range, CL_MAP_WRITE_INVALIDATE_REGION);
    for (const Range& to : list_.inputs) {
      check(clEnqueueWriteBuffer(queue_, memory_of(to).handle.get(), CL_FALSE, to.offset, to.size,
                                 *inputs++, 0, nullptr, nullptr),
            "sending a tensor");
    }
  }

  void enqueue_outputs(std::byte* const* outputs) {
    for (const Range& from : list_.outputs) {
      check(clEnqueueReadBuffer(queue_, memory_of(from).handle.get(), CL_FALSE, from.offset,
                                from.size, *outputs++, 0, nullptr, nullptr),
            "fetching a tensor");
    }
    // OpenCL guarantees that the host sees writes to an imported buffer only once it has been
    // mapped.
    for (const Range& range : written_imports_) map_and_unmap(range, CL_MAP_READ);
  }

  void enqueue_kernel(size_t index) {
    const size_t threads = list_.commands[index].threads;
    const size_t all = threads * list_.commands[index].groups;
    cl_event event = nullptr;
    check(clEnqueueNDRangeKernel(queue_, kernels_[index].get(), 1, nullptr, &all, &threads, 0,
                                 nullptr, list_.is_timed ? &event : nullptr),
          "starting a kernel");
    if (list_.is_timed) events_[index].reset(event);
  }

  cl_command_queue queue_;
  CommandList list_;
  std::vector<Kernel> kernels_;
  /// The first kernel of each submission, and then the number of kernels.
  std::vector<size_t> starts_{0};
  /// Submissions take these in turn.
  std::array<Event, 2> ends_;
  std::vector<Event> events_;
  /// The ranges of the host's memory that the kernels use, and those that they write.
  std::vector<Range> imports_;
  std::vector<Range> written_imports_;
};

class Context final : public Device {
 public:
  explicit Context(cl_device_id device)
      : device_(device),
        uses_host_memory_in_place_(uses_host_memory_in_place(describe(device))),
        context_(
            create("opening the device", clCreateContext, nullptr, 1, &device_, nullptr, nullptr)),
        queue_(make_queue(0)),
        timed_queue_(make_queue(CL_QUEUE_PROFILING_ENABLE)) {}

  std::unique_ptr<Buffer> allocate(size_t size) override {
    cl_mem handle =
        create("allocating", clCreateBuffer, context_.get(), CL_MEM_READ_WRITE, size, nullptr);
    auto memory = std::make_unique<Memory>(handle, false);
    // Many drivers find a buffer its memory only when it is first used. Migrating it makes a
    // shortage show while planning, when another backend can still take over.
    cl_event event = nullptr;
    cl_int status = clEnqueueMigrateMemObjects(
        queue_.get(), 1, &handle, CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 0, nullptr, &event);
    const Owned<cl_event, clReleaseEvent> migration(event);
    if (status == CL_SUCCESS) status = clWaitForEvents(1, &event);
    if (status == CL_OUT_OF_RESOURCES) throw OutOfMemory("CL_OUT_OF_RESOURCES");
    check(status, "allocating");
    return memory;
  }

  std::unique_ptr<Buffer> import(std::span<std::byte> memory) override {
    if (!uses_host_memory_in_place_) return nullptr;
    cl_mem handle = clCreateBuffer(context_.get(), CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR,
                                   memory.size(), memory.data(), nullptr);
    return handle != nullptr ? std::make_unique<Memory>(handle, true) : nullptr;
  }

  std::unique_ptr<Buffer> import_registered(const Import& memory) override {
    if (memory.kind == Import::Kind::opaque) throw std::runtime_error("it isn't a Vulkan device");
    const std::string extensions =
        text_from(clGetDeviceInfo, device_, cl_device_info{CL_DEVICE_EXTENSIONS});
    const char* needed = arm_import_extension(memory.kind);
    if (extensions.find(needed) != std::string::npos) {
      const auto platform = property<cl_platform_id>(device_, CL_DEVICE_PLATFORM);
      return std::make_unique<Memory>(import_on_mali(platform, context_.get(), memory), false);
    }
    if (memory.kind != Import::Kind::host || !uses_host_memory_in_place_) {
      throw std::runtime_error(std::string("its driver lacks ") + needed);
    }
    const cl_mem_flags access = memory.is_writable ? CL_MEM_READ_WRITE : CL_MEM_READ_ONLY;
    return std::make_unique<Memory>(
        create("importing memory", clCreateBuffer, context_.get(), access | CL_MEM_USE_HOST_PTR,
               memory.size, memory.address),
        true);
  }

  std::unique_ptr<Program> compile(const std::string& source, int /*bindings*/) override {
    const char* text = source.c_str();
    return build(create("compiling", clCreateProgramWithSource, context_.get(), 1, &text, nullptr));
  }

  std::unique_ptr<Program> load(const std::string& saved, int /*bindings*/) override {
    const size_t size = saved.size();
    const auto* bytes = reinterpret_cast<const unsigned char*>(saved.data());
    return build(create("loading a program", clCreateProgramWithBinary, context_.get(), 1, &device_,
                        &size, &bytes, nullptr));
  }

  std::unique_ptr<Recording> record(const CommandList& list) override {
    return std::make_unique<KernelSequence>((list.is_timed ? timed_queue_ : queue_).get(), list);
  }

 private:
  cl_command_queue make_queue(cl_command_queue_properties properties) {
    return create("making a queue", clCreateCommandQueue, context_.get(), device_, properties);
  }

  std::unique_ptr<Program> build(cl_program handle) {
    auto program = std::make_unique<BuiltProgram>(handle);
    const auto floats = property<cl_device_fp_config>(device_, CL_DEVICE_SINGLE_FP_CONFIG);
    // -w is there because some compilers print their warnings to the terminal.
    const char* options = (floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0
                              ? "-w -cl-std=CL1.2 -cl-fp32-correctly-rounded-divide-sqrt"
                              : "-w -cl-std=CL1.2";
    const cl_int status = clBuildProgram(handle, 1, &device_, options, nullptr, nullptr);
    if (status == CL_BUILD_PROGRAM_FAILURE) {
      throw std::runtime_error("a kernel didn't compile:\n" +
                               text_from(clGetProgramBuildInfo, handle, device_,
                                         cl_program_build_info{CL_PROGRAM_BUILD_LOG}));
    }
    check(status, "compiling");
    const Owned<cl_kernel, clReleaseKernel> kernel(
        create("making a kernel", clCreateKernel, handle, "run"));
    check(clGetKernelWorkGroupInfo(kernel.get(), device_, CL_KERNEL_WORK_GROUP_SIZE,
                                   sizeof program->max_threads, &program->max_threads, nullptr),
          "asking about a kernel");
    return program;
  }

  cl_device_id device_;
  bool uses_host_memory_in_place_;
  Owned<cl_context, clReleaseContext> context_;
  Owned<cl_command_queue, clReleaseCommandQueue> queue_;
  Owned<cl_command_queue, clReleaseCommandQueue> timed_queue_;
};

std::vector<Description> describe_devices() {
  load_functions();
  std::vector<Description> descriptions;
  for (cl_device_id device : all_devices()) {
    try {
      descriptions.push_back(describe(device));
    } catch (const std::exception& error) {
      descriptions.push_back({.name = "an unknown device", .defect = error.what()});
    }
  }
  return descriptions;
}

std::unique_ptr<Device> open(size_t index) {
  return std::make_unique<Context>(all_devices().at(index));
}

}  // namespace
}  // namespace falconet::gpu::opencl

const falconet::gpu::driver::EntryPoints falconet_driver{falconet::gpu::driver::version,
                                                         falconet::gpu::opencl::describe_devices,
                                                         falconet::gpu::opencl::open};
