#include "backends/reference/reference.hpp"

#include "backends/reference/kernels.hpp"

namespace falconet {
namespace {

using reference::PreparedKernel;

struct Primitive {
  std::string_view name;
  PreparedKernel (*prepare)(const Node&);
};

constexpr Primitive primitives[] = {
    {"Map", reference::map},
    {"Copy", reference::copy},
    {"Append", reference::append},
    {"CallOut", reference::call_out},
    {"Conv", reference::conv},
    {"ConvTranspose", reference::conv_transpose},
    {"FFT", reference::fft},
    {"Gather", reference::gather},
    {"Iota", reference::iota},
    {"MatMul", reference::matmul},
    {"NonMaxSuppression", reference::non_max_suppression},
    {"NonZero", reference::non_zero},
    {"Overwrite", reference::overwrite},
    {"Pool", reference::pool},
    {"Random", reference::random},
    {"Reduce", reference::reduce},
    {"Reshape", reference::reshape},
    {"Resize", reference::resize},
    {"Scan", reference::scan},
    {"Scatter", reference::scatter},
    {"ShapeTensor", reference::shape_tensor},
    {"TopK", reference::top_k},
};

const Primitive* find_primitive(std::string_view name) {
  for (const Primitive& primitive : primitives) {
    if (primitive.name == name) return &primitive;
  }
  return nullptr;
}

PreparedKernel prepare(const Node& node) {
  const Primitive* primitive = find_primitive(node.op->name());
  if (primitive == nullptr) unsupported("{} isn't a primitive", node.op->name());
  return primitive->prepare(node);
}

class KernelAdapter final : public Kernel {
 public:
  explicit KernelAdapter(PreparedKernel kernel) : kernel_(std::move(kernel)) {}

  void run(const Buffers& buffers, int64_t /*task*/) const override { kernel_.run(buffers); }

 private:
  PreparedKernel kernel_;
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
  PreparedKernel kernel = prepare(node);
  const uint64_t scratch_size = kernel.scratch_size;
  const size_t table_bytes = kernel.table_bytes;
  return {.name = text("{} {} scalar", node.op->name(), node.outputs.front().dtype()),
          .origins = node.origins,
          .inputs = node.inputs,
          .outputs = node.outputs,
          .kernel = std::make_unique<KernelAdapter>(std::move(kernel)),
          .scratch_size = scratch_size,
          .table_bytes = table_bytes};
}

void evaluate(const Node& node, const std::byte* const* inputs, std::byte* const* outputs) {
  const PreparedKernel kernel = prepare(node);
  const Bytes scratch = kernel.scratch_size > 0 ? Bytes::allocate(kernel.scratch_size) : Bytes();
  kernel.run({inputs, outputs, scratch.data()});
}

}  // namespace falconet
