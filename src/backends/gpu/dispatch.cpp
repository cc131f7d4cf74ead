#include "backends/gpu/dispatch.hpp"

#include <bit>

namespace falconet::gpu {

int32_t reciprocal_of(int64_t divisor) {
  const auto magnitude = static_cast<uint64_t>(divisor);
  const uint64_t power = uint64_t{1} << (31 + std::bit_width(magnitude - 1));
  return static_cast<int32_t>((power + magnitude - 1) / magnitude);
}

void Dispatch::define(std::string_view macro, std::string_view body) {
  macros += text("#define {} {}\n", macro, body);
}

void Dispatch::define(std::string_view macro, int64_t number) { define(macro, text("{}", number)); }

void Dispatch::set(std::string_view parameter, int64_t number) {
  macros += text("#define p_{} PARAMETER({})\n", parameter, parameters.size());
  parameters.push_back(static_cast<int32_t>(number));
}

void Dispatch::set_float(std::string_view parameter, float number) {
  set(parameter, std::bit_cast<int32_t>(number));
}

void Dispatch::set_divisor(std::string_view parameter, int64_t number) {
  set(parameter, number);
  macros +=
      text("#define over_{0}(n) divide(n, p_{0}, PARAMETER({1}))\n", parameter, parameters.size());
  parameters.push_back(reciprocal_of(number));
}

void Dispatch::add(Operand operand) {
  macros += text("#define load_{0}(i) LOAD_{1}({0}, i)\n#define load4_{0}(i) LOAD4_{1}({0}, i)\n",
                 operand.name, operand.dtype);
  operands.push_back(std::move(operand));
}

void Dispatch::write_result(Value value, DType dtype) {
  define("RESULT_BITS", 8 * static_cast<int64_t>(size_of(dtype)));
  operands.insert(operands.begin(), {"result", dtype, value, nullptr, true});
}

void Dispatch::launch(int64_t group_count, int threads_in_group) {
  groups = group_count;
  threads = threads_in_group;
  set("first_group", 0);
  set("end_group", groups);
  define("THREADS", threads);
  define("PARAMETERS", std::ssize(parameters));
  std::string list;
  for (size_t i = 0; i < operands.size(); ++i) {
    list +=
        text(" EACH({}, {}, {})", i, operands[i].name, operands[i].is_written ? "WRITTEN" : "READ");
  }
  define("OPERANDS(EACH)", list);
}

ProgramSource Dispatch::source(const Device& device) const {
  const bool is_glsl = device.language == Language::glsl;
  Digest key = Digest().mix(macros).mix(epilogue);
  // The empty name gives a digest of all the files.
  key.mix(kernel_file(""));
  for (const std::string_view file : files) key.mix(file);
  const auto assemble = [this, is_glsl] {
    std::string source =
        text("{}{}{}{}{}{}{}", is_glsl ? "#version 450\n" : "", macros,
             kernel_file(is_glsl ? "prelude.glsl" : "prelude.cl"), kernel_file("elements.cl"),
             is_glsl ? kernel_file("maths.glsl") : "", kernel_file("scalars.cl"), epilogue);
    for (const std::string_view file : files) source += kernel_file(text("{}.cl", file));
    return source + "ENTRY_POINT\n";
  };
  return {key, static_cast<int>(operands.size()), assemble};
}

std::optional<std::string> Dispatch::obstacle(const CompiledProgram& compiled) const {
  if (!compiled.program) return text("the driver won't compile {}: {}", name, compiled.refusal);
  if (compiled.program->allows(threads)) return std::nullopt;
  return text("the driver won't run {} in work-groups of {} threads", name, threads);
}

const driver::Program& Dispatch::program(Device& device) const {
  const CompiledProgram& compiled = device.compile(source(device));
  if (const auto reason = obstacle(compiled)) {
    fail(Error::Kind::device, "{}: {}; update the driver, or use 'cpu'", device.name, *reason);
  }
  return *compiled.program;
}

}  // namespace falconet::gpu
