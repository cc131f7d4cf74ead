#include "backends/cpu/compact/compact_packing.hpp"

#include <algorithm>

#include "backends/cpu/compact/compact_kernels.hpp"
#include "backends/cpu/index_range.hpp"
#include "base/sizes.hpp"

namespace falconet::cpu {
namespace {

using Band = CompactMatrix::Band;

/// Copies `count` words between arrays with these byte strides, and flips the bits in `flip`.
template <class Word>
void copy_words_as(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride,
                   int64_t count, uint32_t flip) {
  for (int64_t i = 0; i < count; ++i) {
    Word word = 0;
    std::memcpy(&word, from + i * from_stride, sizeof word);
    word ^= static_cast<Word>(flip);
    std::memcpy(to + i * to_stride, &word, sizeof word);
  }
}

/// Moves one band between the file's arrays and the panels, in either direction. It holds no
/// Constant, so that the model may drop the file's copy.
class BandPacker {
 public:
  BandPacker(const CompactLayout& layout, Band band)
      : layout_(layout),
        band_(std::move(band)),
        per_word_(8 * layout.word_bytes() / layout.bits),
        word_stride_(layout.panel_columns * layout.word_bytes()),
        copy_words_(layout.word_bytes() == 2 ? copy_words_as<uint16_t> : copy_words_as<uint32_t>) {
    CompactPart& part = band_.part;
    part.codes.contents = part.scales.contents = part.zero_points.contents = nullptr;
    if (layout.is_quantised() &&
        (part.codes.dtype == DType::int8) != stores_signed_codes(layout.bits)) {
      for (int bit = layout.bits - 1; bit < 32; bit += layout.bits) flip_ |= 1U << bit;
    }
  }

  /// Packs those of the panel's channels that are in this band. The panel must start as zeros.
  void pack(const PartReader& reader, int64_t panel, std::byte* packed) const {
    const int64_t begin = std::max(panel * layout_.panel_columns, band_.first_channel);
    const int64_t end = std::min((panel + 1) * layout_.panel_columns, end_channel());
    const auto copy = [&](int64_t code, int64_t word, int64_t count) {
      copy_words_(reader.codes.data() + code * layout_.bits / 8, layout_.word_bytes(),
                  packed + word, word_stride_, count, flip_);
    };
    const auto gather = [&](int64_t base, std::span<const int64_t> codes, int64_t word) {
      uint32_t bits = 0;
      for (int i = 0; const int64_t code : codes)
        bits |= reader.codes.bits_at(base + code) << (layout_.bits * i++);
      copy_words_(reinterpret_cast<const std::byte*>(&bits), 0, packed + word, 0, 1, flip_);
    };
    for_each_word({begin, end}, copy, gather);
    if (!layout_.is_quantised()) return;
    const auto middle = static_cast<float>(middle_code_of(band_.part.codes));
    for_each_block({begin, end}, [&](const CompactOffsets& at, int64_t scale, int64_t zero) {
      store_scale(reader, at, packed + scale);
      if (layout_.has_zero_points)
        store_real(packed + zero, layout_.zero_type, 0, reader.zero_point_at(at) - middle);
    });
  }

  /// The band must read each of the codes once.
  void unpack_codes(const std::byte* packed, std::byte* bytes) const {
    const int bits = layout_.bits;
    const auto copy = [&](int64_t code, int64_t word, int64_t count) {
      copy_words_(packed + word, word_stride_, bytes + code * bits / 8, layout_.word_bytes(), count,
                  flip_);
    };
    const auto scatter = [&](int64_t base, std::span<const int64_t> codes, int64_t word) {
      uint32_t rest = 0;
      copy_words_(packed + word, 0, reinterpret_cast<std::byte*>(&rest), 0, 1, flip_);
      for (const int64_t code : codes) {
        const int64_t bit = (base + code) * bits;
        if (bits >= 8) {
          std::memcpy(bytes + bit / 8, &rest, bits / 8);
        } else {
          bytes[bit / 8] |= static_cast<std::byte>((rest & ((1U << bits) - 1)) << (bit % 8));
        }
        rest = static_cast<uint32_t>(uint64_t{rest} >> bits);
      }
    };
    if (bits < 8) std::memset(bytes, 0, band_.part.size() * bits / 8);
    for (int64_t begin = band_.first_channel; begin < end_channel(); begin += layout_.panel_columns)
      for_each_word({begin, std::min(begin + layout_.panel_columns, end_channel())}, copy, scatter);
  }

