#include "ops/movement/in_place.hpp"

#include <cstring>

#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {

std::vector<Type> RaggedConcat::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 3);
  require(inputs[0].rank() == 4 && inputs[2].type() == Type(DType::int64, {inputs[0].dim(0), 1}),
          "the starts {} don't suit the cache {}", inputs[2].type(), inputs[0].type());
  Concat whole;
  whole.axis = axis;
  const std::vector<Type> types = whole.result_types({inputs[0], inputs[1]});
  return keeps_length ? std::vector{inputs[0].type()} : types;
}

Values RaggedConcat::decompose(const Values& inputs) const {
  const Value starts = inputs[2];
  const SymInt length = inputs[0].dim(axis);
  const SymInt total = length + inputs[1].dim(axis);
  Type row = inputs[0].type();
  row.shape[axis] = 1;
  const Value rows = concat({inputs[0], inputs[1], filled(starts.graph(), row, 0)}, axis);
  const Value positions = iota(starts.graph(), total, DType::int64, 1, 2);
  // A GPU has no kernel for a ShapeTensor, so the two extents are read from the positions. Every
  // position after the new rows reads the row of zeros.
  const Value first_new_row = slice(positions, 1, {length, 1});
  const Value zero_row = slice(positions, 1, {total - 1, 1}) + 1.0;
  const Value later = map(Scalar::min, {positions - starts + first_new_row, zero_row});
  const Value sources = select(map(Scalar::less, {positions, starts}), positions, later);
  return {gather(rows, keeps_length ? slice(sources, 1, {0, length}) : sources, axis, 1)};
}

std::string Append::attributes() const { return text("axis {} after {}", axis, length); }

std::vector<Type> Append::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 2, 1);
  const Value starts = optional_input(inputs, 2);
  require(!starts || starts.dtype() == DType::int64, "an Append's starts must be int64");
  expect_axis(*this, axis, inputs[0]);
  const Type& cache = inputs[0].type();
  Type rows = cache;
  rows.shape[axis] = inputs[1].dim(axis);
  require(inputs[1].type() == rows && length >= 0 && length + rows.shape[axis] <= cache.shape[axis],
          "{} can't be appended to the {} rows in {}", inputs[1].type(), length, cache);
  return {cache, Type(DType::int64, {1})};
}

SharedOp Append::rebound(const SymIntUpdate& update) const {
  auto op = std::make_shared<Append>(*this);
  update(op->length);
  return op;
}

std::vector<Type> Overwrite::result_types(const Values& inputs) const {
  const Type type = Scatter().result_types(inputs).front();
  const SymInt entry = type.shape[1] * size_of(type.dtype) + sizeof(size_t);
  const SymInt journal = checked_mul(inputs[1].size(), entry) + sizeof(OverwriteJournal);
  return {type, Type(DType::uint8, {journal})};
}

void undo_overwrite(const std::byte* journal,
                    const std::function<void(size_t, std::span<const std::byte>)>& put_back) {
  OverwriteJournal header;
  std::memcpy(&header, journal, sizeof header);
  // The order is reversed because an index may occur twice.
  for (size_t row = header.rows; row-- > 0;) {
    const std::byte* const entry =
        journal + sizeof header + row * (sizeof(size_t) + header.row_bytes);
    size_t offset = 0;
    std::memcpy(&offset, entry, sizeof offset);
    put_back(offset, {entry + sizeof offset, header.row_bytes});
  }
}

}  // namespace falconet::ops
