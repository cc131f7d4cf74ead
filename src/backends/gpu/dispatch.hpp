#pragma once

// One launch of a kernel, and the text of its program.

#include <functional>

#include "backends/gpu/device.hpp"
#include "ir/graph.hpp"

namespace falconet::gpu {

/// An array that a kernel knows by name: a value of the graph, or something uploaded for it.
struct Operand {
  std::string name;
  /// What the kernel reads it as.
  DType dtype = DType::int32;
  Value value;
  std::shared_ptr<const Storage> storage;
  bool is_written = false;
};

struct Dispatch;

/// One way of sharing a dispatch's work among threads.
struct Variant {
  std::string name;
  std::function<void(Dispatch&)> apply;
};

/// What differs from layer to layer, such as extents and scales, goes into parameters, so that few
/// programs serve a whole model.
struct Dispatch {
  /// `files` are in the folder `kernels`, without ".cl".
  Dispatch(std::string name, std::vector<std::string_view> files, Origins origins)
      : name(std::move(name)), files(std::move(files)), origins(std::move(origins)) {}

  /// A macro.
  void define(std::string_view macro, std::string_view body);
  void define(std::string_view macro, int64_t number);

  /// A parameter, which the kernel knows as p_NAME. That of a float holds its bits.
  void set(std::string_view parameter, int64_t number);
  void set_float(std::string_view parameter, float number);

  /// An operand, which the kernel reads with load_NAME and load4_NAME.
  void add(Operand operand);
  void read(std::string operand, Value value) { add({std::move(operand), value.dtype(), value}); }
  void write_result(Value value, DType dtype);

  /// Sets the grid, and must come last.
  void launch(int64_t group_count, int threads_in_group);

  const driver::Program& program(Device& device) const;
  /// Whether the device can run it in this way. Finding out compiles the program.
  bool runs_as(const Variant& variant, Device& device) const;

  std::string name;
  std::vector<std::string_view> files;
  Origins origins;
  /// The result comes first, once there is one.
  std::vector<Operand> operands;
  std::vector<std::int32_t> parameters;
  std::string macros;
  /// The functions `finish` and `finish4`, through which a kernel stores its values.
  std::string epilogue;
  int64_t groups = 0;
  int threads = 0;
};

/// The text of a file in the folder `kernels`, which the build puts into the library.
std::string_view kernel_file(std::string_view name);

}  // namespace falconet::gpu
