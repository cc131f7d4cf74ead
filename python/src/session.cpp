// Binds Session and its options.

#include "falconet/session.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.hpp"
#include "bindings.hpp"
#include "buffers.hpp"
#include "falconet/debug.hpp"
#include "interrupt.hpp"

namespace falconet::python {
namespace {

using Objects = std::vector<nb::object>;

/// A tied output that hasn't been copied from the state yet. The package's Results holds these.
struct DeferredArray {
  Session::DeferredTensor read;
};

/// Converts a session's inputs or outputs between Python objects and Tensors. Dense arrays in a
/// list or a dict take a fast path here. Anything else goes to `slow_path`, an instance of the
/// package's Ports, which converts it or says what is wrong.
class BoundPorts {
 public:
  BoundPorts(const std::vector<TensorInfo>& infos, nb::object slow_path)
      : slow_path_(std::move(slow_path)) {
    for (const TensorInfo& info : infos) {
      names_.push_back(to_str(info.name));
      dtypes_.push_back(info.dtype);
    }
  }

  size_t size() const { return names_.size(); }

  /// The object that a list or dict holds for each port, in the ports' order.
  Objects arrange(nb::handle given) const {
    Objects objects;
    objects.reserve(size());
    if (PyDict_CheckExact(given.ptr()) && nb::len(given) == size()) {
      for (const nb::str& name : names_) {
        PyObject* found = PyDict_GetItem(given.ptr(), name.ptr());
        if (found != nullptr) objects.push_back(nb::borrow(found));
      }
    } else if (PyList_CheckExact(given.ptr())) {
      for (const nb::handle item : nb::borrow<nb::list>(given)) objects.push_back(nb::borrow(item));
    } else {
      return arrange(call_method(slow_path_, "arrange", given));
    }
    return objects.size() == size() ? objects : arrange(call_method(slow_path_, "arrange", given));
  }

  /// Views of the objects, each of which is first replaced by a dense array unless it is one. An
  /// output that is None gives an empty tensor. So does a BufferView, if `has_buffers` is there to
  /// be set.
  std::vector<Tensor> views(Objects& objects, bool are_outputs, bool* has_buffers = nullptr) const {
    std::vector<Tensor> tensors(size());
    for (size_t i = 0; i < size(); ++i) {
      if (are_outputs && objects[i].is_none()) continue;
      if (!is_dense(objects[i], dtypes_[i], are_outputs)) {
        if (has_buffers != nullptr && nb::isinstance<BoundBufferView>(objects[i])) {
          *has_buffers = true;
          continue;
        }
        objects[i] = call_method(slow_path_, "densify", objects[i], i);
      }
      tensors[i] = view_of(objects[i], dtypes_[i]);
    }
    return tensors;
  }

  /// A dict of the results by name. Where the caller has `given` an object for an output, the dict
  /// holds that object. If the run wrote to a temporary `dense` array instead, that is copied to
  /// the object first. If any output is `deferred`, the dict is one of the package's Results.
  nb::dict results(std::vector<Tensor> tensors, const Objects& given = {},
                   const Objects& dense = {},
                   std::vector<Session::DeferredTensor> deferred = {}) const {
    const auto is_set = [](const Session::DeferredTensor& it) { return it != nullptr; };
    nb::dict named;
    if (std::ranges::any_of(deferred, is_set)) {
      named = nb::borrow<nb::dict>(call_method(slow_path_, "new_results"));
    }
    for (size_t i = 0; i < size(); ++i) {
      if (i < deferred.size() && deferred[i]) {
        named[names_[i]] = nb::cast(DeferredArray{std::move(deferred[i])});
      } else if (!given.empty() && nb::isinstance<BoundBufferView>(given[i])) {
        named[names_[i]] = given[i];
      } else if (!tensors[i].is_view()) {
        named[names_[i]] = to_array(std::move(tensors[i]));
      } else if (given[i].is(dense[i])) {
        named[names_[i]] = given[i];
      } else {
        named[names_[i]] = call_method(slow_path_, "write_back", given[i], dense[i]);
      }
    }
    return named;
  }

