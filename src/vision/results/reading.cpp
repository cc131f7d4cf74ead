#include "vision/results/reading.hpp"

#include <complex>
#include <utility>

#include "base/dtype.hpp"
#include "base/sizes.hpp"

namespace falconet::vision {
namespace {

template <class Integer>
void dequantise_all(const Tensor& tensor, const Quantisation& quantisation, float* results) {
  const int32_t zero_point = quantisation.zero_points[0];
  const float scale = quantisation.scales[0];
  for (const Integer x : tensor.values<Integer>())
    *results++ = static_cast<float>(x - zero_point) * scale;
}

}  // namespace

bool Reals::holds_plain_integers() const {
  return !is_float(dtype()) && dtype() != DType::complex64 && !info_.quantisation;
}

double Reals::operator[](int64_t index) const {
  if (dtype() == DType::complex64)
    return std::abs(static_cast<const std::complex<float>*>(tensor_.data())[index]);
  const double stored = load_real(tensor_.data(), dtype(), index);
  if (!info_.quantisation) return stored;
  const auto& [scales, zero_points, axis] = *info_.quantisation;
  const int rank = static_cast<int>(shape().size());
  const size_t at =
      scales.size() == 1
          ? 0
          : index / element_count(shape(), std::min(axis + 1, rank), rank) % scales.size();
  return (stored - zero_points[at]) * scales[at];
}

std::span<const float> Reals::floats(std::vector<float>& storage) const {
  if (dtype() == DType::float32 && !info_.quantisation) return tensor_.values<float>();
  storage.resize(tensor_.size());
  const bool has_one_scale = info_.quantisation && info_.quantisation->scales.size() == 1;
  if (has_one_scale && dtype() == DType::int8) {
    dequantise_all<int8_t>(tensor_, *info_.quantisation, storage.data());
  } else if (has_one_scale && dtype() == DType::uint8) {
    dequantise_all<uint8_t>(tensor_, *info_.quantisation, storage.data());
  } else if (dtype() == DType::float16) {
    const auto* bits = static_cast<const uint16_t*>(tensor_.data());
    std::transform(bits, bits + size(), storage.begin(),
                   [](uint16_t x) { return from_float16(x); });
  } else {
    for (int64_t i = 0; i < size(); ++i) storage[i] = static_cast<float>((*this)[i]);
  }
  return storage;
}

const ClassNames::Names* ClassNames::for_classes(size_t count) {
  auto found = fitted_.find(count);
  if (found == fitted_.end())
    found = fitted_.emplace(count, labels_ ? labels_->for_classes(count) : Names()).first;
  return found->second ? &*found->second : nullptr;
}

const ClassNames::Names& ClassNames::by_number() {
  if (!by_number_) by_number_ = labels_ ? labels_->by_number() : Names();
  return *by_number_;
}

void Reading::note_assumed(std::string_view what, bool& is_given) const {
  if (task || names.labels() || std::exchange(is_given, true)) return;
  log(text("assuming from its shape and values that the output is {}; {} states what it is", what,
           option_name(options, "task")));
}

}  // namespace falconet::vision
