// Lowers NonMaxSuppression. Candidates are taken best first, and each is compared with a vector of
// the chosen boxes at a time.
//
// Exporters suppress all classes in one list, having moved each class's boxes along the diagonal
// until no two classes meet. So where many boxes may be chosen, the candidates are first divided
// into *bands*, which don't overlap vertically. A candidate is then compared only with the boxes
// that were chosen from its own band.

#include <cmath>
#include <limits>

#include "backends/cpu/lowerings.hpp"
#include "backends/cpu/parallel_step.hpp"
#include "backends/cpu/selection/ranker.hpp"
#include "ops/reduction/selection.hpp"

namespace falconet::cpu {
namespace {

constexpr int64_t box_members = sizeof(OrderedBox) / sizeof(float);

OrderedBox ordered_box(const float* corners) {
  OrderedBox box{std::min(corners[0], corners[2]), std::min(corners[1], corners[3]),
                 std::max(corners[0], corners[2]), std::max(corners[1], corners[3])};
  box.area = (box.bottom - box.top) * (box.right - box.left);
  return box;
}

struct SuppressionJob {
  const SelectionKernels* kernels;
  int64_t classes;
  int64_t boxes;
  int64_t limit;
  float iou_threshold;
  float score_threshold;

  bool uses_bands() const { return limit > tuning::suppression_max_unbanded_limit; }

  /// The pitch of the chosen boxes' columns. Each band has room for all its candidates.
  int64_t pitch() const { return (uses_bands() ? boxes : limit) + selection_overrun; }

  uint64_t scratch_size() const {
    return Ranker::scratch_size(boxes) + box_members * pitch() * sizeof(float) +
           (uses_bands() ? 2 * boxes * sizeof(int32_t) : 0);
  }
};

/// Suppresses one list of scores, in the job's scratch memory.
class Suppressor {
 public:
  Suppressor(const SuppressionJob& job, const float* corners, const float* scores,
             std::byte* scratch)
      : job_(job),
        corners_(corners),
        scores_(scores),
        ranker_(*job.kernels, job.boxes, scratch),
        chosen_{reinterpret_cast<float*>(scratch + Ranker::scratch_size(job.boxes)), job.pitch()},
        band_starts_(reinterpret_cast<int32_t*>(chosen_.first + box_members * chosen_.pitch)) {}

  /// Writes the positions and scores of the chosen boxes, and returns their number.
  int64_t run(int64_t* positions, float* scores) {
    const int64_t candidates = make_score_keys();
    if (candidates == 0 || job_.limit == 0) return 0;
    const bool is_banded = job_.uses_bands() && candidates > tuning::suppression_max_unbanded_limit;
    if (is_banded && !find_bands(candidates)) return 0;
    clear_chosen(is_banded ? candidates : std::min(candidates, job_.limit));

    int64_t count = 0;
    int64_t next = 0;
    // The limit is often reached long before the last candidate, so they are ranked in batches.
    for (int64_t wanted = job_.limit; next < candidates && count < job_.limit;) {
      wanted = std::min(wanted * tuning::suppression_batch_growth, candidates);
      const int32_t* const ranked = ranker_.best(wanted, excluded_key - 1);
      if (ranked == nullptr) break;
      for (; next < wanted && count < job_.limit; ++next) {
        const int64_t position = ranked[next];
        const int64_t start = is_banded ? band_starts_[position] : 0;
        const int64_t rivals = is_banded ? band_counts()[start] : count;
        if (is_stopped_after(rivals + selection_overrun)) return count;
        if (!try_to_choose(position, start, rivals)) continue;
        if (is_banded) ++band_counts()[start];
        positions[count] = position;
        scores[count++] = scores_[position];
      }
    }
    return count;
  }

 private:
  /// By a band's start, how many boxes have been chosen from it.
  int32_t* band_counts() const { return band_starts_ + job_.boxes; }

  bool is_stopped_after(int64_t work) {
    unchecked_work_ += work;
    if (unchecked_work_ < tuning::selection_max_unchecked_elements) return false;
    unchecked_work_ = 0;
    return should_stop();
  }

  template <class Work>
  static void in_selection_pieces(int64_t count, const Work& work) {
    in_pieces({0, count}, tuning::selection_max_unchecked_elements, work);
  }

  /// Returns the number of candidates, which are the boxes whose scores pass the threshold.
  int64_t make_score_keys() const {
    int64_t candidates = 0;
    in_selection_pieces(job_.boxes, [&](IndexRange piece) {
      candidates += job_.kernels->score_keys(scores_ + piece.begin, piece.size(),
                                             job_.score_threshold, ranker_.keys() + piece.begin);
    });
    return candidates;
  }

