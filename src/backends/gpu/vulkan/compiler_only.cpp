// The device that RADV offers for hardware that is absent. It has a compiler, but no memory and no
// working queue, so a model can be planned on it and never run.

#include <stdexcept>

#include "backends/gpu/vulkan/context.hpp"

namespace falconet::gpu::vulkan {
namespace {

class CompilerOnly final : public driver::Device {
 public:
  explicit CompilerOnly(const Adapter& adapter) : context_(adapter) {}

  std::unique_ptr<driver::Buffer> allocate(size_t /*size*/) override {
    return std::make_unique<driver::Buffer>();
  }
  std::unique_ptr<driver::Buffer> import(std::span<std::byte> /*memory*/) override {
    return nullptr;
  }
  std::unique_ptr<driver::Program> compile(const std::string& source, int bindings) override {
    return context_.compile(source, bindings);
  }
  std::unique_ptr<driver::Program> load(const std::string& saved, int bindings) override {
    return context_.load(saved, bindings);
  }
  std::unique_ptr<driver::Recording> record(const driver::CommandList& list) override {
    return std::make_unique<IdleRecording>(!list.outputs.empty());
  }

 private:
  /// It drops uploads, which planning makes, and refuses to give results.
  struct IdleRecording final : driver::Recording {
    explicit IdleRecording(bool has_results) : has_results(has_results) {}

    void submit(size_t /*index*/, const std::byte* const* /*inputs*/,
                std::byte* const* /*outputs*/) override {
      if (has_results) throw std::runtime_error("it only compiles, as RADV_FORCE_FAMILY is set");
    }
    void wait(size_t /*index*/, std::byte* const* /*outputs*/) override {}
    std::vector<driver::Interval> times() override { return {}; }

    bool has_results;
  };

  Context context_;
};

}  // namespace

std::unique_ptr<driver::Device> open_compiler_only(const Adapter& adapter) {
  return std::make_unique<CompilerOnly>(adapter);
}

}  // namespace falconet::gpu::vulkan
