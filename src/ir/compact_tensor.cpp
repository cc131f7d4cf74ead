#include "ir/compact_tensor.hpp"

#include <algorithm>

#include "base/pacer.hpp"

namespace falconet {
namespace {

/// The one axis that visits the same numbers as two neighbours do, if there is one. Both must be
/// simplified already.
std::optional<CompactAxis> merged_axis(const CompactAxis& outer, const CompactAxis& inner) {
  if (outer.strides.code != inner.extent * inner.strides.code) return {};
  const int64_t extent = outer.extent * inner.extent;
  if (inner.is_one_block()) {
    return CompactAxis{extent,
                       {inner.strides.code, outer.strides.scale, outer.strides.zero_point},
                       outer.is_one_block() ? 1 : outer.block * inner.extent};
  }
  const bool continues = outer.block == 1 && inner.extent % inner.block == 0 &&
                         outer.strides == inner.offsets_of(inner.extent);
  return continues ? std::optional(CompactAxis{extent, inner.strides, inner.block}) : std::nullopt;
}

Bytes bytes_of_numbers(const StoredNumbers& numbers) {
  return numbers.contents ? numbers.contents->unaligned_bytes() : Bytes();
}

Bytes expand_parts(const CompactTensor& tensor, int64_t size) {
  Bytes result = Bytes::allocate(size * size_of(tensor.dtype));
  std::vector<float> reals(tensor.dtype == DType::float32 ? 0 : std::min(size, Pacer::interval));
  int64_t done = 0;
  for (const CompactPart& part : tensor.parts) {
    const PartReader reader(part);
    Pacer().for_each_range(part.size(), [&](int64_t begin, int64_t end) {
      const int64_t count = end - begin;
      reader.read(begin, count, reals.empty() ? result.as<float>() + done : reals.data());
      if (is_8_bit(tensor.dtype)) {
        std::transform(reals.begin(), reals.begin() + count, result.as<uint8_t>() + done,
                       [](float code) { return static_cast<uint8_t>(static_cast<int>(code)); });
      } else if (!reals.empty()) {
        for (int64_t i = 0; i < count; ++i)
          store_real(result.data(), tensor.dtype, done + i, reals[i]);
      }
      done += count;
    });
  }
  return result;
}

}  // namespace

int64_t CompactPart::size() const {
  int64_t count = 1;
  for (const CompactAxis& axis : axes) count *= axis.extent;
  return count;
}

CompactOffsets CompactPart::offsets_of(int64_t index) const {
  CompactOffsets offsets = start;
  for (auto axis = axes.rbegin(); axis != axes.rend(); index /= axis->extent, ++axis)
    offsets = offsets + axis->offsets_of(index % axis->extent);
  return offsets;
}

void CompactPart::simplify() {
  std::vector<CompactAxis> kept;
  for (CompactAxis axis : axes) {
    if (axis.extent == 1) continue;
    if (axis.is_one_block()) axis = {axis.extent, {axis.strides.code}};
    for (; !kept.empty(); kept.pop_back()) {
      const std::optional<CompactAxis> merged = merged_axis(kept.back(), axis);
      if (!merged) break;
      axis = *merged;
    }
    kept.push_back(axis);
  }
  if (kept.empty()) kept.emplace_back();
  axes = std::move(kept);
}

std::optional<size_t> CompactPart::split_off(int64_t elements) {
  size_t position = axes.size();
  for (; position > 0 && elements % axes[position - 1].extent == 0; --position)
    elements /= axes[position - 1].extent;
  if (elements == 1) return position;
  if (position == 0 || axes[position - 1].extent % elements != 0) return {};

  const CompactAxis whole = axes[position - 1];
  CompactAxis outer{whole.extent / elements, whole.offsets_of(elements)};
  CompactAxis inner{elements, whole.strides, whole.block};
  if (whole.block % elements == 0) {
    outer.strides = {outer.strides.code, whole.strides.scale, whole.strides.zero_point};
    outer.block = whole.block / elements;
    inner = {elements, {whole.strides.code}};
  } else if (elements % whole.block != 0) {
    return {};
  }
  axes[position - 1] = outer;
  axes.insert(axes.begin() + static_cast<int64_t>(position), inner);
  return position;
}

Digest CompactPart::digest() const {
  Digest result = Digest().mix(shared_zero_point);
  for (const StoredNumbers* numbers : {&codes, &scales, &zero_points}) {
    result.mix(numbers->contents ? numbers->contents->digest() : Digest())
        .mix(static_cast<uint64_t>(numbers->dtype) << 8 | numbers->sub_byte_bits);
  }
  return result.mix(std::as_bytes(std::span(&start, 1))).mix(std::as_bytes(std::span(axes)));
}

const CompactTensor* compact_form_of(Value value) {
  if (!value || !value.is_constant()) return nullptr;
  const CompactTensor* form = value.constant()->compact_form().get();
  return form != nullptr && form->dtype == value.dtype() ? form : nullptr;
}

CompactPart dense_part(StoredNumbers codes, int64_t count) {
  return {.codes = std::move(codes), .axes = {{count, {1}}}};
}

SharedConstant expanded(CompactTensor tensor) {
  Digest digest = Digest().mix("expanded").mix(static_cast<uint64_t>(tensor.dtype));
  int64_t size = 0;
  int depth = 0;
  for (CompactPart& part : tensor.parts) {
    part.simplify();
    digest.mix(part.digest());
    size += part.size();
    for (const StoredNumbers* numbers : {&part.codes, &part.scales, &part.zero_points})
      depth = std::max(depth, numbers->contents ? numbers->contents->depth() : 0);
  }
  if (size == 0) return Constant::stored({});
  const auto form = std::make_shared<const CompactTensor>(std::move(tensor));
  const auto compute = [form, size] { return expand_parts(*form, size); };
  return Constant::deferred(size * size_of(form->dtype), compute, digest, depth + 1)
      ->with_compact_form(form);
}

NumberReader::NumberReader(const StoredNumbers& numbers, Bytes bytes)
    : bytes_(std::move(bytes)),
      dtype_(numbers.dtype),
      bits_(numbers.bits()),
      mask_((1U << std::min(bits_, 8)) - 1),
      sign_bit_(dtype_ == DType::int8 ? 1U << (bits_ - 1) : 0) {}

PartReader::PartReader(const CompactPart& source)
    : PartReader(source, bytes_of_numbers(source.codes), bytes_of_numbers(source.scales),
                 bytes_of_numbers(source.zero_points)) {}

PartReader::PartReader(CompactPart source, Bytes code_bytes, Bytes scale_bytes,
                       Bytes zero_point_bytes)
    : part(std::move(source)),
      codes(part.codes, std::move(code_bytes)),
      scales(part.scales, std::move(scale_bytes)),
      zero_points(part.zero_points, std::move(zero_point_bytes)) {}

void PartReader::read(int64_t first, int64_t count, float* to) const {
  const CompactAxis& last = part.axes.back();
  const int64_t block = last.is_one_block() ? last.extent : last.block;
  for (const int64_t end = first + count; first < end;) {
    const int64_t along = first % last.extent;
    const int64_t run = std::min({block - along % block, last.extent - along, end - first});
    const CompactOffsets at = part.offsets_of(first);
    const float scale = scale_at(at);
    const float zero_point = zero_point_at(at);
    for (int64_t i = 0; i < run; ++i)
      *to++ = (codes[at.code + i * last.strides.code] - zero_point) * scale;
    first += run;
  }
}

}  // namespace falconet
