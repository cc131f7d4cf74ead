#pragma once

// The field numbers and codes in TensorFlow Lite Support's metadata_schema.fbs.

#include <array>
#include <string_view>
#include <utility>

namespace falconet::tflite {

/// The name of the model's metadata entry that holds a FlatBuffer of this schema.
constexpr std::string_view description_entry = "TFLITE_METADATA";

// clang-format off
namespace about_model { enum : int { name = 0, description = 1, version = 2, subgraphs = 3, author = 4, license = 5, files = 6, parser_version = 7 }; }
namespace about_subgraph { enum : int { inputs = 2, outputs = 3, output_groups = 8 }; }
namespace about_tensor { enum : int { name = 0, content = 3, process_units = 4, files = 6 }; }
namespace about_content { enum : int { kind = 0, properties = 1 }; }
namespace about_image { enum : int { colour_space = 0 }; }
namespace process_unit { enum : int { kind = 0, options = 1 }; }
namespace normalisation { enum : int { mean = 0, deviation = 1 }; }
namespace packed_file { enum : int { name = 0, kind = 2 }; }
// clang-format on

constexpr int feature_content = 1;
constexpr int image_content = 2;
constexpr int rgb_colours = 1;
constexpr int grey_colours = 2;
constexpr int normalisation_unit = 1;
constexpr int axis_labels_file = 2;
constexpr int value_labels_file = 3;

/// The keys of `Model::metadata` that are plain strings of the root table.
constexpr auto text_fields = std::to_array<std::pair<const char*, int>>({
    {"name", about_model::name},
    {"description", about_model::description},
    {"version", about_model::version},
    {"author", about_model::author},
    {"license", about_model::license},
});

}  // namespace falconet::tflite
