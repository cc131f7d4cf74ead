#include "backends/reference/reference.hpp"

#include "backends/reference/routines.hpp"

namespace falconet {
namespace {

using reference::Routine;

struct Primitive {
  std::string_view name;
  Routine (*prepare)(const Node&);
};

constexpr Primitive primitives[] = {
    {"Map", reference::map},
    {"Copy", reference::copy},
    {"Conv", reference::conv},
    {"ConvTranspose", reference::conv_transpose},
    {"FFT", reference::fft},
    {"Gather", reference::gather},
    {"Iota", reference::iota},
    {"MatMul", reference::matmul},
    {"NonMaxSuppression", reference::non_max_suppression},
    {"NonZero", reference::non_zero},
    {"Pool", reference::pool},
    {"Random", reference::random},
    {"Reduce", reference::reduce},
    {"Reshape", reference::reshape},
    {"Resize", reference::resize},
    {"Scan", reference::scan},
    {"Scatter", reference::scatter},
    {"TopK", reference::top_k},
};

const Primitive* find_primitive(std::string_view name) {
  for (const Primitive& primitive : primitives) {
    if (primitive.name == name) return &primitive;
  }
  return nullptr;
}

Routine prepare(const Node& node) {
  const Primitive* primitive = find_primitive(node.op->name());
  if (primitive == nullptr) unsupported("{} isn't a primitive", node.op->name());
  return primitive->prepare(node);
}

class RoutineKernel final : public Kernel {
 public:
  explicit RoutineKernel(Routine routine) : routine_(std::move(routine)) {}

  void run(const Buffers& buffers, int64_t /*task*/) const override { routine_.run(buffers); }

 private:
  Routine routine_;
};

class ReferenceBackend final : public Backend {
 public:
  std::string_view name() const override { return "reference"; }

  std::optional<std::string> refusal(const Node& node) const override {
    if (find_primitive(node.op->name()) != nullptr) return std::nullopt;
    return "it runs only primitives";
  }

  std::vector<Step> compile(std::span<const Node* const> partition,
                            const CompileContext& /*context*/) const override {
    std::vector<Step> steps;
    for (const Node* node : partition) {
      throw_if_stopped();
      steps.push_back(reference_step(*node));
    }
    return steps;
  }
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend() { return std::make_unique<ReferenceBackend>(); }

Step reference_step(const Node& node) {
  Routine routine = prepare(node);
  const size_t scratch_size = routine.scratch_size;
  const size_t table_bytes = routine.table_bytes;
  return {.name = text("{} {} scalar", node.op->name(), node.outputs.front().dtype()),
          .origins = node.origins,
          .inputs = node.inputs,
          .outputs = node.outputs,
          .kernel = std::make_unique<RoutineKernel>(std::move(routine)),
          .scratch_size = scratch_size,
          .table_bytes = table_bytes};
}

void evaluate(const Node& node, const std::byte* const* inputs, std::byte* const* outputs) {
  const Routine routine = prepare(node);
  const Bytes scratch = routine.scratch_size > 0 ? Bytes::allocate(routine.scratch_size) : Bytes();
  routine.run({inputs, outputs, scratch.data()});
}

}  // namespace falconet
