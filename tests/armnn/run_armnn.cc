// Drives Arm NN 20.08 for test_armnn_from_debian.py, which compiles it. It is no part of the build,
// since Arm NN is installed only for `make test-full`.
//
//   run_armnn write SOURCE MODEL         serialises a .tflite or .armnn file as MODEL
//   run_armnn run MODEL IN... -- OUT...  runs MODEL on CpuRef, from and to the files in0, out0...

#include <armnn/ArmNN.hpp>
#include <armnnDeserializer/IDeserializer.hpp>
#include <armnnSerializer/ISerializer.hpp>
#include <armnnTfLiteParser/ITfLiteParser.hpp>
#include <deque>
#include <fstream>
#include <span>

namespace {

void write(const std::string& source, const std::string& target) {
  const auto parser = armnnTfLiteParser::ITfLiteParser::Create();
  const auto reader = armnnDeserializer::IDeserializer::Create();
  std::ifstream in(source, std::ios::binary);
  const armnn::INetworkPtr network = source.ends_with(".tflite")
                                         ? parser->CreateNetworkFromBinaryFile(source.c_str())
                                         : reader->CreateNetworkFromBinary(in);
  const auto serialiser = armnnSerializer::ISerializer::Create();
  serialiser->Serialize(*network);
  std::ofstream out(target, std::ios::binary);
  serialiser->SaveSerializedToStream(out);
}

bool run(const std::string& path, std::span<char*> names) {
  const auto reader = armnnDeserializer::IDeserializer::Create();
  std::ifstream file(path, std::ios::binary);
  const armnn::INetworkPtr network = reader->CreateNetworkFromBinary(file);
  const armnn::IRuntimePtr runtime = armnn::IRuntime::Create({});
  armnn::NetworkId id = 0;
  auto optimised = armnn::Optimize(*network, {armnn::Compute::CpuRef}, runtime->GetDeviceSpec());
  if (runtime->LoadNetwork(id, std::move(optimised)) != armnn::Status::Success) return false;

  std::deque<std::vector<char>> buffers;
  armnn::InputTensors inputs;
  armnn::OutputTensors outputs;
  auto name = names.begin();
  for (; std::string_view(*name) != "--"; ++name) {
    const auto [binding, info] = reader->GetNetworkInputBindingInfo(0, *name);
    std::vector<char>& bytes = buffers.emplace_back(info.GetNumBytes());
    std::ifstream("in" + std::to_string(inputs.size())).read(bytes.data(), std::ssize(bytes));
    inputs.emplace_back(binding, armnn::ConstTensor(info, bytes.data()));
  }
  while (++name != names.end()) {
    const int binding = reader->GetNetworkOutputBindingInfo(0, *name).m_BindingId;
    const armnn::TensorInfo info = runtime->GetOutputTensorInfo(id, binding);
    std::vector<char>& bytes = buffers.emplace_back(info.GetNumBytes());
    outputs.emplace_back(binding, armnn::Tensor(info, bytes.data()));
  }
  if (runtime->EnqueueWorkload(id, inputs, outputs) != armnn::Status::Success) return false;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::vector<char>& bytes = buffers[inputs.size() + i];
    std::ofstream("out" + std::to_string(i)).write(bytes.data(), std::ssize(bytes));
  }
  return true;
}

}  // namespace

int main(int count, char** arguments) {
  armnn::ConfigureLogging(true, false, armnn::LogSeverity::Warning);
  if (std::string_view(arguments[1]) == "run") {
    return run(arguments[2], {arguments + 3, arguments + count}) ? 0 : 1;
  }
  write(arguments[2], arguments[3]);
}
