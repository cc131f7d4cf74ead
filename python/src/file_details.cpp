// Binds Model::file_details, for the stand-ins in falconet.compat. Each struct goes to the package
// as a tuple of its fields, in their order.

#include "falconet/file_details.hpp"

#include <nanobind/stl/optional.h>

#include "bindings.hpp"
#include "falconet/model.hpp"

namespace falconet::python {
namespace {

/// None unless the model is from an ONNX file.
nb::object onnx_details(const Model& model) {
  const std::optional<OnnxDetails> details =
      without_gil([&] { return model.file_details(0).onnx; });
  if (!details) return nb::none();
  return nb::make_tuple(to_str(details->producer_name), to_str(details->domain),
                        details->model_version, to_str(details->doc_string),
                        to_str(details->graph_name), to_str(details->graph_doc_string));
}

nb::tuple tflite_tensor_fields(const TfliteDetails::Tensor& tensor) {
  return nb::make_tuple(to_str(tensor.name), tensor.type, to_tuple(tensor.shape),
                        to_tuple(tensor.shape_signature), to_tuple(tensor.scales),
                        to_tuple(tensor.zero_points), tensor.quantised_dimension,
                        tensor.is_variable, tensor.writers, tensor.data_offset, tensor.data_size);
}

nb::tuple tflite_signature_fields(const TfliteDetails::Signature& signature) {
  const auto to_dict = [](const std::map<std::string, std::int64_t>& indices) {
    nb::dict entries;
    for (const auto& [name, index] : indices) entries[to_str(name)] = index;
    return entries;
  };
  return nb::make_tuple(to_str(signature.key), signature.subgraph, to_dict(signature.inputs),
                        to_dict(signature.outputs));
}

/// None unless the model is from a TFLite file.
nb::object tflite_details(const Model& model, size_t subgraph) {
  const std::optional<TfliteDetails> details =
      without_gil([&] { return model.file_details(subgraph).tflite; });
  if (!details) return nb::none();
  return nb::make_tuple(tuple_of(details->signatures, tflite_signature_fields),
                        details->subgraph_count, tuple_of(details->tensors, tflite_tensor_fields),
                        to_tuple(details->inputs), to_tuple(details->outputs));
}

}  // namespace

void bind_file_details(nb::module_& module) {
  module.def("onnx_details", onnx_details);
  module.def("tflite_details", tflite_details);
}

}  // namespace falconet::python
