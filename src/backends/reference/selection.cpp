// TopK, NonZero and NonMaxSuppression.

#include "ops/reduction/selection.hpp"

#include <algorithm>

#include "backends/reference/kernels.hpp"
#include "backends/reference/numbers.hpp"
#include "base/sizes.hpp"

namespace falconet::reference {
namespace {

template <class T>
struct IndexedValue {
  T value;
  int64_t position;
};

/// Wraps a comparison so that a long sort checks for cancellation.
template <class Compare>
auto paced(Compare compare, Pacer& pacer) {
  return [compare, &pacer](const auto& a, const auto& b) {
    pacer.advance(1);
    return compare(a, b);
  };
}

template <class T>
PreparedKernel top_k_as(const Node& node) {
  const Type& x = node.inputs[0].type();
  const int64_t extent = x.shape.back();
  const auto run = [op = *node.as<ops::TopK>(), dtype = x.dtype, rows = x.size() / extent,
                    extent](const Buffers& buffers) {
    const auto precedes = [&](const IndexedValue<T>& a, const IndexedValue<T>& b) {
      if (beats(a.value, b.value, true)) return op.largest;
      if (beats(b.value, a.value, true)) return !op.largest;
      return a.position < b.position;
    };
    auto* entries = reinterpret_cast<IndexedValue<T>*>(buffers.scratch);
    Pacer pacer;
    for (int64_t row = 0; row < rows; ++row) {
      pacer.for_each(extent, [&](int64_t i) {
        entries[i] = {load<T>(buffers.inputs[0], dtype, row * extent + i), i};
      });
      if (extent <= Pacer::interval) {
        std::partial_sort(entries, entries + op.k, entries + extent, precedes);
      } else {
        std::partial_sort(entries, entries + op.k, entries + extent, paced(precedes, pacer));
      }
      pacer.for_each(op.k, [&](int64_t i) {
        store(buffers.outputs[0], dtype, row * op.k + i, entries[i].value);
        buffers.output<int64_t>(1)[row * op.k + i] = entries[i].position;
      });
    }
  };
  return {run, bytes_for<IndexedValue<T>>(extent)};
}

struct Box {
  explicit Box(const float* corners)
      : top(std::min(corners[0], corners[2])),
        left(std::min(corners[1], corners[3])),
        bottom(std::max(corners[0], corners[2])),
        right(std::max(corners[1], corners[3])) {}

  float area() const { return (bottom - top) * (right - left); }

  float top;
  float left;
  float bottom;
  float right;
};

float intersection_over_union(const Box& a, const Box& b) {
  const float height = std::min(a.bottom, b.bottom) - std::max(a.top, b.top);
  const float width = std::min(a.right, b.right) - std::max(a.left, b.left);
  if (height <= 0 || width <= 0) return 0;
  return height * width / (a.area() + b.area() - height * width);
}

/// A box that may yet be chosen. Of two with equal scores, the earlier comes out of the heap first.
struct Candidate {
  float score;
  int64_t position;
  /// How many of the chosen boxes it has been compared with, and so had its score decayed by.
  int64_t compared = 0;

  bool operator<(const Candidate& other) const {
    return score < other.score || (score == other.score && position > other.position);
  }
};

/// Runs non-maximum suppression on one class's candidates, which it overwrites. Returns how many
/// boxes it chose. Only the best candidate is compared with the chosen boxes, so most are never
/// compared at all. If Soft-NMS lowers that candidate's score, it goes back into the heap.
int64_t suppress(const ops::NonMaxSuppression& op, const float* boxes, std::span<Candidate> heap,
                 int64_t* positions, float* scores, Pacer& pacer) {
  std::make_heap(heap.begin(), heap.end(), paced(std::less(), pacer));
  int64_t chosen = 0;
  while (chosen < op.limit && !heap.empty()) {
    std::pop_heap(heap.begin(), heap.end());
    Candidate& best = heap.back();
    const Box box(boxes + 4 * best.position);
    const float old_score = best.score;
    // An upper bound on the comparisons below, and an allowance for those of the heap.
    pacer.advance(chosen - best.compared + 16);
    bool stays = true;
    for (; stays && best.compared < chosen; ++best.compared) {
      const float overlap = intersection_over_union(box, Box(boxes + 4 * positions[best.compared]));
      if (op.sigma > 0) best.score *= std::exp(-0.5F / op.sigma * overlap * overlap);
      stays = !(overlap > op.iou_threshold) && best.score > op.score_threshold;
    }
    if (stays && best.score != old_score) {
      std::push_heap(heap.begin(), heap.end());
      continue;
    }
    if (stays) {
      positions[chosen] = best.position;
      scores[chosen++] = best.score;
    }
    heap = heap.first(heap.size() - 1);
  }
  return chosen;
}

}  // namespace

PreparedKernel top_k(const Node& node) {
  return with_compute_type(node.inputs[0].dtype(), [&]<class T>(T) { return top_k_as<T>(node); });
}

PreparedKernel non_zero(const Node& node) {
  return {[size = node.inputs[0].size()](const Buffers& buffers) {
    auto* positions = buffers.output<int64_t>(0);
    int64_t count = 0;
    Pacer pacer;
    pacer.for_each(size, [&](int64_t i) {
      if (buffers.input<uint8_t>(0)[i] != 0) positions[count++] = i;
    });
    pacer.fill_n(positions + count, size - count, int64_t{0});
    *buffers.output<int64_t>(1) = count;
  }};
}

PreparedKernel non_max_suppression(const Node& node) {
  const Shape& shape = node.inputs[1].shape();
  const auto run = [op = *node.as<ops::NonMaxSuppression>(), lists = shape[0] * shape[1],
                    classes = shape[1], boxes = shape[2]](const Buffers& buffers) {
    Pacer pacer;
    pacer.fill_n(buffers.output<int64_t>(0), lists * op.limit, int64_t{0});
    pacer.fill_n(buffers.output<float>(1), lists * op.limit, 0.0F);
    auto* candidates = reinterpret_cast<Candidate*>(buffers.scratch);
    for (int64_t list = 0; list < lists; ++list) {
      const float* scores = buffers.input<float>(1) + list * boxes;
      size_t count = 0;
      pacer.for_each(boxes, [&](int64_t i) {
        if (scores[i] > op.score_threshold) candidates[count++] = {scores[i], i};
      });
      buffers.output<int64_t>(2)[list] =
          suppress(op, buffers.input<float>(0) + list / classes * boxes * 4, {candidates, count},
                   buffers.output<int64_t>(0) + list * op.limit,
                   buffers.output<float>(1) + list * op.limit, pacer);
    }
  };
  return {run, bytes_for<Candidate>(shape[2])};
}

}  // namespace falconet::reference