  /// The band must read all of the scales, and the layout must have kept or narrowed their type.
  void unpack_scales(const std::byte* packed, std::byte* bytes) const {
    const size_t size = size_of(band_.part.scales.dtype);
    const size_t kept = size_of(layout_.scale_type);
    for_each_block({band_.first_channel, end_channel()},
                   [&](const CompactOffsets& at, int64_t scale, int64_t /*zero*/) {
                     std::byte* to = bytes + at.scale * size;
                     std::memset(to, 0, size - kept);
                     std::memcpy(to + size - kept, packed + scale, kept);
                   });
  }

 private:
  int64_t end_channel() const { return band_.first_channel + band_.channels; }

  CompactOffsets start_of(int64_t channel) const {
    return band_.part.offsets_of((channel - band_.first_channel) * layout_.depth);
  }

  /// How far the numbers at depth `k` of any channel lie from those at depth 0.
  CompactOffsets distance_to(int64_t k) const {
    const CompactOffsets at = band_.part.offsets_of(k);
    const CompactOffsets& start = band_.part.start;
    return {at.code - start.code, at.scale - start.scale, at.zero_point - start.zero_point};
  }

  /// Visits every word of some channels. It calls `whole(code, word, count)` for `count` words that
  /// the file holds as they are, from `code` on, and `pieces(base, codes, word)` for any other
  /// word. It takes a stretch of the depth at a time, so that a file in either order is read from
  /// the cache.
  template <class Whole, class Pieces>
  void for_each_word(IndexRange channels, const Whole& whole, const Pieces& pieces) const {
    constexpr int64_t stretch = tuning::packing_tile_depth;
    const CompactAxis& last = band_.part.axes.back();
    const bool is_contiguous = last.extent == layout_.depth && last.strides.code == 1;
    std::vector<std::pair<int64_t, int64_t>> starts;
    for (int64_t channel = channels.begin; channel < channels.end; ++channel)
      starts.emplace_back(start_of(channel).code, ChannelPlace(layout_, channel).words);
    std::array<int64_t, stretch> codes{};
    for (int64_t first = 0; first < layout_.depth; first += stretch) {
      const int64_t count = std::min(stretch, layout_.depth - first);
      for (int64_t k = 0; k < count; ++k)
        codes[k] = is_contiguous ? first + k : distance_to(first + k).code;
      for (const auto& [base, words] : starts) {
        int64_t word = words + first / per_word_ * word_stride_;
        const int64_t copied =
            is_contiguous && base * layout_.bits % 8 == 0 ? count / per_word_ : 0;
        whole(base + first, word, copied);
        word += copied * word_stride_;
        for (int64_t k = copied * per_word_; k < count; k += per_word_, word += word_stride_)
          pieces(base, std::span(codes).subspan(k, std::min(per_word_, count - k)), word);
      }
    }
  }

  /// Calls `visit(numbers, scale, zero)` for each block of some channels, with its place in the
  /// file and the byte offsets of its packed parameters.
  template <class Visit>
  void for_each_block(IndexRange channels, const Visit& visit) const {
    std::vector<CompactOffsets> blocks;
    for (int64_t k = 0; k < layout_.depth; k += layout_.block) blocks.push_back(distance_to(k));
    for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
      const CompactOffsets start = start_of(channel);
      const ChannelPlace place(layout_, channel);
      for (int64_t block = 0; block < std::ssize(blocks); ++block) {
        visit(start + blocks[block], place.scales + block * layout_.block_scale_bytes,
              place.zeros + block * layout_.block_zero_bytes);
      }
    }
  }

  /// It moves the bits, so that `unpack_scales` is exact.
  void store_scale(const PartReader& reader, const CompactOffsets& at, std::byte* to) const {
    const bool keeps_type =
        reader.scales.data() != nullptr && band_.part.scales.dtype == layout_.scale_type;
    const uint32_t bits =
        keeps_type ? reader.scales.bits_at(at.scale) : std::bit_cast<uint32_t>(reader.scale_at(at));
    if (layout_.scale_type == DType::float32) {
      std::memcpy(to, &bits, sizeof bits);
    } else {
      const auto narrow = static_cast<uint16_t>(keeps_type ? bits : bits >> 16);
      std::memcpy(to, &narrow, sizeof narrow);
    }
  }

