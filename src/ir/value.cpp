#include "ir/graph.hpp"

#include "base/call_context.hpp"
#include "ir/shape_tensor.hpp"

namespace falconet {

void fail_absent_value() { fail(Error::Kind::invalid_model, "an input that is needed is missing"); }

void fail_sequence_value() {
  fail(Error::Kind::invalid_model, "a sequence is given where a tensor is needed");
}

Value Value::known() const {
  if (is_constant() || shape_tensor_of(*this) != nullptr) return *this;
  if (size() == 0) return graph().constant(type(), Constant::stored({}));
  if (!graph().resolve) unsupported("a tensor of {} has to be constant here", type());
  return graph().resolve(*this);
}

Bytes Value::bytes() const {
  const Value source = known();
  const ShapeTensor* tensor = shape_tensor_of(source);
  return tensor != nullptr ? elements_of(tensor->type, tensor->words) : source.constant()->bytes();
}

SymShape Value::sym_integers() const {
  const ShapeTensor* tensor = shape_tensor_of(known());
  return tensor != nullptr && is_integer(dtype()) ? tensor->words : SymShape(integers());
}

SymInt Value::sym_bits() const {
  require(size() == 1, "one number is needed, but {} is given", type());
  const ShapeTensor* tensor = shape_tensor_of(known());
  return tensor != nullptr ? tensor->words.front() : SymInt(words_of(type(), bytes()).front());
}

SymInt Value::sym_integer() const {
  require(size() == 1, "one number is needed, but {} is given", type());
  return sym_integers().front();
}

std::vector<int64_t> Value::integers() const {
  const Bytes contents = bytes();
  std::vector<int64_t> numbers = table_of<int64_t>(size());
  for (int64_t i = 0; i < std::ssize(numbers); ++i)
    numbers[i] = load_integer(contents.data(), dtype(), i);
  return numbers;
}

std::vector<double> Value::reals() const {
  const Bytes contents = bytes();
  std::vector<double> numbers = table_of<double>(size());
  for (int64_t i = 0; i < std::ssize(numbers); ++i)
    numbers[i] = load_real(contents.data(), dtype(), i);
  return numbers;
}

int64_t Value::integer() const {
  require(size() == 1, "one number is needed, but {} is given", type());
  return integers().front();
}

double Value::real() const {
  require(size() == 1, "one number is needed, but {} is given", type());
  return reals().front();
}

const Values& Value::items() const {
  require(is_sequence(), "a tensor is given where a sequence is needed");
  return data_->items;
}

}  // namespace falconet