  /// Sweeps the candidates from the top down. One that lies below all those before it starts a
  /// band. Returns false if the call was cancelled.
  bool find_bands(int64_t candidates) {
    // The columns hold no chosen box yet. A candidate whose top is NaN can go in any band.
    float* const tops = chosen_.first;
    constexpr float last = std::numeric_limits<float>::infinity();
    in_selection_pieces(job_.boxes, [&](IndexRange piece) {
      for (int64_t i = piece.begin; i < piece.end; ++i) {
        tops[i] = ranker_.keys()[i] == excluded_key
                      ? std::numeric_limits<float>::quiet_NaN()
                      : std::min(last, ordered_box(corners_ + 4 * i).top);
      }
      job_.kernels->keys_of(DType::float32)(reinterpret_cast<std::byte*>(tops + piece.begin),
                                            piece.size(), false, ranker_.keys() + piece.begin);
    });
    const int32_t* const downwards = ranker_.best(candidates, excluded_key - 1);
    if (downwards == nullptr) return false;
    int32_t start = 0;
    float lowest_bottom = -last;
    for (int32_t i = 0; i < candidates; ++i) {
      if (is_stopped_after(1)) return false;
      const OrderedBox box = ordered_box(corners_ + 4 * int64_t{downwards[i]});
      if (box.top >= lowest_bottom) start = i;
      lowest_bottom = std::max(lowest_bottom, box.bottom);
      band_starts_[downwards[i]] = start;
      band_counts()[i] = 0;
    }
    make_score_keys();
    return true;
  }

  /// The kernel reads on past a band's chosen boxes, and must find none there that overlaps. Those
  /// of other bands don't, and nor do the empty boxes that this writes.
  void clear_chosen(int64_t places) const {
    in_selection_pieces(places + selection_overrun, [&](IndexRange piece) {
      for (int64_t member = 0; member < box_members; ++member)
        std::fill_n(chosen_.first + member * chosen_.pitch + piece.begin, piece.size(), 0.0F);
    });
  }

  /// Adds a box after the `rivals` that are chosen from `start` on, unless one suppresses it.
  bool try_to_choose(int64_t position, int64_t start, int64_t rivals) const {
    const OrderedBox box = ordered_box(corners_ + 4 * position);
    const BoxColumns band{chosen_.first + start, chosen_.pitch};
    if (job_.kernels->overlaps_any(box, band, rivals, job_.iou_threshold)) return false;
    int64_t at = rivals;
    for (const float member : {box.top, box.left, box.bottom, box.right, box.area}) {
      band.first[at] = member;
      at += band.pitch;
    }
    return true;
  }

  const SuppressionJob& job_;
  const float* corners_;
  const float* scores_;
  Ranker ranker_;
  BoxColumns chosen_;
  /// By a candidate's position, where its band starts in the columns.
  int32_t* band_starts_;
  int64_t unchecked_work_ = 0;
};

}  // namespace

void lower_non_max_suppression(const Node& node, StepBuilder& builder) {
  const auto& op = *node.as<ops::NonMaxSuppression>();
  const Shape& shape = node.inputs[1].shape();
  const SuppressionJob job{&kernels<SelectionKernels>(builder.target.isa),
                           shape[1],
                           shape[2],
                           op.limit,
                           op.iou_threshold,
                           op.score_threshold};
  // Soft-NMS reorders the candidates as it goes. Under a negative threshold, boxes that don't
  // overlap suppress each other.
  if (op.sigma > 0 || op.iou_threshold < 0 || job.boxes > Ranker::max_length)
    return lower_to_reference(node, builder);
  const int64_t lists = shape[0] * shape[1];
  const double list_ns = tuning::rank_list_ns + time_for(job.boxes, tuning::rank_key_ns) +
                         time_for(job.limit, tuning::suppression_chosen_box_ns);
  // A list's time depends on its data far more than on its shape, so each is a piece of its own.
  const Workload load{lists, time_for(lists, list_ns), job.scratch_size(), 0, 1};
  add_parallel_step(
      builder, node, "suppression", load, [job](const Buffers& buffers, IndexRange some) {
        for (int64_t list = some.begin; list < some.end; ++list) {
          int64_t* const positions = buffers.output<int64_t>(0) + list * job.limit;
          float* const scores = buffers.output<float>(1) + list * job.limit;
          const int64_t count =
              Suppressor(job, buffers.input<float>(0) + list / job.classes * job.boxes * 4,
                         buffers.input<float>(1) + list * job.boxes, buffers.scratch)
                  .run(positions, scores);
          in_pieces({count, job.limit}, tuning::selection_max_unchecked_elements,
                    [&](IndexRange piece) {
                      std::fill(positions + piece.begin, positions + piece.end, 0);
                      std::fill(scores + piece.begin, scores + piece.end, 0.0F);
                    });
          buffers.output<int64_t>(2)[list] = count;
        }
      });
}

}  // namespace falconet::cpu
