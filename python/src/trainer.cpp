// Binds Trainer, its options and `make_mlp`.

#include "falconet/trainer.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "bindings.hpp"

namespace falconet::python {
namespace {

std::string string_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

void create_trainer(Trainer* self, const Model& model, TrainerOptions options) {
  options.session.log = log;
  without_gil([&] { new (self) Trainer(model, std::move(options)); });
}

nb::tuple measure(Trainer& self, bool learns, const nb::list& arrays, nb::handle targets,
                  nb::handle weights) {
  const std::vector<Tensor> inputs = tensors_of(arrays);
  const Tensor target_tensor = tensor_of(targets);
  const Tensor sample_weights = tensor_of(weights);
  const Metrics metrics = without_gil([&] {
    return learns ? self.step(inputs, target_tensor, sample_weights)
                  : self.evaluate(inputs, target_tensor, sample_weights);
  });
  return nb::make_tuple(metrics.loss, metrics.accuracy);
}

nb::object predict(Trainer& self, const nb::list& arrays) {
  const std::vector<Tensor> inputs = tensors_of(arrays);
  return to_array(without_gil([&] { return self.predict(inputs); }));
}

nb::object parameter(const Trainer& self, size_t index) {
  return to_array(without_gil([&] { return self.parameter(self.parameters().at(index).name); }));
}

void save(const Trainer& self, const nb::bytes& path, const nb::bytes& progress) {
  without_gil(
      [&, name = string_of(path), record = string_of(progress)] { self.save(name, record); });
}

nb::bytes load(Trainer& self, const nb::bytes& path) {
  const std::string record = without_gil([&, name = string_of(path)] { return self.load(name); });
  return nb::bytes(record.data(), record.size());
}

void export_onnx(const Trainer& self, const nb::bytes& path,
                 const std::map<std::string, std::string>& metadata) {
  without_gil([&, name = string_of(path)] { self.export_onnx(name, metadata); });
}

template <class T>
void add_session_option(nb::class_<TrainerOptions>& options, const char* name,
                        T SessionOptions::* field) {
  options.def_prop_rw(
      name, [field](const TrainerOptions& self) { return self.session.*field; },
      [field](TrainerOptions& self, const T& value) { self.session.*field = value; });
}

void bind_trainer_options(nb::module_& module) {
  using Options = TrainerOptions;
  nb::class_<Options> options(module, "TrainerOptions");
  options.def(nb::init<>())
      .def_rw("loss", &Options::loss)
      .def_rw("output", &Options::output)
      .def_rw("optimiser", &Options::optimiser)
      .def_rw("learning_rate", &Options::learning_rate)
      .def_rw("momentum", &Options::momentum)
      .def_rw("beta2", &Options::beta2)
      .def_rw("epsilon", &Options::epsilon)
      .def_rw("weight_decay", &Options::weight_decay)
      .def_rw("clip_norm", &Options::clip_norm)
      .def_rw("accumulate", &Options::accumulate)
      .def_rw("schedule", &Options::schedule)
      .def_rw("warmup_steps", &Options::warmup_steps)
      .def_rw("total_steps", &Options::total_steps)
      .def_rw("classes", &Options::classes)
      .def_rw("train", &Options::train)
      .def_rw("freeze", &Options::freeze)
      .def_rw("seed", &Options::seed);
  add_session_option(options, "backend", &SessionOptions::backend);
  add_session_option(options, "fallback", &SessionOptions::fallback);
  add_session_option(options, "fast_math", &SessionOptions::fast_math);
  add_session_option(options, "threads", &SessionOptions::threads);
}

}  // namespace

void bind_trainer(nb::module_& module) {
  bind_trainer_options(module);
  module.def("make_mlp", make_mlp, nb::call_guard<GilReleased>());
  nb::class_<Trainer>(module, "Trainer")
      .def("__init__", create_trainer)
      .def("inputs", [](const Trainer& self) { return describe(self.inputs()); })
      .def("output", [](const Trainer& self) { return describe({self.output()}); })
      .def("parameters", [](const Trainer& self) { return describe(self.parameters()); })
      .def("parameter", parameter)
      .def("measure", measure, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("predict", predict)
      .def("steps", &Trainer::steps, nb::call_guard<GilReleased>())
      .def("learning_rate", &Trainer::learning_rate, nb::call_guard<GilReleased>())
      .def("save", save)
      .def("load", load)
      .def("model", &Trainer::model, nb::call_guard<GilReleased>())
      .def("export_onnx", export_onnx);
}

}  // namespace falconet::python
