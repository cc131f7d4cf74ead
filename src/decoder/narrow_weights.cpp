#include "decoder/narrow_weights.hpp"

#include <bit>
#include <cstring>

#include "ir/compact_tensor.hpp"
#include "runtime/api_call.hpp"
#include "runtime/model.hpp"

namespace falconet::decoder {
namespace {

/// Smaller matrices stay in the CPU's caches.
constexpr int64_t min_narrowed_weights = 1 << 16;

uint32_t weight_bits(const Bytes& floats, int64_t index) {
  uint32_t bits = 0;
  std::memcpy(&bits, floats.data() + index * sizeof bits, sizeof bits);
  return bits;
}

/// It compares bits, so it doesn't depend on how the thread treats denormals.
uint32_t widened_bits(uint16_t half, DType dtype) {
  return dtype == DType::bfloat16 ? uint32_t{half} << 16
                                  : std::bit_cast<uint32_t>(from_float16(half));
}

uint16_t narrowed_bits(uint32_t bits, DType dtype) {
  return dtype == DType::bfloat16 ? bits >> 16 : to_float16(std::bit_cast<float>(bits));
}

/// Converts the first `count` numbers. It gives null bytes as soon as one would change.
Bytes exactly_narrowed(const Bytes& floats, int64_t count, DType dtype) {
  const Bytes halves = Bytes::allocate(count * sizeof(uint16_t));
  auto* const to = halves.as<uint16_t>();
  constexpr int64_t between_checks = 1 << 16;
  for (int64_t i = 0; i < count; ++i) {
    if (i % between_checks == 0) throw_if_stopped();
    const uint32_t bits = weight_bits(floats, i);
    to[i] = narrowed_bits(bits, dtype);
    if (widened_bits(to[i], dtype) != bits) return {};
  }
  return halves;
}

/// Null unless the weights fit in 16 bits. If they do, the file's copy is released.
SharedConstant narrowed_weights(const Constant& weights) {
  const int64_t count = static_cast<int64_t>(weights.size() / sizeof(float));
  const Bytes floats = weights.unaligned_bytes();
  for (const DType dtype : {DType::bfloat16, DType::float16}) {
    // A sample turns nearly all other weights down before any large allocation.
    constexpr int64_t sample = 1024;
    if (exactly_narrowed(floats, sample, dtype).data() == nullptr) continue;
    const Bytes halves = exactly_narrowed(floats, count, dtype);
    if (halves.data() == nullptr) continue;
    weights.release([=](std::byte* restored) {
      for (int64_t i = 0; i < count; ++i) {
        const uint32_t bits = widened_bits(halves.as<uint16_t>()[i], dtype);
        std::memcpy(restored + i * sizeof bits, &bits, sizeof bits);
      }
    });
    const SharedConstant codes = Constant::deferred(
        halves.size(), [halves] { return halves; }, Digest(weights.digest()).mix(name_of(dtype)),
        0);
    return expanded({.parts = {dense_part({codes, dtype}, count)}});
  }
  return nullptr;
}

class WeightNarrower {
 public:
  bool has_narrowed() const { return has_narrowed_; }

  SharedRegion narrowed(const SharedRegion& source) {
    SharedRegion& known = regions_[source.get()];
    if (known) return known;
    const auto region = std::make_shared<Region>(*source);
    for (SlotInfo& slot : region->slots) narrow(slot);
    for (Operator& op : region->operators) {
      if (auto* const branches = std::get_if<If>(&op.action)) {
        *branches = {narrowed(branches->then_body), narrowed(branches->else_body)};
      } else if (auto* const call = std::get_if<Call>(&op.action)) {
        call->body = narrowed(call->body);
      }
    }
    return known = region;
  }

 private:
  void narrow(SlotInfo& slot) {
    if (!slot.constant || slot.constant->compact_form() || slot.type.dtype != DType::float32 ||
        slot.type.rank() != 2 || slot.type.size() < min_narrowed_weights) {
      return;
    }
    const auto [entry, is_new] = weights_.try_emplace(slot.constant->digest());
    if (is_new) entry->second = narrowed_weights(*slot.constant);
    if (!entry->second) return;
    slot.constant = entry->second;
    has_narrowed_ = true;
  }

  std::map<const Region*, SharedRegion> regions_;
  std::map<Digest, SharedConstant> weights_;
  bool has_narrowed_ = false;
};

}  // namespace

Model with_narrowest_weights(const Model& model) {
  if (model.signatures().size() > 1) return model;
  return within(model.impl()->budget, [&] {
    ImportedModel source = model.impl()->source;
    WeightNarrower narrower;
    source.main = narrower.narrowed(source.main);
    return narrower.has_narrowed() ? derived_model(*model.impl(), std::move(source)) : model;
  });
}

}  // namespace falconet::decoder
