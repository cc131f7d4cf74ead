#include "decoder/step_runner.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/dtype.hpp"
#include "base/error.hpp"

namespace falconet::decoder {
namespace {

/// Sets `count` elements from `first` on. Copying doubles the filled part each time, so that a long
/// mask costs little in any type.
void fill_range(Tensor& tensor, int64_t first, int64_t count, double value) {
  if (count <= 0) return;
  store_real(tensor.data(), tensor.dtype(), first, value);
  const size_t element = size_of(tensor.dtype());
  std::byte* const start = static_cast<std::byte*>(tensor.data()) + first * element;
  const size_t size = count * element;
  for (size_t done = element; done < size; done *= 2) {
    std::memcpy(start + done, start, std::min(done, size - done));
  }
}

/// What an additive mask holds for a hidden key. It is finite, as in `transformers` and LiteRT-LM.
double hidden_score(DType dtype) { return dtype == DType::float16 ? -65504.0 : -3e38; }

}  // namespace

int64_t width_of(const Model& model, const Roles& roles) {
  const TensorInfo& tokens = model.inputs()[model.input_index(roles.tokens)];
  return tokens.shape ? std::max<int64_t>(tokens.shape->back(), 0) : 0;
}

void fill_with(Tensor& tensor, int64_t value) {
  fill_range(tensor, 0, static_cast<int64_t>(tensor.size()), static_cast<double>(value));
}

Tensor converted_for(const TensorInfo& info, const Tensor& tensor) {
  return tensor.dtype() == info.dtype ? tensor : quantise(tensor, info.dtype, info.quantisation);
}

StepRunner::StepRunner(Session session, const Roles& roles, int64_t capacity)
    : session_(std::move(session)),
      capacity_(capacity),
      width_(width_of(session_.model(), roles)),
      inputs_(session_.inputs().size()),
      outputs_(session_.outputs().size()) {
  for (const TensorInfo& info : session_.inputs()) {
    roles_.push_back(roles.inputs.at(info.name));
    cache_ids_.push_back(cache_id(info.name));
    if (info.name == roles.tokens && info.shape) token_dimension_ = info.dimension_names.back();
  }
  const std::vector<TensorInfo>& outputs = session_.outputs();
  logits_index_ = std::ranges::find(outputs, roles.logits, &TensorInfo::name) - outputs.begin();
}

Tensor& StepRunner::shaped_input(size_t index, int64_t last, int64_t rows) {
  const TensorInfo& info = session_.inputs()[index];
  Shape shape = info.shape.value_or(Shape{1, -1});
  const size_t rank = shape.size();
  for (size_t axis = 0; axis < rank; ++axis) {
    if (shape[axis] < 0) shape[axis] = axis + 1 == rank ? last : axis + 2 == rank ? rows : 1;
  }
  Tensor& tensor = inputs_[index];
  if (!tensor || tensor.shape() != shape) tensor = Tensor(info.dtype, std::move(shape));
  return tensor;
}

/// There are two kinds of mask. A padding mask is [1, keys], with ones for the tokens so far. A
/// causal mask has a row for each query, and is either boolean or added to the scores.
void StepRunner::fill_mask(size_t index, const Step& step, int64_t count) {
  const TensorInfo& info = session_.inputs()[index];
  const size_t rank = info.shape ? info.shape->size() : 2;
  const bool has_query_rows =
      rank == 2 && info.shape &&
      ((*info.shape)[0] > 1 ||
       (!token_dimension_.empty() && info.dimension_names[0] == token_dimension_));
  const bool is_causal =
      rank > 2 || has_query_rows ||
      (is_float(info.dtype) && info.name.find("attention_mask") == std::string::npos);
  const int64_t total = step.start + count;
  Tensor& mask = is_causal ? shaped_input(index, capacity_ > 0 ? capacity_ : total,
                                          rank > 2 || has_query_rows ? count : 1)
                           : shaped_input(index, std::max(total, step.cache_rows));
  if (rank == 0 || mask.size() == 0) return;
  const bool is_additive = is_causal && is_float(info.dtype);
  const int64_t keys = mask.shape().back();
  const int64_t queries = rank >= 2 ? mask.shape()[rank - 2] : 1;
  for (int64_t row = 0; row * keys < static_cast<int64_t>(mask.size()); ++row) {
    const int64_t visible = std::min(queries > 1 ? step.start + row % queries + 1 : total, keys);
    fill_range(mask, row * keys, visible, is_additive ? 0 : 1);
    fill_range(mask, row * keys + visible, keys - visible,
               is_additive ? hidden_score(info.dtype) : 0);
  }
}

void StepRunner::fill_input(size_t index, const Step& step, const EncoderResults& encoder) {
  const TensorInfo& info = session_.inputs()[index];
  const int64_t given = std::ssize(step.tokens);
  const int64_t count = std::max(given, width_);
  const auto fill_row = [&](const auto& value_at) {
    Tensor& tensor = shaped_input(index, count);
    const int64_t length = tensor.shape().empty() ? 1 : tensor.shape().back();
    for (int64_t i = 0; i < static_cast<int64_t>(tensor.size()); ++i) {
      store_integer(tensor.data(), info.dtype, i, value_at(i % length));
    }
  };
  switch (roles_[index]) {
    case Role::tokens: return fill_row([&](int64_t i) { return i < given ? step.tokens[i] : 0; });
    case Role::positions: return fill_row([&](int64_t i) { return step.start + i; });
    case Role::mask: return fill_mask(index, step, count);
    case Role::past_length: return fill_with(shaped_input(index, 1), step.start);
    case Role::new_length: return fill_with(shaped_input(index, 1), count);
    case Role::total_length: return fill_with(shaped_input(index, 1), step.start + count);
    case Role::has_past: return fill_with(shaped_input(index, 1), step.start > 0 ? 1 : 0);
    case Role::encoder_mask: return fill_with(shaped_input(index, encoder.length), 1);
    case Role::encoder_output: inputs_[index] = converted_for(info, encoder.output); return;
    case Role::cross_cache:
      if (const auto found = encoder.cross_caches.find(cache_ids_[index]);
          found != encoder.cross_caches.end()) {
        inputs_[index] = converted_for(info, found->second);
        return;
      }
      // A merged decoder's first run computes these, and ignores what it is given.
      require(step.start == 0 && std::ranges::count(roles_, Role::has_past) > 0,
              "nothing computes the input '{}'; pass the export's folder, so that the decoder "
              "finds its other files",
              info.name);
      shaped_input(index, 1);
      return;
    case Role::cache:
    case Role::logits: return;  // Neither is among a session's inputs.
  }
}

void StepRunner::run(const Step& step, const EncoderResults& encoder) {
  for (size_t i = 0; i < inputs_.size(); ++i) fill_input(i, step, encoder);
  session_.run(inputs_, outputs_);
}

Tensor StepRunner::logits() {
  const Tensor& stored = outputs_.at(logits_index_);
  const TensorInfo& info = session_.outputs()[logits_index_];
  require(stored.size() > 0 && !stored.shape().empty() && stored.shape().back() <= INT32_MAX &&
              (is_float(stored.dtype()) || info.quantisation),
          "the output '{}' is {}{}, so it holds no logits; pass `roles` with the name of the one "
          "that does and the role \"logits\"",
          info.name, stored.dtype(), stored.shape());
  return stored.dtype() == DType::float32 ? stored : dequantise(stored, info.quantisation);
}

std::map<std::string, Tensor> StepRunner::take_outputs() {
  std::map<std::string, Tensor> taken;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (i == logits_index_) continue;
    taken[cache_id(session_.outputs()[i].name)] = std::exchange(outputs_[i], {});
  }
  return taken;
}

}  // namespace falconet::decoder
