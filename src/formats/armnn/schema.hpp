#pragma once

// The field numbers, from Arm NN's ArmnnSchema.fbs, of the tables that give a file its structure.
// Those of a layer's descriptor are in its parser. `count` is the number of fields in the last
// schema.

namespace falconet::armnn::field {

// clang-format off
namespace graph { enum : int { layers = 0, input_ids = 1, output_ids = 2, versions = 3, count = 4 }; }
namespace versions { enum : int { binding_ids = 0, weights_layout = 1, constants_as_inputs = 2, count = 3 }; }
/// A union: the layer's kind, then its own table.
namespace any_layer { enum : int { kind = 0, layer = 1, count = 2 }; }
/// Every layer's table starts with a LayerBase, or for an input or output with a BindableLayerBase.
namespace layer { enum : int { base = 0, descriptor = 1 }; }
namespace bindable { enum : int { base = 0, binding_id = 1, count = 2 }; }
namespace base { enum : int { index = 0, name = 1, input_slots = 3, output_slots = 4, count = 5 }; }
namespace input_slot { enum : int { index = 0, connection = 1, is_overridden = 2, info = 3, count = 4 }; }
namespace output_slot { enum : int { index = 0, info = 1, count = 2 }; }
namespace constant { enum : int { info = 0, data_kind = 1, data = 2, count = 3 }; }

namespace info {
enum : int { dimensions = 0, type = 1, scale = 2, zero_point = 3, scales = 4, axis = 5,
             dimensionality = 6, specified = 7, count = 9 };
}
// clang-format on

}  // namespace falconet::armnn::field
