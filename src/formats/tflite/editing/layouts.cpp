#include "formats/tflite/editing/layouts.hpp"

#include "formats/tflite/editing/fields.hpp"

namespace falconet::tflite {
namespace {

using Layout = FlatLayout;

/// The number of fields of each member of BuiltinOptions and of BuiltinOptions2, from code 1 on.
// clang-format off
constexpr int older_field_counts[] = {
    7, 7, 3, 1, 6, 3, 2, 6, 1, 2, 2, 1, 4, 5, 4, 1, 1, 3, 1, 1, 1, 0, 2, 0, 0, 0, 1, 2, 1, 1,
    3, 6, 0, 0, 1, 0, 2, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 5, 1, 0, 0, 0, 0, 1, 0, 1, 4, 2, 0,
    1, 0, 0, 2, 0, 0, 0, 0, 6, 4, 6, 0, 0, 2, 1, 0, 1, 0, 1, 1, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0,
    0, 2, 2, 1, 0, 0, 0, 0, 0, 0, 3, 2, 1, 0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 2, 1, 1, 0, 0, 0, 0,
    0, 0, 0, 0, 0, 0};
constexpr int newer_field_counts[] = {
    1, 1, 3, 17, 6, 2, 7, 2, 1, 3, 1, 5, 6, 3, 2, 6, 1, 0, 1, 1, 5, 0, 1};
// clang-format on

/// The members of a union, as if all their fields were scalars.
class Members {
 public:
  explicit Members(std::span<const int> field_counts) {
    for (const int count : field_counts) layouts.push_back({count});
  }

  void lists(int code, size_t element_size, std::initializer_list<int> fields) {
    for (const int field : fields)
      layouts[code - 1].references.push_back(Layout::list(field, element_size));
  }
  void strings(int code, std::initializer_list<int> fields) {
    for (const int field : fields) layouts[code - 1].references.push_back(Layout::string(field));
  }

  std::vector<Layout> layouts;
};

std::vector<Layout> older_options() {
  Members members(older_field_counts);
  members.lists(3, 4, {1, 2});   // ConcatEmbeddingsOptions
  members.lists(8, 1, {5});      // FullyConnectedOptions
  members.lists(17, 4, {0});     // ReshapeOptions
  members.lists(30, 4, {0});     // SqueezeOptions
  members.strings(111, {0, 1});  // VarHandleOptions
  members.lists(115, 4, {0});    // BucketizeOptions
  return members.layouts;
}

/// The comments name StableHLO's operators.
std::vector<Layout> newer_options() {
  Members members(newer_field_counts);
  members.lists(2, 8, {0});                      // broadcast_in_dim
  members.lists(3, 8, {0, 1, 2});                // slice
  members.lists(4, 8, {0, 1, 2, 3, 7, 10, 13});  // convolution
  members.lists(4, 1, {4});
  members.lists(4, 4, {16});
  members.strings(5, {0, 2});  // custom_call
  members.lists(5, 4, {4});
  members.lists(5, 1, {5});
  members.lists(6, 8, {0});            // reduce
  members.lists(7, 8, {1, 2, 3});      // scatter
  members.lists(9, 8, {0});            // dynamic_slice
  members.lists(10, 8, {0, 1, 2});     // pad
  members.lists(12, 8, {0, 1, 2, 3});  // dot_general
  members.lists(12, 4, {4});
  members.lists(13, 8, {0, 1, 2, 3, 4});  // reduce_window
  members.lists(16, 8, {0, 1, 2, 4});     // gather
  members.lists(17, 8, {0});              // transpose
  members.strings(21, {0});               // composite
  members.lists(21, 1, {2});
  members.lists(23, 4, {0});  // case
  return members.layouts;
}

Layout sparsity_layout() {
  const std::vector<Layout> indices{
      {1, {Layout::list(0, 4)}}, {1, {Layout::list(0, 2)}}, {1, {Layout::list(0, 1)}}};
  const Layout level{6,
                     {Layout::one_of(field::level::segments_kind + 1, indices),
                      Layout::one_of(field::level::indices_kind + 1, indices)}};
  return {3,
          {Layout::list(field::sparsity::traversal_order, 4),
           Layout::list(field::sparsity::block_map, 4),
           Layout::tables(field::sparsity::levels, level)}};
}

}  // namespace

const FlatLayout& operator_layout() {
  static const Layout layout{field::op::count,
                             {Layout::one_of(field::op::options, older_options()),
                              Layout::one_of(field::op::newer_options, newer_options()),
                              Layout::list(field::op::mutating_inputs, 1)}};
  return layout;
}

const FlatLayout& tensor_layout() {
  static const Layout layout{
      field::tensor::count,
      {Layout::table(field::tensor::sparsity, sparsity_layout()),
       Layout::tables(field::tensor::variant_tensors, {3, {Layout::list(0, 4)}})}};
  return layout;
}

}  // namespace falconet::tflite
