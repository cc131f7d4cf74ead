#include "c_api/subgraph.hpp"

#include "c_api/reporter.hpp"
#include "runtime/interop.hpp"

namespace falconet::interop {
namespace {

std::map<std::string, Tensor> variable_tensors_of(const Session& session, int64_t subgraph,
                                                  const TfliteDetails& details) {
  const auto is_state = [&](const std::string& name) {
    return std::ranges::count(session.state_names(), name) > 0;
  };
  std::map<std::string, Tensor> values;
  for (size_t index = 0; index < details.tensors.size(); ++index) {
    const TfliteDetails::Tensor& tensor = details.tensors[index];
    if (!tensor.is_variable) continue;
    // The importer adds a tensor's position to a name that another state has.
    const std::string longer = tensor.name + " (tensor " + std::to_string(index) + " of subgraph " +
                               std::to_string(subgraph) + ")";
    const std::string& name = is_state(longer) ? longer : tensor.name;
    if (is_state(name)) values[name] = session.get_state(name);
  }
  return values;
}

}  // namespace

Subgraph::Subgraph(Session session, int64_t number, const TfliteDetails& details)
    : session_(std::move(session)),
      tensors_(details.tensors.begin(), details.tensors.end()),
      inputs_(details.inputs.begin(), details.inputs.end()),
      outputs_(details.outputs.begin(), details.outputs.end()),
      initial_variables_(variable_tensors_of(session_, number, details)),
      arguments_(inputs_.size()),
      results_(outputs_.size()) {
  open_input_shapes(session_);
  const auto declare = [&](const std::vector<int>& indices, const std::vector<TensorInfo>& infos) {
    for (size_t i = 0; i < indices.size(); ++i) {
      TensorRecord& record = tensors_.at(indices[i]);
      Shape shape = record.shape();
      std::ranges::replace(shape, -1, 1);
      record.resize(shape, infos[i].dtype);
    }
  };
  declare(inputs_, session_.inputs());
  declare(outputs_, session_.outputs());
}

TfLiteTensor* Subgraph::tensor(int64_t index) {
  return index >= 0 && index < std::ssize(tensors_) ? tensors_[index].handle() : nullptr;
}

void Subgraph::resize_input(int64_t index, const Shape& shape) {
  const auto input = std::ranges::find(inputs_, index);
  if (input == inputs_.end()) refuse("tensor " + std::to_string(index) + " is not an input");
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; })) {
    refuse("an input can't be resized to a negative extent");
  }
  if (shape == tensors_[index].shape()) return;
  tensors_[index].resize(shape, session_.inputs()[input - inputs_.begin()].dtype);
  is_allocated_ = false;
}

/// Applications size their buffers from the outputs before the first run, and LiteRT knows those
/// shapes even after most loops. So where planning can't tell, this tries a run on zeros.
std::vector<Shape> Subgraph::output_shapes_for(const std::vector<Shape>& input_shapes) {
  if (auto planned = plan_outputs(session_, input_shapes)) return std::move(*planned);
  std::vector<Shape> shapes;
  try {
    for (const Tensor& result : session_.prepare(input_shapes)) shapes.push_back(result.shape());
  } catch (const Error& error) {
    // Zeros may not suit an input that holds a shape, and another signature may have yet to assign
    // a variable. Only `invoke` can tell whether the model is at fault.
    if (error.kind() == Error::Kind::cancelled) throw;
    for (const int index : outputs_) shapes.push_back(tensors_[index].shape());
  }
  return shapes;
}

void Subgraph::allocate() {
  if (is_allocated_) return;
  std::vector<Shape> shapes;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    TensorRecord& input = tensors_[inputs_[i]];
    if (!input.contents()) input.hold(Tensor(session_.inputs()[i].dtype, input.shape()));
    arguments_[i] = input.contents();
    shapes.push_back(input.shape());
  }
  reset_variable_tensors();  // LiteRT does so whenever it allocates.
  const std::vector<Shape> output_shapes = output_shapes_for(shapes);
  for (size_t i = 0; i < results_.size(); ++i) {
    if (results_[i] && results_[i].shape() == output_shapes[i]) continue;
    results_[i] = Tensor(session_.outputs()[i].dtype, output_shapes[i]);
  }
  publish_results();
  is_allocated_ = true;
}

void Subgraph::invoke() {
  if (!is_allocated_) refuse("the tensors have no memory yet: call AllocateTensors first");
  session_.run(arguments_, results_);
  publish_results();
}

void Subgraph::reset_variable_tensors() {
  for (const auto& [name, value] : initial_variables_) session_.set_state(name, value);
}

void Subgraph::publish_results() {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const bool is_also_input = std::ranges::find(inputs_, outputs_[i]) != inputs_.end();
    if (!is_also_input) tensors_[outputs_[i]].hold(results_[i]);
  }
}

}  // namespace falconet::interop
