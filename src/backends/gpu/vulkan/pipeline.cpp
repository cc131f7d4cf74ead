// Compiles GLSL to SPIR-V with glslang, and SPIR-V to a compute pipeline. A saved pipeline is the
// number of SPIR-V words, those words, and then the data of its VkPipelineCache.

#include <glslang/Public/ShaderLang.h>
#include <glslang/SPIRV/GlslangToSpv.h>

#include <cstring>
#include <stdexcept>

#include "backends/gpu/vulkan/context.hpp"
#include "backends/gpu/vulkan/cooperative_matrices.hpp"

namespace falconet::gpu::vulkan {
namespace {

/// The limits that glslang checks a compute shader against. They can be generous, since the backend
/// has already kept within the device's real ones.
TBuiltInResource compiler_limits() {
  TBuiltInResource limits{};
  limits.maxDrawBuffers = limits.maxSamples = 1;
  limits.maxComputeWorkGroupSizeX = limits.maxComputeWorkGroupSizeY = 1024;
  limits.maxComputeWorkGroupSizeZ = 64;
  limits.limits = {true, true, true, true, true, true, true, true, true};
  return limits;
}

std::vector<uint32_t> to_spirv(const std::string& source) {
  [[maybe_unused]] static const bool is_ready = glslang::InitializeProcess();
  const char* text = source.c_str();
  glslang::TShader shader(EShLangCompute);
  shader.setStrings(&text, 1);
  shader.setEnvInput(glslang::EShSourceGlsl, EShLangCompute, glslang::EShClientVulkan, 100);
  shader.setEnvClient(glslang::EShClientVulkan, glslang::EShTargetVulkan_1_1);
  shader.setEnvTarget(glslang::EShTargetSpv, glslang::EShTargetSpv_1_3);
  const TBuiltInResource limits = compiler_limits();
  const auto rules = static_cast<EShMessages>(EShMsgSpvRules | EShMsgVulkanRules);
  glslang::TProgram program;
  program.addShader(&shader);
  if (!shader.parse(&limits, 450, false, rules) || !program.link(rules)) {
    throw std::runtime_error(std::string("a kernel didn't compile:\n") + shader.getInfoLog() +
                             program.getInfoLog());
  }
  std::vector<uint32_t> spirv;
  glslang::GlslangToSpv(*program.getIntermediate(EShLangCompute), spirv);
  return with_khr_matrices(spirv);
}

Owned<VkDescriptorSetLayout, vkDestroyDescriptorSetLayout> make_set_layout(VkDevice device,
                                                                           int bindings) {
  std::vector<VkDescriptorSetLayoutBinding> slots;
  for (uint32_t i = 0; i <= static_cast<uint32_t>(bindings); ++i) {
    slots.push_back({i,
                     i == 0 ? VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER : VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                     1, VK_SHADER_STAGE_COMPUTE_BIT});
  }
  const VkDescriptorSetLayoutCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
      .bindingCount = static_cast<uint32_t>(slots.size()),
      .pBindings = slots.data()};
  return {device, vkCreateDescriptorSetLayout, info, "making a pipeline"};
}

Owned<VkPipeline, vkDestroyPipeline> make_pipeline(VkDevice device, std::span<const uint32_t> spirv,
                                                   VkPipelineCache cache, VkPipelineLayout layout) {
  const Owned<VkShaderModule, vkDestroyShaderModule> shader(
      device, vkCreateShaderModule,
      VkShaderModuleCreateInfo{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                               .codeSize = spirv.size_bytes(),
                               .pCode = spirv.data()},
      "making a pipeline");
  const VkPipelineShaderStageCreateFlags flags =
      has_khr_matrices(spirv) ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT : 0;
  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .flags = flags,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = shader,
                .pName = "main"},
      .layout = layout};
  const auto create = [&](VkDevice owner, auto* infos, auto allocator, VkPipeline* pipeline) {
    return vkCreateComputePipelines(owner, cache, 1, infos, allocator, pipeline);
  };
  return {device, create, info, "making a pipeline"};
}

}  // namespace

Pipeline::Pipeline(const Context& context, std::vector<uint32_t> spirv, std::string_view cached,
                   int bindings)
    : device_(context.device),
      spirv_(std::move(spirv)),
      cache_(device_, vkCreatePipelineCache,
             VkPipelineCacheCreateInfo{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                       .initialDataSize = cached.size(),
                                       .pInitialData = cached.data()},
             "making a pipeline"),
      set_layout(make_set_layout(device_, bindings)),
      layout(device_, vkCreatePipelineLayout,
             VkPipelineLayoutCreateInfo{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                        .setLayoutCount = 1,
                                        .pSetLayouts = set_layout.address()},
             "making a pipeline"),
      handle(make_pipeline(device_, spirv_, cache_, layout)) {}

std::string Pipeline::save() const {
  const uint64_t words = spirv_.size();
  std::string saved(reinterpret_cast<const char*>(&words), sizeof words);
  saved.append(reinterpret_cast<const char*>(spirv_.data()), words * 4);
  size_t size = 0;
  check(vkGetPipelineCacheData(device_, cache_, &size, nullptr), "saving a pipeline");
  std::string cached(size, '\0');
  check(vkGetPipelineCacheData(device_, cache_, &size, cached.data()), "saving a pipeline");
  return saved.append(cached, 0, size);
}

std::unique_ptr<driver::Program> Context::compile(const std::string& source, int bindings) {
  return std::make_unique<Pipeline>(*this, to_spirv(source), "", bindings);
}

std::unique_ptr<driver::Program> Context::load(const std::string& saved, int bindings) {
  uint64_t words = 0;
  saved.copy(reinterpret_cast<char*>(&words), sizeof words);
  if (words == 0 || words > saved.size() / 4 || sizeof words + words * 4 > saved.size()) {
    throw std::runtime_error("a saved pipeline is cut short");
  }
  std::vector<uint32_t> spirv(words);
  std::memcpy(spirv.data(), saved.data() + sizeof words, words * 4);
  return std::make_unique<Pipeline>(*this, std::move(spirv), saved.substr(sizeof words + words * 4),
                                    bindings);
}

}  // namespace falconet::gpu::vulkan
