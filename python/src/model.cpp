// Binds Model.

#include "falconet/model.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "bindings.hpp"
#include "falconet/error.hpp"
#include "falconet/join.hpp"

namespace falconet::python {
namespace {

/// `given` is the package's ModelOptions.
ModelOptions options_of(nb::handle given) {
  const auto folder = nb::cast<nb::bytes>(given.attr("weight_cache"));
  return {.signature = nb::cast<std::string>(given.attr("signature")),
          .limits = limits_of(given.attr("limits")),
          .resizable = nb::cast<bool>(given.attr("resizable")),
          .fed_inputs = nb::cast<std::vector<std::string>>(given.attr("fed_inputs")),
          .allow_unsupported = nb::cast<bool>(given.attr("allow_unsupported")),
          .weight_cache = std::string(folder.c_str(), folder.size())};
}

Model from_path(const nb::bytes& path, nb::handle given) {
  const std::string name(path.c_str(), path.size());
  const ModelOptions options = options_of(given);
  return without_gil([&] { return Model(name, options); });
}

/// `array` is dense, and holds uint8.
Model from_bytes(nb::handle array, nb::handle given) {
  const ModelOptions options = options_of(given);
  const Tensor contents = view_of(array, DType::uint8);
  const std::span bytes = std::as_bytes(contents.values<std::uint8_t>());
  return without_gil([&] { return Model::from_bytes(bytes, options); });
}

nb::dict files(const Model& model) {
  const BorrowedFiles borrowed = without_gil([&] { return model.borrow_files(); });
  const nb::capsule owner(new BorrowedFiles(borrowed),
                          [](void* held) noexcept { delete static_cast<BorrowedFiles*>(held); });
  nb::dict arrays;
  for (const auto& [name, bytes] : borrowed.contents) {
    arrays[nb::bytes(name.data(), name.size())] = to_array(bytes, owner);
  }
  return arrays;
}

void save_model(const Model& model, const nb::bytes& path,
                const std::map<std::string, std::string>& metadata) {
  const std::string name(path.c_str(), path.size());
  without_gil([&] { model.save(name, metadata); });
}

nb::list signatures(const Model& model) {
  nb::list names;
  for (const std::string& name : model.signatures()) names.append(to_str(name));
  return names;
}

nb::dict metadata(const Model& model) {
  nb::dict entries;
  for (const auto& [key, value] : model.metadata()) entries[to_str(key)] = to_str(value);
  return entries;
}

}  // namespace

Limits limits_of(nb::handle given) {
  const auto read = [&](const char* name, auto& limit) {
    if (!nb::try_cast(given.attr(name), limit)) {
      throw Error(Error::Kind::invalid_argument,
                  std::string("the limit '") + name + "' is no integer, or is out of range");
    }
  };
  Limits limits;
  read("memory", limits.memory);
  read("rank", limits.rank);
  read("operators", limits.operators);
  read("nesting", limits.nesting);
  read("iterations", limits.iterations);
  return limits;
}

nb::list describe(const std::vector<TensorInfo>& infos) {
  nb::list result;
  for (const TensorInfo& info : infos) {
    const Quantisation quantisation = info.quantisation.value_or(Quantisation{});
    result.append(nb::make_tuple(to_str(info.name), info.shape, to_numpy(info.dtype),
                                 quantisation.scales, quantisation.zero_points, quantisation.axis,
                                 to_strs(info.dimension_names)));
  }
  return result;
}

void bind_model(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def_static("from_path", from_path)
      .def_static("from_bytes", from_bytes)
      .def("inputs", [](const Model& model) { return describe(model.inputs()); })
      .def("outputs", [](const Model& model) { return describe(model.outputs()); })
      .def("optional_inputs", [](const Model& model) { return describe(model.optional_inputs()); })
      .def("input_index",
           [](const Model& model, const std::string& name) { return model.input_index(name); })
      .def("output_index",
           [](const Model& model, const std::string& name) { return model.output_index(name); })
      .def("with_outputs",
           [](const Model& model, const std::vector<std::string>& names) {
             return without_gil([&] { return model.with_outputs(names); });
           })
      .def("join",
           [](const Model& first, const Model& second,
              const std::map<std::string, std::string>& links) {
             return without_gil([&] { return join(first, second, links); });
           })
      .def("save", save_model)
      .def("files", files)
      .def("metadata", metadata)
      .def("signature", [](const Model& model) { return to_str(model.signature()); })
      .def("signatures", signatures);
}

}  // namespace falconet::python