 private:
  std::vector<nb::str> names_;
  std::vector<DType> dtypes_;
  nb::object slow_path_;
};

struct BoundSession {
  Session session;
  BoundPorts inputs;
  BoundPorts outputs;
};

/// The tensors, with the BufferViews among `objects` in their places.
std::vector<TensorOrView> with_buffer_views(const std::vector<Tensor>& tensors,
                                            const Objects& objects) {
  std::vector<TensorOrView> mixed(tensors.begin(), tensors.end());
  for (size_t i = 0; i < objects.size(); ++i) {
    if (nb::isinstance<BoundBufferView>(objects[i])) {
      mixed[i] = nb::cast<const BoundBufferView&>(objects[i]).view;
    }
  }
  return mixed;
}

nb::dict run(BoundSession& self, nb::handle inputs, nb::handle out) {
  Objects arrays = self.inputs.arrange(inputs);
  bool has_buffers = false;
  std::vector<Tensor> sources = self.inputs.views(arrays, false, &has_buffers);
  Objects given;
  Objects dense;
  std::vector<Tensor> targets(self.outputs.size());
  if (!out.is_none()) {
    dense = given = self.outputs.arrange(out);
    targets = self.outputs.views(dense, true, &has_buffers);
  }
  if (has_buffers) {
    const std::vector<TensorOrView> mixed_sources = with_buffer_views(sources, arrays);
    std::vector<TensorOrView> mixed_targets = with_buffer_views(targets, dense);
    interruptibly(self.session,
                  [&] { run_on_buffers(self.session, mixed_sources, mixed_targets); });
    for (size_t i = 0; i < targets.size(); ++i) {
      if (const auto* tensor = std::get_if<Tensor>(&mixed_targets[i])) targets[i] = *tensor;
    }
    return self.outputs.results(std::move(targets), given, dense);
  }
  std::vector<Session::DeferredTensor> deferred;
  interruptibly(self.session, [&] { self.session.run(sources, targets, deferred); });
  return self.outputs.results(std::move(targets), given, dense, std::move(deferred));
}

nb::dict prepare(BoundSession& self, const std::vector<Shape>& shapes) {
  return self.outputs.results(
      interruptibly(self.session, [&] { return self.session.prepare(shapes); }));
}

nb::dict prepare_for(BoundSession& self, nb::handle inputs) {
  Objects arrays = self.inputs.arrange(inputs);
  const std::vector<Tensor> sources = self.inputs.views(arrays, false);
  return self.outputs.results(
      interruptibly(self.session, [&] { return self.session.prepare_for(sources); }));
}

nb::object get_state(BoundSession& self, const std::string& name) {
  return to_array(without_gil([&] { return self.session.get_state(name); }));
}

void set_state(BoundSession& self, const std::string& name, nb::handle array) {
  const Tensor value = tensor_of(array);
  without_gil([&] { self.session.set_state(name, value); });
}

void truncate_state(BoundSession& self, int64_t length) {
  without_gil([&] { self.session.truncate_state(length); });
}

void copy_state_from(BoundSession& self, const BoundSession& source) {
  without_gil([&] { self.session.copy_state_from(source.session); });
}

/// The fields of a Profile, from which the package makes its own.
nb::tuple profile_fields(BoundSession& self, nb::handle inputs, int runs) {
  Objects arrays = self.inputs.arrange(inputs);
  const std::vector<Tensor> sources = self.inputs.views(arrays, false);
  const Profile result =
      interruptibly(self.session, [&] { return profile(self.session, sources, runs); });
  nb::list steps;
  for (const ProfileStep& step : result.steps) {
    steps.append(nb::make_tuple(to_strs(step.layers), step.backend, step.kernel,
                                to_numpy(step.dtype), to_tuple(step.shape), step.calls,
                                step.seconds, step.flops, step.bytes, step.peak_flops_per_second));
  }
  nb::list timeline;
  for (const ProfileEvent& event : result.timeline) {
    timeline.append(nb::make_tuple(event.step, event.start, event.seconds));
  }
  return nb::make_tuple(steps, timeline, result.runs, result.unprofiled_seconds,
                        result.peak_bytes_per_second, result.was_busy);
}

nb::tuple planning_fields(const BoundSession& self) {
  // This waits for a run in another thread, which may need the GIL to log.
  const Session::Planning totals = without_gil([&] { return self.session.planning(); });
  return nb::make_tuple(totals.compiled, totals.derived, totals.seconds);
}

void create_options(SessionOptions* self, const std::string& backend, bool fallback, int threads,
                    const std::string& precision, const std::vector<std::string>& keep_fp32,
                    const std::map<std::string, std::string>& state, double timeout,
                    bool fast_math) {
  new (self) SessionOptions{.backend = backend,
                            .fallback = fallback,
                            .threads = threads,
                            .state = state,
                            .log = log,
                            .precision = precision,
                            .keep_fp32 = keep_fp32,
                            .timeout = timeout,
                            .fast_math = fast_math};
}

void create_session(BoundSession* self, const Model& model, const SessionOptions& options,
                    nb::object inputs, nb::object outputs) {
  Session session = without_gil([&] { return Session(model, options); });
  BoundPorts input_ports(session.inputs(), std::move(inputs));
  BoundPorts output_ports(session.outputs(), std::move(outputs));
  new (self) BoundSession{std::move(session), std::move(input_ports), std::move(output_ports)};
}

/// `ports_of` takes the signature's Model, and returns the package's Inputs and Outputs for it.
BoundSession signature(BoundSession& self, const std::string& name, nb::handle ports_of) {
  Session session = interruptibly(self.session, [&] { return self.session.signature(name); });
  const nb::object ports = call(ports_of, nb::make_tuple(Model(session.model())));
  BoundPorts inputs(session.inputs(), ports[0]);
  BoundPorts outputs(session.outputs(), ports[1]);
  return {std::move(session), std::move(inputs), std::move(outputs)};
}

}  // namespace

void log(std::string_view message) {
  const GilRetaken gil;
  try {
    const nb::object logger = call_method(import_module("logging"), "getLogger", "falconet");
    call_method(logger, "warning", to_str(message));
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("Falconet's log");
  }
}

void bind_session(nb::module_& module) {
  nb::class_<SessionOptions>(module, "SessionOptions").def("__init__", create_options);
  nb::class_<DeferredArray>(module, "DeferredArray").def("read", [](const DeferredArray& self) {
    return to_array(without_gil(self.read));
  });
  nb::class_<BoundSession>(module, "Session")
      .def("__init__", create_session)
      .def("run", run, nb::arg("inputs").none(), nb::arg("out").none())
      .def("prepare", prepare)
      .def("prepare_for", prepare_for)
      .def("profile", profile_fields)
      .def("signature", signature)
      .def("planning", planning_fields)
      .def("reset", [](BoundSession& self) { without_gil([&] { self.session.reset(); }); })
      .def("state_names",
           [](const BoundSession& self) { return to_strs(self.session.state_names()); })
      .def("get_state", get_state)
      .def("set_state", set_state)
      .def("truncate_state", truncate_state)
      .def("copy_state_from", copy_state_from)
      .def("cancel", [](BoundSession& self) { self.session.cancel(); })
      .def("precision", [](const BoundSession& self) { return to_str(self.session.precision()); })
      .def("threads", [](const BoundSession& self) { return self.session.threads(); });
}

}  // namespace falconet::python
