#include "formats/armnn/layer.hpp"

#include "formats/armnn/schema.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::armnn {

Layer::Layer(const Table& table, FieldNotices& notices)
    : table_(table.recording(asked_)), notices_(notices) {
  table_.ignore({field::layer::base});  // The importer has read it.
}

Table Layer::part(int field) { return table_.table(field).recording(asked_of_parts_[field]); }

Table Layer::descriptor() { return part(field::layer::descriptor); }

const DeclaredType& Layer::output(size_t position) const {
  require(position < outputs.size(), "it has {} outputs, but needs {}", outputs.size(),
          position + 1);
  return outputs[position];
}

void Layer::add_constant(const Table& holder, int field, std::string_view role, bool is_optional) {
  const Table tensor = holder.table(field);
  require(tensor || is_optional, "it lacks its {}", role);
  constants.push_back({role, tensor ? read_constant(tensor, notices_) : ops::ConstantTensor()});
}

void Layer::skip_constant(const Table& holder, int field) {
  holder.ignore({field});
  constants.emplace_back();
}

void Layer::check_unread(std::string_view kind) const {
  notices_.check_options(text("the layer table of {}", kind), table_, asked_);
  for (const auto& [field, asked] : asked_of_parts_) {
    notices_.check_options(kind, table_.table(field), asked);
  }
}

Margins::Margins(const Table& descriptor, int field) {
  const Shape pairs = unsigned_list(descriptor, field);
  require(pairs.size() % 2 == 0, "it needs two amounts for each axis, but has {}", pairs.size());
  for (size_t i = 0; i < pairs.size(); ++i) (i % 2 == 0 ? before : after).push_back(pairs[i]);
}

Layout::Layout(const Table& descriptor, int field, Code otherwise) {
  const int code = descriptor.scalar<uint8_t>(field, otherwise);
  if (code > ncdhw) unsupported("its data layout, number {}, is unknown", code);
  is_channels_first_ = code == nchw || code == ncdhw;
}

Value Layout::to_channels_last(Value x) const {
  return is_channels_first_ ? ops::channels_last(x) : x;
}

Value Layout::from_channels_last(Value x) const {
  return is_channels_first_ ? ops::channels_first(x) : x;
}

}  // namespace falconet::armnn
