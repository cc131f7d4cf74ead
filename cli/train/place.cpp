#include "train/place.hpp"

#include <iomanip>
#include <limits>

#include "message.hpp"

namespace falconet::cli {
namespace {

constexpr std::string_view signature = "falconet train ";
constexpr int format_version = 1;

}  // namespace

void Tally::add(const Metrics& metrics, double weight, int64_t samples) {
  loss += metrics.loss * weight;
  loss_weight += weight;
  if (!metrics.accuracy) return;
  right += *metrics.accuracy * static_cast<double>(samples);
  answers += static_cast<double>(samples);
}

Metrics Tally::mean() const {
  return {loss_weight > 0 ? loss / loss_weight : 0,
          answers > 0 ? std::optional(right / answers) : std::nullopt};
}

std::string Place::to_text() const {
  return concat(std::setprecision(std::numeric_limits<double>::max_digits10), signature,
                format_version, '\n', arrangement, '\n', epoch, ' ', batches, ' ', tally.loss, ' ',
                tally.loss_weight, ' ', tally.right, ' ', tally.answers, ' ', seconds, '\n',
                history);
}

Place Place::from_text(const std::string& text, const std::string& source) {
  if (!text.starts_with(signature)) {
    fail(source, " was saved by a program of its own, so `falconet train` can't resume it");
  }
  std::istringstream stream(text.substr(signature.size()));
  int version = 0;
  stream >> version >> std::ws;
  if (version != format_version) fail(source, " is from a newer Falconet: resume it with that");
  Place place;
  Tally& tally = place.tally;
  std::getline(stream, place.arrangement);
  stream >> place.epoch >> place.batches >> tally.loss >> tally.loss_weight >> tally.right >>
      tally.answers >> place.seconds;
  if (!stream.ignore() || place.epoch < 1 || place.batches < 0) fail(source, " is damaged");
  std::getline(stream, place.history, '\0');
  return place;
}

}  // namespace falconet::cli