  CompactLayout layout_;
  Band band_;
  int64_t per_word_;
  int64_t word_stride_;
  decltype(&copy_words_as<uint32_t>) copy_words_;
  /// The bits of a word that differ between the file and a panel: each code's sign bit, or none.
  uint32_t flip_ = 0;
};

/// Whether the part reads all of an array, which can then be restored from the packed matrix.
bool reads_all_of(const CompactPart& part, const StoredNumbers& numbers,
                  int64_t CompactOffsets::* array) {
  if (!numbers.contents || part.start.*array != 0) return false;
  std::vector<std::pair<int64_t, int64_t>> strides;
  for (const CompactAxis& axis : part.axes) {
    const int64_t count =
        array == &CompactOffsets::code ? axis.extent : ceil_div(axis.extent, axis.block);
    if (axis.strides.*array != 0) strides.emplace_back(axis.strides.*array, count);
  }
  std::ranges::sort(strides);
  int64_t covered = 1;
  for (const auto& [stride, count] : strides) {
    if (stride != covered) return false;
    covered *= count;
  }
  return covered * numbers.bits() == 8 * static_cast<int64_t>(numbers.contents->size());
}

/// Whether the file holds the codes of one whole channel after another.
bool is_in_channel_order(const CompactPart& part) {
  int64_t covered = 1;
  for (size_t i = part.axes.size(); i-- > 0; covered *= part.axes[i].extent) {
    if (part.axes[i].extent > 1 && part.axes[i].strides.code != covered) return false;
  }
  return true;
}

/// Fills in a panel's column sums, by multiplying it by a row of ones.
void sum_columns(const CompactLayout& layout, Isa isa, std::span<const float> ones,
                 std::byte* panel) {
  kernels<CompactKernels>(isa).multiply_floats(
      {.layout = &layout,
       .panels = panel,
       .columns = layout.panel_columns,
       .a = reinterpret_cast<const std::byte*>(ones.data()),
       .rows = 1,
       .out = panel});
}

}  // namespace

Packing compact_packing_of(const CompactMatrix& matrix, const CompactLayout& layout, Isa isa) {
  Packing packing{addressable(layout.panels() * layout.panel_bytes), layout.panels()};
  std::vector<BandPacker> packers;
  for (const Band& band : matrix.bands) {
    const BandPacker& packer = packers.emplace_back(layout, band);
    const CompactPart& part = band.part;
    Packing::Source codes{part.codes.contents};
    Packing::Source scales{part.scales.contents};
    if (reads_all_of(part, part.codes, &CompactOffsets::code))
      codes.unpack = std::bind_front(&BandPacker::unpack_codes, packer);
    if (matrix.bands.size() == 1 && is_in_channel_order(part)) {
      codes.first_byte_of = [panel_bits = layout.panel_columns * layout.depth * part.codes.bits()](
                                int64_t panel) { return panel * panel_bits / 8; };
    }
    const bool keeps_bits =
        part.scales.dtype == layout.scale_type || part.scales.dtype == DType::float32;
    if (keeps_bits && reads_all_of(part, part.scales, &CompactOffsets::scale))
      scales.unpack = std::bind_front(&BandPacker::unpack_scales, packer);
    packing.sources.insert(packing.sources.end(), {codes, scales, {part.zero_points.contents}});
  }
  packing.pack = [=](std::span<const Bytes> sources, int64_t begin, int64_t end,
                     std::byte* packed) {
    std::vector<PartReader> readers;
    for (size_t i = 0; i < packers.size(); ++i)
      readers.emplace_back(matrix.bands[i].part, sources[3 * i], sources[3 * i + 1],
                           sources[3 * i + 2]);
    std::vector<float> ones(layout.padded_depth);
    std::fill_n(ones.begin(), layout.depth, 1);
    for (int64_t panel = begin; panel < end && !should_stop(); ++panel) {
      std::byte* start = packed + panel * layout.panel_bytes;
      std::memset(start, 0, layout.panel_bytes);
      for (size_t i = 0; i < packers.size(); ++i) {
        const Band& band = matrix.bands[i];
        if (band.first_channel < (panel + 1) * layout.panel_columns &&
            band.first_channel + band.channels > panel * layout.panel_columns) {
          packers[i].pack(readers[i], panel, packed);
        }
      }
      if (layout.is_quantised()) sum_columns(layout, isa, ones, start);
    }
  };
  return packing;
}

}  // namespace falconet::cpu
