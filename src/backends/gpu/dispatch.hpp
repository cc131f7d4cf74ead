#pragma once

// A dispatch is one launch of a GPU kernel. This file describes one, and assembles the source of
// its program.

#include <functional>

#include "backends/gpu/device.hpp"
#include "ir/graph.hpp"

namespace falconet::gpu {

/// A buffer that a kernel knows by name. It is either a value of the graph, or data that was
/// uploaded for the kernel, such as packed weights.
struct Operand {
  std::string name;
  /// The type as which the kernel reads the elements.
  DType dtype = DType::int32;
  Value value;
  /// Set for uploaded data, constants of the graph included. Other operands get their memory later.
  std::shared_ptr<const BufferSlice> storage;
  bool is_written = false;
};

struct Dispatch;

/// One way to divide a dispatch's work among threads, such as a GEMM tile or a work-group size.
/// `apply` defines the macros that it needs and calls Dispatch::launch.
struct Variant {
  std::string name;
  std::function<void(Dispatch&)> apply;
};

/// Macros are compiled into the program, while parameters are passed at launch. Whatever differs
/// from node to node, such as extents and scales, should be a parameter, so that a few programs
/// serve a whole model.
struct Dispatch {
  /// `files` names the kernel's sources in the folder `kernels`, in order and without ".cl".
  Dispatch(std::string name, std::vector<std::string_view> files, Origins origins)
      : name(std::move(name)), files(std::move(files)), origins(std::move(origins)) {}

  /// Defines a preprocessor macro for the kernel.
  void define(std::string_view macro, std::string_view body);
  void define(std::string_view macro, int64_t number);

  /// Adds a 32-bit parameter, which the kernel reads as p_NAME. A float is passed as its bits, so
  /// the kernel reads it as float_of(p_NAME).
  void set(std::string_view parameter, int64_t number);
  void set_float(std::string_view parameter, float number);
  /// Adds a positive parameter by which the kernel also divides, with over_NAME(n).
  void set_divisor(std::string_view parameter, int64_t number);

  /// Adds an operand, which the kernel reads with load_NAME(i) or, four at a time, load4_NAME(i).
  void add(Operand operand);
  void read(std::string operand, Value value) { add({std::move(operand), value.dtype(), value}); }
  void write_result(Value value, DType dtype);

  /// Sets the number and the size of the work-groups. Call it last, since it fixes the lists of
  /// operands and parameters. The last two parameters are the range of work-groups to run.
  void launch(int64_t group_count, int threads_in_group);

  /// These three need `launch` to have been called. The source refers to this dispatch.
  ProgramSource source(const Device& device) const;
  /// Why the device can't run the dispatch with this program of it, or nothing if it can.
  std::optional<std::string> obstacle(const CompiledProgram& compiled) const;
  /// Compiles the program if need be, and throws Error if there is an obstacle.
  const driver::Program& program(Device& device) const;

  std::string name;
  std::vector<std::string_view> files;
  Origins origins;
  /// The result is the first operand, once `write_result` has added it.
  std::vector<Operand> operands;
  std::vector<std::int32_t> parameters;
  std::string macros;
  /// The source of `finish` and `finish4`, through which the kernel stores its results. See
  /// Epilogue.
  std::string epilogue;
  int64_t groups = 0;
  int threads = 0;
  /// Whether it needs a barrier even though it reads no earlier result, because it writes to one.
  bool waits = false;
  /// The node that it was lowered from, if any, and that node's `estimated_work`.
  const Node* node = nullptr;
  double work = 0;
};

/// The bits of 2^(31 + ceil(log2(divisor))) / divisor, rounded up, with which a kernel's `divide`
/// is exact for every dividend below 2^31.
std::int32_t reciprocal_of(int64_t divisor);

/// The text of a file in the folder `kernels`, which the build embeds in the library. The empty
/// name gives a digest of all those files.
std::string_view kernel_file(std::string_view name);

}  // namespace falconet::gpu
